"""Variational Bayes for the survival network: a Gaussian on the weights, Gammas on precisions."""

import math
from dataclasses import dataclass

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.gaussian import Estimate
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.expectation import ExpectedCost
from leapnet._survival.laplace import LOOSE, concluded, find_mode, model_gaussian
from leapnet._typing import Floats

_SMALLEST_FRACTION = 1e-8
_TOLERANCE = 1e-7
_MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class _State:
    """A Gaussian with its bound, its best precisions and the expected cost's derivatives."""

    mean: Floats
    precision_matrix: Floats
    factorised: Curvature
    precisions: Floats
    elbo: float
    gradient: Floats
    curvature: Floats


class _Bound:
    """The ELBO as a function of the Gaussian alone, with the Gamma factors at their optimum."""

    def __init__(self, cost: SurvivalCost, covariance: str) -> None:
        self.cost, self.expected = cost, ExpectedCost(cost)
        self.parameters = cost.coordinates.parameters
        is_coef = np.isin(np.arange(self.parameters.n_weights), self.parameters["coef"].index)
        self.mask = (is_coef[:, None] == is_coef) | (covariance == "full")

    def at(self, mean: Floats, precision_matrix: Floats) -> _State | None:
        """Return the state of this Gaussian, or None if it is improper or its bound overflows."""
        parameters, coordinates = self.parameters, self.cost.coordinates
        factorised = Curvature(precision_matrix)
        if factorised.indefinite:
            return None
        covariance = factorised.inverse * self.mask
        value, gradient, curvature = self.expected.expand(
            coordinates.weights(mean),
            coordinates.push_forward(coordinates.push_forward(covariance).T),
        )
        if not (math.isfinite(value) and np.abs(curvature).max() < 1e100):
            return None
        hyperprior, ranks = parameters.hyperprior, parameters.ranks
        squares = parameters.squares(mean) + parameters.traces(factorised)
        precisions = hyperprior.update(hyperprior.mean, ranks, squares, sweeps=1)
        penalty = parameters.cost(mean, precisions)[0]
        penalty += float(np.vdot(parameters.matrix(precisions), covariance)) / 2
        log_prior = parameters.log_normaliser(precisions) - penalty
        entropy = (len(mean) * (1 + math.log(2 * math.pi)) - factorised.log_determinant) / 2
        return _State(
            mean,
            precision_matrix,
            factorised,
            precisions,
            elbo=log_prior + entropy - value - hyperprior.factor_cost(precisions, ranks, squares),
            gradient=coordinates.pull_back(gradient),
            curvature=self.cost.pull_back_matrix(curvature),
        )

    def step(self, state: _State, precisions: Floats, fraction: float) -> _State | None:
        """Go part of the way to Newton's mean and to the expected curvature of the posterior."""
        goal = self.parameters.matrix(precisions) + state.curvature
        gradient = state.gradient + self.parameters.cost(state.mean, precisions)[1]
        return self.at(
            state.mean - fraction * Curvature(goal).solve(gradient),
            state.precision_matrix + fraction * (goal * self.mask - state.precision_matrix),
        )

    def mackay_update(self, state: _State, precisions: Floats) -> Floats:
        """Return precisions that save the factors' slow creep, but may overshoot."""
        parameters = self.parameters
        curvature = Curvature((parameters.matrix(precisions) + state.curvature) * self.mask)
        counts = parameters.determined(precisions, curvature)
        return parameters.hyperprior.update(precisions, counts, parameters.squares(state.mean), 1)


def estimate_by_elbo(cost: SurvivalCost, rng: np.random.Generator, covariance: str) -> Estimate:
    """Maximise the ELBO, which never falls. ``"block"`` makes v and q independent."""
    bound, laplace = _Bound(cost, covariance), find_mode(cost, rng, LOOSE)
    lower = laplace.mode.curvature.lower
    state = _narrow_start(bound, laplace.mode.weights, lower @ lower.T * bound.mask)
    precisions, fraction, n_iterations, converged = laplace.precisions, 1.0, 0, False
    while not converged and n_iterations < _MAX_ITERATIONS:
        precisions = bound.mackay_update(state, precisions)
        proposal = bound.step(state, precisions, fraction)
        # A short enough step at the factors' own means cannot overshoot.
        while not _improves(proposal, state) and fraction > _SMALLEST_FRACTION:
            if (precisions != state.precisions).any():
                precisions = state.precisions
            else:
                fraction /= 2
            proposal = bound.step(state, precisions, fraction)
        if proposal is None or not _improves(proposal, state):
            converged = True  # no step gains more than rounding error
            break
        converged = proposal.elbo - state.elbo < _TOLERANCE * fraction
        state, fraction = proposal, min(1.5 * fraction, 1.0)
        n_iterations += 1
    gaussian = model_gaussian(cost, state.mean, state.factorised.inverse_root, state.precisions)
    return concluded(gaussian, {"elbo_": state.elbo}, converged, n_iterations, cost.n_passes)


def _improves(proposal: _State | None, state: _State) -> bool:
    return proposal is not None and proposal.elbo >= state.elbo


def _narrow_start(bound: _Bound, mean: Floats, precision_matrix: Floats) -> _State:
    """Shrink Laplace's covariance while that helps: the cost grows as exp(variance / 2)."""
    state = None
    for power in range(100):
        narrower = bound.at(mean, precision_matrix * 4.0**power)
        if state is not None and not _improves(narrower, state):
            return state
        state = narrower
    raise FloatingPointError("The variational bound is not finite at any starting covariance.")
