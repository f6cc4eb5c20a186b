"""The rows of all tasks in one table, and the ways to shrink it without changing the likelihood."""

from dataclasses import dataclass

import numpy as np

from leapnet._memory import row_blocks
from leapnet._multitask.likelihood.task_rows import compress, cross_products
from leapnet._typing import Floats, Integers

# Designs that agree this closely, relative to their largest entry, differ by rounding alone.
_SAME_DESIGN = 1e-10


@dataclass(frozen=True)
class TaskRows:
    """Rows [1, inputs, target], each times the root of its weight, in runs of one task.

    Linear units see a task only through the cross-products of its rows, so a ``compressed`` table
    holds a triangle per task instead of the rows. Centring, scaling and merging work alike on
    both, because the constant is a column like any other.
    """

    values: Floats
    starts: Integers
    compressed: bool
    occasion: Integers | None = None

    @classmethod
    def group(
        cls,
        values: Floats,
        task: Integers,
        occasion: Integers | None,
        *,
        compressed: bool,
        n_threads: int,
    ) -> "TaskRows":
        """Sort rows by their task codes, each of which must occur."""
        order = np.argsort(task, kind="stable")
        starts = np.concatenate([[0], np.bincount(task).cumsum()])
        if compressed:
            return cls(*compress(values, order, starts, n_threads), compressed=True)
        return cls(values[order], starts, False, None if occasion is None else occasion[order])

    @classmethod
    def of_counts(cls, counts: Floats) -> "TaskRows":
        """Return a table that has lost all but the size of each task."""
        return cls(np.sqrt(counts)[:, None], np.arange(len(counts) + 1), compressed=True)

    @property
    def has_rows(self) -> bool:
        """Whether there is more than the sizes."""
        return self.values.shape[1] > 1

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return len(self.starts) - 1

    @property
    def task(self) -> Integers:
        """Each row's task."""
        return np.repeat(np.arange(self.n_tasks), np.diff(self.starts))

    @property
    def counts(self) -> Floats:
        """Each task's number of observations, that is, its total weight."""
        return self.sums(self.values[:, 0] ** 2)

    def sums(self, by_row: Floats) -> Floats:
        """Add up an array over the rows of each task."""
        return np.add.reduceat(by_row, self.starts[:-1], axis=0)

    def cross_products(self, left: Floats, right: Floats) -> Floats:
        """Return ``left.T @ right`` within each task."""
        return cross_products(left, right, self.starts)

    def extended(
        self, values: Floats, task: Integers, occasion: Integers | None, n_threads: int
    ) -> "TaskRows":
        """Return the table with more rows, of known tasks or of the next new ones."""
        if self.occasion is not None and occasion is not None:
            occasion = np.concatenate([self.occasion, occasion])
        return TaskRows.group(
            np.concatenate([self.values, values]),
            np.concatenate([self.task, task]),
            occasion,
            compressed=self.compressed,
            n_threads=n_threads,
        )


def times_task_matrix(vectors: Floats, matrices: Floats, task: Integers) -> Floats:
    """Multiply each row by its task's matrix, without holding a matrix for every row."""
    result = np.empty((len(vectors), matrices.shape[2]))
    for part in row_blocks(len(task), matrices[0].size):
        result[part] = np.einsum("rj,rjk->rk", vectors[part], matrices[task[part]])
    return result


def pool_equal_designs(values: Floats, starts: Integers) -> tuple[Floats, Integers, Floats]:
    """Replace triangles with equal inputs by a few stand-ins; return rows, starts, multiplicity.

    The log-likelihood of such tasks is one quadratic in their targets, so only the targets' mean
    and scatter matter, and two stand-ins per column reproduce those. A pass over whitened tasks,
    or over a balanced experiment, then costs the same for any number of tasks.
    """
    sizes, width = np.diff(starts), values.shape[1]
    full = np.flatnonzero(sizes == width)
    n_stand_ins = 2 * width
    # The last diagonal entry of a design depends on all its columns, so it makes a good key.
    key = values[starts[full] + width - 2, width - 2].astype(np.float32)
    _, group, group_sizes = np.unique(key, return_inverse=True, return_counts=True)

    alone = np.ones(len(sizes), dtype=bool)
    stand_ins, multiplicity = [], []
    for candidate in np.flatnonzero(group_sizes > n_stand_ins):
        members = full[group == candidate]
        triangles = values[starts[members, None] + np.arange(width)]
        design = triangles[0, :, :-1]
        gaps = np.abs(triangles[:, :, :-1] - design).max(axis=(1, 2))
        equal = gaps <= _SAME_DESIGN * np.abs(design).max()
        if equal.sum() <= n_stand_ins:
            continue
        targets = triangles[equal, :, -1]
        mean = targets.mean(axis=0)
        steps = np.linalg.qr(targets - mean, mode="r") * np.sqrt(width / len(targets))
        stand_ins += [np.column_stack([design, mean + step]) for step in (*steps, *-steps)]
        multiplicity += [len(targets) / n_stand_ins] * n_stand_ins
        alone[members[equal]] = False

    if not stand_ins:
        return values, starts, np.ones(len(sizes))
    new_sizes = np.concatenate([[0], sizes[alone], np.full(len(stand_ins), width)])
    return (
        np.concatenate([values[np.repeat(alone, sizes)], *stand_ins]),
        new_sizes.cumsum(),
        np.concatenate([np.ones(alone.sum()), multiplicity]),
    )
