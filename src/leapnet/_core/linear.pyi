from numpy.typing import ArrayLike

from leapnet._core.likelihood import Likelihood

class UnitMap:
    def __new__(
        cls, matrix: ArrayLike, offset: ArrayLike, n_units: int, n_kept: int = 0
    ) -> UnitMap: ...
    @property
    def n_units(self) -> int: ...
    @property
    def n_in(self) -> int: ...
    @property
    def n_out(self) -> int: ...

class MappedLikelihood(Likelihood):
    def __new__(cls, inner: Likelihood, linear: UnitMap) -> MappedLikelihood: ...
