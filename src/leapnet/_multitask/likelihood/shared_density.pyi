from typing import final

from leapnet._core.likelihood import Likelihood
from leapnet._typing import Floats, Integers

@final
class SharedDensity(Likelihood):
    def __new__(
        cls,
        blocks: Floats,
        multiplicity: Floats,
        rest: Floats,
        count: float,
        axes: Floats,
        places: Integers,
        powers: Integers,
        width: float,
        noise_floor: float,
        n_latent: int,
        intercept: bool,
    ) -> SharedDensity: ...
    def unpack(self, points: Floats) -> tuple[Floats, Floats]: ...
    def conditionals(self, points: Floats, scores: Floats) -> tuple[Floats, Floats]: ...
