"""The Gaussian approximation at a mode, with the precisions that it favours (MacKay 1992)."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leapnet._approx.curvature import Factorised, Matrix, factorised, with_prior
from leapnet._approx.optimize import Objective, backtrack
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats

# Precisions are updated once Newton's step is within this many posterior standard deviations.
_NEAR = 3.0
_HYPERPRIOR_SWEEPS = 10
# The likelihood's curvature is dear and changes slowly. In posterior sds: how far a search always
# moves on one curvature, and how far from the last one it may end.
_STALE, _FRESH = 0.5, 1e-3
_FORESEEN = 0.1


@dataclass(frozen=True)
class Mode:
    """How far a search for the posterior mode has come, at fixed precisions.

    Attributes
    ----------
    weights : (weights,) float
    cost : float
        Minus the log-likelihood, plus the prior's penalty.
    curvature : Factorised
        Of that cost.
    is_near, is_settled : bool
        Whether it is good enough to update the precisions from, and good enough to stop at.
    """

    weights: Floats
    cost: float
    curvature: Factorised
    is_near: bool
    is_settled: bool


class LikelihoodCost(Objective, Protocol):
    """Minus a log-likelihood."""

    def curvature(self, point: Floats, /) -> Matrix:
        """Return the Hessian."""


class ModeSearch(Protocol):
    """A search that carries on from where it was, as the precisions change."""

    def advance(self, precisions: Floats, /) -> Mode:
        """Move towards the mode under these precisions."""


@dataclass(frozen=True)
class Laplace:
    """The last mode of :func:`fit_laplace`, with its precisions."""

    parameters: Parameters
    mode: Mode
    precisions: Floats
    n_rounds: int
    converged: bool

    @property
    def is_sound(self) -> bool:
        """Whether it converged, and not to a saddle."""
        return self.converged and not self.mode.curvature.indefinite

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of this one mode, at the fitted precisions."""
        mode, log_prior = self.mode, self.parameters.log_normaliser(self.precisions)
        log_volume = len(mode.weights) * math.log(2 * math.pi) - mode.curvature.log_determinant
        return log_prior - mode.cost + log_volume / 2


def fit_laplace(
    parameters: Parameters,
    search: ModeSearch,
    precisions: Floats,
    tolerance: float,
    max_rounds: int,
) -> Laplace:
    """Alternate a search for the mode with updates of the precisions, which start as given.

    It ends when the search has settled, and no log precision would move by more than ``tolerance``
    of its posterior standard deviation.
    """
    change, relaxation = np.zeros_like(precisions), np.ones_like(precisions)
    for n_rounds in range(1, max_rounds + 1):
        mode = search.advance(precisions)
        if not mode.is_near or n_rounds == max_rounds:
            continue
        counts = parameters.determined(precisions, mode.curvature)
        squares = parameters.squares(mode.weights)
        goal = parameters.hyperprior.update(precisions, counts, squares, _HYPERPRIOR_SWEEPS)
        previous, change = change, np.log(goal / precisions)
        # The iteration is not monotone, and undamped it can cycle for ever.
        swinging = (change * previous < 0) & (np.abs(change) > 0.5 * np.abs(previous))
        relaxation = np.where(swinging, relaxation / 2, np.minimum(1.25 * relaxation, 1.0))
        moves = np.abs(relaxation * change) * np.sqrt(1 + counts / 2)
        if mode.is_settled and moves.max(initial=0) < tolerance:
            return Laplace(parameters, mode, precisions, n_rounds, converged=True)
        precisions = precisions * np.exp(relaxation * change)
    return Laplace(parameters, mode, precisions, max_rounds, converged=False)


@dataclass(frozen=True)
class Penalised:
    """Minus a log-likelihood, plus the prior's penalty at fixed precisions."""

    cost: LikelihoodCost
    parameters: Parameters
    precisions: Floats

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the penalised cost and its gradient."""
        value, gradient = self.cost.evaluate(point)
        penalty, slope = self.parameters.cost(point, self.precisions)
        return value + penalty, gradient + slope

    def curvature(self, point: Floats) -> Floats:
        """Return the penalised curvature."""
        return with_prior(self.cost.curvature(point), self.parameters, self.precisions)


class NewtonSearch:
    """One Newton step a round, which settles once it is below ``tolerance`` posterior sds."""

    def __init__(
        self, cost: LikelihoodCost, parameters: Parameters, start: Floats, tolerance: float
    ) -> None:
        self._cost, self._parameters, self._tolerance = cost, parameters, tolerance
        self._point: Floats = np.array(start, dtype=float)
        # The likelihood's share is kept, so that new precisions need no pass over the data.
        self._value, self._gradient = cost.evaluate(self._point)
        self._hessian = cost.curvature(self._point)
        self._moved = 0.0

    def advance(self, precisions: Floats) -> Mode:
        """Take a step under these precisions."""
        posterior = Penalised(self._cost, self._parameters, precisions)
        penalty, slope = self._parameters.cost(self._point, precisions)
        value = self._value + penalty
        gradient: Floats = self._gradient + slope
        curvature = factorised(with_prior(self._hessian, self._parameters, precisions))
        step = -curvature.solve(gradient)
        distance = math.sqrt(max(-float(gradient @ step), 0.0))
        fraction, value, gradient = backtrack(posterior, self._point, value, gradient, step)
        self._point = self._point + fraction * step
        penalty, slope = self._parameters.cost(self._point, precisions)
        self._value, self._gradient = value - penalty, gradient - slope
        is_still = distance < max(self._tolerance, _FRESH) or fraction == 0
        is_fresh = self._moved < max(self._tolerance, _FRESH)
        self._moved += fraction * distance
        # What is left of the gradient shows how well the curvature foresaw the step.
        is_off = self._moved > _STALE and (
            not gradient @ curvature.solve(gradient) < (_FORESEEN * distance) ** 2
        )
        if is_off or 0 < fraction < 1 or (is_still and not is_fresh):
            self._hessian, self._moved = self._cost.curvature(self._point), 0.0
        return Mode(
            self._point,
            value,
            curvature,
            is_near=distance <= _NEAR or fraction == 0,
            # A step may fail by rounding at the mode, or by overflow far from it.
            is_settled=is_fresh and distance < (self._tolerance if fraction else _STALE),
        )
