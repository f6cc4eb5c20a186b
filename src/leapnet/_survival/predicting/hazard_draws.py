"""The draws of a survival model's weights, laid out as the compiled curves read them."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri, softmax

from leapnet._additive.rows import Rows
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.exposure import dense_exposure, interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.curves import Curves
from leapnet._typing import Floats, Integers

_LEAST_LOG = -1e300


class HazardDraws:
    """The hazards of a model, or of one such model for each cause, which is one more unit.

    Attributes
    ----------
    coef : (units, inputs, draws) float
    """

    def __init__(self, model: SurvivalModel, draws: Draws) -> None:
        self._model, self._draws, layout = model, draws, model.layout
        self.n_draws = draws.values.shape[0] * draws.values.shape[1]
        units = draws.weights.reshape(self.n_draws, -1, layout.groups.stop).transpose(1, 2, 0)
        self.n_units = len(units)
        self.coef = np.ascontiguousarray(units[:, layout.inputs])
        self._varying = np.ascontiguousarray(units[:, layout.varying])
        self._effects = units[:, layout.groups]
        self._group_sds = [
            draws.precisions.reshape(self.n_draws, self.n_units, -1)[..., node].T ** -0.5
            for node in (
                model.parameters[term.name].precision for term in model.terms.of_kind("groups")
            )
        ]
        shape = (self.n_units, model.n_strata, model.n_cells, self.n_draws)
        self._log_rates = np.ascontiguousarray(units[:, layout.baseline]).reshape(shape)
        # The risks carry the level: at a skewed input's mean, the rates themselves may vanish.
        self._level = np.maximum(self._log_rates.max(axis=(1, 2)), _LEAST_LOG)
        self._rates = np.exp(self._log_rates - self._level[:, None, None])
        self._before = np.zeros(shape)
        spent = self._rates[:, :, :-1] * np.diff(model.edges)[:-1, None]
        np.cumsum(spent, axis=2, out=self._before[:, :, 1:])

    def prepare(self, rows: Rows) -> None:
        """Draw what wide rows have outside the span, once and before threads share it."""
        if self._model.span is not None:
            self._model.outside_predictor(rows.take(slice(0)), self._draws)

    @property
    def has_one_score(self) -> bool:
        """Whether the hazard is a baseline times the exponential of a sum over the inputs."""
        is_simple = not (self._varying.size or self._effects.size)
        return is_simple and self.n_units == 1 and self._model.span is None

    def curves(self, rows: Rows, given: Floats) -> Curves:
        """Return the curves of a few rows, each of which has survived to its given time."""
        model, n_functions = self._model, len(self._model.time_basis)
        weights = self._varying.reshape(
            self.n_units, rows.varying.shape[1], n_functions * self.n_draws
        )
        by_function = (rows.varying @ weights).reshape(
            self.n_units, len(rows), n_functions, self.n_draws
        )
        baseline = self._level, self._rates, self._before, rows.stratum_codes
        return Curves(
            self._log_risk(rows), *baseline, by_function, model.time_basis, model.edges, given
        )

    def log_baseline(self, stratum: int, start: float, times: Floats) -> Floats:
        """Return the first unit's log hazard at the mean input, integrated: (times, draws)."""
        exposure = dense_exposure(np.full(len(times), start), times, self._model.edges)
        return np.log(exposure @ self._rates[0, stratum]) + self._level[0]

    def log_hazard_slopes(self, times: Floats) -> Floats:
        """Return the log hazard's gradient in the inputs at their mean: (inputs, times, draws)."""
        log_rates = self._log_rates[:, 0, interval_of(times, self._model.edges)]
        shares = softmax(np.maximum(log_rates, _LEAST_LOG), axis=0)
        return np.einsum("jtd,jkd->ktd", shares, self.coef)

    def _log_risk(self, rows: Rows) -> Floats:
        log_risk = rows.inputs @ self.coef
        if self._model.span is not None:
            log_risk += self._model.outside_predictor(rows, self._draws)
        if rows.offset is not None:
            log_risk += rows.offset[:, None]
        for term, first in enumerate(self._model.first_effects()):
            effects = self._effects[:, first + rows.groups[:, term]]
            if (is_new := rows.groups[:, term] < 0).any():
                keys = 0 * rows.groups if rows.new_groups is None else rows.new_groups
                effects[:, is_new] = self._new_effects(term, keys[is_new, term])
            effects *= rows.slopes[:, term, None]
            log_risk += effects
        return log_risk

    def _new_effects(self, term: int, keys: Integers) -> Floats:
        """Return the (units, groups, draws) effects of groups that the fit never saw.

        Each group deals the same scores to the draws, so that a mean over draws averages over its
        effect. Its key seeds the order: groups are independent, whatever else is in the call.
        """
        distinct, positions = np.unique(keys, return_inverse=True)
        generators = (np.random.default_rng([term, key]) for key in distinct)
        scores = np.stack([rng.permuted(self._scores, axis=1) for rng in generators], axis=1)
        return (scores * self._group_sds[term][:, None])[:, positions]

    @cached_property
    def _scores(self) -> Floats:
        """Evenly spread normal scores. A point estimate's one score is zero: the typical group."""
        return np.tile(ndtri((np.arange(self.n_draws) + 0.5) / self.n_draws), (self.n_units, 1))
