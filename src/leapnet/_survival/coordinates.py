"""The coordinates in which the survival network is optimised: whitened coefficients."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from leapnet._approx.laplace import Group, StructuredPrior
from leapnet._model.factors import GammaFactors
from leapnet._survival.derivatives import SurvivalCost
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

# From here on, a diagonal whitening is applied faster as a sparse matrix.
_MANY_INPUTS = 150


class WhitenedCost:
    """The negative log-likelihood at points whose rows are ``[u_j, q_j]``, with ``v_j = B u_j``.

    B is the model's whitening, so a singular prior on v is a proper one on u.
    """

    def __init__(self, model: SurvivalModel) -> None:
        self.model, self.basis, self.original = model, model.whitening(), SurvivalCost(model)
        self.rank = self.basis.shape[1]
        is_sparse = model.prior.coef != "covariance" and model.n_inputs >= _MANY_INPUTS
        self._operator = sparse.csr_array(self.basis) if is_sparse else self.basis
        self.is_coef = np.tile(np.arange(self.rank + model.n_intervals) < self.rank, model.n_hidden)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        value, gradient = self.original.evaluate(self.to_model(point))
        with np.errstate(over="ignore", invalid="ignore"):
            return value, self.pull_back(gradient)

    def curvature(self, point: Floats) -> Floats:
        """Return the Hessian."""
        return self.pull_back(self.pull_back(self.original.curvature(self.to_model(point))).T)

    def to_model(self, points: Floats) -> Floats:
        """Return the model's weights at points that lie along the last axis."""
        return self._map_coef(points, self._operator.T)

    def pull_back(self, gradients: Floats) -> Floats:
        """Return gradients with respect to the model's weights as gradients at points."""
        return self._map_coef(gradients, self._operator)

    def prior(self) -> StructuredPrior:
        """Return the model's prior in these coordinates."""
        model, n = self.model, self.model.n_intervals
        units = np.eye(model.n_hidden)
        coef = np.flatnonzero(self.is_coef).reshape(model.n_hidden, self.rank)
        hazard = np.flatnonzero(~self.is_coef)
        if model.prior.coef == "ard":
            owner = model.varying_inputs()
            members = [coef[:, owner == k].ravel() for k in range(model.n_inputs)]
        else:
            members = [coef.ravel()]
        groups = [Group(indices, np.eye(len(indices)), len(indices)) for indices in members]
        groups.append(
            Group(hazard, np.kron(units, model.smoothness_structure()), model.n_hidden * (n - 1))
        )
        level = np.zeros((len(self.is_coef),) * 2)
        level[np.ix_(hazard, hazard)] = np.kron(
            units, np.full((n, n), (n * model.prior.level_sd) ** -2.0)
        )
        center = np.where(self.is_coef, 0.0, model.level_mean)
        return StructuredPrior(center, level, groups, GammaFactors(*model.hyperprior()))

    def null_start(self) -> Floats:
        """Return the point with no effect of any input, and rates near the crude ones."""
        model, cost = self.model, self.original
        events = cost.event_totals[model.n_inputs :]
        at_risk = cost.exposure.accumulate(model.outcome.weight[:, None])[:, 0]
        # One more event, at the overall rate, keeps the rate of an empty interval finite.
        rates = (events + 1) / (at_risk + at_risk.sum() / events.sum())
        unit = np.concatenate([np.zeros(self.rank), np.log(rates / model.n_hidden)])
        return np.tile(unit, model.n_hidden)

    def spread_start(self, one_unit: Floats, rng: np.random.Generator) -> Floats:
        """Return a start for several units, scattered about a point for one.

        Identical units would never part. Each gets its own tilt in time and its own coefficients.
        """
        n_hidden, n = self.model.n_hidden, self.model.n_intervals
        tilt = np.outer(np.linspace(-1, 1, n_hidden), np.linspace(-1, 1, n)) * rng.uniform(0.5, 2)
        noise = rng.standard_normal((n_hidden, self.rank)) * 0.5 / math.sqrt(max(self.rank, 1))
        return (one_unit + np.hstack([noise, tilt - math.log(n_hidden)])).ravel()

    def _map_coef(self, values: Floats, matrix: Any) -> Floats:
        size = matrix.shape[0]
        units = values.reshape(-1, size + self.model.n_intervals)
        mapped = np.concatenate([units[:, :size] @ matrix, units[:, size:]], axis=1)
        return mapped.reshape(*values.shape[:-1], -1)
