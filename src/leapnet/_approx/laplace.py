"""The Gaussian approximation at a mode, and the updates of precisions that go with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.optimize import CurvedCost, backtrack
from leapnet._model.factors import GammaFactors
from leapnet._typing import Floats, Integers

_LOG_2PI = math.log(2 * math.pi)


def update_precisions(
    hyperprior: GammaFactors,
    precisions: Floats,
    ranks: Floats,
    squares: Floats,
    traces: Floats,
    fast: bool = True,
) -> Floats:
    """Return the next precisions of groups with structure S, mode m and covariance C.

    ``squares`` is m'Sm and ``traces`` is tr(SC). The slow form is the mean of the Gamma factor.
    The fast form (MacKay's) has the same fixed point; it counts well-determined parameters.
    """
    if not fast:
        return hyperprior.updated(ranks, squares + traces).mean
    # A mirrored or indefinite curvature can push the count below zero.
    determined = np.maximum(ranks - precisions * traces, 0.0)
    return hyperprior.updated(determined, squares).mean


def log_evidence(log_joint: float, curvature: Curvature) -> float:
    """Return Laplace's estimate of the log integral of a density, from its log at the mode."""
    return log_joint + (len(curvature.lower) * _LOG_2PI - curvature.log_determinant) / 2


@dataclass(frozen=True)
class Group:
    """The weights that share a precision: their indices, structure matrix and its rank."""

    indices: Integers
    structure: Floats
    rank: int


class StructuredPrior:
    """A Gaussian with precision matrix ``fixed + sum(precisions[k] * groups[k].structure)``.

    Parameters
    ----------
    center : (weights,) float
        The mean.
    fixed : (weights, weights) float
    groups : sequence of Group
        The ranges of their structure matrices and of ``fixed`` must be linearly independent.
    hyperprior : GammaFactors
        One element for each group.
    """

    def __init__(
        self, center: Floats, fixed: Floats, groups: Sequence[Group], hyperprior: GammaFactors
    ) -> None:
        self.center, self.fixed, self.hyperprior = center, fixed, hyperprior
        self.ranks = np.array([group.rank for group in groups], dtype=float)
        # One list of all non-zero elements makes each operation a single pass for any groups.
        elements = [np.zeros((4, 0))]
        for number, group in enumerate(groups):
            rows, columns = np.nonzero(group.structure)
            place = (np.full(len(rows), number), group.indices[rows], group.indices[columns])
            elements.append(np.array([*place, group.structure[rows, columns]]))
        table = np.hstack(elements)
        self._group, self._rows, self._columns = table[:3].astype(np.intp)
        self._values = table[3]
        self._flat = self._rows * len(center) + self._columns

    def matrix(self, precisions: Floats) -> Floats:
        """Return the precision matrix."""
        scaled = self._values * precisions[self._group]
        total = np.bincount(self._flat, scaled, self.fixed.size)
        return self.fixed + total.reshape(self.fixed.shape)

    def squares(self, weights: Floats) -> Floats:
        """Return each group's quadratic form in the weights."""
        offset = weights - self.center
        return np.maximum(self._contract(offset[self._rows] * offset[self._columns]), 0.0)

    def traces(self, covariance: Floats) -> Floats:
        """Return the trace of each group's structure matrix times a covariance matrix."""
        return self._contract(covariance.take(self._flat))

    def log_normaliser(self, precisions: Floats) -> float:
        """Return the log density at the centre, counting flat directions as density one."""
        return self._unit_log_normaliser + float(self.ranks @ np.log(precisions)) / 2

    @cached_property
    def _unit_log_normaliser(self) -> float:
        values = np.linalg.eigvalsh(self.matrix(np.ones(len(self.ranks))))
        rank = int(self.ranks.sum()) + np.linalg.matrix_rank(self.fixed, hermitian=True)
        kept = np.maximum(values[len(values) - rank :], np.finfo(float).tiny)
        return float(np.log(kept).sum() - rank * _LOG_2PI) / 2

    def _contract(self, elements: Floats) -> Floats:
        return np.bincount(self._group, self._values * elements, len(self.ranks)).astype(float)


@dataclass(frozen=True)
class Penalised:
    """A cost plus the quadratic penalty of a Gaussian prior with a dense precision matrix."""

    cost: CurvedCost
    center: Floats
    matrix: Floats

    def penalty(self, point: Floats) -> tuple[float, Floats]:
        """Return the penalty and its gradient."""
        offset = point - self.center
        pull = self.matrix @ offset
        return float(offset @ pull) / 2, pull

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the penalised cost and its gradient."""
        value, gradient = self.cost.evaluate(point)
        penalty, pull = self.penalty(point)
        return value + penalty, gradient + pull

    def curvature(self, point: Floats) -> Floats:
        """Return the penalised curvature."""
        return self.cost.curvature(point) + self.matrix


@dataclass(frozen=True)
class LaplaceFit:
    """A Gaussian approximation at the mode, with the precisions that it implies.

    Attributes
    ----------
    mode : (weights,) float
    curvature : Curvature
        Of the negative log posterior; ``.inverse`` is the covariance and ``.draw`` samples.
    precisions : (groups,) float
    prior : StructuredPrior
    cost : float
        The negative log-likelihood plus the prior's quadratic penalty, at the mode.
    n_iterations : int
    converged : bool
    """

    mode: Floats
    curvature: Curvature
    precisions: Floats
    prior: StructuredPrior
    cost: float
    n_iterations: int
    converged: bool

    @property
    def factors(self) -> GammaFactors:
        """The Gamma factors of the precisions."""
        prior = self.prior
        squares = prior.squares(self.mode) + prior.traces(self.curvature.inverse)
        return prior.hyperprior.updated(prior.ranks, squares)

    @property
    def effective_parameters(self) -> float:
        """The number of parameters that the data determine."""
        shrunk = np.vdot(self.curvature.inverse, self.prior.matrix(self.precisions))
        return len(self.mode) - float(shrunk)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of this mode, at the fitted precisions."""
        return log_evidence(self.prior.log_normaliser(self.precisions) - self.cost, self.curvature)


def fit_laplace(
    cost: CurvedCost,
    prior: StructuredPrior,
    start: Floats,
    precisions: Floats | None = None,
    *,
    fast: bool = True,
    tolerance: float = 1e-6,
    max_iterations: int = 500,
) -> LaplaceFit:
    """Find the mode and the precisions together, for a negative log-likelihood ``cost``.

    Each iteration is one Newton step and, once the mode is near, one update of the precisions,
    which start at their prior means by default. It ends when no log precision moves by more than
    ``tolerance``, and the Newton step is below ``tolerance`` posterior standard deviations.
    """
    point = np.array(start, dtype=float)
    precisions = prior.hyperprior.mean if precisions is None else precisions
    posterior = Penalised(cost, prior.center, prior.matrix(precisions))
    value, gradient = posterior.evaluate(point)
    change, relaxation = np.zeros_like(precisions), np.ones_like(precisions)
    for iteration in range(1, max_iterations + 1):
        curvature = Curvature(posterior.curvature(point))
        step = -curvature.solve(gradient)
        distance = math.sqrt(max(-float(gradient @ step), 0.0))
        fraction, value, gradient = backtrack(posterior, point, value, gradient, step)
        point = point + fraction * step
        if distance > 3 and fraction > 0:
            continue
        squares, traces = prior.squares(point), prior.traces(curvature.inverse)
        target = update_precisions(prior.hyperprior, precisions, prior.ranks, squares, traces, fast)
        previous, change = change, np.log(target / precisions)
        if np.abs(change).max(initial=0) < tolerance and (distance < tolerance or fraction == 0):
            return LaplaceFit(point, curvature, precisions, prior, value, iteration, True)
        relaxation = relax(relaxation, previous, change)
        precisions = precisions * np.exp(relaxation * change)
        # Only the penalty has changed, so the data need not be visited again.
        old_penalty, old_pull = posterior.penalty(point)
        posterior = Penalised(cost, prior.center, prior.matrix(precisions))
        penalty, pull = posterior.penalty(point)
        value, gradient = value + penalty - old_penalty, gradient + pull - old_pull
    curvature = Curvature(posterior.curvature(point))
    return LaplaceFit(point, curvature, precisions, prior, value, max_iterations, False)


def relax(fraction: Floats, previous: Floats, change: Floats) -> Floats:
    """Return the fraction of each update to apply, less where the updates have been swinging.

    The iteration on the precisions is not monotone, and undamped it can cycle for ever.
    """
    swinging = (change * previous < 0) & (np.abs(change) > 0.5 * np.abs(previous))
    return np.where(swinging, fraction / 2, np.minimum(1.25 * fraction, 1.0))
