"""The ways to fit the survival network."""

from dataclasses import replace

from leapnet._additive.fitting.laplace import estimate_by_laplace
from leapnet._additive.fitting.variational import estimate_by_elbo
from leapnet._approx.fit import GaussianFit, PointFit
from leapnet._approx.gaussian import Estimate, joined
from leapnet._contracts import Fit, Settings
from leapnet._estimator.sampling import Method
from leapnet._options import entropy_from
from leapnet._runs.fit import sample
from leapnet._survival.fitting.maximum_likelihood import estimate_by_likelihood
from leapnet._survival.fitting.units_cost import cost_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.problem import SurvivalProblem
from leapnet._threads import one_blas_thread


def optimise(model: SurvivalModel, settings: Settings) -> Estimate:
    """Fit by any method but MCMC. The seed only scatters the starts of several units."""
    arguments = model, settings.n_threads, entropy_from(settings.random_state)
    with one_blas_thread():
        if settings.method == "ml":
            return estimate_by_likelihood(*arguments)
        if settings.method == "variational":
            return estimate_by_elbo(cost_of(*arguments), settings.options["covariance"])
        return estimate_by_laplace(cost_of(*arguments))


def _estimate(problem: SurvivalProblem, settings: Settings) -> Estimate:
    parts = [optimise(model, settings) for model in problem.parts]
    for k, adjustment in enumerate(problem.model.adjustments):
        parts[k] = adjustment.of_estimate(parts[k])
    for k, cause in enumerate(problem.causes):
        parts[k] = replace(parts[k], problems=[f"{cause}: {text}" for text in parts[k].problems])
    return joined(parts)


def _gaussian(problem: SurvivalProblem, settings: Settings) -> Fit[SurvivalProblem]:
    return GaussianFit.of(problem, _estimate(problem, settings), settings)


def _point(problem: SurvivalProblem, settings: Settings) -> Fit[SurvivalProblem]:
    return PointFit.of(problem, _estimate(problem, settings), settings)


METHODS: dict[str, Method[SurvivalProblem]] = {
    "mcmc": Method("MCMC", sample, ("prior", "sampler", "checkpoint")),
    "variational": Method("variational Bayes", _gaussian, ("prior", "covariance")),
    "laplace": Method("Laplace approximation", _gaussian, ("prior",)),
    "map": Method("posterior mode", _point, ("prior",), has_draws=False),
    "ml": Method("maximum likelihood", _point, has_draws=False, uses_prior=False),
}
