from collections.abc import Callable, Sequence

from leapnet._core.tiled import TiledLikelihood
from leapnet._families.family_tiles import TileFamily
from leapnet._model.noise import LEAST_VARIANCE as LEAST_VARIANCE
from leapnet._typing import Floats, Integers

class RowLikelihood(TiledLikelihood):
    def __new__(
        cls,
        inputs: Floats,
        targets: Floats,
        family: TileFamily,
        weight: Floats,
        offset: Floats | None,
        groups: Integers,
        slopes: Floats,
        sizes: Sequence[int],
        has_intercept: bool,
        dtype: str,
        transform: Callable[[Floats], Floats] = ...,
        n_threads: int = 1,
    ) -> RowLikelihood: ...
    def by_row(self, weights: Floats, shift: float = 0.0) -> tuple[float, Floats, Floats]: ...
