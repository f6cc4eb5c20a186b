from collections.abc import Callable

from numpy.typing import ArrayLike, DTypeLike

from leapnet._core.tiled import TiledLikelihood
from leapnet._survival.likelihood.kernel_terms import KernelTerms
from leapnet._survival.likelihood.sorted_rows import SortedRows
from leapnet._typing import Floats

class SurvivalLikelihood(TiledLikelihood):
    def __new__(
        cls,
        inputs: ArrayLike,
        entry: ArrayLike | None,
        exit: ArrayLike,
        event: ArrayLike,
        weight: ArrayLike | None,
        edges: ArrayLike,
        n_hidden: int = 1,
        exposure: str = "exact",
        dtype: DTypeLike = "float64",
        transform: Callable[[Floats], Floats] | None = None,
        terms: KernelTerms | None = None,
        *,
        layout: SortedRows | None = None,
        by_cell: bool = False,
        n_threads: int = 1,
    ) -> SurvivalLikelihood: ...
    @property
    def by_cell(self) -> bool: ...
    def expand(
        self, weights: ArrayLike, variances: Floats | None = None, n_threads: int = 1
    ) -> tuple[float, Floats, Floats, Floats | None]: ...
    def accumulate(self, risk: ArrayLike, columns: ArrayLike) -> Floats: ...
