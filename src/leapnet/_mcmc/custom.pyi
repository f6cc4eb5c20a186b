from collections.abc import Callable

from numpy.typing import ArrayLike

from leapnet._core.likelihood import Likelihood
from leapnet._typing import Floats
from leapnet.density import LogDensity

class CompiledDensity(Likelihood):
    def __new__(cls, density: LogDensity, size: int) -> CompiledDensity: ...

class PythonDensity(Likelihood):
    error: BaseException | None
    def __new__(
        cls, function: Callable[[Floats], tuple[float, ArrayLike]], size: int
    ) -> PythonDensity: ...
