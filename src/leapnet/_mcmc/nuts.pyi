from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.dynamics import Dynamics
from leapnet._mcmc.mass_hint import MassHint

class NoUTurn(Dynamics):
    def __init__(
        self,
        chain: Chain,
        guide: Likelihood | None,
        hint: MassHint,
        step_size: float | None,
        target_accept: float,
        max_depth: int,
    ) -> None: ...
