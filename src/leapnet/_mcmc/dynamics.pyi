from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.mass_hint import MassHint

class Dynamics(Update):
    def __init__(
        self,
        chain: Chain,
        guide: Likelihood | None,
        hint: MassHint,
        step_size: float | None,
        target_accept: float,
    ) -> None: ...

class Metropolis(Dynamics):
    def __init__(
        self,
        chain: Chain,
        guide: Likelihood | None,
        hint: MassHint,
        step_size: float | None,
        target_accept: float,
        n_steps: int,
    ) -> None: ...
