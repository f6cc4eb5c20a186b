"""Starting points for the shared parameters."""

from dataclasses import replace

import numpy as np

from leapnet._multitask.likelihood.marginal import NOISE_FLOOR, Shared, TaskLikelihood
from leapnet._typing import Floats

# Tanh units start where they bend a little: far from linear, and far from saturated.
_TANH_SLOPE = 0.5


def spectral_start(likelihood: TaskLikelihood, n_hidden: int) -> Shared:
    """Point the units along the leading axes of rough per-task coefficients."""
    units = np.eye(likelihood.inputs.shape[1], n_hidden)
    if not likelihood.can_turn(units):
        return _around(likelihood, units)
    columns, target = likelihood.columns, likelihood.rows.values[:, -1]
    rows, task, multiplicity = likelihood.rows, likelihood.task, likelihood.multiplicity
    if likelihood.tanh or likelihood.intercept:
        # The tasks' levels would drown their slopes, so most of each is taken out first.
        constant = columns[:, :1]
        means = rows.sums(constant * rows.values) / (rows.sums(constant**2) + 0.1)
        centred = rows.values - constant * means[task]
        columns, target = centred[:, 1:-1], centred[:, -1]

    weighted = columns * multiplicity[task, None]
    pooled = np.linalg.lstsq(weighted.T @ columns, weighted.T @ target)[0]
    residual = target - columns @ pooled
    sizes = rows.sums((columns**2).sum(axis=1)) / likelihood.n_inputs + likelihood.n_inputs
    slopes = rows.sums(columns * residual[:, None]) / sizes[:, None]
    if likelihood.tanh or not likelihood.free_mean:
        slopes += pooled
    slopes = slopes[:, : likelihood.n_random]
    axes = np.linalg.eigh((slopes.T * multiplicity) @ slopes)[1][:, ::-1]
    axes = _on_all_inputs(likelihood, axes)
    # An eigenvector's sign is arbitrary, and the biases of tanh units must not depend on it.
    axes = axes * np.where(pooled @ axes < 0, -1.0, 1.0)
    if not likelihood.tanh:
        return _around(likelihood, axes[:, :n_hidden])
    # Unequal biases set apart units that share an axis, and break the symmetry of tanh.
    biases = np.linspace(-0.8, 1.0, n_hidden + 2)[1:-1]
    directions = axes[:, np.arange(n_hidden) % likelihood.n_random]
    return _around(likelihood, np.vstack([biases, _TANH_SLOPE * directions]))


def random_start(likelihood: TaskLikelihood, n_hidden: int, rng: np.random.Generator) -> Shared:
    """Draw the units, and the mean and covariance of the task weights, at random."""
    directions = _on_all_inputs(likelihood, rng.standard_normal((likelihood.n_random, n_hidden)))
    if likelihood.tanh:
        biases = rng.normal(0.0, 0.5, n_hidden)
        units = np.vstack([biases, directions / np.linalg.norm(directions, axis=0)])
    else:
        units = np.linalg.qr(directions)[0]
    start = _around(likelihood, units)
    prior = start.root @ rng.standard_normal(start.prior.shape) / np.sqrt(len(start.prior))
    prior[:, :-1] += start.root
    return replace(start, prior=prior)


def with_extra_unit(likelihood: TaskLikelihood, shared: Shared) -> Shared:
    """Add a linear unit along the unused direction on which the tasks' residuals pull hardest."""
    n_hidden = shared.units.shape[1]
    unused = np.linalg.qr(shared.units, mode="complete")[0][:, n_hidden : likelihood.n_random]
    residual = likelihood.latents(shared).residual
    pulls = likelihood.rows.sums(likelihood.inputs * residual[:, None]) @ unused
    axis = np.linalg.eigh((pulls.T * likelihood.multiplicity) @ pulls)[1][:, -1]
    # The new weight varies between tasks by a fraction of what one task can resolve.
    prior = np.insert(np.pad(shared.prior, ((0, 1), (0, 0))), -1, 0.0, axis=1)
    prior[-1, -2] = 0.5 * np.sqrt(shared.noise * likelihood.n_tasks / likelihood.count)
    return replace(shared, units=np.column_stack([shared.units, unused @ axis]), prior=prior)


def without_unit(likelihood: TaskLikelihood, shared: Shared, weakest: int) -> Shared:
    """Drop the linear direction that matters least (0), or second least (1), and so on."""
    first, shared = int(likelihood.intercept), likelihood.folded(shared)
    # All tasks bear on the mean, so it counts for more than a deviation of the same size.
    emphasis = np.append(np.ones(len(shared.prior)), likelihood.n_tasks**0.25)
    axes = np.linalg.svd(shared.prior[first:] * emphasis, full_matrices=False)[0]
    kept = np.delete(axes, -1 - weakest, axis=1)
    prior = np.vstack([shared.prior[:first], kept.T @ shared.prior[first:]])
    root = np.linalg.qr(prior[:, :-1].T).R.T
    return replace(shared, units=shared.units @ kept, prior=np.column_stack([root, prior[:, -1]]))


def _around(likelihood: TaskLikelihood, units: Floats) -> Shared:
    """Start at the pooled fit on these units, and share its error between noise and tasks."""
    root_count = np.sqrt(likelihood.multiplicity[likelihood.task])
    features = likelihood.features(units)[0] * root_count[:, None]
    target = likelihood.rows.values[:, -1] * root_count
    mean = np.linalg.lstsq(features.T @ features, features.T @ target)[0]
    residual, direct = target - features @ mean, np.zeros(0)
    if likelihood.free_mean and (likelihood.tanh or units.shape[1] < likelihood.n_inputs):
        inputs = likelihood.bare_inputs * root_count[:, None]
        direct = residual @ inputs / likelihood.count  # the inputs are orthonormal
        residual = residual - inputs @ direct
    variance = residual @ residual / likelihood.count + 100 * NOISE_FLOOR
    root = np.sqrt(0.5 * variance / len(mean)) * np.eye(len(mean))
    occasion_sd = np.sqrt(0.1 * variance) if likelihood.n_occasions else 0.0
    prior = np.column_stack([root, mean])
    return Shared(units, prior, float(0.5 * variance), float(occasion_sd), direct)


def _on_all_inputs(likelihood: TaskLikelihood, directions: Floats) -> Floats:
    """Give the inputs that may not differ between tasks a weight of zero."""
    return np.pad(directions, ((0, likelihood.n_inputs - likelihood.n_random), (0, 0)))
