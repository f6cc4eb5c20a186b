"""The search for the shared parameters, and the choice of the number of units."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leapnet._multitask.fitting.solve import Solution, Solver
from leapnet._multitask.fitting.starts import random_start, spectral_start
from leapnet._multitask.likelihood.marginal import TaskLikelihood
from leapnet._multitask.model import Cases, Form, MultitaskModel, Observations
from leapnet._multitask.predicting.posterior import TaskPosterior
from leapnet._typing import Floats, Integers

N_FOLDS = 5
# Predictions hardly move over the last hundredth of the log-likelihood.
_VALIDATION_TOLERANCE = 1e-2
_AIC_UNITS = (1, 2, 3, 5, 10)
_AIC_TOLERANCE, _AIC_TANH_TOLERANCE = 1.0, 1e-5
# Below this, looking for equal designs takes longer than the passes it could shorten.
_ROWS_WORTH_POOLING = 500


class BestStart(NamedTuple):
    """The best search's solution, and how far below it each search ended."""

    solution: Solution
    shortfalls: Floats


def fit_shared(
    model: MultitaskModel,
    n_hidden: int,
    solver: Solver,
    n_starts: int,
    rng: np.random.Generator,
    n_threads: int,
) -> BestStart:
    """Search from a start read off the data and from random ones, and keep the best."""
    likelihood = _pooled(model, n_threads)
    starts = [spectral_start(likelihood, n_hidden)]
    starts += [random_start(likelihood, n_hidden, rng) for _ in range(n_starts - 1)]
    solutions = [solver.solve(likelihood, start) for start in starts]
    costs = np.array([solution.cost for solution in solutions])
    best = solutions[int(costs.argmin())]
    return BestStart(best, costs - best.cost)


def units_by_aic(model: MultitaskModel, most: int, solver: Solver, n_threads: int) -> int:
    """Try ever more units, for as long as they gain more than they have parameters."""
    likelihood, form = _pooled(model, n_threads), model.form
    tol = _AIC_TANH_TOLERANCE if form.tanh else _AIC_TOLERANCE
    rough, chosen, least = replace(solver, method="direct", tol=tol), 1, np.inf
    for n in (n for n in _AIC_UNITS if n <= most):
        # Each has a direction and covariances, and a tanh unit also a length, a bias and a mean.
        n_parameters = n * (
            model.n_random + (2 if form.tanh else -n) + (n + 1) / 2 + form.intercept
        )
        score = rough.solve(likelihood, spectral_start(likelihood, n)).cost + n_parameters
        if score >= least:
            break
        chosen, least = n, score
    return chosen


def _pooled(model: MultitaskModel, n_threads: int) -> TaskLikelihood:
    pool = model.rows.compressed and len(model.rows.values) > _ROWS_WORTH_POOLING
    return model.likelihood(n_threads, pool=pool)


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
        train, test = _renumbered(data.take(fold != number), data.take(fold == number))
        splits.append((MultitaskModel.build(form, train, n_threads), test))

    method = "direct" if solver.method == "auto" else solver.method
    rough = replace(solver, method=method, tol=solver.tol if form.tanh else _VALIDATION_TOLERANCE)
    scores: dict[int, float] = {}
    for n_hidden in candidates:
        total = 0.0
        for model, test in splits:
            fit = fit_shared(model, model.usable_units(n_hidden), rough, 1, rng, n_threads)
            tasks = TaskPosterior.infer(model, fit.solution.shared, model.likelihood(n_threads))
            total += float(test.weight @ tasks.log_predictive(test.cases, test.target))
        scores[n_hidden] = float(total / data.weight.sum())
    return scores


def _renumbered(train: Observations, test: Observations) -> tuple[Observations, Observations]:
    """Close the gaps in the training codes; labels found only in the test rows become unseen."""

    def close(codes: Integers, others: Integers) -> tuple[Integers, Integers]:
        used = np.bincount(codes, minlength=others.max() + 1) > 0
        new = np.where(used, used.cumsum() - 1, -1)
        return new[codes], new[others]

    tasks = close(train.cases.task, test.cases.task)
    occasions: tuple[Integers | None, Integers | None] = (None, None)
    if train.cases.occasion is not None and test.cases.occasion is not None:
        occasions = close(train.cases.occasion, test.cases.occasion)
    return (
        train._replace(cases=Cases(train.cases.inputs, tasks[0], occasions[0])),
        test._replace(cases=Cases(test.cases.inputs, tasks[1], occasions[1])),
    )
