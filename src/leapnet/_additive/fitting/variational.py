"""Variational Bayes for an additive model: a Gaussian on the weights, Gammas on precisions."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE, concluded
from leapnet._additive.fitting.scales import find_peak
from leapnet._approx.curvature import ArrowCurvature, Curvature, Factorised, factorised, with_prior
from leapnet._approx.gaussian import Estimate
from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats, Integers

_SMALLEST_FRACTION = 1e-8
_TOLERANCE, _TOLERANCE_WITH_TERMS = 1e-7, 1e-4
_MAX_ITERATIONS = 1000
# Where the bound is an average over points, a step that loses less than this is at its top.
_NOISE = 1e-3


@dataclass(frozen=True)
class _State:
    """A Gaussian with its bound, its best precisions and the expected cost's derivatives."""

    mean: Floats
    precision_matrix: Any
    factorised: Factorised
    precisions: Floats
    elbo: float
    gradient: Floats
    curvature: Any


class _Bound:
    """The ELBO as a function of the Gaussian alone, with the Gamma factors at their optimum.

    The precisions that ``parameters`` holds stay at the means of its hyperprior.
    """

    def __init__(self, cost: Cost, parameters: Parameters, covariance: str) -> None:
        self.cost, self.parameters = cost, parameters
        self.mask: Floats | float = 1.0
        if covariance == "block":
            is_coef = np.isin(np.arange(self.parameters.n_weights), self.parameters["coef"].index)
            self.mask = 1.0 * (is_coef[:, None] == is_coef)

    def at(self, mean: Floats, precision_matrix: Any) -> _State | None:
        """Return the state of this Gaussian, or None if it is improper or its bound overflows."""
        parameters, gaussian = self.parameters, factorised(precision_matrix)
        if gaussian.indefinite:
            return None
        value, gradient, hessian = self.cost.averaged(mean, gaussian)
        curvature = self.cost.matrix(hessian)
        corner = curvature.corner if isinstance(curvature, Arrow) else curvature
        if not (value < 1e100 and np.abs(corner).max() < 1e100):
            return None
        hyperprior, ranks = parameters.hyperprior, parameters.ranks
        squares = parameters.squares(mean) + parameters.traces(gaussian)
        precisions = hyperprior.update(hyperprior.mean, ranks, squares, sweeps=1)
        penalty = parameters.weight_precisions(precisions) @ gaussian.variances / 2
        penalty += parameters.cost(mean, precisions)[0]
        for tie, index in parameters.tied:
            penalty += np.vdot(tie.excess(precisions), _scatter(gaussian, index)) / 2
        log_prior = parameters.log_normaliser(precisions) - float(penalty)
        entropy = (len(mean) * (1 + math.log(2 * math.pi)) - gaussian.log_determinant) / 2
        elbo = log_prior + entropy - value - hyperprior.factor_cost(precisions, ranks, squares)
        return _State(mean, precision_matrix, gaussian, precisions, elbo, gradient, curvature)

    def step(self, state: _State, precisions: Floats, fraction: float) -> _State | None:
        """Go part of the way to Newton's mean and to the expected curvature of the posterior."""
        goal = with_prior(state.curvature, self.parameters, precisions)
        gradient = state.gradient + self.parameters.cost(state.mean, precisions)[1]
        return self.at(
            state.mean - fraction * factorised(goal).solve(gradient),
            state.precision_matrix * (1 - fraction) + goal * self.mask * fraction,
        )

    def mackay_update(self, state: _State, precisions: Floats) -> Floats:
        """Return precisions that save the factors' slow creep, but may overshoot."""
        parameters = self.parameters
        gaussian = factorised(with_prior(state.curvature, parameters, precisions) * self.mask)
        counts = parameters.determined(precisions, gaussian)
        return parameters.hyperprior.update(precisions, counts, parameters.squares(state.mean), 1)


def estimate_by_elbo(cost: Cost, covariance: str) -> Estimate:
    """Maximise the ELBO, which never falls. ``"block"`` parts the coefficients from the rest."""
    # The bound would understate the groups' sds and the doubt about them, so they stay Laplace's.
    peak = find_peak(cost, LOOSE)
    laplace, hyperprior = peak.fit, peak.fit.parameters.hyperprior
    means = np.where(hyperprior.is_learnt, hyperprior.mean, laplace.precisions)
    parameters = replace(laplace.parameters, hyperprior=replace(hyperprior, mean=means))
    bound = _Bound(cost, parameters, covariance)
    start = laplace.mode.curvature
    matrix = (
        start.lower @ start.lower.T * bound.mask if isinstance(start, Curvature) else start.arrow
    )
    tolerance = _TOLERANCE if cost.model.is_linear else _TOLERANCE_WITH_TERMS
    noise = 0.0 if cost.model.is_sum_over_rows else _NOISE
    state = _narrow_start(bound, laplace.mode.weights, matrix)
    precisions, fraction, n_iterations, converged = laplace.precisions, 1.0, 0, False
    while not converged and n_iterations < _MAX_ITERATIONS:
        precisions = bound.mackay_update(state, precisions)
        proposal = bound.step(state, precisions, fraction)
        # A short enough step at the factors' own means cannot overshoot.
        while not _improves(proposal, state, noise) and fraction > _SMALLEST_FRACTION:
            if (precisions != state.precisions).any():
                precisions = state.precisions
            else:
                fraction /= 2
            proposal = bound.step(state, precisions, fraction)
        if proposal is None or not _improves(proposal, state):
            converged = True  # no step gains more than rounding error
            break
        converged = proposal.elbo - state.elbo < tolerance * fraction
        state, fraction = proposal, min(1.5 * fraction, 1.0)
        n_iterations += 1
    gaussian = peak.widened(cost, cost.gaussian(state.mean, state.factorised, state.precisions))
    if cost.model.is_linear:  # Its weights are well enough determined for the bound's own factors.
        shapes = bound.parameters.hyperprior.factor_shapes(bound.parameters.ranks)
        gaussian = replace(gaussian, precision_shape=shapes)
    return concluded(gaussian, {"elbo_": state.elbo}, converged, n_iterations, cost.n_passes)


def _scatter(gaussian: Factorised, index: Integers) -> Floats:
    """Return the sum of the covariance matrices of some (sets, k) weights."""
    roots = gaussian.inverse_root[:, index].reshape(-1, index.shape[1])
    if isinstance(gaussian, ArrowCurvature) and index[0, 0] not in gaussian.arrow.dense:
        own = gaussian.local_root[..., np.searchsorted(gaussian.arrow.local[0], index[0])]
        roots = np.vstack([roots, own.reshape(-1, index.shape[1])])
    return roots.T @ roots


def _improves(proposal: _State | None, state: _State, noise: float = 0.0) -> bool:
    return proposal is not None and proposal.elbo >= state.elbo - noise


def _narrow_start(bound: _Bound, mean: Floats, precision_matrix: Any) -> _State:
    """Shrink Laplace's covariance while that helps: the cost grows as exp(variance / 2)."""
    state = None
    for power in range(100):
        narrower = bound.at(mean, precision_matrix * 4.0**power)
        if state is not None and not _improves(narrower, state):
            return state
        state = narrower
    raise FloatingPointError("The variational bound is not finite at any starting covariance.")
