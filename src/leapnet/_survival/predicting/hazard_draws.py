"""The draws of a survival model's weights, laid out as the compiled curves read them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, softmax

from leapnet._additive.reporting.predictor_draws import PredictorDraws
from leapnet._additive.rows import Rows
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.baselines import Baselines, HazardTable
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.interpolation import stand_ins
from leapnet._survival.predicting.over_draws import Reduction
from leapnet._typing import Booleans, Floats, Integers

_LEAST_LOG = -1e300
_FEW_DRAWS = 200
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples' fractions are evenly spread.
# The ends of the cells in which the standard score of a survivor's frailty is sought.
_SCORES = np.linspace(-7, 5, 49)


class HazardDraws:
    """The hazards of a model, or of one such model for each cause, which is one more unit.

    Attributes
    ----------
    coef : (units, inputs, draws) float
    """

    def __init__(self, model: SurvivalModel, draws: Draws, baselines: Baselines) -> None:
        self._model, self._draws, self.baselines, layout = model, draws, baselines, model.layout
        self._terms = terms = PredictorDraws(model, draws)
        self.n_draws, self.n_units, self.coef = terms.n_draws, terms.n_copies, terms.coef
        self.prepare = terms.prepare
        units = draws.weights.reshape(*draws.values.shape[:2], -1, layout.groups.stop)
        varying = units[..., layout.varying].transpose(2, 3, 0, 1)
        self._varying = np.ascontiguousarray(varying)

    @property
    def is_proportional(self) -> bool:
        """Whether the hazard is one baseline times a risk that does not change with time."""
        return self.n_units == 1 and not self._varying.size

    @property
    def has_one_score(self) -> bool:
        """Whether the hazard is a baseline times the exponential of a sum over the inputs."""
        has_groups = self._model.rows.groups.shape[1] > 0
        return self.is_proportional and not has_groups and self._model.span is None

    def curves(
        self, rows: Rows, given: Floats, *, averaged: bool = False, shift: Floats | None = None
    ) -> Curves:
        """Return the curves of a few rows of one stratum, which have survived to the given times.

        ``shift`` replaces what that says of new groups' effects; see :meth:`survivors_shift`.
        """
        log_risk = self._terms.of(rows)
        log_risk += self.survivors_shift(rows, given) if shift is None else shift
        return self._curves(rows, log_risk, self._table(rows, averaged), given)

    def summands(
        self, rows: Rows, weight: Floats, given: Floats, size: int, averaged: bool
    ) -> Iterator[tuple[Floats, Curves]]:
        """Yield (rows, draws) weights and curves, so many at a time, that sum as these rows' do."""
        log_risk, shares = self._terms.of(rows), weight[:, None]
        log_risk += self.survivors_shift(rows, given)
        if self.is_proportional and self.n_draws > 1 and (given == given[0]).all():
            nodes, shares = stand_ins(log_risk[0], weight)
            log_risk = nodes[None]
        table = self._table(rows, averaged)
        for some in np.split(np.arange(len(shares)), range(size, len(shares), size)):
            yield shares[some], self._curves(rows.take(some), log_risk[:, some], table, given[some])

    def rough_risks(self, rows: Rows) -> Floats:
        """Return numbers that put the rows in about the order of their risks."""
        return self._model.predictor(rows, self._draws.weights[0, :_FEW_DRAWS].mean(axis=0))

    def log_risks(self, rows: Rows, given: Floats, state: int) -> Floats:
        """Return (cells, rows, units, draws) log relative risks; one cell, unless effects vary."""
        shift = self.survivors_shift(rows, given, np.full(len(rows), state))
        logs = (self._terms.of(rows) + shift).swapaxes(0, 1)[None]
        if not len(functions := self._model.time_basis):
            return logs
        return logs + np.tensordot(functions, self._by_function(rows), (0, 2)).swapaxes(1, 2)

    def survivors_shift(self, rows: Rows, given: Floats, state: Integers | None = None) -> Floats:
        """Return the (units, rows, draws) change in what new groups and gaps add, given survival.

        The frail die first. Each effect keeps its rank, in the distribution of those who are left.
        In a ``state`` that can be entered, a row is taken to have just arrived.
        """
        origins, is_outlived = self._model.origins(rows), np.ones((self.n_units, len(rows)), bool)
        if (states := self._model.states) is not None and state is not None:
            is_outlived = (states.sources[:, None] == state) & ~np.isin(state, states.targets)
        is_outlived &= given > origins
        shift = self._gaps_shift(rows, given, is_outlived)
        if not (is_asked := (rows.groups < 0).any(axis=1) & is_outlived.any(axis=0)).any():
            return shift
        shift, some = shift + np.zeros((self.n_units, len(rows), self.n_draws)), rows.take(is_asked)
        known, sds = self._terms.of(some, drawn=False), self._terms.spread(some)
        assert sds is not None
        effects, table = self._terms.of(some) - known, self.baselines.table(some.stratum_codes[0])
        known += shift[:, is_asked]
        until, none = given[is_asked], np.zeros(len(some), dtype=bool)
        ranks = ndtr(np.divide(effects, sds, out=np.zeros_like(sds), where=sds > 0))
        middles, widths = (_SCORES[1:] + _SCORES[:-1])[:, None] / 2, np.diff(_SCORES)
        # Causes are independent, and so is what each one tells.
        for unit in np.flatnonzero(is_outlived.any(axis=1)):
            alone = np.where(np.arange(self.n_units)[:, None, None] == unit, known, -np.inf)
            curves = self._curves(some, alone, table, origins[is_asked])
            log_alive = curves.log_likelihoods(until, until, none, None, None, Reduction())
            for k, row in enumerate(np.flatnonzero(is_asked)):
                logs = log_alive[k] * np.exp(middles * sds[unit, k]) - middles**2 / 2
                masses = softmax(np.maximum(logs, _LEAST_LOG), axis=0)
                below = ranks[unit, k] - (masses.cumsum(axis=0) - masses)
                scores = _SCORES[0] + widths @ np.clip(below / (masses + 1e-300), 0, 1)
                shift[unit, row] += scores * sds[unit, k] - effects[unit, k]
        return shift

    def _gaps_shift(self, rows: Rows, given: Floats, is_outlived: Booleans) -> Floats:
        """Let each draw take a completion by its chance of outliving some (units, rows) hazards."""
        origins, shift, draws = self._model.origins(rows), np.zeros((1, 1, 1)), range(self.n_draws)
        if rows.deviations is None or not is_outlived.any():
            return shift
        shift = np.zeros((self.n_units, len(rows), self.n_draws))
        for row, parts in self._terms.completions(rows):
            turns, some = np.remainder(draws, parts.shape[1]), rows.take([row] * parts.shape[1])
            known = self._terms.of(replace(rows.take([row]), deviations=None))
            known[~is_outlived[:, row]] = -np.inf
            table, until = self.baselines.table(some.stratum_codes[0]), given[[row] * len(some)]
            curves = self._curves(some, known + parts, table, origins[[row] * len(some)])
            logs = curves.log_likelihoods(until, until, until < 0, None, None, Reduction())
            below = softmax(np.maximum(logs, _LEAST_LOG), axis=0).cumsum(axis=0)[:-1]
            chosen = (below < (np.multiply(draws, _GOLDEN) + 0.5) % 1).sum(axis=0)
            if is_outlived[:, row].any():
                shift[:, row] = parts[:, chosen, draws] - parts[:, turns, draws]
        return shift

    def log_baseline(self, stratum: int, start: float, times: Floats) -> Floats:
        """Return the first unit's log hazard at the mean input, integrated: (times, draws)."""
        means = self.baselines.table(stratum).log_means(np.full(len(times), start), times)
        return means[0] + np.log(times - start)[:, None]

    def log_hazard_slopes(self, times: Floats) -> Floats:
        """Return the log hazard's gradient in the inputs at their mean: (inputs, times, draws)."""
        log_rates = self.baselines.log_hazards(0)[:, interval_of(times, self._model.edges)]
        shares = softmax(np.maximum(log_rates, _LEAST_LOG), axis=0)
        return np.einsum("jtd,jkd->ktd", shares, self.coef)

    def _table(self, rows: Rows, averaged: bool) -> HazardTable:
        table = self.baselines.averaged if averaged else self.baselines.table
        return table(int(rows.stratum_codes[0]))

    def _by_function(self, rows: Rows) -> Floats:
        shape = len(self._model.time_basis), self.n_draws
        weights = self._varying.reshape(self.n_units, rows.varying.shape[1], shape[0] * shape[1])
        return (rows.varying @ weights).reshape(self.n_units, len(rows), *shape)

    def _curves(self, rows: Rows, log_risk: Floats, table: HazardTable, given: Floats) -> Curves:
        functions, n, by_function = self._model.time_basis, self.n_draws, self._by_function(rows)
        edges, *tables = table
        if tables[0].shape[1] < n:  # One baseline serves all copies of a point estimate.
            tables = [np.repeat(part, n, axis=-1) for part in tables]
        functions = functions.take(interval_of(edges[1:], self._model.edges), axis=1)
        return Curves(log_risk, *tables, by_function, functions, edges, given)  # type: ignore[call-arg]
