"""Every task's posterior at fixed shared parameters, and the predictions that follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leapnet._multitask.likelihood import MarginalLikelihood, Shared
from leapnet._multitask.model import Cases, MultitaskModel
from leapnet._typing import Floats, Integers

_CHUNK_ENTRIES = 2**20


class Moments(NamedTuple):
    """The tasks' coefficients on the likelihood's design, with a last entry for an unseen task.

    Their covariance is ``root @ cov[task] @ root.T``.
    """

    mean: Floats
    root: Floats
    cov: Floats


@dataclass(frozen=True)
class OccasionEffects:
    """The occasions' joint posterior, with a last entry for an unseen occasion.

    ``sensitivity`` is how far each row's target moves the z of its task, at known effects.
    """

    mean: Floats
    cov: Floats
    sensitivity: Floats


@dataclass(frozen=True)
class TaskPosterior:
    """The mean and covariance of each task's z, with a last entry, the prior, for unseen tasks.

    ``log_likelihood`` is that of the targets before any per-task scaling.
    """

    model: MultitaskModel
    shared: Shared
    mean: Floats
    cov: Floats
    occasions: OccasionEffects | None
    log_likelihood: float

    @classmethod
    def infer(
        cls, model: MultitaskModel, shared: Shared, likelihood: MarginalLikelihood
    ) -> "TaskPosterior":
        """Condition on the model's rows, given their likelihood without stand-ins."""
        latents = likelihood.latents(shared)
        occasions = None
        if latents.occasions is not None:
            cov = np.pad(latents.occasions.cov, (0, 1))
            cov[-1, -1] = shared.occasion_sd**2
            apart = likelihood.latents_given_occasions(shared).cov
            pulls = likelihood.features(shared.units)[0] @ shared.root
            pulls *= likelihood.row_scale[:, None] / shared.noise
            sensitivity = _times_task_matrix(pulls, apart, likelihood.task)
            occasions = OccasionEffects(np.append(latents.occasions.mean, 0.0), cov, sensitivity)
        jacobian = model.rows.counts @ np.log(model.scaling.target_scale[:-1])
        return cls(
            model,
            shared,
            np.vstack([latents.mean, np.zeros(len(shared.prior))]),
            np.concatenate([latents.cov, np.eye(len(shared.prior))[None]]),
            occasions,
            float(-likelihood.evaluate(shared).cost - jacobian),
        )

    @property
    def weights(self) -> Floats:
        """The posterior mean of each task's weights."""
        return self.shared.mean + self.mean @ self.shared.root.T

    def moments(self, weights: Floats | None = None) -> Moments:
        """Return the tasks' coefficients, by default at the posterior means of the weights."""
        shared, first = self.shared, int(self.model.form.intercept)
        n_weights, n_direct = len(shared.prior), len(shared.direct)
        if self.model.form.tanh:
            expansion = np.eye(n_weights + n_direct, n_weights)
        else:
            expansion = np.eye(first + len(shared.units), n_weights)
            expansion[first:, first:] = shared.units
        mean = (self.weights if weights is None else weights) @ expansion.T
        mean[:, len(expansion) - n_direct :] += shared.direct
        return Moments(mean, expansion @ shared.root, self.cov)

    @cached_property
    def nearest_line(self) -> Floats:
        """The regression of the design on a constant and the inputs, over the training rows."""
        likelihood = self.model.likelihood(1)
        columns = likelihood.columns
        return np.linalg.lstsq(columns.T @ columns, columns.T @ likelihood.design(self.shared))[0]

    def least_squares_weights(self, n_threads: int) -> Floats:
        """Return each task's own best fit; what its rows leave open keeps the posterior mean."""
        likelihood = self.model.likelihood(n_threads)
        features = likelihood.features(self.shared.units)[0]
        residual = likelihood.latents(self.shared).residual
        grams = likelihood.rows.cross_products(features, features)
        pulls = likelihood.rows.sums(features * residual[:, None])
        weights = self.weights
        inverses = np.linalg.pinv(grams, rcond=1e-12, hermitian=True)
        weights[:-1] += np.einsum("tjk,tk->tj", inverses, pulls)
        return weights

    def predict(self, cases: Cases, weights: Floats | None = None) -> Floats:
        """Return the predictive mean, by default from the posterior means of the weights."""
        weights = self.weights if weights is None else weights
        features = self.model.features(self.shared.units, cases)
        mean = np.einsum("rk,rk->r", features, weights[cases.task])
        mean += self.model.direct_path(self.shared.direct, cases)
        if self.occasions is not None:
            mean += self.occasions.mean[_occasion_codes(cases)]
        return self.model.unscaled_mean(mean, cases.task)

    def predictive_sd(self, cases: Cases, *, noise: bool = True) -> Floats:
        """Return the sd of a new observation or of its mean, at known shared parameters."""
        loadings = self.model.features(self.shared.units, cases) @ self.shared.root
        spread = _times_task_matrix(loadings, self.cov, cases.task)
        variance = np.einsum("rk,rk->r", spread, loadings)
        if self.occasions is not None:
            occasion = _occasion_codes(cases)
            variance += np.diag(self.occasions.cov)[occasion]
            variance += 2 * self._covariance_with_occasion(loadings, cases.task, occasion)
        return self.model.unscaled_sd(
            np.maximum(variance, 0.0), self.shared.noise, cases.task, with_noise=noise
        )

    def log_predictive(self, cases: Cases, target: Floats) -> Floats:
        """Return the log density of each target on its own."""
        return normal_log_density(target, self.predict(cases), self.predictive_sd(cases))

    def _covariance_with_occasion(
        self, loadings: Floats, task: Integers, occasion: Integers
    ) -> Floats:
        """Return the covariance of each row's task part with the effect of its occasion."""
        rows, effects = self.model.rows, self.occasions
        assert effects is not None and rows.occasion is not None
        covariance = np.zeros(len(task))
        known = np.flatnonzero((task >= 0) & (occasion >= 0))
        sizes = np.diff(rows.starts)
        step = max(1, _CHUNK_ENTRIES // (sizes.max() * loadings.shape[1]))
        for first in range(0, len(known), step):
            # Pair each new row with every training row of its task.
            part = known[first : first + step]
            n_pairs = sizes[task[part]]
            heads = n_pairs.cumsum() - n_pairs
            new = np.repeat(part, n_pairs)
            old = np.arange(len(new)) + np.repeat(rows.starts[task[part]] - heads, n_pairs)
            moves = np.einsum("rk,rk->r", loadings[new], effects.sensitivity[old])
            moves *= effects.cov[occasion[new], rows.occasion[old]]
            covariance[part] = -np.add.reduceat(moves, heads)
        return covariance


def normal_log_density(value: Floats, mean: Floats, sd: Floats) -> Floats:
    """Return the log density of a normal distribution."""
    return -0.5 * ((value - mean) / sd) ** 2 - np.log(np.sqrt(2 * np.pi) * sd)


def _occasion_codes(cases: Cases) -> Integers:
    return np.full(len(cases.task), -1) if cases.occasion is None else cases.occasion


def _times_task_matrix(vectors: Floats, matrices: Floats, task: Integers) -> Floats:
    """Multiply each row by its task's matrix, without holding a matrix for every row."""
    result = np.empty_like(vectors)
    step = max(1, _CHUNK_ENTRIES // matrices[0].size)
    for first in range(0, len(task), step):
        part = slice(first, first + step)
        result[part] = np.einsum("rj,rjk->rk", vectors[part], matrices[task[part]])
    return result
