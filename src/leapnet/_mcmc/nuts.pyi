from leapnet._mcmc.chain import Chain
from leapnet._mcmc.dynamics import Dynamics
from leapnet._mcmc.target import Target

class NoUTurn(Dynamics):
    def __init__(
        self,
        chain: Chain,
        target: Target,
        step_size: float | None,
        target_accept: float,
        max_depth: int,
    ) -> None: ...
