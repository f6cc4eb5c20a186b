"""All that a sampler sees of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leapnet._core.likelihood import Likelihood, MarginalLikelihood
from leapnet._core.linear import UnitMap
from leapnet._model.groups import GroupedPrior, NoisePrior
from leapnet._results.draws import STATISTICS
from leapnet._typing import Floats, Integers


class Start(NamedTuple):
    """Where a chain begins. ``noise`` is the precision matrix of the real targets."""

    weights: Floats
    precisions: Floats
    noise: Floats | None = None


class Coupling(NamedTuple):
    """The term ``-a @ matrix @ b`` of a log density, where (a, b) are the weights less ``mode``."""

    matrix: Floats
    mode: Floats


@dataclass(frozen=True)
class Target:
    """A posterior, with the hints that make sampling it fast. Hints never change the posterior.

    Attributes
    ----------
    likelihood, prior, noise
    start : callable
        Draws a chain's start from a generator.
    anchors : (terms, weights) float, optional
        More of the prior: each element of ``anchors @ weights`` has a standard normal density.
    report : UnitMap, optional
        Maps the chain's weights to the model's own, when a draw is recorded.
    guide : Likelihood, optional
        A cheaper likelihood for trajectories to follow.
    marginal, marginal_guide : MarginalLikelihood, optional
        The likelihood with its last weights integrated out, and a guide for that.
    curvature : float or (weights,) float
        A first guess of the diagonal of minus the likelihood's Hessian, at unit noise precision
        and, under ``sizes``, unit variance of the paths to the outputs.
    pools : (weights,) int, optional
        Weights with the same number trade roles as the chain runs, so they share one curvature.
    sizes : tuple of int, optional
        For a network, the sizes of its layers from the inputs to the outputs.
    local_mass : bool
        Whether, under ``sizes``, a hidden unit's mass follows its outgoing weights along a
        trajectory rather than their prior variance.
    pull : (weights,) float, optional
        With ``curvature``, a Gaussian approximation of the likelihood and anchors: its log is
        ``pull @ u - curvature @ u**2 / 2``.
    coupling : Coupling, optional
        What that approximation loses by being diagonal.
    duration : float
        The length of an automatic trajectory, where a direction held by the prior alone has the
        period 2 pi.
    """

    likelihood: Likelihood
    prior: GroupedPrior
    start: Callable[[np.random.Generator], Start]
    noise: NoisePrior | None = None
    anchors: Floats | None = None
    report: UnitMap | None = None
    guide: Likelihood | None = None
    marginal: MarginalLikelihood | None = None
    marginal_guide: MarginalLikelihood | None = None
    curvature: Floats | float = 1.0
    pools: Integers | None = None
    sizes: tuple[int, ...] | None = None
    local_mass: bool = False
    pull: Floats | None = None
    coupling: Coupling | None = None
    duration: float = 2.0

    @property
    def n_weights(self) -> int:
        """The number of weights in a recorded draw."""
        return self.likelihood.n_weights if self.report is None else self.report.n_out

    @property
    def n_precisions(self) -> int:
        """The number of prior precisions, fixed ones included."""
        return len(self.prior.shape)

    @property
    def n_targets(self) -> int:
        """The number of real targets with Gaussian noise."""
        return self.likelihood.n_targets

    @property
    def record_width(self) -> int:
        """The number of columns of a recorded draw."""
        return self.n_weights + self.n_precisions + self.n_targets**2 + len(STATISTICS)
