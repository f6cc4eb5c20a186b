"""The marginal likelihood of the shared parameters, with the task weights integrated out.

For a task of N rows with units F, weights w ~ N(m, L L'), noise sd s, and y less any free mean:

    M = I + L'F'F L / s^2        z = M^-1 L'F'(y - F m) / s^2        e = y - F (m + L z)
    -2 log p(y) = N log(2 pi s^2) + log|M| + e'e / s^2 + z'z
    w | y ~ N(m + L z, L M^-1 L')

This form allows a singular L, and fewer rows than weights. Linear units need only each task's QR
triangle, so a step's cost does not grow with the rows, and tasks with equal X'X cost no more than
one. Occasions take a share of s^2, and a step is cubic in their number.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from leapnet._multitask.form import Form
from leapnet._multitask.likelihood.rows import TaskRows, pool_equal_designs, times_task_matrix
from leapnet._multitask.likelihood.task_kernel import TaskKernel
from leapnet._multitask.likelihood.task_rows import compress
from leapnet._typing import Floats

# The least noise variance, for a target of unit size. An exact fit has no optimum without it,
# and below it rounding swamps the gradient.
NOISE_FLOOR = 1e-12
# Ctrl-C waits for LAPACK, so no call to it gets many more operations than this.
_LONGEST_CALL = 4 * 10**9


@dataclass(frozen=True)
class Shared:
    """What all tasks share. Their weights are ``prior @ [z, 1]`` with z ~ N(0, I).

    ``units`` is (inputs, H), with a first row of biases for tanh units. ``noise`` is the variance
    private to a row, and ``occasion_sd``, of either sign, that of the effect an occasion has on
    all tasks. ``direct`` holds coefficients on the inputs that bypass the units, and is empty if
    the mean goes through them. A gradient has the same fields.
    """

    units: Floats
    prior: Floats
    noise: float
    occasion_sd: float = 0.0
    direct: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def mean(self) -> Floats:
        """The mean of the task weights."""
        return self.prior[:, -1]

    @property
    def root(self) -> Floats:
        """A square root of the covariance of the task weights."""
        return self.prior[:, :-1]


class Occasions(NamedTuple):
    """The posterior of the occasion effects, and their share of the cost and its gradient.

    ``information`` is the diagonal of Z' V^-1 Z, for their design Z.
    """

    mean: Floats
    cov: Floats
    cost: float
    by_sd: float
    information: Floats


class TaskCost(NamedTuple):
    """Minus the log marginal likelihood, and its gradient."""

    cost: float
    gradient: Shared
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


class TaskLikelihood:
    """Passes over rows [1, inputs, target] whose inputs have full rank.

    With ``pool``, tasks with equal designs are replaced by stand-ins. That leaves every sum over
    tasks as it is, but the latents are then those of the stand-ins. Only the first ``n_random``
    inputs may reach the units; with a free mean all have a direct path.
    """

    def __init__(
        self, rows: TaskRows, form: Form, n_random: int, n_threads: int, *, pool: bool = False
    ) -> None:
        self.tanh, self.intercept, self.free_mean = form.tanh, form.intercept, form.free_mean
        self.n_random, self.n_threads = n_random, n_threads
        self.n_tasks = rows.n_tasks
        self.count = float(rows.counts.sum())
        self.n_inputs = rows.values.shape[1] - 2
        self.row_scale = rows.values[:, 0]
        self.occasion = rows.occasion
        self.n_occasions = 0 if rows.occasion is None else int(rows.occasion.max()) + 1

        if not (form.tanh or form.intercept):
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

    @property
    def bare_inputs(self) -> Floats:
        """The columns that ``direct`` multiplies."""
        return self.columns[:, int(self.tanh or self.intercept) :]

    def can_turn(self, units: Floats) -> bool:
        """Whether moving these units changes the model; linear ones may span all inputs already."""
        return units.shape[1] > 0 and (self.tanh or units.shape[1] < self.n_random)

    def folded(self, shared: Shared) -> Shared:
        """Move the mean of linear units to the direct path, where turning them leaves it alone."""
        if self.tanh or not len(shared.direct):
            return shared
        prior = shared.prior.copy()
        direct = shared.direct + shared.units @ prior[self.intercept :, -1]
        prior[self.intercept :, -1] = 0.0
        return replace(shared, prior=prior, direct=direct)

    def design(self, shared: Shared) -> Floats:
        """Return the columns on which the population has its mean coefficients."""
        if not self.tanh:
            return self.columns
        return np.hstack(
            [self.features(shared.units)[0], self.bare_inputs[:, : len(shared.direct)]]
        )

    def expansion(self, units: Floats) -> Floats:
        """Return the map from task weights to coefficients on the kernel's design."""
        if self.tanh:
            return np.eye(units.shape[1] + 1)[:, not self.intercept :]
        first = int(self.intercept)
        matrix = np.eye(first + len(units), first + units.shape[1])
        matrix[first:, first:] = units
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

    def evaluate(self, shared: Shared) -> TaskCost:
        """Return minus the log marginal likelihood, all constants in, and its gradient."""
        occasions = self._occasions(shared)
        totals, by_loadings, by_paths = self._kernel.gradient(
            *self._arguments(shared), occasions and occasions[:2], self.n_threads
        )
        log_det, squares, latent_squares, spread = totals.tolist()
        cost = self.count * np.log(2 * np.pi * shared.noise) + log_det
        cost = 0.5 * (cost + squares / shared.noise + latent_squares)
        by_units: Floats
        if by_paths is None:
            by_units = by_loadings[self.intercept :] @ shared.prior[self.intercept :].T
            by_direct = by_loadings[self.intercept :, -1]
        else:
            by_units, by_direct = by_paths[:, 1:], by_paths[1:, 0]
        gradient = Shared(
            by_units,
            self.expansion(shared.units).T @ by_loadings,
            0.5 * (self.count - (squares + spread) / shared.noise) / shared.noise,
            occasions.by_sd if occasions else 0.0,
            by_direct[: len(shared.direct)],
        )
        cost += occasions.cost if occasions else 0.0
        return TaskCost(float(cost), gradient, squares + spread)

    def latents(self, shared: Shared) -> Latents:
        """Return the posterior of every task."""
        return self.latents_given(shared, self._occasions(shared))

    def latents_given(self, shared: Shared, occasions: Occasions | None) -> Latents:
        """Return the same, given the occasions' posterior; with None their effects are zero."""
        found = self._kernel.posterior(
            *self._arguments(shared), occasions and occasions[:2], self.n_threads
        )
        return Latents(*found, occasions)

    def mean_covariance(self, shared: Shared) -> Floats:
        """Return the sampling covariance of the coefficients on `design`, at fixed variances."""
        root = self.solve_design(shared, self.latents(shared))[1]
        return root @ root.T

    def solve_design(self, shared: Shared, latents: Latents) -> tuple[Floats, Floats]:
        """Return V^-1 X for the `design` X, and a root of `mean_covariance`."""
        design = self.design(shared)
        solved = self.solve_with_occasions(design, latents, shared.noise)[0]
        return solved, inverse_root((design.T * self.multiplicity[self.task]) @ solved)

    def solve(self, columns: Floats, latents: Latents, noise: float) -> Floats:
        """Return C^-1 times columns, where C is the targets' covariance given the occasions."""
        products = self.rows.cross_products(latents.explained, columns)
        return columns / noise - times_task_matrix(latents.explained, products, self.task)

    def solve_with_occasions(
        self, columns: Floats, latents: Latents, noise: float
    ) -> tuple[Floats, Floats]:
        """Return the same for unknown occasion effects, and the effects that the columns imply."""
        solved = self.solve(columns, latents, noise)
        if latents.occasions is None:
            return solved, np.zeros((0, columns.shape[1]))
        effects = latents.occasions.cov @ (self.incidence.T @ solved)
        return self.solve(columns - self.incidence @ effects, latents, noise), effects

    def robust_covariance(self, shared: Shared) -> Floats | None:
        """Return `mean_covariance` from the scatter of the tasks' scores, if units may miss some.

        That is so when a free mean comes with some units, but fewer than there are random inputs.
        """
        if not (self.free_mean and 0 < shared.units.shape[1] < self.n_random):
            return None
        pulls = self.design(shared) * self.latents(shared).residual[:, None] / shared.noise
        moves = self.rows.sums(pulls) @ self.mean_covariance(shared)
        return (moves.T * self.multiplicity) @ moves

    @cached_property
    def occasion_counts(self) -> Floats:
        """The total weight of each occasion's rows."""
        return self.incidence.T @ self.row_scale

    @cached_property
    def incidence(self) -> sparse.csc_array:
        """The design of the occasion effects."""
        rows = np.arange(len(self.row_scale))
        return sparse.csc_array((self.row_scale, (rows, self.occasion)))

    def _arguments(self, shared: Shared) -> tuple[Floats, float, Floats | None]:
        """Return the kernel's loadings, noise and units."""
        loadings, direct = self.expansion(shared.units) @ shared.prior, shared.direct
        if not self.tanh:
            loadings[len(loadings) - len(direct) :, -1] += direct
            return loadings, shared.noise, None
        line = np.append(np.zeros(len(shared.units) - len(direct)), direct)
        return loadings, shared.noise, np.column_stack([line, shared.units])

    def _occasions(self, shared: Shared) -> Occasions | None:
        if not self.n_occasions:
            return None
        apart = self.latents_given(shared, None)
        precision = np.diag(self.occasion_counts / shared.noise)
        precision -= self._kernel.occasion_products(apart.explained, self.n_threads)
        score = self.incidence.T @ apart.residual / shared.noise
        variance = shared.occasion_sd**2
        # Everything goes through I + variance * precision, which stays regular at rho = 0.
        inverse, log_det = _invert_above_identity(np.eye(self.n_occasions) + variance * precision)
        pull = inverse @ score
        cost = 0.5 * (log_det + variance * pull @ pull)
        information = np.einsum("ij,ij->i", precision, inverse)
        by_sd = shared.occasion_sd * (information.sum() - pull @ pull)
        return Occasions(
            variance * pull, variance * inverse, float(cost), float(by_sd), information
        )


def _invert_above_identity(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse and log-determinant of a symmetric matrix with no eigenvalue below 1."""
    size = len(matrix)
    width = max(_LONGEST_CALL // (2 * size**2), 1)
    panels = [slice(first, first + width) for first in range(0, size, width)]
    factor, inverse = np.zeros((size, size), order="F"), np.empty((size, size))
    with suppress(linalg.LinAlgError):
        for panel in panels:
            done, rest = slice(panel.start), slice(panel.start, None)
            block = matrix[rest, panel] - factor[rest, done] @ factor[panel, done].T
            factor[panel, panel] = head = np.linalg.cholesky(block[:width])
            below = linalg.solve_triangular(head, block[width:].T, lower=True, check_finite=False)
            factor[panel.stop :, panel] = below.T
        for panel in panels:
            # The inverse's last rows and columns depend on the factor's last ones alone.
            rest = slice(panel.start, None)
            ones = np.eye(*inverse[rest, panel].shape)
            block = linalg.cho_solve((factor[rest, rest], True), ones, check_finite=False)
            inverse[rest, panel], inverse[panel, rest] = block, block.T
        return inverse, float(2 * np.log(np.diag(factor)).sum())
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
