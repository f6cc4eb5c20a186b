from collections.abc import Sequence

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.dynamics import Dynamics

class BatchedStart(Update):
    def __init__(
        self,
        chain: Chain,
        exact: Dynamics,
        batches: Sequence[Likelihood],
        n_steps: int,
        share: float,
        least_precision: float,
    ) -> None: ...
