from collections.abc import Callable

from numpy.typing import ArrayLike, DTypeLike

from leapnet._core.tiled import TiledLikelihood
from leapnet._survival.likelihood.sorted_rows import RowLayout
from leapnet._survival.likelihood.sorted_rows import exposure_window as exposure_window
from leapnet._survival.likelihood.kernel_terms import KernelTerms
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
        layout: RowLayout | None = None,
        n_threads: int = 1,
    ) -> SurvivalLikelihood: ...
    def maker(self) -> Callable[..., SurvivalLikelihood]: ...
