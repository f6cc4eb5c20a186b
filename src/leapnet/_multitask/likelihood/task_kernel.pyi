from typing import final

from leapnet._typing import Floats, Integers

@final
class TaskKernel:
    def __new__(
        cls,
        rows: Floats,
        starts: Integers,
        multiplicity: Floats,
        occasion: Integers | None = None,
        row_scale: Floats | None = None,
        n_occasions: int = 0,
    ) -> TaskKernel: ...
    def gradient(
        self,
        loadings: Floats,
        noise: float,
        units: Floats | None = None,
        occasions: tuple[Floats, Floats] | None = None,
        n_threads: int = 1,
    ) -> tuple[Floats, Floats, Floats | None]: ...
    def posterior(
        self,
        loadings: Floats,
        noise: float,
        units: Floats | None = None,
        occasions: tuple[Floats, Floats] | None = None,
        n_threads: int = 1,
    ) -> tuple[Floats, Floats, Floats, Floats]: ...
    def occasion_products(self, explained: Floats, n_threads: int = 1) -> Floats: ...
