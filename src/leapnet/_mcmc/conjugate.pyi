from numpy.typing import ArrayLike

from leapnet._mcmc.chain import Chain, Update
from leapnet._model.noise import NoisePrior

class Conjugate(Update):
    def __init__(
        self, chain: Chain, nodes: ArrayLike, noise: NoisePrior | None, overrelaxation: int
    ) -> None: ...

class Interweaving(Update):
    def __init__(self, chain: Chain, nodes: ArrayLike, n_moves: int) -> None: ...
