"""Variational Bayes for the survival network: a Gaussian on the weights, Gammas on precisions."""

import math
from dataclasses import dataclass

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import update_precisions
from leapnet._model.factors import GammaFactors
from leapnet._survival.approximation import GaussianFit
from leapnet._survival.coordinates import WhitenedCost
from leapnet._survival.expectation import ExpectedCost
from leapnet._survival.laplace import LOOSE, iterate_laplace
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

_SMALLEST_FRACTION = 1e-8


@dataclass(frozen=True)
class _State:
    """A Gaussian with its bound, its best Gamma factors and the expected cost's derivatives."""

    mean: Floats
    precision_matrix: Floats
    factorised: Curvature
    factors: GammaFactors
    elbo: float
    gradient: Floats
    curvature: Floats


class _Bound:
    """The ELBO as a function of the Gaussian alone, with the Gamma factors at their optimum."""

    def __init__(self, cost: WhitenedCost, covariance: str) -> None:
        self.cost, self.prior, self.expected = cost, cost.prior(), ExpectedCost(cost.original)
        self.mask = (cost.is_coef[:, None] == cost.is_coef) | (covariance == "full")
        self._constant = self.prior.log_normaliser(np.ones(len(self.prior.ranks)))
        self._constant += len(cost.is_coef) * (1 + math.log(2 * math.pi)) / 2

    def at(self, mean: Floats, precision_matrix: Floats) -> _State | None:
        """Return the state of this Gaussian, or None if it is improper or its bound overflows."""
        cost, prior = self.cost, self.prior
        factorised = Curvature(precision_matrix)
        if factorised.indefinite:
            return None
        covariance = factorised.inverse * self.mask
        value, gradient, curvature = self.expected.expand(
            cost.to_model(mean), cost.to_model(cost.to_model(covariance).T)
        )
        if not (math.isfinite(value) and np.abs(curvature).max() < 1e100):
            return None
        offset, squares = mean - prior.center, prior.squares(mean) + prior.traces(covariance)
        level = offset @ prior.fixed @ offset + np.vdot(prior.fixed, covariance)
        elbo = self._constant - value - (factorised.log_determinant + level) / 2
        return _State(
            mean,
            precision_matrix,
            factorised,
            prior.hyperprior.updated(prior.ranks, squares),
            float(elbo + prior.hyperprior.bound(prior.ranks, squares)),
            cost.pull_back(gradient),
            cost.pull_back(cost.pull_back(curvature).T),
        )

    def step(self, state: _State, precisions: Floats, fraction: float) -> _State | None:
        """Go part of the way to Newton's mean and to the expected curvature of the posterior."""
        prior_matrix = self.prior.matrix(precisions)
        target = prior_matrix + state.curvature
        gradient = state.gradient + prior_matrix @ (state.mean - self.prior.center)
        return self.at(
            state.mean - fraction * Curvature(target).solve(gradient),
            state.precision_matrix + fraction * (target * self.mask - state.precision_matrix),
        )

    def leap(self, state: _State, precisions: Floats) -> Floats:
        """Return MacKay's update of the precisions, which saves the factors' slow creep."""
        prior = self.prior
        matrix = (prior.matrix(precisions) + state.curvature) * self.mask
        squares, traces = prior.squares(state.mean), prior.traces(Curvature(matrix).inverse)
        return update_precisions(prior.hyperprior, precisions, prior.ranks, squares, traces)


def fit_variational(
    model: SurvivalModel,
    rng: np.random.Generator,
    covariance: str = "full",
    tolerance: float = 1e-7,
    max_iterations: int = 1000,
) -> GaussianFit:
    """Maximise the ELBO, which never falls. ``"block"`` makes v and q independent."""
    cost = WhitenedCost(model)
    bound, laplace = _Bound(cost, covariance), iterate_laplace(cost, rng, LOOSE)
    lower = laplace.curvature.lower
    state = _narrow_start(bound, laplace.mode, lower @ lower.T * bound.mask)
    trace, precisions, fraction, converged = [state.elbo], laplace.precisions, 1.0, False
    while not converged and len(trace) <= max_iterations:
        precisions = bound.leap(state, precisions)
        proposal = bound.step(state, precisions, fraction)
        # A leap may overshoot. A short enough step at the factors' own means cannot.
        while not _improves(proposal, state) and fraction > _SMALLEST_FRACTION:
            if (precisions != state.factors.mean).any():
                precisions = state.factors.mean
            else:
                fraction /= 2
            proposal = bound.step(state, precisions, fraction)
        if proposal is None or not _improves(proposal, state):
            converged = True  # no step gains more than rounding error
            break
        converged = proposal.elbo - state.elbo < tolerance * fraction
        state, fraction = proposal, min(1.5 * fraction, 1.0)
        trace.append(state.elbo)
    return GaussianFit(
        mean=cost.to_model(state.mean),
        root=cost.to_model(state.factorised.inverse_root),
        shape=state.factors.shape,
        rate=state.factors.rate,
        log_evidence=state.elbo,
        trace=np.array(trace),
        n_iterations=len(trace) - 1,
        n_passes=cost.original.n_passes,
        converged=converged,
    )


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
