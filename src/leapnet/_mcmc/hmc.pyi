from collections.abc import Sequence

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.dynamics import Dynamics
from leapnet._mcmc.target import Target
from leapnet.samplers import HMC

class Trajectory(Dynamics):
    def __init__(
        self,
        chain: Chain,
        target: Target,
        step_size: float | None,
        options: HMC,
        n_steps: int,
        duration: float,
        batches: Sequence[Likelihood],
    ) -> None: ...
