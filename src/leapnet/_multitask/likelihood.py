"""The marginal likelihood of the shared parameters, with the task weights integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from leapnet._multitask.rows import TaskRows, pool_equal_designs
from leapnet._multitask.task_kernel import TaskKernel
from leapnet._multitask.task_rows import compress, cross_products
from leapnet._typing import Floats

# The least noise variance, for a target of unit size. An exact fit has no optimum without it,
# and below it rounding swamps the gradient.
NOISE_FLOOR = 1e-12


@dataclass(frozen=True)
class Shared:
    """What all tasks share. Their weights are ``prior @ [z, 1]`` with z ~ N(0, I).

    ``units`` is (inputs, H), with a first row of biases for tanh units. ``noise`` is the variance
    private to a row, and ``occasion_sd``, of either sign, that of the effect an occasion has on
    all tasks. A gradient has the same fields.
    """

    units: Floats
    prior: Floats
    noise: float
    occasion_sd: float = 0.0

    @property
    def mean(self) -> Floats:
        """The mean of the task weights."""
        return self.prior[:, -1]

    @property
    def root(self) -> Floats:
        """A square root of the covariance of the task weights."""
        return self.prior[:, :-1]


class Occasions(NamedTuple):
    """The posterior of the occasion effects, and their share of the cost and its gradient."""

    mean: Floats
    cov: Floats
    cost: float
    by_sd: float


class Evaluation(NamedTuple):
    """Minus the log marginal likelihood, and its gradient."""

    cost: float
    gradient: Shared
    by_loadings: Floats
    expected_squares: float


class Latents(NamedTuple):
    """The posterior of each task's z, and what follows from it for each row."""

    mean: Floats
    cov: Floats
    residual: Floats
    explained: Floats
    occasions: Occasions | None

    @property
    def moments(self) -> Floats:
        """Each task's expected outer product of [z, 1]."""
        padded = np.column_stack([self.mean, np.ones(len(self.mean))])
        moments = padded[:, :, None] * padded[:, None, :]
        moments[:, :-1, :-1] += self.cov
        return moments


class MarginalLikelihood:
    """Passes over rows [1, inputs, target] whose inputs have full rank.

    With ``pool``, tasks with equal designs are replaced by stand-ins. That leaves every sum over
    tasks as it is, but the latents are then those of the stand-ins.
    """

    def __init__(
        self, rows: TaskRows, *, tanh: bool, intercept: bool, n_threads: int, pool: bool = False
    ) -> None:
        self.tanh, self.intercept, self.n_threads = tanh, intercept, n_threads
        self.n_tasks = rows.n_tasks
        self.count = float(rows.counts.sum())
        self.n_inputs = rows.values.shape[1] - 2
        self.row_scale = rows.values[:, 0]
        self.occasion = rows.occasion
        self.n_occasions = 0 if rows.occasion is None else int(rows.occasion.max()) + 1

        if not (tanh or intercept):
            rows = replace(rows, values=np.ascontiguousarray(rows.values[:, 1:]))
        self.multiplicity: Floats = np.ones(rows.n_tasks)
        if pool and rows.compressed:
            triangles = compress(rows.values, np.arange(len(rows.values)), rows.starts, n_threads)
            values, starts, self.multiplicity = pool_equal_designs(*triangles)
            rows = TaskRows(values, starts, compressed=True)
        self.rows = rows
        self.task = rows.task
        self._kernel = TaskKernel(
            rows.values,
            rows.starts,
            self.multiplicity,
            self.occasion,
            self.row_scale,
            self.n_occasions,
        )

    @property
    def columns(self) -> Floats:
        """The rows without their target; the constant comes first if the model has a use for it."""
        return self.rows.values[:, :-1]

    @property
    def inputs(self) -> Floats:
        """The columns that ``units`` multiplies."""
        return self.columns[:, 1:] if self.intercept and not self.tanh else self.columns

    def can_turn(self, units: Floats) -> bool:
        """Whether moving these units changes the model; linear ones may span all inputs already."""
        return units.shape[1] > 0 and (self.tanh or units.shape[1] < self.n_inputs)

    def expansion(self, units: Floats) -> Floats:
        """Return the map from task weights to coefficients on the kernel's design."""
        if self.tanh:
            return np.eye(units.shape[1] + 1)[:, not self.intercept :]
        if not self.intercept:
            return units
        matrix = np.zeros((len(units) + 1, units.shape[1] + 1))
        matrix[0, 0], matrix[1:, 1:] = 1.0, units
        return matrix

    def features(self, units: Floats, part: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the features of some rows, and the slopes of the units' activations."""
        columns = self.columns[part]
        if not self.tanh:
            return columns @ self.expansion(units), np.ones((1, units.shape[1]))
        constant = columns[:, :1]
        hidden = np.tanh(columns @ units / constant)
        features = np.hstack([constant, constant * hidden])
        return features[:, not self.intercept :], 1.0 - hidden**2

    def evaluate(self, shared: Shared) -> Evaluation:
        """Return minus the log marginal likelihood, all constants in, and its gradient."""
        expansion = self.expansion(shared.units)
        arguments = (expansion @ shared.prior, shared.noise, shared.units if self.tanh else None)
        occasions = self._occasions(shared)
        totals, by_loadings, by_units = self._kernel.gradient(
            *arguments, occasions and occasions[:2], self.n_threads
        )
        log_det, squares, latent_squares, spread = totals.tolist()
        cost = self.count * np.log(2 * np.pi * shared.noise) + log_det
        cost = 0.5 * (cost + squares / shared.noise + latent_squares)
        if by_units is None:
            by_units = by_loadings[self.intercept :] @ shared.prior[self.intercept :].T
        by_noise = 0.5 * (self.count - (squares + spread) / shared.noise) / shared.noise
        gradient = Shared(
            by_units, expansion.T @ by_loadings, by_noise, occasions.by_sd if occasions else 0.0
        )
        cost += occasions.cost if occasions else 0.0
        return Evaluation(float(cost), gradient, by_loadings, squares + spread)

    def latents(self, shared: Shared) -> Latents:
        """Return the posterior of every task."""
        return self._latents(shared, self._occasions(shared))

    def latents_given_occasions(self, shared: Shared) -> Latents:
        """Return the posterior of every task if all occasion effects were known to be zero."""
        return self._latents(shared, None)

    def mean_covariance(self, shared: Shared) -> Floats:
        """Return the sampling covariance of the mean coefficients, at fixed variances.

        They are those of ``columns`` for linear units, and those of the features for tanh units.
        """
        columns = self.features(shared.units)[0] if self.tanh else self.columns
        latents = self.latents(shared)
        information = self.information(columns, latents, shared.noise, slice(0, self.rows.n_tasks))
        if latents.occasions is not None:
            solved = columns / shared.noise
            products = self.rows.cross_products(latents.explained, columns)
            for k, column in enumerate(latents.explained.T):
                solved -= column[:, None] * products[self.task, k]
            links = self._incidence.T @ solved
            information -= links.T @ latents.occasions.cov @ links
        root = inverse_root(information)
        return root @ root.T

    def information(self, columns: Floats, latents: Latents, noise: float, tasks: slice) -> Floats:
        """Return Z' C^-1 Z over some tasks, for columns Z on their rows and target covariance C.

        C is taken given the occasion effects, so that the results add up over tasks.
        """
        starts = self.rows.starts[tasks.start : tasks.stop + 1]
        part = slice(starts[0], starts[-1])
        columns = columns * np.sqrt(self.multiplicity[self.task[part], None])
        explained = cross_products(latents.explained[part], columns, starts - starts[0])
        explained = explained.reshape(-1, columns.shape[1])
        return columns.T @ columns / noise - explained.T @ explained

    @cached_property
    def occasion_counts(self) -> Floats:
        """The total weight of each occasion's rows."""
        return self._incidence.T @ self.row_scale

    @cached_property
    def _incidence(self) -> sparse.csc_array:
        rows = np.arange(len(self.row_scale))
        return sparse.csc_array((self.row_scale, (rows, self.occasion)))

    def _latents(self, shared: Shared, occasions: Occasions | None) -> Latents:
        found = self._kernel.posterior(
            self.expansion(shared.units) @ shared.prior,
            shared.noise,
            shared.units if self.tanh else None,
            occasions and occasions[:2],
            self.n_threads,
        )
        return Latents(*found, occasions)

    def _occasions(self, shared: Shared) -> Occasions | None:
        if not self.n_occasions:
            return None
        apart = self.latents_given_occasions(shared)
        precision = np.diag(self.occasion_counts / shared.noise)
        precision -= self._kernel.occasion_products(apart.explained, self.n_threads)
        score = self._incidence.T @ apart.residual / shared.noise
        variance = shared.occasion_sd**2
        # Everything goes through I + variance * precision, which stays regular at rho = 0.
        inverse, log_det = _invert_above_identity(np.eye(self.n_occasions) + variance * precision)
        pull = inverse @ score
        cost = 0.5 * (log_det + variance * pull @ pull)
        by_sd = shared.occasion_sd * (np.vdot(precision, inverse) - pull @ pull)
        return Occasions(variance * pull, variance * inverse, float(cost), float(by_sd))


def _invert_above_identity(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse and log-determinant of a symmetric matrix with no eigenvalue below 1."""
    factor, failed = linalg.lapack.dpotrf(matrix)
    if not failed:
        upper = linalg.lapack.dpotri(factor)[0]
        return upper + np.triu(upper, 1).T, float(2 * np.log(np.diag(factor)).sum())
    # Near an exact fit, rounding can push eigenvalues below zero.
    values, axes = np.linalg.eigh(matrix)
    values = np.maximum(values, 1.0)
    return (axes / values) @ axes.T, float(np.log(values).sum())


def inverse_root(information: Floats) -> Floats:
    """Return T with T' information T = I, apart from directions lost to rounding."""
    scale = np.abs(np.diag(information))
    scale = np.maximum(scale, 1e-30 * scale.max() + 1e-100) ** -0.5
    values, axes = np.linalg.eigh(information * scale * scale[:, None])
    return scale[:, None] * axes / np.sqrt(np.maximum(np.abs(values), 1e-12))
