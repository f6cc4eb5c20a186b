"""Predictive distributions of networks, a block of rows at a time, on the model's own scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import logsumexp, ndtri

from leapnet._approx.gaussian import Gaussian
from leapnet._network.families import gaussian_log_density
from leapnet._network.jacobian import Linearisation
from leapnet._network.mixture import mixture_quantile
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.network_kernel import forward
from leapnet._results.draws import Draws
from leapnet._typing import Floats

# Class probabilities under a Gaussian are averages over this many fixed points.
_N_NODES = 1024


class Predictor(ABC):
    """Predictions for rows of encoded inputs. Working memory does not grow with the rows."""

    model: NetworkModel
    _elements_per_row: int

    def mean(self, inputs: Floats) -> Floats:
        """Return the (rows, real targets) predictive mean."""
        return self._by_rows(self._mean, inputs, (self.model.n_real,))

    def moments(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of the mean function, each (rows, real targets)."""
        both = self._by_rows(self._moments, inputs, (2, self.model.n_real))
        return both[:, 0], both[:, 1]

    def quantiles(self, inputs: Floats, levels: Floats, noise: bool) -> Floats:
        """Return (rows, levels, real targets) quantiles of targets, or of their mean function."""
        shape = (len(levels), self.model.n_real)
        return self._by_rows(lambda block: self._quantiles(block, levels, noise), inputs, shape)

    def probabilities(self, inputs: Floats) -> Floats:
        """Return each row's class probabilities, those of all class targets side by side."""

        def average(block: Floats) -> Floats:
            return noiseless.means(self.class_outputs(block)[..., self.model.n_real :]).mean(axis=0)

        noiseless = self.model.outputs.noiseless
        return self._by_rows(average, inputs, (self._n_means - self.model.n_real,))

    def mean_draws(self, inputs: Floats, draws: Draws) -> Floats:
        """Return (chain, draw, rows, ...) real means followed by class probabilities."""
        n_chains, n_draws = draws.values.shape[:2]
        width = self._n_means
        result = np.empty((n_chains * n_draws, len(inputs), width))
        for rows in row_blocks(
            len(inputs), max(self._elements_per_row, len(result) * width), at_least=8
        ):
            result[:, rows] = self.model.outputs.means(self._outputs(inputs[rows], draws))
        return result.reshape(n_chains, n_draws, len(inputs), width)

    def log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        """Return each row's log predictive density."""
        result = np.empty(len(inputs))
        for rows in row_blocks(len(inputs), self._elements_per_row, at_least=8):
            result[rows] = self._log_predictive(inputs[rows], targets[rows])
        return result

    def pointwise_log_likelihood(self, draws: Draws) -> Floats:
        """Return the (chain, draw, training rows) log-likelihood of each row, counted once."""
        model, noise = self.model, _pooled(draws._stored_noise)
        result = np.empty((len(noise), len(model.inputs)))
        for rows in row_blocks(len(model.inputs), len(noise) * model.sizes[-1], at_least=8):
            outputs = self._outputs(model.inputs[rows], draws)
            result[:, rows] = model.outputs.log_likelihood(outputs, model.targets[rows], noise)
        return result.reshape(*draws.values.shape[:2], -1)

    @property
    @abstractmethod
    def noise_variance(self) -> Floats:
        """The expected noise variance of each real target."""

    @abstractmethod
    def _outputs(self, inputs: Floats, draws: Draws) -> Floats:
        """Return the (draws, rows, outputs) outputs."""

    @abstractmethod
    def class_outputs(self, inputs: Floats) -> Floats:
        """Return (points, rows, outputs) outputs over which class probabilities are averaged."""

    @abstractmethod
    def _mean(self, inputs: Floats) -> Floats: ...

    @abstractmethod
    def _moments(self, inputs: Floats) -> Floats: ...

    @abstractmethod
    def _quantiles(self, inputs: Floats, levels: Floats, noise: bool) -> Floats: ...

    @abstractmethod
    def _log_predictive(self, inputs: Floats, targets: Floats) -> Floats: ...

    @property
    def _n_means(self) -> int:
        return self.model.outputs.means(np.zeros(self.model.outputs.n_outputs)).size

    def _by_rows(
        self, compute: Callable[[Floats], Floats], inputs: Floats, shape: tuple[int, ...]
    ) -> Floats:
        result = np.empty((len(inputs), *shape))
        for rows in row_blocks(len(inputs), self._elements_per_row, at_least=8):
            result[rows] = compute(inputs[rows])
        return result


class DrawPredictor(Predictor):
    """The equal-weight mixture over draws of the network."""

    def __init__(self, model: NetworkModel, draws: Draws, n_threads: int = 1) -> None:
        self.model, self._draws, self._n_threads = model, draws, n_threads
        self._noise = _pooled(draws._stored_noise)
        self._noise_variances = _pooled(draws._noise_variances())
        self._elements_per_row = len(self._noise) * model.sizes[-1]

    @property
    def noise_variance(self) -> Floats:
        """The expected noise variance of each real target."""
        return self._noise_variances.mean(axis=0)

    def _outputs(self, inputs: Floats, draws: Draws) -> Floats:
        # The draws may lie on disk, so they too are visited in blocks.
        inputs, sizes = np.ascontiguousarray(inputs), self.model.sizes
        blocks = [
            forward(np.array(chain[some]), inputs, sizes, self._n_threads)
            for chain in draws.weights
            for some in row_blocks(*chain.shape)
        ]
        return np.concatenate(blocks)

    def class_outputs(self, inputs: Floats) -> Floats:
        return self._outputs(inputs, self._draws)

    def _real_outputs(self, inputs: Floats) -> Floats:
        return self._outputs(inputs, self._draws)[..., : self.model.n_real]

    def _mean(self, inputs: Floats) -> Floats:
        return self._real_outputs(inputs).mean(axis=0)

    def _moments(self, inputs: Floats) -> Floats:
        outputs = self._real_outputs(inputs)
        return np.stack([outputs.mean(axis=0), outputs.var(axis=0)], axis=1)

    def _quantiles(self, inputs: Floats, levels: Floats, noise: bool) -> Floats:
        outputs = self._real_outputs(inputs)
        if not noise:
            return np.quantile(outputs, levels, axis=0).swapaxes(0, 1)
        means = outputs.reshape(len(outputs), -1)
        sds = np.tile(np.sqrt(self._noise_variances), len(inputs))
        quantiles = [mixture_quantile(means, sds, level) for level in levels]
        return np.reshape(quantiles, (len(levels), len(inputs), -1)).swapaxes(0, 1)

    def _log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        outputs = self._outputs(inputs, self._draws)
        return _log_mean_exp(self.model.outputs.log_likelihood(outputs, targets, self._noise))


class TangentPredictor(Predictor):
    """The network's tangent at the mode, under which the outputs are exactly Gaussian.

    With ``is_point``, probabilities and densities are those at the mode, not averages.
    """

    def __init__(self, model: NetworkModel, fit: Gaussian, is_point: bool, n_threads: int) -> None:
        self._is_point = is_point
        self.model, self._fit, self._n_threads = model, fit, n_threads
        self._noise_covariance = np.linalg.inv(fit.noise)
        n_nodes = _N_NODES if model.outputs.noiseless.families else 0
        self._elements_per_row = max(model.n_weights, n_nodes) * model.sizes[-1]

    @property
    def noise_variance(self) -> Floats:
        """The noise variance of each real target."""
        return self._noise_covariance.diagonal()

    def _at_mode(self, inputs: Floats) -> Floats:
        inputs = np.ascontiguousarray(inputs)
        return forward(self._fit.mean[None], inputs, self.model.sizes, self._n_threads)

    def _gaussian(self, inputs: Floats) -> tuple[Floats, Floats]:
        tangent = Linearisation(self._fit.mean, inputs, self.model.sizes)
        return tangent.outputs, tangent.covariance(self._fit.require_root())

    def _outputs(self, inputs: Floats, draws: Draws) -> Floats:
        tangent = Linearisation(self._fit.mean, inputs, self.model.sizes)
        jacobian = tangent.jacobian()
        changes = [np.tensordot(chain - self._fit.mean, jacobian, 1) for chain in draws.weights]
        offsets = np.concatenate(changes).swapaxes(1, 2)
        offsets[..., self.model.n_real :] *= self._fit.class_spread
        return tangent.outputs + offsets

    def class_outputs(self, inputs: Floats) -> Floats:
        if self._is_point:
            return self._at_mode(inputs)
        mean, covariance = self._gaussian(inputs)
        first = self.model.n_real
        # The symmetric root, unlike Cholesky's, exists and is continuous at singular matrices.
        values, vectors = np.linalg.eigh(covariance[:, first:, first:])
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.swapaxes(1, 2)
        root *= self._fit.class_spread
        outputs = np.repeat(mean[None], _N_NODES, axis=0)
        outputs[..., first:] += (_normal_nodes(root.shape[1]) @ root).swapaxes(0, 1)
        return outputs

    def _mean(self, inputs: Floats) -> Floats:
        return self._at_mode(inputs)[0, :, : self.model.n_real]

    def _moments(self, inputs: Floats) -> Floats:
        mean, covariance = self._gaussian(inputs)
        both = np.stack([mean, covariance.diagonal(axis1=1, axis2=2)], axis=1)
        return both[..., : self.model.n_real]

    def _quantiles(self, inputs: Floats, levels: Floats, noise: bool) -> Floats:
        both = self._moments(inputs)
        sd = np.sqrt(both[:, 1:] + noise * self.noise_variance)
        return both[:, :1] + ndtri(levels)[:, None] * sd

    def _log_predictive(self, inputs: Floats, targets: Floats) -> Floats:
        n_real, noise = self.model.n_real, self._fit.noise[None]
        if self._is_point:
            return self.model.outputs.log_likelihood(self._at_mode(inputs), targets, noise)[0]
        mean, covariance = self._gaussian(inputs)
        precision = np.linalg.inv(covariance[:, :n_real, :n_real] + self._noise_covariance)
        residuals = targets[:, :n_real] - mean[:, :n_real]
        total = gaussian_log_density(residuals[:, None], precision)[:, 0]
        if (noiseless := self.model.outputs.noiseless).families:
            outputs = self.class_outputs(inputs)[..., n_real:]
            total += _log_mean_exp(noiseless.log_likelihood(outputs, targets[:, n_real:], noise))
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
