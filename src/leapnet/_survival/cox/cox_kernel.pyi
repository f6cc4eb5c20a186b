from collections.abc import Callable

from numpy.typing import ArrayLike, DTypeLike

from leapnet._core.tiled import TiledLikelihood
from leapnet._survival.cox.risk_sets import RiskSets
from leapnet._survival.likelihood.kernel_terms import KernelTerms
from leapnet._typing import Floats

class CoxLikelihood(TiledLikelihood):
    def __new__(
        cls,
        inputs: Floats,
        sets: RiskSets,
        terms: KernelTerms,
        weight: ArrayLike,
        dtype: DTypeLike = "float64",
        transform: Callable[[Floats], Floats] | None = None,
        *,
        by_cell: bool = False,
        n_threads: int = 1,
    ) -> CoxLikelihood: ...
    @property
    def sets(self) -> RiskSets: ...
    def expand(self, points: ArrayLike, n_threads: int = 1) -> tuple[float, Floats, Floats]: ...
    def sums(self, values: ArrayLike) -> Floats: ...
    def spread(self, amounts: ArrayLike) -> Floats: ...
    def covariances(
        self,
        risk: ArrayLike,
        expected: ArrayLike,
        amounts: ArrayLike,
        columns: Floats,
        along: ArrayLike,
    ) -> Floats: ...
    def log_jumps(self, points: Floats, bounds: ArrayLike) -> Floats: ...
