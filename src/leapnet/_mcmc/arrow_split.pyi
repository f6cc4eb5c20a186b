from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.split import Split
from leapnet._mcmc.split_hmc import ArrowHint

class ArrowSplit(Split):
    def __init__(
        self,
        chain: Chain,
        hint: ArrowHint,
        n_steps: int,
        angle: float,
        fused: bool,
        guide: Likelihood,
    ) -> None: ...
