"""The negative log-likelihood with its first and second derivatives, by BLAS.

With z = (x, unit vector of an interval), the cost is an exposure term for each unit, the sum of
``weight * exposure * exp(W_j . z)`` over rows and intervals, less an event term, the sum of
``weight * log(sum_j exp(W_j . z))`` over the events.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from leapnet._survival.blocks import weighted_gram
from leapnet._survival.exposure import Exposure
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats


class SurvivalCost:
    """The negative log-likelihood of a model's weights, for the optimisers.

    It makes no copy of the inputs. ``n_passes`` counts gradients and curvatures alike.
    """

    def __init__(self, model: SurvivalModel) -> None:
        self.model = model
        self.exposure = Exposure(*model.window(), model.edges)
        self.exit_interval = self.exposure.last_interval  # rounding an exit up keeps its interval
        self.events = model.outcome.weight * model.outcome.event
        self.event_totals = self.sum_at_exit(self.events)
        self.n_passes = 0

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        self.n_passes += 1
        coef, log_hazard = self.model.split(weights)
        with np.errstate(over="ignore", invalid="ignore"):
            linear = coef @ self.model.inputs.T
            gradient = np.array(list(map(self.exposure_gradient, linear, log_hazard)))
            cost = gradient[:, self.model.n_inputs :].sum()
            if self.model.n_hidden == 1:
                return float(cost - self.event_totals @ weights), gradient[0] - self.event_totals
            log_total, shares = log_sum_and_shares(linear + log_hazard[:, self.exit_interval])
            gradient -= [self.sum_at_exit(self.events * share) for share in shares]
            return float(cost - self.events @ log_total), gradient.ravel()

    def curvature(self, weights: Floats) -> Floats:
        """Return the Hessian of the cost. With several units it may be indefinite."""
        self.n_passes += 1
        coef, log_hazard = self.model.split(weights)
        linear = coef @ self.model.inputs.T
        blocks = list(map(self.exposure_curvature, linear, log_hazard))
        if self.model.n_hidden == 1:
            return blocks[0]
        _, shares = log_sum_and_shares(linear + log_hazard[:, self.exit_interval])
        return block_diag(*blocks) - self.event_curvature(shares[:, None] * shares)

    def exposure_gradient(self, linear: Floats, log_hazard: Floats) -> Floats:
        """Return the gradient of one unit's exposure term, whose value is the sum of the q part."""
        _, by_row, by_interval = self._expected_events(linear, log_hazard)
        return np.concatenate([by_row @ self.model.inputs, by_interval])

    def exposure_curvature(self, linear: Floats, log_hazard: Floats) -> Floats:
        """Return the Hessian of one unit's exposure term."""
        risk, by_row, by_interval = self._expected_events(linear, log_hazard)
        cross = np.exp(log_hazard)[:, None] * self.exposure.accumulate(self.model.inputs, risk)
        return arrow_matrix(weighted_gram(self.model.inputs, by_row), cross, by_interval)

    def event_curvature(self, couplings: Floats) -> Floats:
        """Return the Hessian of the event term.

        ``couplings[j, m]``, read for j > m, is each row's product of the two units' shares of
        the hazard. The blocks on the diagonal follow, because the shares add up to one.
        """
        n_units, size = self.model.n_hidden, len(self.event_totals)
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
        return arrow_matrix(weighted_gram(inputs, values), spread @ inputs, spread.sum(axis=1))

    def _expected_events(self, linear: Floats, log_hazard: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's weighted relative risk, and the expected events by row and interval."""
        risk, rates = self.model.outcome.weight * np.exp(linear), np.exp(log_hazard)
        by_row = risk * self.exposure.integrate(rates[:, None])[:, 0]
        return risk, by_row, rates * self.exposure.accumulate(risk[:, None])[:, 0]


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
