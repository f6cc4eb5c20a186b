from collections.abc import Sequence
from typing import Protocol

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain, Update
from leapnet._typing import Floats

class _Recheck(Protocol):
    @property
    def likelihood(self) -> Likelihood: ...
    @property
    def margin(self) -> float: ...

class Split(Update):
    def __init__(
        self,
        chain: Chain,
        curvature: Floats,
        slope: Floats,
        n_steps: int,
        angle: float,
        fused: bool,
        coupling: tuple[Floats | None, Floats | None] | None,
        guide: Likelihood,
        held: Sequence[int] = (),
        recheck: _Recheck | None = None,
    ) -> None: ...
