"""EM for the shared parameters.

Each step has up to four parts, with an E-step before each: a free mean, the prior and the noise,
the units, and the occasions' sd. The first is generalised least squares. The variances use
parameter expansion (Liu, Rubin and Wu 1998): they regress the target on the latent variables, so
that one heading for zero shrinks geometrically, where plain EM would crawl. The gradient of the
expected squared error is that of the cost times twice the noise variance, so only its curvature has
to be built here.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leapnet._multitask.likelihood.marginal import (
    NOISE_FLOOR,
    Shared,
    TaskCost,
    TaskLikelihood,
)
from leapnet._typing import Floats

_MAX_HALVINGS = 12


def em_steps(
    likelihood: TaskLikelihood, shared: Shared, *, turn: bool = True
) -> Iterator[tuple[Shared, float]]:
    """Yield the parameters and their cost after each step, for ever. The cost never rises.

    Without ``turn`` the units stay as they are.
    """
    parts = [_update_mean, _update_prior] if len(shared.direct) else [_update_prior]
    if turn and likelihood.can_turn(shared.units):
        parts.append(_update_units)
    if likelihood.n_occasions:
        parts.append(_update_occasions)
    current = likelihood.evaluate(shared)
    while True:
        for propose in parts:
            # Only rounding can refuse an exact M-step, but one for tanh units may overshoot.
            for candidate in propose(likelihood, shared, current):
                evaluation = likelihood.evaluate(candidate)
                if evaluation.cost <= current.cost:
                    shared, current = candidate, evaluation
                    break
        yield shared, current.cost


def _update_mean(likelihood: TaskLikelihood, shared: Shared, current: TaskCost) -> Iterator[Shared]:
    n_own = len(shared.prior) if likelihood.tanh else int(likelihood.intercept)
    gradient = np.append(current.gradient.mean[:n_own], current.gradient.direct)
    step, prior = -likelihood.mean_covariance(shared) @ gradient, shared.prior.copy()
    prior[:n_own, -1] += step[:n_own]
    yield likelihood.folded(replace(shared, prior=prior, direct=shared.direct + step[n_own:]))


def _update_prior(
    likelihood: TaskLikelihood, shared: Shared, current: TaskCost
) -> Iterator[Shared]:
    latents = likelihood.latents(shared)
    n_tasks, n_weights = latents.mean.shape
    moments = latents.moments * likelihood.multiplicity[:, None, None]
    features = likelihood.features(shared.units)[0]
    grams = likelihood.rows.cross_products(features, features)
    curvature = grams.reshape(n_tasks, -1).T @ moments.reshape(n_tasks, -1)
    curvature = curvature.reshape(n_weights, n_weights, n_weights + 1, n_weights + 1)
    gradient = shared.noise * current.gradient.prior
    step = _descent(curvature.transpose(0, 2, 1, 3), gradient)
    squares = current.expected_squares + np.vdot(gradient, step)

    # z has its own mean and covariance in the expanded model; the prior absorbs them.
    average = moments.sum(axis=0) / likelihood.n_tasks
    shift = average[:-1, -1]
    variances, axes = np.linalg.eigh(average[:-1, :-1] - np.outer(shift, shift))
    prior = shared.prior + step
    root = prior[:, :-1] @ (axes * np.sqrt(np.maximum(variances, 0.0)))
    yield replace(
        shared,
        prior=np.column_stack([root, prior @ average[:, -1]]),
        noise=max(float(squares) / likelihood.count, NOISE_FLOOR),
    )


def _update_units(
    likelihood: TaskLikelihood, shared: Shared, current: TaskCost
) -> Iterator[Shared]:
    """Take a Gauss-Newton step, which is exact for linear units; then ever shorter ones."""
    columns = likelihood.inputs[:, : likelihood.tanh + likelihood.n_random]
    slopes = likelihood.features(shared.units)[1]
    n_columns, n_hidden = columns.shape[1], shared.units.shape[1]
    unit_prior = shared.prior[likelihood.intercept :]
    moments = unit_prior @ likelihood.latents(shared).moments @ unit_prior.T
    moments *= likelihood.multiplicity[:, None, None]
    curvature = np.empty((n_columns, n_hidden, n_columns, n_hidden))
    for h in range(n_hidden):
        for k in range(h + 1):
            factor = slopes[:, h] * slopes[:, k] * moments[likelihood.task, h, k]
            curvature[:, h, :, k] = curvature[:, k, :, h] = (columns.T * factor) @ columns

    step = np.zeros_like(shared.units)
    step[:n_columns] = _descent(curvature, shared.noise * current.gradient.units[:n_columns])
    for halvings in range(_MAX_HALVINGS):
        yield replace(shared, units=shared.units + step / 2**halvings)


def _update_occasions(
    likelihood: TaskLikelihood, shared: Shared, current: TaskCost
) -> Iterator[Shared]:
    occasions = likelihood.latents(shared).occasions
    assert occasions is not None
    squares = occasions.mean**2 + np.diag(occasions.cov)
    if squares.any():
        gradient = shared.noise * shared.occasion_sd * occasions.by_sd
        factor = 1.0 - gradient / (likelihood.occasion_counts @ squares)
        yield replace(shared, occasion_sd=float(factor * np.sqrt(squares.mean())))


def _descent(curvature: Floats, gradient: Floats) -> Floats:
    """Return the Newton step, damped just enough for units that no task uses."""
    matrix = curvature.reshape(gradient.size, gradient.size)
    diagonal = np.abs(np.diag(matrix))
    damping = 1e-12 * diagonal + 1e-30 * diagonal.max() + 1e-300
    return -np.linalg.solve(matrix + np.diag(damping), gradient.ravel()).reshape(gradient.shape)
