"""What follows from draws of the shared parameters. Each task's weights are Gaussian given one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leapnet._memory import check_draws_fit, row_blocks
from leapnet._model.parameters import Axes
from leapnet._multitask.fitting.coordinates import DrawCoordinates, TaskBlocks
from leapnet._multitask.likelihood.marginal import Shared
from leapnet._multitask.model import Cases
from leapnet._multitask.predicting.posterior import Moments
from leapnet._multitask.reader import INTERCEPT, Reader
from leapnet._multitask.reporting.readout import POPULATION, Lines
from leapnet._results.draws import Draws
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats, Integers

_BLOCK_ENTRIES = 2**17
_TASKS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class DrawReader:
    """Names the draws, and draws or integrates the tasks' weights given each.

    ``points`` are draws of shape (draws, size), in ``coordinates``.
    """

    reader: Reader
    lines: Lines
    coordinates: DrawCoordinates
    tasks: TaskBlocks
    names: tuple[str, ...] = (
        "intercept",
        "coef",
        "task_sd",
        "task_cov",
        "noise_sd",
        "task_effects",
    )

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after chain and draw."""
        inputs = self.reader.encoding.names
        effects = {"effect": (INTERCEPT, *inputs)}
        axes: dict[str, Axes] = {
            "coef": {"input": inputs},
            "task_sd": effects,
            "task_cov": effects | {"other_effect": effects["effect"]},
            "task_effects": {"task": self.reader.tasks.values.tolist(), **effects},
        }
        return axes.get(name, {})

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity in the user's units, with shape (chain, draw, ...)."""
        shape = (*draws.values.shape[:2], *map(len, self.dims(name).values()))
        check_draws_fit(shape[0], shape[1], int(np.prod(shape[2:])), can_stream=False)
        values = np.empty(shape)
        for chain, points in enumerate(draws.weights):
            # A chain's first draw is the seed, so a saved or longer run draws the same again.
            rng = np.random.Generator(np.random.SFC64(np.array(points[0]).view(np.uint32)))
            for part in row_blocks(len(points), values[0, 0].size, size=_BLOCK_ENTRIES):
                with one_blas_thread():
                    values[chain, part] = self._read(name, points[part], rng)
        return values

    def mean_shared(self, points: Floats, mean_point: Floats) -> Shared:
        """Return the posterior means, with the units along the covariance's leading axes."""
        loadings, noise_sd = self._unpack(points)
        first, n_hidden = int(self.coordinates.intercept), self.coordinates.n_hidden
        cov = np.tensordot(loadings, loadings, ([0, 2], [0, 2])) / len(points)
        n_random = self.coordinates.n_random
        turn = np.eye(len(cov), first + n_hidden)
        turn[first:n_random, first:] = np.linalg.svd(cov[first:n_random, first:n_random])[0][
            :, :n_hidden
        ]
        axes, variances, _ = np.linalg.svd(turn.T @ cov @ turn)
        mean = self._means(mean_point)
        prior = np.column_stack(
            [axes * np.sqrt(variances), np.append(mean[:first], [0] * n_hidden)]
        )
        return Shared(turn[first:, first:], prior, float(noise_sd.mean() ** 2), 0.0, mean[first:])

    def moments(self, points: Floats) -> Moments:
        """Return the posterior moments of every task's coefficients, and then of a new task's."""
        task = np.append(np.arange(len(self.tasks.blocks)), -1)
        r, size = self.coordinates.n_random, self.tasks.blocks.shape[2] - 1
        density, means = self.coordinates.density(self.tasks.take(task)), self._means(points)
        # Sums are taken about one draw, so that they do not cancel.
        origin = density.conditionals(points[:1], self._probes(1, len(task)))[0][0, ..., 0]
        gaps = means - means.mean(axis=0)
        shift, cov = np.zeros((len(task), r)), np.zeros((len(task), size, size))
        cross = np.zeros((len(task), r, size))
        for part in row_blocks(len(points), origin.size * (r + 1), size=_BLOCK_ENTRIES):
            found = density.conditionals(points[part], self._probes(len(gaps[part]), len(task)))[0]
            found[..., 1:] -= found[..., :1]
            found[..., 0] -= origin
            shift += found[..., 0].sum(axis=0)
            cross += np.tensordot(found[..., 0], gaps[part], (0, 0))
            joined = found.transpose(1, 2, 0, 3).reshape(len(task), r, -1)
            cov[:, :r, :r] += joined @ joined.mT
        cov[:, :r] += cross
        cov[:, :, :r] += cross.mT
        cov, shift = (cov + gaps.T @ gaps) / len(points), shift / len(points)
        cov[:, :r, :r] -= shift[:, :, None] * shift[:, None, :]
        mean = np.tile(means.mean(axis=0), (len(task), 1))
        mean[:-1, :r] += (origin + shift)[:-1]
        return Moments(mean, np.eye(size), cov)

    def mixtures(
        self, points: Floats, cases: Cases, *, noise: bool
    ) -> Iterator[tuple[Integers, Floats, Floats]]:
        """Yield some rows, and the means and sds of their predictions, each (draws, rows)."""
        model, r = self.lines.model, self.coordinates.n_random
        columns, variances = model.columns(cases), self._unpack(points)[1][:, None] ** 2
        order = np.argsort(cases.task, kind="stable")
        task, heads = np.unique(cases.task[order], return_index=True)
        groups = np.split(order, heads[1:])
        for first in range(0, len(task), _TASKS_AT_ONCE):
            some = task[first : first + _TASKS_AT_ONCE]
            density = self.coordinates.density(self.tasks.take(some))
            found = density.conditionals(points, self._probes(len(points), len(some)))[0]
            found[..., 1:] -= found[..., :1]
            for own, group in zip(found.transpose(1, 3, 0, 2), groups[first:], strict=False):
                for part in row_blocks(len(group), len(points), size=_BLOCK_ENTRIES):
                    rows = group[part]
                    parts, codes = own @ columns[rows, :r].T, cases.task[rows]
                    means = model.unscaled_mean(
                        parts[0] + self._means(points) @ columns[rows].T, codes
                    )
                    spread = np.sum(parts[1:] ** 2, axis=0)
                    yield rows, means, model.unscaled_sd(spread, variances, codes, with_noise=noise)

    def task_log_likelihoods(self, points: Floats) -> Floats:
        """Return the log density of each task's targets at each draw, in the user's units."""
        tasks, counts = self.tasks, self.lines.model.rows.counts
        density = self.coordinates.density(tasks)
        scales = self.lines.target_scales(np.arange(len(counts)))[:, 0, 0]
        owners, heads = np.unique(tasks.rest_task, return_index=True)
        values = np.empty((len(points), len(counts)))
        for part in row_blocks(len(points), len(counts) + len(tasks.rest), size=_BLOCK_ENTRIES):
            some = points[part]
            sd = density.unpack(some)[1][:, None]
            values[part] = density.conditionals(
                some, self._probes(len(some), len(counts))[:, :, :0]
            )[1]
            values[part] -= counts * np.log(np.sqrt(2 * np.pi) * sd * scales)
            errors = (tasks.rest[:, -1] - self._means(some) @ tasks.rest[:, :-1].T) / sd
            values[part, owners] -= 0.5 * np.add.reduceat(errors**2, heads, axis=1)
        return values

    def density_excess(self, points: Floats) -> Floats:
        """Return by how much the chains' density exceeds the log-likelihood in the user's units."""
        prior, counts = (
            self.coordinates.density(self.tasks.take(POPULATION)),
            self.lines.model.rows.counts,
        )
        scales = self.lines.target_scales(np.arange(len(counts)))[:, 0, 0]
        constant = counts @ np.log(np.sqrt(2 * np.pi) * scales)
        return constant + np.array([prior.evaluate(point)[0] for point in points])

    def _read(self, name: str, points: Floats, rng: np.random.Generator) -> Floats:
        lines = self.lines
        if name == "task_effects":
            return self._task_effects(points, rng)
        level_sd = lines.level_sds(POPULATION, 0.0)[0]
        if name in ("intercept", "coef"):
            line = lines.convert(self._means(points).T, POPULATION)[0]
            if name == "coef":
                return line[1:].T
            errors = level_sd / np.sqrt(len(self.tasks.blocks)) * rng.standard_normal(len(points))
            return line[0] + lines.levels(POPULATION) + errors
        loadings, noise_sd = self._unpack(points)
        if name == "noise_sd":
            return lines.target_scales(POPULATION).item() * noise_sd
        roots = lines.convert(np.eye(loadings.shape[1]), POPULATION)[0] @ loadings
        if name == "task_sd":
            sds = np.hypot.reduce(np.abs(roots), axis=2)
            sds[:, 0] = np.hypot(sds[:, 0], level_sd)
            return sds
        cov = roots @ roots.mT
        cov[:, 0, 0] += level_sd**2
        return cov

    def _task_effects(self, points: Floats, rng: np.random.Generator) -> Floats:
        task, n_latent = np.arange(len(self.tasks.blocks)), self.coordinates.n_latent
        density = self.coordinates.density(self.tasks.take(task))
        # One more score is for the level that standardising took out.
        n_scores = n_latent + self.lines.model.form.standardize
        scores = rng.standard_normal((len(points), len(task), 1, n_scores))
        own = density.conditionals(points, scores[..., :n_latent])[0][..., 0]
        coefficients = np.tile(self._means(points).T, (len(task), 1, 1))
        coefficients[:, : own.shape[2]] += own.transpose(1, 2, 0)
        effects = self.lines.convert(coefficients, task).transpose(2, 0, 1)
        level_sds = density.unpack(points)[1][:, None] * self.lines.level_sds(task, 1.0)
        effects[..., 0] += self.lines.levels(task) + level_sds * scores[:, :, 0, -1]
        return effects

    def _means(self, points: Floats) -> Floats:
        return self.coordinates.parameters["mean"].take(points)

    def _unpack(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each draw's loadings on all the columns, and its noise sd."""
        loadings, noise_sd = self.coordinates.density(self.tasks.take(POPULATION)).unpack(points)
        n_shared = self.tasks.blocks.shape[2] - 1 - self.coordinates.n_random
        return np.pad(loadings, ((0, 0), (0, n_shared), (0, 0))), noise_sd

    def _probes(self, n_points: int, n_tasks: int) -> Floats:
        """Return the scores of the posterior's mean, and of one sd along each of its axes."""
        probes = np.eye(self.coordinates.n_latent + 1)[:, 1:]
        return np.broadcast_to(probes, (n_points, n_tasks, *probes.shape))
