"""Predictive distributions of networks, a block of rows at a time, on the model's own scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import logsumexp, ndtri

from leapnet._approx.gaussian import Gaussian
from leapnet._families.numeric import (
    Counts,
    GaussianNoise,
    Numeric,
    StudentNoise,
    gaussian_log_density,
)
from leapnet._network.likelihood.jacobian import Linearisation
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._results.draws import Draws
from leapnet._threads import map_on_threads
from leapnet._typing import Floats, Integers

# Averages under a Gaussian that have no closed form are over this many fixed points.
_N_NODES = 1024
# The compiled forward pass works on whole tiles of rows.
_FEWEST_ROWS, _TILE = 8, 64


@dataclass(frozen=True)
class NetworkRows:
    """Encoded inputs and, for counts, what to add to their log means."""

    inputs: Floats
    offset: Floats | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | Integers) -> "NetworkRows":
        return NetworkRows(self.inputs[rows], None if self.offset is None else self.offset[rows])


def training_rows(model: NetworkModel) -> NetworkRows:
    """Return the rows that a model was fitted to."""
    is_count = isinstance(model.outputs.numeric, Counts)
    return NetworkRows(model.inputs, model.targets[:, -1] if is_count else None)


class NetworkPredictor(ABC):
    """The mixture over some points of the outputs. Working memory does not grow with the rows.

    Given ``log_unit``, the targets are logs in that unit. Means are then the logs of the original
    targets' means, and :meth:`moments` gives their variances over their squared means.
    """

    model: NetworkModel
    _n_threads: int
    _log_unit: Floats | None
    _elements_per_row: int
    # Each point's noise precision and (1, targets) noise variances, or one for all points.
    _noise: Floats
    _variances: Floats

    def mean(self, rows: NetworkRows) -> Floats:
        """Return the (rows, numeric targets) predictive mean."""
        if self._log_unit is not None:
            return self.moments(rows)[0]
        return self._by_rows(self._mean, rows, (self._n_numbers,))

    def moments(self, rows: NetworkRows) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the variance of the mean function and that of the noise."""
        compute = self._moments if self._log_unit is None else self._lognormal_moments
        parts = self._by_rows(compute, rows, (3, self._n_numbers))
        return parts[:, 0], parts[:, 1], parts[:, 2]

    def typical_variance(self, rows: NetworkRows) -> Floats:
        """Return the predictive variance, with Student's noise counted by its scale.

        Its own variance can be vast, and would make any error look small.
        """
        family = self._numeric
        if isinstance(family, StudentNoise):
            family = replace(family, is_student=False)
        outputs = self._shifted(self.points(rows.inputs), rows)
        noise = family.variance(outputs, self._variances).mean(axis=0)
        return family.mean(outputs).var(axis=0) + noise

    def quantiles(self, rows: NetworkRows, levels: Floats, noise: bool) -> Floats:
        """Return (rows, levels, numeric targets) quantiles of targets, or of their means."""
        shape = (len(levels), self._n_numbers)
        return self._by_rows(lambda block: self._quantiles(block, levels, noise), rows, shape)

    def mean_outputs(self, inputs: Floats, draws: Draws) -> Floats:
        """Return the (rows, outputs) outputs, averaged over a few draws."""
        result = np.empty((len(inputs), self.model.layout.width))
        self._fill(result, lambda some: self.outputs(inputs[some], draws).mean(axis=0))
        return result

    def probabilities(self, rows: NetworkRows) -> Floats:
        """Return each row's class probabilities, those of all class targets side by side."""

        def average(block: NetworkRows) -> Floats:
            return classes.means(self._centres(block.inputs)[..., self._n_numbers :]).mean(axis=0)

        classes = self.model.outputs.classes
        return self._by_rows(average, rows, (self._n_means - self._n_numbers,))

    def mean_draws(self, rows: NetworkRows, draws: Draws) -> Floats:
        """Return (chain, draw, rows, ...) numeric means followed by class probabilities."""

        def means(some: slice) -> Floats:
            outputs = self.outputs(rows.inputs[some], draws)
            if self._log_unit is not None:
                variances = _pooled(draws._noise_variances())[:, None]
                outputs[..., : self._n_numbers] = self._log_means(outputs, variances)
            return self.model.outputs.means(self._shifted(outputs, rows[some]))

        return self._by_draws(means, len(rows), draws, (self._n_means,))

    def sample(self, rows: NetworkRows, draws: Draws, rng: np.random.Generator) -> Floats:
        """Return (chain, draw, rows, targets) new targets, with classes as their numbers."""

        def targets(some: slice) -> Floats:
            outputs = self._shifted(self.outputs(rows.inputs[some], draws), rows[some])
            own = np.random.default_rng([entropy, some.start])
            return layer.sample(outputs, self._noise_of(draws), own)

        layer, entropy = self.model.outputs, int(rng.integers(2**63))
        shape = (self._n_numbers + len(layer.classes.families),)
        return self._by_draws(targets, len(rows), draws, shape)

    def log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        """Return each row's log predictive density."""
        result = np.empty(len(inputs))
        self._fill(result, lambda some: self._log_predictive(inputs[some], targets[some]))
        return result

    def pointwise_log_likelihood(self, draws: Draws) -> Floats:
        """Return the (chain, draw, training rows) log-likelihood of each row, counted once."""

        def values(some: slice) -> Floats:
            outputs = self.outputs(model.inputs[some], draws)
            return model.outputs.log_likelihood(outputs, model.targets[some], noise)

        model, noise = self.model, self._noise_of(draws)
        return self._by_draws(values, len(model.inputs), draws, ())

    @abstractmethod
    def outputs(self, inputs: Floats, draws: Draws) -> Floats:
        """Return the (draws, rows, outputs) outputs."""

    @abstractmethod
    def points(self, inputs: Floats) -> Floats:
        """Return (points, rows, outputs) outputs that stand for their distribution."""

    def _noise_of(self, draws: Draws) -> Floats:
        return _pooled(draws._stored_noise)

    def _centres(self, inputs: Floats) -> Floats:
        """Return the points over which means, probabilities and densities are averaged."""
        return self.points(inputs)

    def _mean(self, rows: NetworkRows) -> Floats:
        return self._numeric.mean(self._shifted(self._centres(rows.inputs), rows)).mean(axis=0)

    def _moments(self, rows: NetworkRows) -> Floats:
        outputs = self._shifted(self.points(rows.inputs), rows)
        means, noise = self._numeric.mean(outputs), self._numeric.variance(outputs, self._variances)
        parts = np.broadcast_arrays(means.mean(axis=0), means.var(axis=0), noise.mean(axis=0))
        return np.stack(parts, axis=1)

    def _log_means(self, outputs: Floats, variances: Floats) -> Floats:
        family = self._numeric
        if self._log_unit is None:
            return family.mean(outputs)
        return family.mean(outputs) + self._log_unit * family.variance(outputs, variances) / 2

    def _components(self, rows: NetworkRows) -> tuple[Floats, Floats, Floats]:
        """Return the means and variances of Gaussians that make up the mean, and their noise."""
        family, outputs = self._numeric, self.points(rows.inputs)
        return family.mean(outputs), np.zeros(1), family.variance(outputs, self._variances)

    def _lognormal_moments(self, rows: NetworkRows) -> Floats:
        unit = self._log_unit
        assert unit is not None
        centres, spread, noise = self._components(rows)
        logs = unit * centres + unit**2 * (spread + noise) / 2
        log_mean = _log_mean_exp(logs)
        with np.errstate(over="ignore"):
            squares = np.exp(2 * (logs - log_mean) + unit**2 * spread)
            noise = np.mean(squares * np.expm1(unit**2 * noise), axis=0)
        return np.stack([log_mean / unit, np.maximum(squares.mean(axis=0) - 1, 0), noise], axis=1)

    def _quantiles(self, rows: NetworkRows, levels: Floats, noise: bool) -> Floats:
        family, outputs = self._numeric, self._shifted(self.points(rows.inputs), rows)
        if not noise:
            means = self._log_means(outputs, self._variances)
            return np.quantile(means, levels, axis=0).swapaxes(0, 1)
        return np.stack([family.quantile(outputs, self._variances, p) for p in levels], axis=1)

    def _log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        outputs = self._centres(inputs)
        return _log_mean_exp(self.model.outputs.log_likelihood(outputs, targets, self._noise))

    def _shifted(self, outputs: Floats, rows: NetworkRows) -> Floats:
        if rows.offset is not None:
            outputs[..., : self._n_numbers] += rows.offset[:, None]
        return outputs

    @property
    def _numeric(self) -> Numeric:
        return self.model.outputs.numeric or GaussianNoise(0)

    @property
    def _n_numbers(self) -> int:
        return self._numeric.n_targets

    @cached_property
    def _n_means(self) -> int:
        return self.model.outputs.means(np.zeros(self.model.layout.width)).size

    def _by_rows(
        self, compute: Callable[[NetworkRows], Floats], rows: NetworkRows, shape: tuple[int, ...]
    ) -> Floats:
        result = np.empty((len(rows), *shape))
        self._fill(result, lambda some: compute(rows[some]))
        return result

    def _by_draws(
        self, compute: Callable[[slice], Floats], n_rows: int, draws: Draws, shape: tuple[int, ...]
    ) -> Floats:
        counts = draws.values.shape[:2]
        result = np.empty((math.prod(counts), n_rows, *shape))
        elements = len(result) * self.model.layout.width
        self._fill(result.swapaxes(0, 1), lambda some: compute(some).swapaxes(0, 1), elements)
        return result.reshape(*counts, n_rows, *shape)

    def _fill(self, result: Floats, compute: Callable[[slice], Floats], elements: int = 0) -> None:
        """Fill in blocks of rows on all threads. The blocks do not depend on their number."""

        def fill(some: slice) -> None:
            result[some] = compute(some)

        blocks = row_blocks(
            len(result), max(elements, self._elements_per_row), at_least=_FEWEST_ROWS
        )
        size = next(blocks, slice(0, 1)).stop
        size = size if size < _TILE else _TILE * min(size // _TILE, 16)
        starts = range(0, len(result), size)
        map_on_threads(fill, (slice(first, first + size) for first in starts), self._n_threads)


class DrawPredictor(NetworkPredictor):
    """The equal-weight mixture over draws of the network.

    Given ``noise_mean``, each t moves by so many of its scales, and widens to hold where it was.
    """

    def __init__(
        self,
        model: NetworkModel,
        draws: Draws,
        n_threads: int = 1,
        log_unit: Floats | None = None,
        noise_mean: Floats | None = None,
    ) -> None:
        self.model, self._draws, self._n_threads = model, draws, n_threads
        self._log_unit, self._noise_mean = log_unit, noise_mean
        self._widening = 1.0 if noise_mean is None else 1 + noise_mean**2
        self._noise = self._noise_of(draws)
        self._variances = _pooled(draws._noise_variances())[:, None] * self._widening
        self._elements_per_row = len(self._noise) * model.layout.width

    def outputs(self, inputs: Floats, draws: Draws) -> Floats:
        outputs = np.concatenate([self.model.forward(chain, inputs) for chain in draws.weights])
        if self._noise_mean is not None:
            outputs[..., : self._n_numbers] += self._noise_mean * self._scales(outputs, draws)
        return outputs

    def noise_mean(self) -> Floats | None:
        """Return the training rows' mean residual over their mean scale, or None if it is chance.

        Student's t with a scale that varies discounts the far rows, so on a skewed target its
        centre falls short of the mean. This is Duan's smearing for a model of location and scale.
        """

        def centres_and_scales(rows: NetworkRows) -> Floats:
            outputs = self.points(rows.inputs)
            parts = (self._numeric.mean(outputs), self._scales(outputs, self._draws))
            return np.stack([part.mean(axis=0) for part in parts], axis=1)

        model, weight = self.model, self.model.weight
        both = self._by_rows(centres_and_scales, training_rows(model), (2, model.n_real))
        centres, scales = both.swapaxes(0, 1)
        excess, chance = weight @ (model.real - centres), weight @ scales**2
        if not (is_clear := excess**2 > chance).any():
            return None
        # Shrunk as by James and Stein, so that what is left is under one standard error.
        return (excess - chance / np.where(is_clear, excess, np.inf)) * is_clear / (weight @ scales)

    def _scales(self, outputs: Floats, draws: Draws) -> Floats:
        family = self._numeric
        assert isinstance(family, StudentNoise)
        return np.sqrt(_pooled(draws._noise_variances()))[:, None] * family.scales(outputs)

    def _noise_of(self, draws: Draws) -> Floats:
        return super()._noise_of(draws) / self._widening

    def points(self, inputs: Floats) -> Floats:
        return self.outputs(inputs, self._draws)


class TangentPredictor(NetworkPredictor):
    """The network's tangent at the mode, under which the outputs are exactly Gaussian.

    With ``is_point``, means, probabilities and densities are those at the mode, not averages.
    """

    def __init__(
        self,
        model: NetworkModel,
        fit: Gaussian,
        is_point: bool,
        n_threads: int,
        log_unit: Floats | None = None,
    ) -> None:
        self.model, self._fit, self._is_point, self._n_threads = model, fit, is_point, n_threads
        self._noise, self._noise_covariance = fit.noise[None], np.linalg.inv(fit.noise)
        self._variances, self._log_unit = self._noise_covariance.diagonal()[None, None], log_unit
        # These outputs have closed forms, and the rest are averaged over nodes.
        self._n_normal = model.n_real if isinstance(model.outputs.numeric, GaussianNoise) else 0
        n_nodes = 0 if model.outputs.is_gaussian else _N_NODES
        self._elements_per_row = max(model.n_weights, n_nodes) * model.layout.width

    def outputs(self, inputs: Floats, draws: Draws) -> Floats:
        tangent = Linearisation(self._fit.mean, inputs, self.model.layout)
        jacobian = tangent.jacobian()
        changes = [np.tensordot(chain - self._fit.mean, jacobian, 1) for chain in draws.weights]
        offsets = np.concatenate(changes).swapaxes(1, 2)
        offsets[..., self.model.n_real :] *= self._fit.class_spread
        if self._is_point:
            offsets[..., self.model.sizes[-1] :] = 0
        return tangent.outputs + offsets

    def points(self, inputs: Floats) -> Floats:
        mean, covariance = self._gaussian(inputs)
        # With no prior a constant can be all but unbounded, so a point estimate holds it.
        own = slice(self._n_normal, self.model.sizes[-1] if self._is_point else None)
        # The symmetric root, unlike Cholesky's, exists and is continuous at singular matrices.
        values, vectors = np.linalg.eigh(covariance[:, own, own])
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2)
        root *= self._fit.class_spread
        outputs = np.repeat(mean[None], _N_NODES, axis=0)
        outputs[..., own] += (_normal_nodes(root.shape[1]) @ root).swapaxes(0, 1)
        return outputs

    def _at_mode(self, inputs: Floats) -> Floats:
        return self.model.forward(self._fit.mean[None], inputs)

    def _gaussian(self, inputs: Floats) -> tuple[Floats, Floats]:
        tangent = Linearisation(self._fit.mean, inputs, self.model.layout)
        return tangent.outputs, tangent.covariance(self._fit.require_root())

    def _centres(self, inputs: Floats) -> Floats:
        return self._at_mode(inputs) if self._is_point else self.points(inputs)

    def _mean(self, rows: NetworkRows) -> Floats:
        if not self._n_numbers or self.model.n_real:
            return self._at_mode(rows.inputs)[0, :, : self._n_numbers]
        return super()._mean(rows)

    def _moments(self, rows: NetworkRows) -> Floats:
        if self._n_numbers > self._n_normal:
            parts = super()._moments(rows)
            parts[:, 0] = self._mean(rows)
            return parts
        mean, covariance = self._gaussian(rows.inputs)
        own = slice(self._n_normal)
        spread = covariance.diagonal(axis1=1, axis2=2)
        return np.stack(np.broadcast_arrays(mean[:, own], spread[:, own], self._variances[0]), 1)

    def _quantiles(self, rows: NetworkRows, levels: Floats, noise: bool) -> Floats:
        if self._n_numbers > self._n_normal:
            return super()._quantiles(rows, levels, noise)
        parts = self._moments(rows)
        if self._log_unit is not None and not noise:
            parts[:, 0] += self._log_unit * parts[:, 2] / 2
        return parts[:, :1] + ndtri(levels)[:, None] * np.sqrt(parts[:, 1:2] + noise * parts[:, 2:])

    def _components(self, rows: NetworkRows) -> tuple[Floats, Floats, Floats]:
        centre, spread, noise = self._moments(rows).swapaxes(0, 1)[:, None]
        if self._is_point:  # The mean is the mode's.
            centre = centre - self._log_unit * spread / 2
        return centre, spread, noise

    def _log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        if self._is_point or not (first := self._n_normal):
            return super()._log_predictive(inputs, targets)
        mean, covariance = self._gaussian(inputs)
        precision = np.linalg.inv(covariance[:, :first, :first] + self._noise_covariance)
        residuals = targets[:, :first] - mean[:, :first]
        total = gaussian_log_density(residuals[:, None], precision)[:, 0]
        if (classes := self.model.outputs.classes).families:
            outputs = self.points(inputs)[..., first:]
            total += _log_mean_exp(classes.log_likelihood(outputs, targets[:, first:], self._noise))
        return total


@cache
def _normal_nodes(dimension: int) -> Floats:
    """Return evenly spread points for integrating over a standard normal."""
    from scipy.stats import qmc  # slow to import, and seldom needed

    corners = qmc.Sobol(dimension, scramble=False).random(_N_NODES)
    return ndtri(corners + 0.5 / _N_NODES)


def _pooled(values: Floats) -> Floats:
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def _log_mean_exp(values: Floats) -> Floats:
    return logsumexp(values, axis=0) - math.log(len(values))
