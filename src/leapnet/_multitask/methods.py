"""The ways to fit a multitask model. Both begin with the empirical Bayes search."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._contracts import Settings
from leapnet._estimator.sampling import Method
from leapnet._multitask.coordinates import Coordinates
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.fitting import N_FOLDS, fit_shared, validate_units
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.report import warn_of_weak_data
from leapnet._multitask.solve import Solver
from leapnet._options import entropy_from, is_auto
from leapnet._progress import Progress
from leapnet._runs.fit import sample
from leapnet._threads import one_blas_thread

_MOST_AUTO_UNITS = 20


def unit_candidates(n_hidden: Any, fit_intercept: bool) -> list[int]:
    """Return the numbers of units that the option ``n_hidden`` offers."""
    if is_auto(n_hidden):
        return list(range(not fit_intercept, _MOST_AUTO_UNITS + 1))
    if isinstance(n_hidden, tuple):
        raise ValueError(
            f"n_hidden={n_hidden!r} asks for layers, and this model has one. Give an integer, or "
            "a list of integers to choose from."
        )
    is_list = isinstance(n_hidden, list | range) or np.ndim(n_hidden) == 1
    return list(n_hidden) if is_list and len(n_hidden) else [n_hidden]


def maximise(problem: TaskProblem, settings: Settings) -> TaskFit:
    """Choose the number of units if asked to, and maximise the marginal likelihood."""
    model, reader, options = problem.model, problem.reader, settings.options
    rng = np.random.default_rng(entropy_from(settings.random_state))
    figures: dict[str, Any] = {}
    offered = unit_candidates(options["n_hidden"], model.form.intercept)
    patience = 2 if is_auto(options["n_hidden"]) else None
    candidates = model.unit_counts(offered, optional=patience is not None)
    n_hidden, n_ended, n_starts = candidates[0], 0, options["n_init"]
    n_searches = n_starts + (N_FOLDS * len(candidates) if len(candidates) > 1 else 0)
    with one_blas_thread(), Progress(settings.progress, n_searches, unit="search") as progress:

        def report(ended: int) -> None:
            nonlocal n_ended
            n_ended += ended
            progress.update(n_ended, "fitting")

        solver = Solver(options["solver"], options["max_iter"], options["tol"], report)
        if len(candidates) > 1:
            assert problem.observations is not None
            scores = validate_units(
                model.form,
                problem.observations,
                candidates,
                solver,
                rng,
                settings.n_threads,
                patience,
            )
            figures["validation_scores_"] = {
                n: float(reader.unscaled_log_density(score)) for n, score in scores.items()
            }
            n_hidden, n_ended = max(scores, key=scores.__getitem__), n_searches - n_starts
        search = fit_shared(model, n_hidden, solver, n_starts, rng, settings.n_threads)
    tasks = search.posterior
    total = reader.unscaled_log_density(tasks.log_likelihood, model.rows.counts.sum())
    figures |= {
        "n_iter_": len(search.solution.costs),
        "converged_": search.solution.converged,
        "start_log_likelihoods_": total - search.shortfalls,
    }
    warn_of_weak_data(tasks)
    problem = replace(problem, observations=None)
    return TaskFit(problem, tasks, search.mean_covariance, search.robust_covariance, figures)


def with_coordinates(problem: TaskProblem, settings: Settings) -> TaskProblem:
    """Return the problem ready for sampling, in coordinates about the empirical Bayes estimate."""
    fit = maximise(problem, settings)
    with one_blas_thread():
        return replace(fit.problem, coordinates=Coordinates.around(fit.tasks))


_RUN_OPTIONS = (
    *("sampler", "n_chains", "n_warmup", "n_draws", "thin"),
    *("max_time", "target_ess", "n_jobs", "checkpoint"),
)
METHODS: dict[str, Method[TaskProblem]] = {
    "empirical_bayes": Method("empirical Bayes", maximise, has_draws=False, uses_prior=False),
    "mcmc": Method("MCMC", sample, _RUN_OPTIONS),
}
