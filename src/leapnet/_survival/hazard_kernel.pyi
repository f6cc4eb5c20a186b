from collections.abc import Callable

from numpy.typing import ArrayLike, DTypeLike

from leapnet._core.tiled import TiledLikelihood
from leapnet._survival.kernel_terms import KernelTerms
from leapnet._typing import Floats

def exposure_window(
    entry: Floats | None, exit: Floats, edges: Floats, exposure: str
) -> tuple[Floats, Floats]: ...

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
    ) -> SurvivalLikelihood: ...
