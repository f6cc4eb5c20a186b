"""Split HMC, for a target whose likelihood is close to a known Gaussian."""

from dataclasses import dataclass
from typing import NamedTuple

from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.sampler import Compiler, Sampler
from leapnet._mcmc.split import Split
from leapnet._options import option_class
from leapnet._typing import Floats


class Coupling(NamedTuple):
    """The term ``-a @ matrix @ b`` of a log density, where (a, b) are the weights less ``mode``."""

    matrix: Floats
    mode: Floats


@dataclass(frozen=True)
class QuadraticHint:
    """The likelihood and anchors as ``slope @ u - curvature @ u**2 / 2``, plus any coupling."""

    curvature: Floats
    slope: Floats
    coupling: Coupling | None = None


@option_class("split_hmc")
class SplitHMC(Sampler):
    """The moves of ``_mcmc.split``. Only plans choose it."""

    def __init__(
        self, n_steps: int = 3, angle: float = 1.8, fused: bool = False, coupled: bool = False
    ) -> None:
        self.n_steps = n_steps
        self.angle = angle
        self.fused = fused
        self.coupled = coupled

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        target = compiler.target
        if (hint := target.hint(QuadraticHint)) is None:
            raise ValueError("These updates are for another target: this one has no Gaussian part.")
        coupling = hint.coupling if self.coupled else None
        guide = target.guide or target.likelihood
        return Split(
            chain, hint.curvature, hint.slope, self.n_steps, self.angle, self.fused, coupling, guide
        )
