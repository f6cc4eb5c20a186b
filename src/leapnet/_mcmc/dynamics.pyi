from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.target import Target

class Dynamics(Update):
    def __init__(
        self, chain: Chain, target: Target, step_size: float | None, target_accept: float
    ) -> None: ...

class Metropolis(Dynamics):
    def __init__(
        self,
        chain: Chain,
        target: Target,
        step_size: float | None,
        target_accept: float,
        n_steps: int,
    ) -> None: ...
