"""The fitted weights in the user's units, on canonical features or on the inputs themselves."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leapnet._memory import row_blocks
from leapnet._multitask.form import column_signs
from leapnet._multitask.model import MultitaskModel
from leapnet._multitask.predicting.posterior import Moments, TaskPosterior
from leapnet._typing import Floats, Integers

POPULATION = np.array([-1])


@dataclass(frozen=True)
class Scales:
    """The map, common to all tasks, from the user's numbers to ones of unit size."""

    input_center: Floats
    input_scale: Floats
    target_center: float
    target_scale: float


@dataclass(frozen=True)
class Lines:
    """Turns coefficients on the likelihood's columns into an intercept and one for each input."""

    model: MultitaskModel
    scales: Scales

    def convert(self, vectors: Floats, task: Integers) -> Floats:
        """Map (tasks, columns, m), or one (columns, m) for all, to (tasks, 1 + inputs, m)."""
        scaling, scales = self.model.scaling, self.scales
        level, slopes = self.on_scaled_inputs(vectors)
        if scaling.whitener is not None:
            slopes = scaling.whitener[task] @ slopes
        center = scales.input_center / scales.input_scale + scaling.center[task, :-1]
        lines = np.empty((len(task), 1 + center.shape[1], vectors.shape[-1]))
        lines[:, :1] = level - center[:, None, :] @ slopes
        lines[:, 1:] = slopes / scales.input_scale[:, None]
        return self.target_scales(task) * lines

    def on_scaled_inputs(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Undo the basis: return the levels (..., 1, m) and the slopes (..., inputs, m)."""
        first = vectors.shape[-2] - self.model.rank
        line = self.model.basis @ vectors[..., first:, :]
        return line[..., :1, :] + (vectors[..., :1, :] if first else 0.0), line[..., 1:, :]

    def on_unit_inputs(self, level: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Restate lines in the scaled inputs as lines in those that ``components_`` multiplies."""
        if not self.model.form.whiten:
            slopes = slopes / self.scales.input_scale[:, None]
            if not self.model.form.centers_tasks:
                level = level - self.scales.input_center[None] @ slopes
        return level, slopes

    def target_scales(self, task: Integers) -> Floats:
        """Return the size of each task's target, with shape (tasks, 1, 1)."""
        return self.scales.target_scale * self.model.scaling.target_scale[task, None, None]

    def levels(self, task: Integers) -> Floats:
        """Return what was taken out of each task's target."""
        centers = self.model.scaling.center[task, -1]
        return self.scales.target_center + self.scales.target_scale * centers

    def level_sds(self, task: Integers, noise: float) -> Floats:
        """Return the uncertainty of the level that standardising took out of each task."""
        model = self.model
        if not model.form.standardize:
            return np.zeros(len(task))
        variances = model.scaling.target_scale[:-1] ** 2 * noise / model.rows.counts
        variances = np.append(variances, model.scaling.level_variance)
        return self.scales.target_scale * np.sqrt(variances[task])


class Canonical(NamedTuple):
    """Units ``g(inputs @ components + biases)``, and for tanh the map of the weights onto them."""

    components: Floats
    biases: Floats
    turn: Floats


@dataclass(frozen=True)
class TaskWeights:
    """Reads moments for some tasks, of which -1 is the population.

    With ``per_input`` the weights are an intercept and a coefficient for each input: for tanh
    units, those of the line that is nearest on the training rows. Otherwise they are the
    intercept's, if there is one, and the canonical units'.
    """

    posterior: TaskPosterior
    moments: Moments
    lines: Lines
    canonical: Canonical
    task: Integers
    per_input: bool

    @classmethod
    def of_population(cls, posterior: TaskPosterior, scales: Scales) -> "TaskWeights":
        """Return the readout of the population's weights on the canonical units."""
        lines = Lines(posterior.model, scales)
        canonical = _canonical(posterior, lines)
        return cls(posterior, posterior.moments(), lines, canonical, POPULATION, False)

    def table_parts(self) -> list[tuple["TaskWeights", slice]]:
        """Return the readouts in a summary, and which of each one's weights are its rows."""
        form = self.posterior.model.form
        first = (self.select(per_input=form.free_mean or not form.tanh), slice(None))
        return [first] + [(self, slice(int(form.intercept), None))] * (form.free_mean and form.tanh)

    def table_effects(self) -> Floats:
        """Return the map from the population's coefficients to the rows of its summary."""
        return np.vstack([readout.effects()[rows] for readout, rows in self.table_parts()])

    def select(self, task: Integers | None = None, *, per_input: bool = False) -> "TaskWeights":
        """Return the readout of other tasks, or of the coefficients on the inputs."""
        return replace(self, task=self.task if task is None else task, per_input=per_input)

    def means(self) -> Floats:
        """Return the mean weights of each task."""
        means = self._convert(self.moments.mean[self.task, :, None])[..., 0]
        if self._has_intercept:
            means[:, 0] += self.lines.levels(self.task)
        return means

    def sds(self) -> Floats:
        """Return the posterior sd of each task's weights."""
        _, root, cov, mean_root, coupling = self.moments
        sds = spreads(self._convert(root), cov[self.task])
        if mean_root is not None and coupling is not None:
            for part in row_blocks(len(sds), mean_root.size):
                some = replace(self, task=self.task[part])
                moves = some._convert(mean_root - root @ coupling[some.task])
                sds[part] = np.hypot(sds[part], np.hypot.reduce(np.abs(moves), axis=2))
        if self._has_intercept:
            sds[:, 0] = np.hypot(sds[:, 0], self._level_sds())
        return sds

    def covariance(self) -> Floats:
        """Return the covariance of the first task's weights."""
        root = self._convert(self.moments.root)[0]
        covariance = root @ self.moments.cov[self.task[0]] @ root.T
        if self._has_intercept:
            covariance[0, 0] += self._level_sds()[0] ** 2
        return covariance

    def effects(self) -> Floats:
        """Return the map from the population's coefficients on the design to its mean weights."""
        return self._convert(np.eye(self.moments.mean.shape[1]))[0]

    def direct_path(self) -> Floats:
        """Return the population's slopes that its weights on the units leave out."""
        components = self.canonical.components
        if not len(self.posterior.shared.direct):
            return np.zeros(len(components))
        slopes = self._line(self.moments.mean[-1, :, None])[1][:, 0]
        if not self.posterior.model.form.tanh:
            slopes = slopes - components @ (slopes @ components)
        return self.lines.target_scales(POPULATION).item() * slopes

    @property
    def _has_intercept(self) -> bool:
        return self.per_input or self.posterior.model.form.intercept

    def _level_sds(self) -> Floats:
        return self.lines.level_sds(self.task, self.posterior.shared.noise)

    def _convert(self, vectors: Floats) -> Floats:
        """Map coefficients on the likelihood's design to (tasks, weights, m)."""
        form, line = self.posterior.model.form, self.posterior.nearest_line
        if self.per_input:
            return self.lines.convert(vectors if line is None else line @ vectors, self.task)
        level, slopes = self._line(vectors)
        if form.tanh:
            turn = self.canonical.turn
            weights = turn.T @ vectors[..., form.intercept : form.intercept + len(turn), :]
        else:
            weights = self.canonical.components.T @ slopes
        weights = np.concatenate([level, weights], axis=-2) if form.intercept else weights
        return self.lines.target_scales(self.task) * weights

    def _line(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Return the level and the slopes of all but the tanh units."""
        model, shared = self.posterior.model, self.posterior.shared
        if model.form.tanh:
            line = np.zeros((*vectors.shape[:-2], 1 + model.rank, vectors.shape[-1]))
            line[..., 0, :] = model.form.intercept * vectors[..., 0, :]
            line[..., 1 : 1 + len(shared.direct), :] = vectors[..., len(shared.prior) :, :]
            vectors = line
        return self.lines.on_unit_inputs(*self.lines.on_scaled_inputs(vectors))


def spreads(roots: Floats, cov: Floats) -> Floats:
    """Return the root of the diagonal of ``roots @ cov @ roots.T``, for each task."""
    # Squares are taken at unit size, so that no choice of units can overflow them.
    size = np.abs(roots).max(axis=2) + 1e-300
    roots = roots / size[:, :, None]
    return size * np.sqrt(np.maximum(np.sum((roots @ cov) * roots, axis=2), 0.0))


def _canonical(posterior: TaskPosterior, lines: Lines) -> Canonical:
    """Return the one description of the units that the likelihood leaves no choice in.

    Linear units become orthonormal, with uncorrelated weights. All units are put in order of
    falling variance between tasks, and the largest component of each is positive.
    """
    model, shared = posterior.model, posterior.shared
    root = shared.root[int(model.form.intercept) :]
    components, biases = model.unit_maps(shared.units)
    biases, components = lines.on_unit_inputs(biases[None], components)
    if model.form.tanh:
        order = np.argsort(-np.sum(root**2, axis=1), kind="stable")
        turn = np.eye(len(order))[:, order] * column_signs(components[:, order])
        return Canonical(components @ turn, biases[0] @ turn, turn)
    # Householder QR copes with inputs on very different scales if the large rows come first.
    by_size = np.argsort(-np.abs(components).max(axis=1, initial=0.0), kind="stable")
    axes, triangle = np.linalg.qr(components[by_size])
    axes = axes[np.argsort(by_size)]
    turn = np.linalg.svd(triangle @ root, full_matrices=False)[0]
    turn = turn * column_signs(axes @ turn)
    return Canonical(axes @ turn, np.zeros(len(turn)), turn)
