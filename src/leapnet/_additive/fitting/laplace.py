"""The Laplace approximation to the survival network's posterior."""

from dataclasses import replace

import numpy as np

from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.laplace import Laplace, NewtonSearch, Penalised, fit_laplace
from leapnet._approx.optimize import levenberg_marquardt
from leapnet._survival.cost import SurvivalCost
from leapnet._additive.fitting.cost import TermCost
from leapnet._typing import Floats

# In posterior sds: near enough to start from or to precondition a sampler with, and to report.
LOOSE, _TIGHT = 0.05, 1e-5
# The precision of a term that the data do not ask for settles slowly, and to no effect.
_TIGHT_WITH_TERMS = 1e-3
_N_STARTS = 3
# Precisions start no higher than this: the data then set them from above, in a step or two.
_WEAK_PRECISION = 10.0


def estimate_by_laplace(cost: SurvivalCost | TermCost, rng: np.random.Generator) -> Estimate:
    """Return the Laplace approximation."""
    fit = find_mode(cost, rng, _TIGHT if cost.model.terms is None else _TIGHT_WITH_TERMS)
    gaussian = cost.gaussian(fit.mode.weights, fit.mode.curvature, fit.precisions)
    figures = {"log_evidence_": fit.log_evidence}
    return concluded(gaussian, figures, _is_sound(fit), fit.n_rounds, cost.n_passes)


def find_mode(cost: SurvivalCost | TermCost, rng: np.random.Generator, tolerance: float) -> Laplace:
    """Find the mode and the precisions; with several units, the best from a few starts."""
    parameters = cost.coordinates.parameters

    def climb(start: Floats, precisions: Floats, max_rounds: int) -> Laplace:
        search = NewtonSearch(cost, parameters, start, tolerance)
        return fit_laplace(parameters, search, precisions, 2 * tolerance, max_rounds)

    if isinstance(cost, TermCost) or cost.model.n_hidden == 1:
        return climb(
            cost.null_start(), np.minimum(parameters.hyperprior.mean, _WEAK_PRECISION), 500
        )
    single = SurvivalCost(replace(cost.model, n_hidden=1), cost.n_threads)
    one_unit = find_mode(single, rng, LOOSE)
    cost.n_passes += single.n_passes
    # Strong shrinkage would pull the units together before they can specialise.
    weak = one_unit.precisions / 4
    fits = []
    for _ in range(_N_STARTS):
        start = cost.spread_start(one_unit.mode.weights, rng)
        posterior = Penalised(cost, parameters, weak)
        start = levenberg_marquardt(posterior, start, tolerance=0.1, max_iterations=30).point
        fits.append(climb(start, weak, 150))
    log_prior = parameters.hyperprior.log_density
    return max(fits, key=lambda fit: (_is_sound(fit), fit.log_evidence + log_prior(fit.precisions)))


def concluded(
    gaussian: Gaussian, figures: dict[str, float], converged: bool, n_iterations: int, n_passes: int
) -> Estimate:
    """Return an estimate that reports whether it converged."""
    problem = (
        f"The fit has not converged after {n_iterations} iterations, so its results may be off. "
        "Use method='mcmc', fewer hidden units or a tighter prior."
    )
    figures = figures | {"converged_": converged, "n_iter_": n_iterations}
    return Estimate(gaussian, figures, [] if converged else [problem], n_passes)


def _is_sound(fit: Laplace) -> bool:
    return fit.converged and not fit.mode.curvature.indefinite
