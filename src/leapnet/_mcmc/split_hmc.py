"""Split HMC, for a target whose likelihood is close to a known Gaussian."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc import loop
from leapnet._mcmc.arrow_factor import ArrowLayout
from leapnet._mcmc.arrow_split import ArrowSplit, ExactArrow
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.sampler import Compiler, Sampler
from leapnet._mcmc.split import Split
from leapnet._options import option_class
from leapnet._typing import Floats, Integers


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


class Ellipse(NamedTuple):
    """Some sds that move with a part of an arrow, and a rough fit to their posterior.

    The fit is of ``log(sd + offset)``, which has no long tail where an sd may be zero. ``root`` is
    lower triangular. The nodes after the last precision are the ``scale_weights``.
    """

    part: int
    nodes: Integers
    offset: Floats
    mean: Floats
    root: Floats


class Drift(NamedTuple):
    """For some precisions, what a slope gains for each unit of ``log1p(typical / precision)``."""

    nodes: Integers = np.zeros(0, np.intp)
    typical: Floats = np.zeros(0)
    slopes: Floats = np.zeros(0)


@dataclass(frozen=True, kw_only=True)
class ArrowHint:
    """The likelihood as ``slope @ u - u @ A @ u / 2``, where most of A is sparse.

    Attributes
    ----------
    dense, border : (d,) int and (d, weights) float
        The weights in the corner, and their rows of A.
    places, values : (2, entries) int and (entries,) float
        The rows, columns and values of the rest of A.
    parts : list of int arrays
        Other weights, in the order of elimination. Each part in turn moves with the corner.
    diagonal, slope : (weights,) float
    walk_curvature, walk_slope : (weights,) float
        For each precision, its weights' likelihood with all others integrated out, in a basis
        that makes it diagonal.
    held_precisions : list of int
        Those that do not walk.
    ellipses : list of Ellipse
    drift : Drift
    level_nodes : list of int
        Precisions whose weights can all be shifted without a change in the likelihood.
    scale_weights : int array
        The logs of the likelihood's own scales. They are in no part, and move only on ellipses.
    has_noise : bool
        Whether the first of them is log sigma. A and ``slope`` are then for a sigma of one.
    is_exact : bool
        Whether the likelihood is Gaussian. No precision then walks.
    reflects : bool
        Whether a precision that has an ellipse to itself is overrelaxed.
    """

    dense: Integers
    border: Floats
    places: Integers
    values: Floats
    parts: list[Integers]
    diagonal: Floats
    slope: Floats
    walk_curvature: Floats
    walk_slope: Floats
    held_precisions: list[int] = field(default_factory=list)
    ellipses: list[Ellipse] = field(default_factory=list)
    drift: Drift = field(default_factory=Drift)
    level_nodes: list[int] = field(default_factory=list)
    scale_weights: Integers = field(default_factory=lambda: np.zeros(0, np.intp))
    has_noise: bool = False
    is_exact: bool = False
    reflects: bool = False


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
        recheck = target.hint(Float64Recheck)
        if (arrow := target.hint(ArrowHint)) is not None:
            if ArrowLayout not in compiler.shared:
                layouts = [ArrowLayout(arrow, part, target.prior) for part in arrow.parts]
                compiler.shared[ArrowLayout] = layouts
            kind, updates = ExactArrow if arrow.is_exact else ArrowSplit, []
            # The last to move gives the statistics, so that is the largest.
            for k, layout in reversed(list(enumerate(compiler.shared[ArrowLayout]))):
                own = [ellipse for ellipse in arrow.ellipses if ellipse.part == k]
                updates.append(kind(chain, arrow, layout, own, *motion, guide, recheck))
            return loop.Sequence(chain, updates, 0, math.inf, 1)
        if (hint := target.hint(QuadraticHint)) is None:
            raise ValueError("These updates are for another target: this one has no Gaussian part.")
        coupling = (hint.coupling, hint.mode) if self.coupled else None
        return Split(chain, hint.diagonal, hint.slope, *motion, coupling, guide, (), recheck)
