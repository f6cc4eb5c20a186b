from leapnet._mcmc.chain import Chain, Update
from leapnet._typing import Floats

class Split(Update):
    def __init__(
        self,
        chain: Chain,
        curvature: Floats | float,
        pull: Floats | None,
        n_steps: int,
        angle: float,
    ) -> None: ...
