from collections.abc import Sequence

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.arrow_factor import ArrowLayout
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.split import Split
from leapnet._mcmc.split_hmc import ArrowHint, Ellipse, Float64Recheck
from leapnet._model.noise import LEAST_VARIANCE as LEAST_VARIANCE

class ArrowSplit(Split):
    def __init__(
        self,
        chain: Chain,
        hint: ArrowHint,
        layout: ArrowLayout,
        ellipses: Sequence[Ellipse],
        n_steps: int,
        angle: float,
        fused: bool,
        guide: Likelihood,
        recheck: Float64Recheck | None = None,
    ) -> None: ...

class ExactArrow(ArrowSplit): ...
