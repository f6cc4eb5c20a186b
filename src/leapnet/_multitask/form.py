"""The model's form, and the scaling within tasks and the basis across them that follow."""

from dataclasses import dataclass, field

import numpy as np

from leapnet._data.contrasts import Contrasts
from leapnet._memory import row_blocks
from leapnet._multitask.likelihood.rows import TaskRows, times_task_matrix
from leapnet._typing import Booleans, Floats, Integers

# On standardised columns, a direction with a smaller sd than this is rounding error.
_NO_SPREAD = 1e-6


@dataclass(frozen=True)
class Form:
    """The choices that define the model, apart from the number of units.

    ``shared_inputs`` are the positions of the inputs whose effects are the same in all tasks.
    Whitening and the basis work on ``contrasts``, so that no level of a category is special.
    """

    tanh: bool
    intercept: bool
    standardize: bool
    whiten: bool
    free_mean: bool = False
    shared_inputs: tuple[int, ...] = ()
    contrasts: Contrasts = field(default_factory=Contrasts)

    @property
    def through_origin(self) -> bool:
        """Whether nothing in the model can make up for a shift of the inputs."""
        return not (self.tanh or self.intercept or self.standardize)

    @property
    def centers_tasks(self) -> bool:
        """Whether each task's inputs are centred on their own mean."""
        return self.standardize or (self.whiten and not self.through_origin)

    @property
    def scales_tasks(self) -> bool:
        """Whether each task has a scaling of its own."""
        return self.standardize or self.whiten


@dataclass(frozen=True)
class TaskScaling:
    """Each task's affine map of its inputs and target; a last entry serves unseen tasks.

    ``center`` covers the inputs and the target. ``whitener`` is a matrix per task, or None.
    """

    center: Floats
    target_scale: Floats
    whitener: Floats | None

    @classmethod
    def fit(cls, rows: TaskRows, form: Form) -> "TaskScaling":
        """Centre the inputs, standardise the target, and whiten the inputs, each if asked."""
        constant, columns = rows.values[:, :1], rows.values[:, 1:]
        counts, contrasts = rows.counts, form.contrasts
        if not form.scales_tasks:
            return cls(
                np.zeros((rows.n_tasks + 1, columns.shape[1])), np.ones(rows.n_tasks + 1), None
            )
        means = rows.sums(constant * columns) / counts[:, None]
        means[:, :-1] *= form.centers_tasks
        means[:, -1] *= form.standardize
        centred = columns - constant * means[rows.task]

        scale = np.ones(rows.n_tasks + 1)
        if form.standardize:
            squares, freedom = rows.sums(centred[:, -1] ** 2), counts - 1
            varies = (freedom > 0) & (squares > 1e-24 * rows.sums(columns[:, -1] ** 2))
            if not varies.any():
                raise ValueError(
                    "standardize=True needs a task whose target varies, but each task has one row "
                    "or a constant target. Use standardize=False."
                )
            # A task that shows no spread of its own borrows that of the others.
            scale[:] = np.sqrt(squares[varies].sum() / freedom[varies].sum())
            scale[:-1][varies] = np.sqrt(squares[varies] / freedom[varies])

        whitener = None
        if form.whiten:
            inputs = np.ascontiguousarray(contrasts.inputs(centred[:, :-1]))
            scatter = rows.cross_products(inputs, inputs)
            pooled = scatter.sum(axis=0, keepdims=True) / counts.sum()
            whitener = _inverse_roots(np.concatenate([scatter / counts[:, None, None], pooled]))
            whitener = contrasts.indicators(contrasts.coefficients(whitener).mT)
        return cls(np.vstack([means, means.mean(axis=0)]), scale, whitener)

    @property
    def level_variance(self) -> float:
        """The variance between the tasks' target centres, which standardising takes away."""
        return float(self.center[:-1, -1].var())

    def inputs(self, inputs: Floats, task: Integers, constant: Floats | float = 1.0) -> Floats:
        """Map rows of inputs, each by its own task."""
        mapped = inputs - constant * self.center[task, :-1]
        return mapped if self.whitener is None else times_task_matrix(mapped, self.whitener, task)

    def apply(self, rows: TaskRows) -> Floats:
        """Return the table's values with inputs and target mapped."""
        task, constant = rows.task, rows.values[:, :1]
        target = rows.values[:, -1] - constant[:, 0] * self.center[task, -1]
        inputs = self.inputs(rows.values[:, 1:-1], task, constant)
        return np.column_stack([constant, inputs, target / self.target_scale[task]])


def _inverse_roots(covariances: Floats) -> Floats:
    variances, axes = np.linalg.eigh(covariances)
    spread = variances > _NO_SPREAD**2 * np.maximum(variances[:, -1:], 1.0)
    factors = spread / np.sqrt(np.where(spread, variances, 1.0))
    return (axes * factors[:, None, :]) @ axes.transpose(0, 2, 1)


def input_basis(columns: Floats, form: Form) -> tuple[Floats, int]:
    """Return B such that ``[1, inputs] @ B`` has uncorrelated columns of unit mean square.

    B has one column per dimension that the inputs span, so aliased inputs share a coefficient.
    The first columns span the random inputs, and their number is returned too.
    """
    contrasts, center = form.contrasts, not form.through_origin
    is_random = np.ones(columns.shape[1] - 1, dtype=bool)
    is_random[list(form.shared_inputs)] = False
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    triangle = triangle / np.abs(triangle[0, 0])
    triangle[:, 1:] = contrasts.inputs(triangle[:, 1:])
    mean = center * triangle[0, 1:] * triangle[0, 0]
    triangle[0] *= not center
    inputs = triangle[:, 1:]
    least = max(_NO_SPREAD, 1e-13 * np.abs(inputs).max(initial=0.0))
    basis = _whitener(inputs, is_random, least)
    n_random = basis.shape[1]
    if not is_random.all():
        overlap = basis @ ((inputs @ basis).T @ inputs)
        others = _whitener(inputs - inputs @ overlap, ~is_random, least)
        basis = np.hstack([basis, others - overlap @ others])
    return np.vstack([-mean @ basis, contrasts.coefficients(basis.T).T]), n_random


def _whitener(inputs: Floats, chosen: Booleans, least: float) -> Floats:
    """Return the map of the chosen columns onto uncorrelated ones of unit size."""
    _, spread, axes = np.linalg.svd(inputs[:, chosen], full_matrices=False)
    kept = spread > least
    basis = np.zeros((len(chosen), kept.sum()))
    # Balanced categories tie the principal axes, and rounding would pick among them. So they are
    # turned towards fixed directions, and a search starts alike whatever the levels are called.
    fixed = np.random.default_rng(0).standard_normal((chosen.sum(), kept.sum()))
    left, _, right = np.linalg.svd(axes[kept] @ fixed)
    basis[chosen] = axes[kept].T / spread[kept] @ left @ right
    return basis


def varies_within_tasks(inputs: Floats, task: Integers) -> Booleans:
    """Say for each input of unit size whether any task has two values of it."""
    typical = np.empty(task.max() + 1, dtype=np.intp)
    typical[task] = np.arange(len(task))
    varies = np.zeros(inputs.shape[1], dtype=bool)
    for part in row_blocks(*inputs.shape):
        varies |= (np.abs(inputs[part] - inputs[typical[task[part]]]) > _NO_SPREAD).any(axis=0)
        if varies.all():
            break
    return varies


def column_signs(matrix: Floats) -> Floats:
    """Return the signs that make the largest entry of each column positive."""
    if not matrix.size:
        return np.ones(matrix.shape[1])
    largest = matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)
