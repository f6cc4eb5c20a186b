from collections.abc import Sequence
from typing import Protocol

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.dynamics import Dynamics
from leapnet._mcmc.mass_hint import MassHint

class _Options(Protocol):
    target_accept: float
    window: int
    jitter: float
    persistence: float
    tempering: float
    order: int
    retries: int

class Trajectory(Dynamics):
    def __init__(
        self,
        chain: Chain,
        guide: Likelihood | None,
        hint: MassHint,
        step_size: float | None,
        options: _Options,
        n_steps: int,
        duration: float,
        batches: Sequence[Likelihood],
    ) -> None: ...
