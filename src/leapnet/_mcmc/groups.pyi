from leapnet._mcmc.chain import Chain, Update
from leapnet._typing import Floats

class GroupMoves(Update):
    def __init__(
        self, chain: Chain, first: int, counts: Floats, step: float, drift: Floats
    ) -> None: ...
    def proposal(self, candidate: float) -> tuple[list[float], float]: ...
