"""The ways to fit a network."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leapnet._approx.fit import GaussianFit, PointFit
from leapnet._approx.gaussian import Estimate
from leapnet._contracts import Fit, Settings
from leapnet._data.messages import listing, warn
from leapnet._estimator.sampling import Method
from leapnet._network.mcmc.plan import short_run
from leapnet._network.optimising.evidence import fit_evidence
from leapnet._network.optimising.point import fit_point, separating_inputs
from leapnet._network.optimising.training import Trainer
from leapnet._network.optimising.variational import fit_variational
from leapnet._network.options import point_search
from leapnet._network.problem import NetworkProblem
from leapnet._network.smc.fit import ParticleFit
from leapnet._options import entropy_from
from leapnet._runs.fit import sample
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ConvergenceWarning


def is_budgeted(problem: NetworkProblem, settings: Settings) -> bool:
    """Tell whether the layers and the length are both left to the library."""
    return problem.model.has_direct_path and settings.auto_draws and settings.target_ess is None


def _mcmc(problem: NetworkProblem, settings: Settings) -> Fit[NetworkProblem]:
    if is_budgeted(problem, settings):
        settings = replace(settings, most_auto_draws=short_run(problem.model)[1])
    return sample(problem, settings)


def _optimise(
    problem: NetworkProblem,
    settings: Settings,
    optimiser: Callable[[Trainer, np.random.Generator], Estimate],
) -> Estimate:
    """Return an optimiser's result, with its figures in the user's units."""
    options = settings.options
    trainer = Trainer(
        problem.model,
        options["optimizer"],
        options["max_iter"],
        options["n_restarts"],
        settings.n_threads,
    )
    with one_blas_thread():
        estimate = optimiser(trainer, np.random.default_rng(entropy_from(settings.random_state)))
    figures, readout, centre = dict(estimate.figures), problem.readout, estimate.gaussian.centre()
    for name in figures.keys() & {"log_evidence_", "elbo_"}:
        figures[name] -= problem.log_scale
    figures["weights_"] = {name: readout.read(name, centre)[0, 0] for name in readout.weight_names}
    return replace(estimate, figures=figures, n_gradients=trainer.n_gradients)


def _laplace(problem: NetworkProblem, settings: Settings) -> Fit[NetworkProblem]:
    return GaussianFit.of(problem, _optimise(problem, settings, fit_evidence), settings)


def _variational(problem: NetworkProblem, settings: Settings) -> Fit[NetworkProblem]:
    covariance = settings.options["covariance"]
    estimate = _optimise(
        problem, settings, lambda trainer, rng: fit_variational(trainer, covariance, rng)
    )
    return GaussianFit.of(problem, estimate, settings)


def _point(problem: NetworkProblem, settings: Settings) -> Fit[NetworkProblem]:
    search = point_search(settings.options, problem.model)
    if search.decays == (0.0,) and (separating := separating_inputs(problem.model)).any():
        names = np.array(problem.encoding.names, dtype=object)[separating]
        is_count = problem.targets.distribution.is_count
        warn(
            f"The {'counts of zero' if is_count else 'classes'} are separated by "
            f"{listing(names, 12)}, so maximum likelihood has no finite optimum. Use "
            + "method='map' or " * (not is_count)
            + "a Bayesian method.",
            ConvergenceWarning,
        )
    estimate = _optimise(problem, settings, lambda trainer, rng: fit_point(trainer, search, rng))
    return PointFit.of(problem, estimate, settings)


_OPTIMISING = ("optimizer", "n_restarts", "max_iter")
_PRUNING = (*_OPTIMISING, "selection", "pruning")

METHODS: dict[str, Method[NetworkProblem]] = {
    "mcmc": Method("MCMC", _mcmc, ("sampler", "checkpoint")),
    "smc": Method("sequential Monte Carlo", ParticleFit.of, ("sampler",)),
    "laplace": Method("the evidence framework", _laplace, _OPTIMISING),
    "variational": Method("variational inference", _variational, (*_OPTIMISING, "covariance")),
    "map": Method("posterior mode", _point, (*_PRUNING, "weight_decay"), has_draws=False),
    "ml": Method("maximum likelihood", _point, _PRUNING, has_draws=False, uses_prior=False),
}
