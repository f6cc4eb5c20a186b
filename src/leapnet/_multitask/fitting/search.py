"""The search for the shared parameters, and the choice of the number of units."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from leapnet._multitask.fitting.direct import Solution
from leapnet._multitask.fitting.solve import Solver
from leapnet._multitask.fitting.starts import random_start, spectral_start
from leapnet._multitask.form import Form
from leapnet._multitask.likelihood.marginal import Shared
from leapnet._multitask.model import Cases, MultitaskModel, Observations
from leapnet._multitask.predicting.posterior import TaskPosterior, normal_log_density
from leapnet._typing import Booleans, Integers

N_FOLDS = 5
# Predictions hardly move over the last hundredth of the log-likelihood.
_VALIDATION_TOLERANCE = 1e-2
_AIC_UNITS = (1, 2, 3, 5, 10)
_AIC_TOLERANCE, _AIC_TANH_TOLERANCE = 1.0, 1e-5


def fit_shared(
    model: MultitaskModel,
    start: Shared | int,
    solver: Solver,
    n_starts: int,
    rng: np.random.Generator,
    n_threads: int,
) -> list[Solution]:
    """Search from a start, or one with so many units read off the data, and from random ones."""
    likelihood = model.likelihood(n_threads, pool=True)
    first = start if isinstance(start, Shared) else spectral_start(likelihood, start)
    others = [random_start(likelihood, first.units.shape[1], rng) for _ in range(n_starts - 1)]
    return [solver.solve(likelihood, each) for each in (first, *others)]


def units_by_aic(model: MultitaskModel, most: int, solver: Solver, n_threads: int) -> Shared:
    """Return a rough fit with ever more units, while they gain more than they have parameters."""
    likelihood, form = model.likelihood(n_threads, pool=True), model.form
    tol = _AIC_TANH_TOLERANCE if form.tanh else _AIC_TOLERANCE
    rough, least = replace(solver, method="direct", tol=tol), np.inf
    for n in (n for n in _AIC_UNITS if n <= most):
        # Each has a direction and covariances, and a tanh unit also a length, a bias and a mean.
        n_parameters = n * (
            model.n_random + (2 if form.tanh else -n) + (n + 1) / 2 + form.intercept
        )
        solution = rough.solve(likelihood, spectral_start(likelihood, n))
        if solution.cost + n_parameters >= least:
            break
        chosen, least = solution.shared, solution.cost + n_parameters
    return chosen


def validate_units(
    form: Form,
    data: Observations,
    candidates: Iterable[int],
    solver: Solver,
    rng: np.random.Generator,
    n_threads: int,
) -> dict[int, float]:
    """Return the mean log predictive density of held-out rows for each number of units.

    Every task's rows are dealt over the folds at random.
    """
    if len(data.target) < 2 * N_FOLDS:
        raise ValueError(
            f"Choosing n_hidden by validation needs at least {2 * N_FOLDS} rows, and there are "
            f"{len(data.target)}. Give n_hidden as an integer."
        )
    fold = np.empty(len(data.target), dtype=np.intp)
    fold[np.lexsort((rng.random(len(fold)), data.cases.task))] = np.arange(len(fold)) % N_FOLDS
    splits = []
    for number in range(N_FOLDS):
        kept, (inputs, task, occasion) = fold != number, data.cases
        occasion = None if occasion is None else _renumbered(occasion, kept)
        rows = data._replace(cases=Cases(inputs, _renumbered(task, kept), occasion))
        splits.append((MultitaskModel.build(form, rows.take(kept), n_threads), rows.take(~kept)))

    method = "direct" if solver.method == "auto" else solver.method
    rough = replace(solver, method=method, tol=solver.tol if form.tanh else _VALIDATION_TOLERANCE)
    scores: dict[int, float] = {}
    for n_hidden in candidates:
        total = 0.0
        for model, test in splits:
            (fit,) = fit_shared(model, model.usable_units(n_hidden), rough, 1, rng, n_threads)
            tasks = TaskPosterior.infer(model, fit.shared, model.likelihood(n_threads))
            mean, sd = tasks.predict(test.cases), tasks.sd_and_df(test.cases, noise=True)[0]
            total += float(test.weight @ normal_log_density(test.target, mean, sd))
        scores[n_hidden] = float(total / data.weight.sum())
    return scores


def _renumbered(codes: Integers, kept: Booleans) -> Integers:
    """Close the gaps in the kept rows' codes; labels found only in the others become unseen."""
    used = np.bincount(codes, kept) > 0
    return np.where(used, used.cumsum() - 1, -1)[codes]
