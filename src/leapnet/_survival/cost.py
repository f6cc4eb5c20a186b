"""The negative log-likelihood for the optimisers: the kernel's gradient, and a Hessian by BLAS.

With z = (x, unit vector of an interval), the cost is an exposure term for each unit, the sum of
``weight * exposure * exp(W_j . z)`` over rows and intervals, less an event term, the sum of
``weight * log(sum_j exp(W_j . z))`` over the events.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from leapnet._approx.curvature import Factorised
from leapnet._approx.gaussian import Gaussian
from leapnet._data.moments import weighted_gram
from leapnet._survival.exposure import Exposure
from leapnet._survival.hazard_kernel import SurvivalLikelihood
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

# Fewer inputs than this are quicker to scale than a sparse matrix is to rebuild.
_FEW_VALUES = 1 << 16


class SurvivalCost:
    """The negative log-likelihood of a plain model, at points in its whitened coordinates.

    ``n_passes`` counts gradients and curvatures alike, and ``last_curvature`` is the latest.
    """

    def __init__(self, model: SurvivalModel, n_threads: int = 1) -> None:
        self.model, self.coordinates, self.n_threads = model, model.whitened, n_threads
        self.exposure = Exposure(*model.window(), model.edges, model.rows.stratum, model.n_strata)
        self.exit_interval = self.exposure.last_interval  # rounding an exit up keeps its interval
        self.events = model.outcome.weight * model.outcome.event
        self.interval_events = np.bincount(
            self.exit_interval, self.events, model.n_strata * model.n_intervals
        ).astype(float)
        self.n_passes = 0
        self.last_curvature: Floats = np.zeros((0, 0))

    @cached_property
    def likelihood(self) -> SurvivalLikelihood:
        """The compiled log-likelihood of the model's own weights."""
        return self.model.likelihood()

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        self.n_passes += 1
        weights = self.coordinates.weights(point)
        value, gradient = self.likelihood.evaluate(weights, n_threads=self.n_threads)
        with np.errstate(over="ignore", invalid="ignore"):
            return -value, -self.coordinates.pull_back(gradient)

    def curvature(self, point: Floats) -> Floats:
        """Return the Hessian of the cost. With several units it may be indefinite."""
        self.n_passes += 1
        coef, log_hazard = self.model.split(self.coordinates.weights(point))
        linear = coef @ self.model.inputs.T
        blocks = [self.exposure_term(*unit)[1] for unit in zip(linear, log_hazard, strict=True)]
        matrix = blocks[0]
        if self.model.n_hidden > 1:
            _, shares = log_sum_and_shares(linear + log_hazard[:, self.exit_interval])
            matrix = block_diag(*blocks) - self.event_curvature(shares[:, None] * shares)
        self.last_curvature = self.pull_back_matrix(matrix)
        return self.last_curvature

    def pull_back_matrix(self, curvature: Floats) -> Floats:
        """Return a curvature in the model's weights as one in the coordinates."""
        return self.coordinates.pull_back(self.coordinates.pull_back(curvature).T)

    def exposure_term(self, linear: Floats, log_hazard: Floats) -> tuple[Floats, Floats]:
        """Return one unit's expected events in each row, and the Hessian of their sum."""
        risk, rates = self.model.outcome.weight * np.exp(linear), np.exp(log_hazard)
        by_row = risk * self.exposure.integrate(rates[:, None])[:, 0]
        by_interval = rates * self.exposure.accumulate(risk[:, None])[:, 0]
        inputs = self.model.inputs
        factors = (inputs * risk[:, None],) if inputs.size < _FEW_VALUES else (inputs, risk)
        cross = rates[:, None] * self.exposure.accumulate(*factors)
        corner = weighted_gram(inputs, by_row, self.n_threads)
        return by_row, arrow_matrix(corner, cross, by_interval)

    def gaussian(self, mean: Floats, factorised: Factorised, precisions: Floats) -> Gaussian:
        """Return a Gaussian in these coordinates as one over the model's weights."""
        coordinates, parameters = self.coordinates, self.coordinates.parameters
        shapes = parameters.hyperprior.factor_shapes(parameters.ranks)
        return Gaussian(
            coordinates.weights(mean),
            coordinates.push_forward(factorised.inverse_root),
            precisions,
            shapes,
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the point of one unit's weights."""
        coef, log_hazard = self.model.split(weights)
        return np.append(np.linalg.lstsq(self.model.coef_basis.vectors, coef[0])[0], log_hazard)

    def null_start(self) -> Floats:
        """Return one unit's point with no effect of any input, and rates near the crude ones."""
        events = self.interval_events
        at_risk = self.exposure.accumulate(self.model.outcome.weight[:, None])[:, 0]
        # One more event, at the overall rate, keeps the rate of an empty interval finite.
        rates = (events + 1) / (at_risk + at_risk.sum() / events.sum())
        return np.concatenate([np.zeros(self.model.coef_basis.vectors.shape[1]), np.log(rates)])

    def spread_start(self, one_unit: Floats, rng: np.random.Generator) -> Floats:
        """Return a start for several units, scattered about a point for one.

        Identical units would never part. Each gets its own tilt in time and its own coefficients.
        """
        n_hidden, rank = self.coordinates.parameters["coef"].index.shape
        times = np.linspace(-1, 1, self.model.n_intervals)
        tilt = np.outer(np.linspace(-1, 1, n_hidden), times) * rng.uniform(0.5, 2)
        noise = rng.standard_normal((n_hidden, rank)) * 0.5 / np.sqrt(max(rank, 1))
        return (one_unit + np.hstack([noise, tilt - np.log(n_hidden)])).ravel()

    def event_curvature(self, couplings: Floats) -> Floats:
        """Return the Hessian of the event term.

        ``couplings[j, m]``, read for j > m, is each row's product of the two units' shares of
        the hazard. The blocks on the diagonal follow, because the shares add up to one.
        """
        n_units, size = self.model.n_hidden, self.model.n_inputs + self.model.n_intervals
        matrix = np.zeros((n_units, size, n_units, size))
        for j, m in zip(*np.tril_indices(n_units, -1), strict=True):
            block = self._scatter_at_exit(self.events * couplings[j, m])
            matrix[j, :, m] = matrix[m, :, j] = -block
            matrix[j, :, j] += block
            matrix[m, :, m] += block
        return matrix.reshape(n_units * size, n_units * size)

    def sum_at_exit(self, values: Floats) -> Floats:
        """Return the sum over rows of ``values * z``, with z taken at the row's exit."""
        by_interval = np.bincount(self.exit_interval, values, self.model.n_intervals)
        return np.concatenate([values @ self.model.inputs, by_interval])

    def _scatter_at_exit(self, values: Floats) -> Floats:
        inputs, shape = self.model.inputs, (self.model.n_intervals, len(values))
        spread = sparse.csc_array((values, self.exit_interval, np.arange(shape[1] + 1)), shape)
        corner = weighted_gram(inputs, values, self.n_threads)
        return arrow_matrix(corner, spread @ inputs, spread.sum(axis=1))


def log_sum_and_shares(terms: Floats) -> tuple[Floats, Floats]:
    """Return the log of the sum of ``exp(terms)`` over the first axis, and each term's share."""
    largest = terms.max(axis=0)
    shares = np.exp(terms - largest)
    total = shares.sum(axis=0)
    shares /= total
    return largest + np.log(total), shares


def arrow_matrix(corner: Floats, cross: Floats, diagonal: Floats) -> Floats:
    """Return ``[[corner, cross.T], [cross, diag(diagonal)]]``."""
    size = len(corner)
    matrix = np.diag(np.concatenate([np.zeros(size), diagonal]))
    matrix[:size, :size], matrix[size:, :size], matrix[:size, size:] = corner, cross, cross.T
    return matrix
