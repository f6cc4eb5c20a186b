"""The numbers in a draw of a linear model's shared parameters, and their compiled density."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Parameters
from leapnet._multitask.form import column_signs
from leapnet._multitask.likelihood.marginal import NOISE_FLOOR, TaskLikelihood
from leapnet._multitask.likelihood.rows import TaskRows
from leapnet._multitask.likelihood.shared_density import SharedDensity
from leapnet._multitask.likelihood.task_rows import compress
from leapnet._multitask.predicting.posterior import TaskPosterior
from leapnet._typing import Floats, Integers

_TIE_BREAK = 1e-3


class TaskBlocks(NamedTuple):
    """Each task's triangle, cut into the rows that its own weights can touch and the rest."""

    blocks: Floats
    multiplicity: Floats
    rest: Floats
    rest_task: Integers
    total_weight: float

    @classmethod
    def of(cls, likelihood: TaskLikelihood, n_random: int) -> "TaskBlocks":
        """Cut the triangles below so many columns."""
        rows = likelihood.rows
        values, starts = compress(rows.values, np.arange(len(rows.values)), rows.starts)
        task = np.repeat(np.arange(rows.n_tasks), np.diff(starts))
        line = np.arange(len(values)) - starts[task]
        top, blocks = line < n_random, np.zeros((rows.n_tasks, n_random, values.shape[1]))
        blocks[task[top], line[top]] = values[top]
        return cls(blocks, likelihood.multiplicity, values[~top], task[~top], likelihood.count)

    def take(self, task: Integers) -> "TaskBlocks":
        """Return the blocks of some tasks, without the rest; task -1 has no rows."""
        blocks = self.blocks[task] * (task >= 0)[:, None, None]
        return TaskBlocks(blocks, np.ones(len(task)), self.rest[:0], self.rest_task[:0], 0.0)

    def rows(self, *, intercept: bool) -> TaskRows:
        """Return the blocks as rows, which tell all that the task's own weights depend on."""
        n_tasks, size, width = self.blocks.shape
        values = np.pad(self.blocks.reshape(-1, width), ((0, 0), (int(not intercept), 0)))
        return TaskRows(values, size * np.arange(n_tasks + 1), compressed=True)


class ReferencePosteriors(NamedTuple):
    """Each task's posterior at one reference, from which that at any draw follows.

    The reference has unit noise, and standard normal differences from ``line``. The mean gives way
    by ``coupling`` to the coefficients that all tasks share.
    """

    line: Floats
    mean: Floats
    cov: Floats
    coupling: Floats

    @classmethod
    def of(cls, tasks: TaskBlocks, line: Floats) -> "ReferencePosteriors":
        """Condition each task on its block."""
        size, columns = tasks.blocks.shape[1], tasks.blocks[..., :-1]
        own = columns[..., :size]
        cov = np.linalg.inv(np.eye(size) + own.mT @ own)
        gain, residuals = cov @ own.mT, tasks.blocks[..., -1] - columns @ line
        return cls(line, (gain @ residuals[..., None])[..., 0], cov, gain @ columns[..., size:])

    def blocks(self) -> TaskBlocks:
        """Return blocks that give these posteriors. They say nothing of the noise."""
        variances, axes = np.linalg.eigh(self.cov)
        told = 1 / variances - 1
        is_told = told > 1e-12 * np.maximum(told[:, :1], 1.0)
        roots = np.sqrt(np.where(is_told, told, 1.0))
        others = axes.mT @ np.concatenate([self.coupling, self.mean[..., None]], axis=2)
        blocks = np.concatenate(
            [roots[..., None] * axes.mT, others / (roots * variances)[..., None]], axis=2
        )
        blocks[..., -1] += blocks[..., :-1] @ self.line
        blocks = np.asarray(np.linalg.qr(blocks * is_told[..., None], mode="r"))
        rest = np.zeros((0, blocks.shape[2]))
        return TaskBlocks(blocks, np.ones(len(blocks)), rest, np.zeros(0, dtype=np.intp), 0.0)


@dataclass(frozen=True, eq=False)
class DrawCoordinates:
    """A draw is the population's coefficients, a triangle and the log noise sd.

    The tasks' covariance is A A', with A = ``axes`` times the triangle. The axes are those of the
    empirical Bayes estimate, which makes the posterior nearly Gaussian. The prior does not depend
    on them.

    Attributes
    ----------
    width : float
        About the least sd between tasks that the data can tell from zero.
    centre : (size,) float
        The estimate, with no sd below ``width``.
    """

    n_hidden: int
    intercept: bool
    axes: Floats
    width: float
    centre: Floats

    @classmethod
    def around(cls, estimate: TaskPosterior) -> Self:
        """Return the coordinates that suit an estimate."""
        model, shared = estimate.model, estimate.shared
        first, n_hidden = int(model.form.intercept), shared.units.shape[1]
        n_random = first + (model.n_random if n_hidden else 0)
        mean, loadings, *_ = estimate.moments()
        n_tasks = model.rows.n_tasks
        width = float(np.sqrt(shared.noise * n_tasks / model.rows.counts.sum()) / n_tasks**0.25)

        slopes = loadings[first:n_random]
        # Ties among the axes are broken, and their signs fixed, so that rounding picks none.
        ties = np.diag(_TIE_BREAK * width**2 * np.arange(len(slopes)))
        turn = np.linalg.eigh(slopes @ slopes.T + ties)[1][:, ::-1]
        turn = turn * column_signs(turn)
        slopes = turn.T[:n_hidden] @ slopes
        axes, triangle = np.eye(n_random), np.zeros((n_random, first + n_hidden))
        axes[first:, first:] = turn
        diagonal = np.maximum(np.linalg.norm(slopes, axis=1), width)
        triangle[first : first + n_hidden, first:] = np.diag(diagonal)
        if first:
            # The part of a task's level that its slopes foretell goes into the axes.
            level = loadings[0]
            axes[0, 1 : 1 + n_hidden] = slopes @ level / diagonal**2
            unexplained = level @ level - np.sum((axes[0, 1 : 1 + n_hidden] * diagonal) ** 2)
            triangle[0, 0] = np.sqrt(max(unexplained, width**2))
        places, powers = _entries(n_random, n_hidden, bool(first))
        entries = triangle.ravel()[places] / width
        entries[powers == 0] = np.arcsinh(entries[powers == 0])
        entries[powers > 0] = np.log(entries[powers > 0])
        centre = np.concatenate([mean[-1], entries, [0.5 * np.log(shared.noise)]])
        return cls(n_hidden, bool(first), axes, width, centre)

    @property
    def n_random(self) -> int:
        """The number of columns whose coefficients differ between tasks."""
        return len(self.axes)

    @property
    def n_latent(self) -> int:
        """The number of a task's own weights."""
        return self.intercept + self.n_hidden

    @cached_property
    def entries(self) -> tuple[Integers, Integers]:
        """The triangle's places and powers, as `SharedDensity` takes them."""
        return _entries(self.n_random, self.n_hidden, self.intercept)

    @cached_property
    def parameters(self) -> Parameters:
        """The parts of a draw. Their prior is not Gaussian, and so is in the density."""
        cuts = [len(self.centre) - 1 - len(self.entries[0]), len(self.centre) - 1]
        parts = np.split(np.arange(len(self.centre)), cuts)
        named = zip(("mean", "triangle", "log_noise_sd"), parts, strict=True)
        blocks = tuple(Block(name, index, penalty=0.0) for name, index in named)
        return Parameters(blocks, Hyperprior.independent([np.inf], [1.0]))

    def density(self, tasks: TaskBlocks) -> SharedDensity:
        """Return the log posterior density of a draw, given these tasks."""
        rest = tasks.rest * np.sqrt(tasks.multiplicity[tasks.rest_task, None])
        return SharedDensity(
            tasks.blocks,
            tasks.multiplicity,
            np.asarray(np.linalg.qr(rest, mode="r")),
            tasks.total_weight,
            self.axes,
            *self.entries,
            self.width,
            NOISE_FLOOR,
            self.n_latent,
            self.intercept,
        )


def _entries(n_random: int, n_hidden: int, intercept: bool) -> tuple[Integers, Integers]:
    """Lay out a lower triangle for the slopes, under a full row for the intercept."""
    n_latent = intercept + n_hidden
    row, column = np.divmod(np.arange(n_random * n_latent), n_latent)
    in_triangle = (row < intercept) | ((intercept <= column) & (column <= row))
    # A slope's diagonal entry stands for a sphere in its own and the later columns (Bartlett).
    powers = np.where(row == column, (row >= intercept) * (n_latent - 1 - column), -1)
    return np.flatnonzero(in_triangle), powers[in_triangle]
