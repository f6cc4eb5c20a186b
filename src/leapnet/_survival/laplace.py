"""The Laplace approximation to the survival network's posterior."""

from dataclasses import dataclass, replace

import numpy as np

from leapnet._approx.laplace import LaplaceFit, Penalised, fit_laplace
from leapnet._approx.optimize import levenberg_marquardt
from leapnet._survival.approximation import GaussianFit
from leapnet._survival.coordinates import WhitenedCost
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

# Near enough to start from, or to precondition a sampler with.
LOOSE = 0.03
_N_STARTS = 3


@dataclass(frozen=True)
class Mode:
    """The likelihood's quadratic expansion at the posterior mode, in the model's coordinates.

    Attributes
    ----------
    weights : (weights,) float
    precisions : (precisions,) float
    log_likelihood : float
    gradient : (weights,) float
        Of the log-likelihood.
    curvature : (weights, weights) float
        Minus the Hessian of the log-likelihood. With several units it may be indefinite.
    n_passes : int
        The passes over the data that it took.
    """

    weights: Floats
    precisions: Floats
    log_likelihood: float
    gradient: Floats
    curvature: Floats
    n_passes: int


def find_mode(
    model: SurvivalModel, rng: np.random.Generator | None = None, tolerance: float = LOOSE
) -> Mode:
    """Return what a sampler needs of the Laplace fit. Only several units use ``rng``."""
    cost = WhitenedCost(model)
    fit = iterate_laplace(cost, rng or np.random.default_rng(0), tolerance)
    weights = cost.to_model(fit.mode)
    value, gradient = cost.original.evaluate(weights)
    curvature = cost.original.curvature(weights)
    return Mode(weights, fit.precisions, -value, -gradient, curvature, cost.original.n_passes)


def fit_survival_laplace(model: SurvivalModel, rng: np.random.Generator) -> GaussianFit:
    """Return the Laplace approximation."""
    cost = WhitenedCost(model)
    fit = iterate_laplace(cost, rng, tolerance=1e-5)
    return GaussianFit(
        mean=cost.to_model(fit.mode),
        root=cost.to_model(fit.curvature.inverse_root),
        shape=fit.factors.shape,
        rate=fit.factors.rate,
        log_evidence=fit.log_evidence,
        trace=np.zeros(0),
        n_iterations=fit.n_iterations,
        n_passes=cost.original.n_passes,
        converged=_is_sound(fit),
    )


def iterate_laplace(cost: WhitenedCost, rng: np.random.Generator, tolerance: float) -> LaplaceFit:
    """Find the mode and the precisions; with several units, the best from a few starts."""
    prior = cost.prior()
    if cost.model.n_hidden == 1:
        # Weak precisions first: the data then set them from above, in a step or two.
        weak = np.minimum(prior.hyperprior.mean, 10.0)
        return fit_laplace(cost, prior, cost.null_start(), weak, tolerance=tolerance)
    single = WhitenedCost(replace(cost.model, n_hidden=1))
    one_unit = iterate_laplace(single, rng, LOOSE)
    cost.original.n_passes += single.original.n_passes
    # Strong shrinkage would pull the units together before they can specialise.
    weak = one_unit.precisions / 4
    posterior = Penalised(cost, prior.center, prior.matrix(weak))
    fits = []
    for _ in range(_N_STARTS):
        start = cost.spread_start(one_unit.mode, rng)
        start = levenberg_marquardt(posterior, start, tolerance=0.1, max_iterations=30).point
        fits.append(fit_laplace(cost, prior, start, weak, tolerance=tolerance, max_iterations=150))
    return max(fits, key=lambda fit: (_is_sound(fit), _log_joint(fit)))


def _is_sound(fit: LaplaceFit) -> bool:
    return fit.converged and not fit.curvature.indefinite


def _log_joint(fit: LaplaceFit) -> float:
    """Return the evidence times the prior density of the log precisions, up to a constant."""
    gammas = fit.prior.hyperprior
    return fit.log_evidence + float(
        gammas.shape @ np.log(fit.precisions) - gammas.rate @ fit.precisions
    )
