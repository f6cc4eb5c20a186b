"""The cost of several units, whose hazards add up.

It is each unit's expected events, which is a one-unit cost without events, less the sum over the
events of ``log(sum_j exp(z . u_j))``. There z is a row's inputs with the baseline at its exit.
"""

import itertools
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri
from scipy.stats import qmc

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.hessian import Hessian
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._approx.curvature import Factorised
from leapnet._approx.laplace import Laplace, Penalised
from leapnet._approx.optimize import levenberg_marquardt
from leapnet._data.moments import weighted_gram
from leapnet._memory import row_blocks
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

_N_STARTS = 3
_HERMITE_POINTS = {1: 24, 2: 10}
_SOBOL_POINTS = 64


def cost_of(model: SurvivalModel, n_threads: int = 1, entropy: int = 0) -> Cost:
    """Return a model's cost. The entropy only scatters the starts of several units."""
    return Cost(model, n_threads) if model.n_hidden == 1 else UnitsCost(model, n_threads, entropy)


class UnitsCost(Cost):
    """Its Hessian may be indefinite."""

    model: SurvivalModel

    def __init__(self, model: SurvivalModel, n_threads: int, entropy: int) -> None:
        super().__init__(model, n_threads)
        self._rng, self._rows = np.random.default_rng(entropy), np.flatnonzero(model.information)
        self._events = model.information[self._rows]

    def expand(
        self, point: Floats, variances: Floats | None = None
    ) -> tuple[float, Floats, Hessian]:
        self.n_passes += 1
        kernel = self._kernel(False)
        assert isinstance(kernel, SurvivalLikelihood)
        value, gradient, events, _ = kernel.expand(self.coordinates.weights(point), None, 1)
        units = [self._exposure.expand(unit)[2] for unit in np.split(point, self.model.n_hidden)]
        own = events[self._rows].T
        hessian = self._hessian(units, own[:, None] * own / self._events)
        return -value, -self.coordinates.pull_back(gradient), hessian

    def curvature(self, point: Floats) -> Floats:
        return self.expand(point)[2].whole()

    def averaged(self, mean: Floats, gaussian: Factorised) -> tuple[float, Floats, Hessian]:
        """Integrate the events' part at fixed points, over the differences between units."""
        self.n_passes += 1
        n_units, design, events = self.model.n_hidden, self._design, self._events
        means = mean.reshape(n_units, -1)
        roots = gaussian.inverse_root.reshape(len(mean), n_units, -1).transpose(1, 0, 2)
        variances = map(self._exposure.jacobian.variances, roots)
        values, gradients, units = zip(*map(self._exposure.expand, means, variances), strict=True)
        contrast = np.eye(n_units)[1:] - np.eye(n_units)[0]
        differences, (nodes, node_weights) = roots[1:] - roots[0], self._quadrature
        spread = differences.mT[:, None] @ differences
        shares, couplings = (
            np.zeros((n_units, len(events))),
            np.zeros((n_units, n_units, len(events))),
        )
        value = sum(values) - events @ (design @ means[0] + self.model.baseline.mean)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows in row_blocks(len(events), nodes.size + means.shape[1]):
                covariances = np.einsum("abrl,rl->rab", design[rows] @ spread, design[rows])
                log_sums, shares[:, rows], hessians = _integrate(
                    design[rows] @ (contrast @ means).T, covariances, nodes, node_weights
                )
                value -= events[rows] @ log_sums
                couplings[..., rows] = -np.einsum("aj,rab,bm->jmr", contrast, hessians, contrast)
            gradient = np.concatenate(gradients) - (events * shares @ design).ravel()
            return float(value), gradient, self._hessian(list(units), couplings * events)

    def find_mode(self, tolerance: float) -> Laplace:
        """Return the best from a few starts."""
        single = Cost(replace(self.model, n_hidden=1), self.n_threads)
        one_unit, parameters = single.find_mode(LOOSE), self.coordinates.parameters
        self.n_passes += single.n_passes
        # Strong shrinkage would pull the units together before they can specialise.
        weak, fits = one_unit.precisions / 4, []
        for _ in range(_N_STARTS):
            start = self.scattered(single.coordinates.weights(one_unit.mode.weights))
            posterior = Penalised(self, parameters, weak)
            start = levenberg_marquardt(posterior, start, tolerance=0.1, max_iterations=30).point
            fits.append(self.climb(start, weak, tolerance, max_rounds=150))
        log_prior = parameters.hyperprior.log_density
        return max(
            fits, key=lambda fit: (fit.is_sound, fit.log_evidence + log_prior(fit.precisions))
        )

    def scattered(self, one_unit: Floats) -> Floats:
        """Return a start about one unit's weights.

        Identical units would never part. Each gets its own tilt in time and its own coefficients.
        """
        n_hidden, vectors = self.model.n_hidden, self.model.coef_basis.vectors
        times, rank = np.linspace(-1, 1, self.model.n_cells), vectors.shape[1]
        tilt = np.outer(np.linspace(-1, 1, n_hidden), times) * self._rng.uniform(0.5, 2)
        noise = self._rng.standard_normal((n_hidden, rank)) * 0.5 / np.sqrt(max(rank, 1))
        weights = one_unit + np.hstack([noise @ vectors.T, tilt - np.log(n_hidden)])
        return self.coordinates.locate(weights.ravel())

    @cached_property
    def _exposure(self) -> Cost:
        """The cost of one unit's expected events, in its own part of these coordinates."""
        model = self.model
        outcome = replace(model.outcome, event=np.zeros_like(model.outcome.event))
        unit = replace(
            model, n_hidden=1, outcome=outcome, level=float(np.mean(model.baseline.mean))
        )
        return Cost(unit, self.n_threads)

    @cached_property
    def _design(self) -> Floats:
        """Each event's z."""
        model, baseline = self.model, self._exposure.jacobian.baseline
        inputs = model.inputs[self._rows] @ model.coef_basis.vectors
        return np.hstack([inputs, baseline[model.exit_cells[self._rows]]])

    @cached_property
    def _quadrature(self) -> tuple[Floats, Floats]:
        """Points and weights for a standard normal: Gauss-Hermite, or Sobol in many dimensions."""
        if (dimensions := self.model.n_hidden - 1) in _HERMITE_POINTS:
            points, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_POINTS[dimensions])
            grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions)))
            return points[grid], (weights / weights.sum())[grid].prod(axis=1)
        n_points = max(_SOBOL_POINTS, 1 << (4 * dimensions).bit_length())
        points = ndtri(qmc.Sobol(dimensions, seed=0).random(n_points))
        # Mirrored and whitened, the points integrate every cubic exactly.
        points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / n_points)).T
        return np.vstack([points, -points]), np.full(2 * n_points, 0.5 / n_points)

    def _hessian(self, units: list[Hessian], couplings: Floats) -> Hessian:
        """Join the units' own Hessians and the events'.

        ``couplings[j, m]``, read for j > m, is each event's product of the two units' shares of
        the hazard. The blocks on the diagonal follow, because the shares add up to one.
        """
        matrix = block_diag(*(unit.whole() for unit in units))
        blocks = matrix.reshape((len(units), self._design.shape[1]) * 2)
        for j, m in zip(*np.tril_indices(len(units), -1), strict=True):
            block = weighted_gram(self._design, couplings[j, m], self.n_threads)
            blocks[j, :, m] = blocks[m, :, j] = block
            blocks[j, :, j] -= block
            blocks[m, :, m] -= block
        return Hessian(matrix, matrix[:0], matrix[:0, :0])


def _integrate(
    means: Floats, covariances: Floats, nodes: Floats, node_weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return E log(1 + sum(exp(d))) for each row's Gaussian d, the shares and the Hessian.

    The Hessian is the exact derivative of the quadrature rule, taken back through the
    Cholesky factor, so that the steps it gives do raise the bound as computed.
    """
    identity = np.eye(means.shape[1])
    jitter = 1e-12 * np.trace(covariances, axis1=1, axis2=2)[:, None, None]
    lower = np.linalg.cholesky(covariances + jitter * identity)
    terms = np.zeros((len(identity) + 1, len(means), len(nodes)))
    terms[1:] = means.T[..., None] + lower.transpose(1, 0, 2) @ nodes.T
    largest = terms.max(axis=0)
    shares = np.exp(terms - largest)
    total = shares.sum(axis=0)
    shares *= node_weights / total
    by_factor = (shares[1:] @ nodes).transpose(1, 0, 2)
    inner = np.tril(lower.mT @ by_factor) * (1 - identity / 2)
    inverse = np.linalg.inv(lower)
    hessians = inverse.mT @ (inner + inner.mT) @ inverse
    return (largest + np.log(total)) @ node_weights, shares.sum(axis=2), hessians
