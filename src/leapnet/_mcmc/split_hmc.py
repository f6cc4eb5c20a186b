"""Split HMC, for a target whose likelihood is close to a known Gaussian."""

from dataclasses import dataclass

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.arrow_split import ArrowSplit
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.sampler import Compiler, Sampler
from leapnet._mcmc.split import Split
from leapnet._model.arrow import Arrow
from leapnet._options import option_class
from leapnet._typing import Floats


@dataclass(frozen=True)
class QuadraticHint:
    """The likelihood and anchors as ``slope @ u - diagonal @ u**2 / 2``, and any coupling.

    That is a further term ``-a @ coupling @ b``, where (a, b) are the weights less ``mode``.
    """

    diagonal: Floats
    slope: Floats
    coupling: Floats | None = None
    mode: Floats | None = None


@dataclass(frozen=True)
class Float64Recheck:
    """The true likelihood, of which the target's own is a cheaper, rounded form.

    Rounding changes no log Metropolis ratio by as much as ``margin``. So only a test that comes
    that close needs the true likelihood, and every test ends as it would have under it.
    """

    likelihood: Likelihood
    margin: float


@dataclass(frozen=True, kw_only=True)
class ArrowHint:
    """The likelihood as ``slope @ u - u @ A @ u / 2``, where A is an arrow and a diagonal.

    Attributes
    ----------
    arrow : Arrow
    diagonal, slope : (weights,) float
        The diagonal counts only for weights that the arrow leaves out.
    walk_curvature, walk_slope, shares : (weights,) float
        For each precision, its weights' likelihood with all others integrated out, in a basis
        that makes it diagonal; and how far the data determine each of those coordinates.
    held_precisions : list of int
        Those that another sampler moves. Outside the corner, their weights keep their scores.
    """

    arrow: Arrow
    diagonal: Floats
    slope: Floats
    walk_curvature: Floats
    walk_slope: Floats
    shares: Floats
    held_precisions: list[int]


@option_class("split_hmc")
class SplitHMC(Sampler):
    """The moves of ``_mcmc.split`` or ``_mcmc.arrow_split``. Only plans choose it."""

    def __init__(
        self, n_steps: int = 3, angle: float = 1.8, fused: bool = False, coupled: bool = False
    ) -> None:
        self.n_steps = n_steps
        self.angle = angle
        self.fused = fused
        self.coupled = coupled

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        target = compiler.target
        guide, motion = target.guide or target.likelihood, (self.n_steps, self.angle, self.fused)
        if (arrow := target.hint(ArrowHint)) is not None:
            return ArrowSplit(chain, arrow, *motion, guide)
        if (hint := target.hint(QuadraticHint)) is None:
            raise ValueError("These updates are for another target: this one has no Gaussian part.")
        coupling = (hint.coupling, hint.mode) if self.coupled else None
        recheck = target.hint(Float64Recheck)
        return Split(chain, hint.diagonal, hint.slope, *motion, coupling, guide, (), recheck)
