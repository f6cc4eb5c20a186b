from collections.abc import Sequence

from numpy.typing import ArrayLike, DTypeLike

from leapnet._core.tiled import TiledLikelihood
from leapnet._families.family_tiles import TileFamily
from leapnet._typing import Floats

class NetworkLikelihood(TiledLikelihood):
    def __new__(
        cls,
        inputs: ArrayLike,
        targets: ArrayLike,
        families: Sequence[TileFamily],
        hidden: Sequence[int],
        weight: ArrayLike | None,
        dtype: DTypeLike = "float64",
        correlated: bool = True,
        n_direct: int = 0,
    ) -> NetworkLikelihood: ...

def forward(
    weights: ArrayLike,
    inputs: ArrayLike,
    sizes: Sequence[int],
    n_threads: int = 1,
    n_direct: int = 0,
    n_constants: int = 0,
) -> Floats: ...
