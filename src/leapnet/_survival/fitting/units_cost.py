"""The expected negative log-likelihood under a Gaussian distribution of the weights."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import qmc

from leapnet._approx.curvature import Factorised
from leapnet._data.moments import weighted_gram
from leapnet._memory import row_blocks
from leapnet._survival.cost import SurvivalCost, arrow_matrix, log_sum_and_shares
from leapnet._survival.likelihood.exposure import dense_exposure
from leapnet._typing import Floats

_HERMITE_POINTS = {1: 24, 2: 10}
_SOBOL_POINTS = 64


class Expansion(NamedTuple):
    """An expected cost, its gradient in the mean, and twice its gradient in the covariance.

    The last is also the expected Hessian of the cost (Price's theorem).
    """

    value: float
    gradient: Floats
    curvature: Floats


class ExpectedCost:
    """The expectation of a :class:`SurvivalCost`, in the model's own weights.

    The exposure terms have a closed form. With several units the event term is integrated
    numerically, at fixed points, over the differences between the units' log hazards.
    """

    def __init__(self, cost: SurvivalCost) -> None:
        self._cost, self._model = cost, cost.model
        self._window, self._event_totals = cost.model.window(), cost.sum_at_exit(cost.events)
        if cost.model.n_hidden > 1:
            self._nodes, self._node_weights = _normal_quadrature(cost.model.n_hidden - 1)

    def expand(self, mean: Floats, covariance: Floats) -> Expansion:
        """Return the expansion under N(mean, covariance). Overflow gives a non-finite value."""
        self._cost.n_passes += 1
        n_units, size = self._model.n_hidden, len(self._event_totals)
        means, blocks = mean.reshape(n_units, size), covariance.reshape((n_units, size) * 2)
        with np.errstate(over="ignore", invalid="ignore"):
            units = [self._exposure_term(means[j], blocks[j, :, j]) for j in range(n_units)]
            events = self._event_term(means, blocks)
            values, gradients, curvatures = zip(*units, strict=True)
            return Expansion(
                sum(values) - events.value,
                np.concatenate(gradients) - events.gradient,
                block_diag(*curvatures) - events.curvature,
            )

    def in_coordinates(self, mean: Floats, gaussian: Factorised) -> tuple[float, Floats, Any]:
        """Return the same for a Gaussian in the cost's coordinates."""
        coordinates = self._cost.coordinates
        root = coordinates.push_forward(gaussian.inverse_root)
        value, gradient, curvature = self.expand(coordinates.weights(mean), root.T @ root)
        with np.errstate(over="ignore", invalid="ignore"):
            return value, coordinates.pull_back(gradient), self._cost.pull_back_matrix(curvature)

    def _exposure_term(self, mean: Floats, covariance: Floats) -> Expansion:
        model, p = self._model, self._model.n_inputs
        linear = model.inputs @ mean[:p] + _row_variances(model.inputs, covariance[:p, :p]) / 2
        log_hazard = mean[p:] + covariance.diagonal()[p:] / 2
        if covariance[:p, p:].any():
            by_row, curvature = self._coupled_exposure(linear, log_hazard, covariance[:p, p:])
        else:
            by_row, curvature = self._cost.exposure_term(linear, log_hazard)
        gradient = np.concatenate([by_row @ model.inputs, curvature.diagonal()[p:]])
        return Expansion(float(by_row.sum()), gradient, curvature)

    def _coupled_exposure(
        self, linear: Floats, log_hazard: Floats, coupling: Floats
    ) -> tuple[Floats, Floats]:
        """Visit every row in every interval: a v-q covariance keeps the two from factorising."""
        model, (start, stop) = self._model, self._window
        by_row, by_interval = np.empty(len(linear)), np.zeros(model.n_intervals)
        cross = np.zeros((model.n_intervals, model.n_inputs))
        for rows in row_blocks(len(linear), model.n_intervals):
            expected = model.inputs[rows] @ coupling
            expected += log_hazard
            expected += linear[rows, None]
            np.exp(expected, out=expected)
            expected *= dense_exposure(start[rows], stop[rows], model.edges)
            expected *= model.outcome.weight[rows, None]
            by_row[rows] = expected.sum(axis=1)
            by_interval += expected.sum(axis=0)
            cross += expected.T @ model.inputs[rows]
        return by_row, arrow_matrix(weighted_gram(model.inputs, by_row), cross, by_interval)

    def _event_term(self, means: Floats, blocks: Floats) -> Expansion:
        cost, n_units = self._cost, len(means)
        value = float(self._event_totals @ means[0])
        if n_units == 1:
            return Expansion(value, self._event_totals, np.zeros(()))
        contrast = np.eye(n_units)[1:] - np.eye(n_units)[0]
        spread = np.einsum("aj,jkml,bm->abkl", contrast, blocks, contrast, optimize=True)
        events = np.flatnonzero(cost.events)
        shares = np.zeros((n_units, len(cost.events)))
        couplings = np.zeros((n_units, n_units, len(cost.events)))
        for block in row_blocks(len(events), self._nodes.size + means.shape[1]):
            rows = events[block]
            design = np.zeros((len(rows), self._model.n_intervals))
            design[np.arange(len(rows)), cost.exit_interval[rows]] = 1.0
            design = np.hstack([self._model.inputs[rows], design])
            covariances = np.einsum("abrl,rl->rab", design @ spread, design)
            log_sums, shares[:, rows], hessians = self._integrate(
                design @ (contrast @ means).T, covariances
            )
            value += float(cost.events[rows] @ log_sums)
            couplings[..., rows] = -np.einsum("aj,rab,bm->jmr", contrast, hessians, contrast)
        gradient = np.concatenate([cost.sum_at_exit(cost.events * share) for share in shares])
        return Expansion(value, gradient, cost.event_curvature(couplings))

    def _integrate(self, means: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
        """Return E log(1 + sum(exp(d))) for each row's Gaussian d, the shares and the Hessian.

        The Hessian is the exact derivative of the quadrature rule, taken back through the
        Cholesky factor, so that the steps it gives do raise the bound as computed.
        """
        identity = np.eye(means.shape[1])
        jitter = 1e-12 * np.trace(covariances, axis1=1, axis2=2)[:, None, None]
        lower = np.linalg.cholesky(covariances + jitter * identity)
        terms = np.zeros((len(identity) + 1, len(means), len(self._nodes)))
        terms[1:] = means.T[..., None] + lower.transpose(1, 0, 2) @ self._nodes.T
        log_sums, shares = log_sum_and_shares(terms)
        shares *= self._node_weights
        by_factor = (shares[1:] @ self._nodes).transpose(1, 0, 2)
        inner = np.tril(lower.mT @ by_factor) * (1 - identity / 2)
        inverse = np.linalg.inv(lower)
        hessians = inverse.mT @ (inner + inner.mT) @ inverse
        return log_sums @ self._node_weights, shares.sum(axis=2), hessians


def _row_variances(inputs: Floats, covariance: Floats) -> Floats:
    variances = np.empty(len(inputs))
    for rows in row_blocks(len(inputs), len(covariance), at_least=512):
        variances[rows] = np.einsum("rk,rk->r", inputs[rows] @ covariance, inputs[rows])
    return variances


def _normal_quadrature(dimensions: int) -> tuple[Floats, Floats]:
    """Return points and weights for a standard normal: Gauss-Hermite, or Sobol beyond two."""
    if dimensions in _HERMITE_POINTS:
        points, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_POINTS[dimensions])
        grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions)))
        return points[grid], (weights / weights.sum())[grid].prod(axis=1)
    n_points = max(_SOBOL_POINTS, 1 << (4 * dimensions).bit_length())
    points = ndtri(qmc.Sobol(dimensions, seed=0).random(n_points))
    # Mirrored and whitened, the points integrate every cubic exactly.
    points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / n_points)).T
    return np.vstack([points, -points]), np.full(2 * n_points, 0.5 / n_points)
