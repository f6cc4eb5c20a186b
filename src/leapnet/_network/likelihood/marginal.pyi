from collections.abc import Sequence

from numpy.typing import ArrayLike

from leapnet._core.likelihood import MarginalLikelihood

class OutputMarginal(MarginalLikelihood):
    def __new__(
        cls,
        inputs: ArrayLike,
        real: ArrayLike,
        hidden: Sequence[int],
        weight: ArrayLike,
        dtype: str = "float64",
    ) -> OutputMarginal: ...
