from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leapnet._core.likelihood import Likelihood

def element_type(dtype: DTypeLike) -> np.dtype[np.floating[Any]]: ...

class Tiles:
    def __new__(
        cls,
        read: Callable[[int, int], Sequence[NDArray[Any]]],
        n_rows: int,
        n_columns: int,
        dtype: DTypeLike,
        apply: Callable[..., Any] = ...,
    ) -> Tiles: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def n_tiles(self) -> int: ...
    @property
    def width(self) -> int: ...

class TiledLikelihood(Likelihood): ...
