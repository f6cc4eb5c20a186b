"""The fitted weights in the user's units, on canonical features or on the inputs themselves."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leapnet._multitask.posterior import TaskPosterior
from leapnet._multitask.scaling import column_signs
from leapnet._typing import Floats, Integers


@dataclass(frozen=True)
class Scales:
    """The map, common to all tasks, from the user's numbers to ones of unit size."""

    input_center: Floats
    input_scale: Floats
    target_center: float
    target_scale: float


class Canonical(NamedTuple):
    """Units ``g(inputs @ components + biases)``, and the map of the weights onto them."""

    components: Floats
    biases: Floats
    transform: Floats


@dataclass(frozen=True)
class Readout:
    """Reads a posterior for some tasks, of which -1 is the population.

    With ``per_input``, which needs linear units, the weights are an intercept and a coefficient
    for each input. Otherwise they are the intercept's, if there is one, and the canonical units'.
    """

    posterior: TaskPosterior
    scales: Scales
    canonical: Canonical
    task: Integers
    per_input: bool

    @classmethod
    def of_population(cls, posterior: TaskPosterior, scales: Scales) -> "Readout":
        """Return the readout of the population's weights on the canonical units."""
        return cls(posterior, scales, _canonical(posterior, scales), np.array([-1]), False)

    def select(self, task: Integers | None = None, *, per_input: bool = False) -> "Readout":
        """Return the readout of other tasks, or of the coefficients on the inputs."""
        return replace(self, task=self.task if task is None else task, per_input=per_input)

    def means(self, weights: Floats | None = None) -> Floats:
        """Return the weights of each task, by default their posterior means."""
        weights = self.posterior.weights if weights is None else weights
        means = np.einsum("tjk,tk->tj", self._maps(), weights[self.task])
        if self._has_intercept:
            levels = self.posterior.model.scaling.center[self.task, -1]
            means[:, 0] += self.scales.target_center + self.scales.target_scale * levels
        return means

    def sds(self) -> Floats:
        """Return the posterior sd of each task's weights."""
        roots = self._maps() @ self.posterior.shared.root
        # Squares are taken at unit size, so that no choice of units can overflow them.
        size = np.abs(roots).max(axis=2) + 1e-300
        roots = roots / size[:, :, None]
        variances = np.sum((roots @ self.posterior.cov[self.task]) * roots, axis=2)
        sds = size * np.sqrt(np.maximum(variances, 0.0))
        if self._has_intercept:
            sds[:, 0] = np.hypot(sds[:, 0], self._level_sds())
        return sds

    def covariance(self) -> Floats:
        """Return the covariance of the first task's weights."""
        root = self._maps()[0] @ self.posterior.shared.root
        covariance = root @ self.posterior.cov[self.task[0]] @ root.T
        if self._has_intercept:
            covariance[0, 0] += self._level_sds()[0] ** 2
        return covariance

    def standard_errors(self, mean_covariance: Floats) -> Floats:
        """Map `MarginalLikelihood.mean_covariance` to standard errors of the population's means."""
        model = self.posterior.model
        identity = np.eye(model.rank)
        maps = self._input_maps(identity)[0] if self.per_input else self.canonical.transform
        errors = np.sqrt(np.maximum(np.sum((maps @ mean_covariance) * maps, axis=1), 0.0))
        errors *= self.scales.target_scale * model.scaling.target_scale[-1]
        if self._has_intercept:
            errors[0] = np.hypot(errors[0], self._level_sds()[0] / np.sqrt(model.rows.n_tasks))
        return errors

    @property
    def _has_intercept(self) -> bool:
        return self.per_input or self.posterior.model.form.intercept

    def _level_sds(self) -> Floats:
        """Return the uncertainty of the level that standardising took out of each task."""
        model = self.posterior.model
        if not model.form.standardize:
            return np.zeros(len(self.task))
        variances = model.scaling.target_scale[:-1] ** 2 * self.posterior.shared.noise
        variances = np.append(variances / model.rows.counts, model.scaling.level_variance)
        return self.scales.target_scale * np.sqrt(variances[self.task])

    def _maps(self) -> Floats:
        """Return, for each task, the linear part of the map from the model's weights."""
        units = self.posterior.shared.units
        maps = self._input_maps(units) if self.per_input else self.canonical.transform
        scale = self.scales.target_scale * self.posterior.model.scaling.target_scale[self.task]
        return scale[:, None, None] * maps

    def _input_maps(self, units: Floats) -> Floats:
        model = self.posterior.model
        scaling, first = model.scaling, int(model.form.intercept)
        directions, biases = model.unit_maps(units)
        if scaling.whitener is not None:
            directions = scaling.whitener[self.task] @ directions
        center = self.scales.input_center / self.scales.input_scale + scaling.center[self.task, :-1]
        maps = np.zeros((len(self.task), 1 + center.shape[1], first + units.shape[1]))
        maps[:, 0, :first] = 1.0
        maps[:, 0, first:] = biases - (center[:, None, :] @ directions)[:, 0]
        maps[:, 1:, first:] = directions / self.scales.input_scale[:, None]
        return maps


def _canonical(posterior: TaskPosterior, scales: Scales) -> Canonical:
    """Return the one description of the units that the likelihood leaves no choice in.

    Linear units become orthonormal, with uncorrelated weights. All units are put in order of
    falling variance between tasks, and the largest component of each is positive.
    """
    model, shared = posterior.model, posterior.shared
    form, first = model.form, int(model.form.intercept)
    components, biases = model.unit_maps(shared.units)
    if not form.whiten:
        components = components / scales.input_scale[:, None]
    if not (form.whiten or form.centers_tasks):
        biases = biases - scales.input_center @ components

    transform = np.eye(len(shared.prior))
    if form.tanh:
        order = np.argsort(-np.sum(shared.root[first:] ** 2, axis=1), kind="stable")
        turn = np.eye(len(order))[:, order] * column_signs(components[:, order])
        transform[first:, first:] = turn.T
        return Canonical(components @ turn, biases @ turn, transform)
    # Householder QR copes with inputs on very different scales if the large rows come first.
    by_size = np.argsort(-np.abs(components).max(axis=1, initial=0.0), kind="stable")
    axes, triangle = np.linalg.qr(components[by_size])
    axes = axes[np.argsort(by_size)]
    turn = np.linalg.svd(triangle @ shared.root[first:], full_matrices=False)[0]
    turn = turn * column_signs(axes @ turn)
    transform[first:, first:] = turn.T @ triangle
    transform[:first, first:] = biases
    return Canonical(axes @ turn, np.zeros_like(biases), transform)
