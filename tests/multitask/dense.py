"""Simulated tasks, and the multitask model written as one dense Gaussian."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from leapnet._multitask.form import Form
from leapnet._multitask.model import Cases, MultitaskModel, Observations


class Tasks(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray
    occasion: np.ndarray

    def take(self, rows):
        return Tasks(*(part[rows] for part in self))


def simulate(
    n_tasks=30,
    size=8,
    n_inputs=3,
    rank=2,
    *,
    spread=0.7,
    noise=0.5,
    rho=0.0,
    tanh=False,
    equal=False,
    seed=0,
):
    """Tasks of 1 to 2 size - 1 rows (or all of that size), in shuffled order."""
    rng = np.random.default_rng(seed)
    sizes = np.full(n_tasks, size) if equal else rng.integers(1, 2 * size, n_tasks)
    task = rng.permutation(np.repeat(np.arange(n_tasks), sizes))
    occasion = rng.integers(2 * size, size=len(task))
    X = rng.normal(size=(len(task), n_inputs))
    hidden = X @ np.linalg.qr(rng.normal(size=(n_inputs, rank)))[0]
    if tanh:
        hidden = np.tanh(1.5 * hidden + 0.5)
    weights = 1.0 + spread * rng.normal(size=(n_tasks, rank + 1))
    errors = np.sqrt(1 - rho) * rng.normal(size=len(task))
    errors += np.sqrt(rho) * rng.normal(size=2 * size)[occasion]
    y = weights[task, 0] + np.sum(hidden * weights[task, 1:], axis=1) + noise * errors
    return Tasks(X, y, task, occasion)


def build_model(
    data, *, tanh=False, intercept=True, whiten=False, occasions=False, weight=None, **mean
):
    codes = np.unique(data.occasion, return_inverse=True)[1] if occasions else None
    weight = np.ones(len(data.y)) if weight is None else weight
    observations = Observations(Cases(data.X, data.task, codes), data.y, weight)
    return MultitaskModel.build(Form(tanh, intercept, False, whiten, **mean), observations, 1)


def joint(features, mean, cov, noise, shared_noise, data):
    """Return the mean and covariance of all targets."""
    matrix = (features @ cov @ features.T) * (data.task == data.task[:, None])
    matrix += shared_noise * (data.occasion == data.occasion[:, None])
    return features @ mean, matrix + noise * np.eye(len(features))


def features_of(estimator, X):
    hidden = X @ estimator.components_.T + estimator.unit_bias_
    if estimator.activation == "tanh":
        hidden = np.tanh(hidden)
    return np.column_stack([np.ones(len(X)), hidden]) if estimator.fit_intercept else hidden


def joint_of(estimator, data):
    """The same, from nothing but a fitted estimator's public attributes."""
    variance, rho = estimator.noise_sd_**2, estimator.rho_
    features = features_of(estimator, data.X)
    mean, cov = estimator.prior_mean_, estimator.prior_cov_
    mean, cov = joint(features, mean, cov, (1 - rho) * variance, rho * variance, data)
    is_centred = estimator.activation == "tanh" and not estimator.fit_intercept
    inputs = data.X - is_centred * estimator._reader.encoding.center
    return mean + inputs @ estimator.direct_coef_, cov


def log_density(y, mean, cov):
    return stats.multivariate_normal(mean, cov).logpdf(y)
