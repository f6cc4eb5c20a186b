"""Every task's posterior at fixed shared parameters, and the predictions that follow."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from leapnet._memory import row_blocks
from leapnet._multitask.likelihood.marginal import Shared, TaskLikelihood
from leapnet._multitask.likelihood.rows import times_task_matrix
from leapnet._multitask.model import Cases, MultitaskModel
from leapnet._typing import Floats, Integers

_CHUNK_ENTRIES = 2**20


class Moments(NamedTuple):
    """The tasks' coefficients on the likelihood's design, with a last entry for an unseen task.

    Their covariance is ``root @ cov[task] @ root.T``. An error e in the population's
    coefficients, of unit covariance, moves them by ``(mean_root - root @ coupling[task]) @ e``.
    """

    mean: Floats
    root: Floats
    cov: Floats
    mean_root: Floats | None = None
    coupling: Floats | None = None


@dataclass(frozen=True)
class OccasionEffects:
    """The occasions' joint posterior, with a last entry for an unseen occasion.

    ``sensitivity`` is how far each row's target moves the z of its task, at known effects. Without
    the rows there is ``with_tasks`` instead: the covariance of each task's z with each effect.
    """

    mean: Floats
    cov: Floats
    sensitivity: Floats | None
    with_tasks: Floats | None = None


@dataclass(frozen=True)
class TaskPosterior:
    """The mean and covariance of each task's z, with a last entry, the prior, for unseen tasks.

    ``log_likelihood`` is that of the targets before any per-task scaling. For tanh units,
    ``nearest_line`` regresses the design on a constant and the inputs, over the training rows.
    """

    model: MultitaskModel
    shared: Shared
    mean: Floats
    cov: Floats
    occasions: OccasionEffects | None
    log_likelihood: float
    nearest_line: Floats | None = None

    @classmethod
    def infer(
        cls, model: MultitaskModel, shared: Shared, likelihood: TaskLikelihood
    ) -> "TaskPosterior":
        """Condition on the model's rows, given their likelihood without stand-ins."""
        latents = likelihood.latents(shared)
        occasions = None
        if latents.occasions is not None:
            cov = np.pad(latents.occasions.cov, (0, 1))
            cov[-1, -1] = shared.occasion_sd**2
            apart = likelihood.latents_given(shared, None).cov
            pulls = likelihood.features(shared.units)[0] @ shared.root
            pulls *= likelihood.row_scale[:, None] / shared.noise
            sensitivity = times_task_matrix(pulls, apart, likelihood.task)
            occasions = OccasionEffects(np.append(latents.occasions.mean, 0.0), cov, sensitivity)
        return cls(
            model,
            shared,
            np.vstack([latents.mean, np.zeros(len(shared.prior))]),
            np.concatenate([latents.cov, np.eye(len(shared.prior))[None]]),
            occasions,
            float(-likelihood.evaluate(shared).cost - model.log_jacobian),
            nearest_line(likelihood, shared) if model.form.tanh else None,
        )

    def without_rows(self, model: MultitaskModel) -> "TaskPosterior":
        """Return the posterior for a model that has lost its rows."""
        rows, effects = self.model.rows, self.occasions
        if effects is not None and effects.sensitivity is not None:
            places, shape = (rows.task, rows.occasion), (rows.n_tasks, len(effects.cov))
            links = [sparse.csr_array((-moves, places), shape) for moves in effects.sensitivity.T]
            with_tasks = np.stack([link @ effects.cov for link in links], axis=2)
            effects = replace(effects, sensitivity=None, with_tasks=with_tasks)
        return replace(self, model=model, occasions=effects)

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

    def least_squares_weights(self, likelihood: TaskLikelihood) -> Floats:
        """Return each task's own best fit; what its rows leave open keeps the posterior mean."""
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
            mean += self.occasions.mean[occasion_codes(cases)]
        return self.model.unscaled_mean(mean, cases.task)

    def loadings(self, cases: Cases) -> Floats:
        """Return how each row's mean depends on its task's z."""
        return self.model.features(self.shared.units, cases) @ self.shared.root

    def variance(self, cases: Cases) -> Floats:
        """Return the variance of each row's mean at known shared parameters, before unscaling."""
        loadings = self.loadings(cases)
        spread = times_task_matrix(loadings, self.cov, cases.task)
        variance = np.einsum("rk,rk->r", spread, loadings)
        if self.occasions is not None:
            occasion = occasion_codes(cases)
            variance += np.diag(self.occasions.cov)[occasion]
            variance += 2 * self._covariance_with_occasion(loadings, cases.task, occasion)
        return np.maximum(variance, 0.0)

    def sd_and_df(self, cases: Cases, *, noise: bool) -> tuple[Floats, float]:
        """Return what `Intervals.sd_and_df` does, but at known shared parameters."""
        variance, own = self.variance(cases), self.shared.noise
        return self.model.unscaled_sd(variance, own, cases.task, with_noise=noise), np.inf

    def _covariance_with_occasion(
        self, loadings: Floats, task: Integers, occasion: Integers
    ) -> Floats:
        """Return the covariance of each row's task part with the effect of its occasion."""
        rows, effects = self.model.rows, self.occasions
        assert effects is not None
        covariance = np.zeros(len(task))
        known = np.flatnonzero((task >= 0) & (occasion >= 0))
        if effects.with_tasks is not None:
            between = effects.with_tasks[task[known], occasion[known]]
            covariance[known] = np.einsum("rk,rk->r", loadings[known], between)
            return covariance
        assert effects.sensitivity is not None and rows.occasion is not None
        sizes = np.diff(rows.starts)
        for block in row_blocks(len(known), sizes.max() * loadings.shape[1], size=_CHUNK_ENTRIES):
            # Pair each new row with every training row of its task.
            part = known[block]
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


def nearest_line(likelihood: TaskLikelihood, shared: Shared) -> Floats:
    """Return the regression of the design on a constant and the inputs."""
    columns = likelihood.columns
    return np.linalg.lstsq(columns.T @ columns, columns.T @ likelihood.design(shared))[0]


def occasion_codes(cases: Cases) -> Integers:
    """Return each row's occasion, or -1 for an unknown one."""
    return np.full(len(cases.task), -1) if cases.occasion is None else cases.occasion
