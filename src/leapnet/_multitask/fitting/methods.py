"""The ways to fit a multitask model. All begin with the empirical Bayes search."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._contracts import Fit, Settings
from leapnet._data.messages import warn
from leapnet._estimator.sampling import Method
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.fitting.coordinates import DrawCoordinates
from leapnet._multitask.fitting.search import N_FOLDS, fit_shared, units_by_aic, validate_units
from leapnet._multitask.fitting.solve import Solver
from leapnet._multitask.likelihood.marginal import Shared
from leapnet._multitask.model import MultitaskModel
from leapnet._multitask.predicting.posterior import TaskPosterior
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reporting.tables import warn_of_weak_data
from leapnet._options import entropy_from, is_auto
from leapnet._progress import Progress
from leapnet._runs.fit import sample
from leapnet.exceptions import IgnoredOptionWarning

_MOST_AUTO_UNITS = 20
# method="auto" samples when there are fewer tasks than this, or so few rows for each entry of the
# tasks' covariance. Beyond the last two limits sampling takes minutes.
_FEW_TASKS, _FEW_ROWS = 25, 10
_MOST_SAMPLED_SLOPES, _MOST_SAMPLED_TASKS = 10, 300
# These EM steps give chains a start where the maximum may be an exact fit.
_EARLY_STEPS = 3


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


def should_sample(model: MultitaskModel, options: Mapping[str, Any]) -> bool:
    """Say whether the shared parameters are to be sampled."""
    if options["method"] != "auto":
        return bool(options["method"] == "mcmc")
    form, rows = model.form, model.rows
    if not (form.free_mean and rows.compressed) or form.scales_tasks:
        return False
    n_hidden = model.usable_units(max(unit_candidates(options["n_hidden"], form.intercept)))
    has_many_slopes = n_hidden and model.n_random > _MOST_SAMPLED_SLOPES
    if has_many_slopes or not 1 < rows.n_tasks <= _MOST_SAMPLED_TASKS:
        return False
    return rows.n_tasks < _FEW_TASKS or _has_few_rows(model, n_hidden)


def maximise(problem: TaskProblem, settings: Settings) -> TaskFit:
    """Fit by empirical Bayes."""
    fit = TaskFit.at(problem, *_search(problem, settings), settings.n_threads)
    warn_of_weak_data(fit.tasks)
    return fit


def with_coordinates(problem: TaskProblem, settings: Settings) -> TaskProblem:
    """Return the problem ready for sampling, in coordinates about the empirical Bayes estimate."""
    model, n_threads = problem.model, settings.n_threads
    shared, figures = _search(problem, settings)
    likelihood, n_hidden = model.likelihood(n_threads), shared.units.shape[1]
    robust = likelihood.robust_covariance(shared)
    figures["log_marginal_likelihood_"] = float(figures["start_log_likelihoods_"].max())
    if likelihood.count <= model.rows.n_tasks * len(shared.prior) + model.rank:
        early, rng = Solver("em", _EARLY_STEPS, 0.0), np.random.default_rng(0)
        shared = fit_shared(model, n_hidden, early, 1, rng, n_threads)[0].shared
    tasks = TaskPosterior.infer(model, shared, likelihood)
    warn_of_weak_data(tasks)
    return TaskProblem(problem.reader, model, DrawCoordinates.around(tasks), None, figures, robust)


def _sample_or_maximise(problem: TaskProblem, settings: Settings) -> Fit[TaskProblem]:
    if problem.coordinates is not None:
        return sample(problem, settings)
    for name in sorted(settings.chosen.keys() & {"sampler", "checkpoint"}):
        warn(
            f"method='auto' chose empirical Bayes, which does not use {name}. To sample, pass "
            "method='mcmc'.",
            IgnoredOptionWarning,
        )
    return maximise(problem, settings)


def _has_few_rows(model: MultitaskModel, n_hidden: int) -> bool:
    n_weights = model.form.intercept + n_hidden
    return bool(model.rows.counts.sum().round(6) < _FEW_ROWS * n_weights * (n_weights + 1) / 2)


def _enough_units(model: MultitaskModel, most: int, solver: Solver, n_threads: int) -> Shared | int:
    """Give every slope a unit if the data can bear it: a test would drop those that vary little.

    Where AIC has to choose, return its rough fit, for the search to go on from.
    """
    is_many = most < model.n_random or 2 * most > model.rows.n_tasks or _has_few_rows(model, most)
    if most and (model.form.tanh or (most > _MOST_SAMPLED_SLOPES and is_many)):
        return units_by_aic(model, most, solver, n_threads)
    # As in a randomised block design, what is left over after the units counts as noise.
    fewer = round(model.rows.counts.max()) - 1 - model.form.intercept
    return fewer if 0 < fewer < most and model.slopes_mimic_noise() else most


def _search(problem: TaskProblem, settings: Settings) -> tuple[Shared, dict[str, Any]]:
    """Choose the number of units if asked to, and maximise the marginal likelihood."""
    model, reader, options = problem.model, problem.reader, settings.options
    rng, n_threads = np.random.default_rng(entropy_from(settings.random_state)), settings.n_threads
    solver, scores = Solver(options["solver"], options["max_iter"], options["tol"]), {}
    offered = unit_candidates(options["n_hidden"], model.form.intercept)
    candidates = model.unit_counts(offered, optional=is_auto(options["n_hidden"]))
    start: Shared | int = candidates[0]
    if is_auto(options["n_hidden"]):
        start, candidates = _enough_units(model, candidates[-1], solver, n_threads), []
        if solver.method == "auto" and model.n_random > _MOST_AUTO_UNITS:
            solver = replace(solver, method="direct")  # exchanging so many units takes minutes
    n_ended, n_starts = 0, options["n_init"]
    n_searches = n_starts + (N_FOLDS * len(candidates) if len(candidates) > 1 else 0)
    with Progress(settings.progress, n_searches, unit="search") as progress:

        def report(ended: int) -> None:
            nonlocal n_ended
            n_ended += ended
            progress.update(n_ended, "fitting")

        solver = replace(solver, report=report)
        if len(candidates) > 1:
            assert problem.observations is not None
            scores = validate_units(
                model.form, problem.observations, candidates, solver, rng, n_threads
            )
            start, n_ended = max(scores, key=scores.__getitem__), n_searches - n_starts
        solutions = fit_shared(model, start, solver, n_starts, rng, n_threads)
    totals = -np.array([solution.cost for solution in solutions]) - model.log_jacobian
    solution = solutions[totals.argmax()]
    return solution.shared, {
        "n_iter_": solution.n_steps,
        "converged_": solution.converged,
        "start_log_likelihoods_": reader.unscaled_log_density(totals, model.rows.counts.sum()),
        "validation_scores_": {n: float(reader.unscaled_log_density(s)) for n, s in scores.items()},
    }


_RUN_OPTIONS = (
    *("sampler", "n_chains", "n_warmup", "n_draws", "thin"),
    *("max_time", "target_ess", "n_jobs", "checkpoint"),
)
METHODS: dict[str, Method[TaskProblem]] = {
    "auto": Method("empirical Bayes or MCMC", _sample_or_maximise, _RUN_OPTIONS),
    "empirical_bayes": Method("empirical Bayes", maximise, has_draws=False, uses_prior=False),
    "mcmc": Method("MCMC", sample, _RUN_OPTIONS),
}
