"""What draws of the weights say about each patient.

Every quantity is computed for a block of rows under all draws, and reduced over the draws at
once, so memory follows the size of the result and not the number of draws.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, ndtri

from leapnet._data.formula import Rows
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._survival.cost import log_sum_and_shares
from leapnet._survival.curves import Curves
from leapnet._survival.exposure import interval_of
from leapnet._survival.hazard_kernel import exposure_window
from leapnet._survival.model import SurvivalModel
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats, Integers

# Maps (..., draws), which it may overwrite, to (..., statistics).
Reduction = Callable[[Floats], Floats]

# Capped at this, a relative risk times a rate cannot overflow.
_LARGEST_LOG = 300.0
_SMALLEST_HAZARD = 1e-150
_BLOCKS_PER_THREAD = 4
# The compiled curves are vectorised over the draws.
_MANY_DRAWS = 16


def mean_of_draws(values: Floats) -> Floats:
    """Reduce to the mean."""
    return values.mean(axis=-1, keepdims=True)


def all_draws(values: Floats) -> Floats:
    """Keep every draw."""
    return values


def quantiles_of_draws(*probabilities: float) -> Reduction:
    """Return the reduction to these quantiles, interpolated as by ``numpy.quantile``."""

    def reduce(values: Floats) -> Floats:
        values.sort(axis=-1)  # NumPy's vectorised sort beats its selection
        positions = np.array(probabilities) * (values.shape[-1] - 1)
        below = values[..., np.floor(positions).astype(int)]
        above = values[..., np.ceil(positions).astype(int)]
        gap = np.subtract(above, below, out=np.zeros_like(below), where=above > below)
        return below + gap * (positions % 1)

    return reduce


class Hazards(NamedTuple):
    """Some rows' hazards, as relative risks times tables. The draws lie along the last axis.

    Attributes
    ----------
    risk : (units, rows, draws) float
    rates, before : (units, rows or 1, intervals, draws) float
        The hazard at a risk of one, and its integral up to the start of each interval.
    edges : (intervals + 1,) float
    """

    risk: Floats
    rates: Floats
    before: Floats
    edges: Floats

    def cumulative(self, times: Floats) -> Floats:
        """Return the tables' integral up to each time: (units, rows or 1, times, draws)."""
        k = interval_of(times, self.edges)
        return self.before[:, :, k] + self.rates[:, :, k] * (times - self.edges[k])[:, None]

    def at(self, table: Floats, intervals: Integers) -> Floats:
        """Return a table's entry at each row's own interval: (units, rows, draws)."""
        return table[:, np.arange(len(intervals)) % table.shape[1], intervals]

    def spent(self, start: Floats, stop: Floats) -> Floats:
        """Return each row's integrated hazard over its own window: (rows, draws)."""
        first, last = interval_of(start, self.edges), interval_of(stop, self.edges)
        # The ends are added, not subtracted, so that a very short window keeps its digits.
        total = self.at(self.rates, last) * (stop - np.maximum(start, self.edges[last]))[:, None]
        if (is_long := first < last).any():
            second = np.minimum(first + 1, last)
            total += self.at(self.rates, first) * (is_long * (self.edges[second] - start))[:, None]
            total += self.at(self.before, last) - self.at(self.before, second)
        return _over_units(self.risk, total)


class Predictor:
    """The predictions of a model under its draws, or of one such model for each cause.

    A cause is one more unit: its hazard adds to the others'. ``given`` holds the time to which
    each row is known to have survived. Results have a last axis of statistics, made by the
    reduction.
    """

    def __init__(self, model: SurvivalModel, draws: Draws, n_threads: int = 1) -> None:
        self._model, self._edges, self._n_threads = model, model.edges, n_threads
        self.n_draws, layout = draws.values.shape[0] * draws.values.shape[1], model.layout
        units = draws.weights.reshape(self.n_draws, -1, layout.groups.stop).transpose(1, 2, 0)
        self._n_units = len(units)
        self._coef = np.ascontiguousarray(units[:, layout.inputs])
        self._varying = np.ascontiguousarray(units[:, layout.varying])
        self._effects = units[:, layout.groups]
        shape = (len(units), model.n_strata, model.n_intervals, self.n_draws)
        self._log_rates = np.ascontiguousarray(units[:, layout.hazard]).reshape(shape)
        # The risks carry the level: at a skewed input's mean, the rates themselves may vanish.
        self._level = np.maximum(self._log_rates.max(axis=(1, 2), keepdims=True), -1e300)
        self._rates = np.exp(self._log_rates - self._level)
        self._before = self._integrated(self._rates)
        self._new_effects = _new_effects(model, draws, len(units))

    def survival(self, rows: Rows, times: Floats, given: Floats, reduce: Reduction) -> Floats:
        """Return the probability of surviving past each time: (rows, times, statistics)."""
        is_dear = self._varying.size or len(times) > self._model.n_intervals
        if reduce is mean_of_draws and self.n_draws >= _MANY_DRAWS and is_dear:
            ordered, positions = np.unique(times, return_inverse=True)

            def means(part: slice) -> Floats:
                return self._curves(rows.take(part), given[part]).mean_survival(ordered)[
                    :, positions
                ]

            return self._in_blocks(means, len(rows), 1 + len(self._model.waves))[..., None]

        def block(part: slice, hazards: Hazards) -> Floats:
            conditional = given[part].any()
            spent = hazards.spent(0 * given[part], given[part]) if conditional else hazards.risk[0]
            negated = -hazards.risk[:, :, None]

            def at(some: Floats) -> Floats:
                exponent = _over_units(negated, hazards.cumulative(some))
                if conditional:
                    exponent += spent[:, None]
                    np.minimum(exponent, 0.0, out=exponent)
                return reduce(np.exp(exponent, out=exponent))

            return _over_times(at, times, spent.size)

        return self._over_rows(block, rows)

    def hazard(
        self, rows: Rows, times: Floats, reduce: Reduction, cause: int | None = None
    ) -> Floats:
        """Return the hazard at each time, of one cause or of all: (rows, times, statistics)."""
        # The hazard is constant on an interval, so each is visited once.
        intervals, positions = np.unique(interval_of(times, self._edges), return_inverse=True)
        units = slice(None) if cause is None else slice(cause, cause + 1)

        def block(_: slice, hazards: Hazards) -> Floats:
            def at(some: Integers) -> Floats:
                return reduce(
                    _over_units(hazards.risk[units, :, None], hazards.rates[units, :, some])
                )

            return _over_times(at, intervals, hazards.risk[0].size)[:, positions]

        return self._over_rows(block, rows)

    def incidence(
        self, rows: Rows, times: Floats, given: Floats, cause: int, reduce: Reduction
    ) -> Floats:
        """Return the probability of failing from one cause by each time, as ``survival`` does."""

        def block(part: slice, hazards: Hazards) -> Floats:
            total = _over_units(hazards.risk[:, :, None], hazards.rates) + _SMALLEST_HAZARD
            share = hazards.risk[cause, :, None] * hazards.rates[cause] / total
            starts = np.maximum(self._edges[:-1], given[part, None])
            spent = total * np.maximum(self._edges[1:] - starts, 0)[..., None]
            share[:, 1:] *= np.exp(-spent[:, :-1].cumsum(axis=1))
            before = np.zeros_like(share)
            np.cumsum(-np.expm1(-spent[:, :-1]) * share[:, :-1], axis=1, out=before[:, 1:])

            def at(some: Floats) -> Floats:
                k = interval_of(some, self._edges)
                within = np.expm1(total[:, k] * np.minimum(starts[:, k] - some, 0)[..., None])
                return reduce(before[:, k] - share[:, k] * within)

            return _over_times(at, times, hazards.risk[0].size)

        return self._over_rows(block, rows, per_interval=True)

    def along_path(
        self, rows: Rows, start: Floats, stop: Floats, times: Floats, reduce: Reduction
    ) -> Floats:
        """Return (times, statistics) survival of one who has each row's inputs on its window."""
        spent = np.zeros((len(times), self.n_draws))
        with one_blas_thread(), np.errstate(over="ignore"):
            for part in row_blocks(len(rows), self.n_draws * self._model.n_intervals):
                hazards = self._hazards(rows.take(part))
                for total, time in zip(spent, times, strict=True):
                    until = np.clip(time, start[part], stop[part])
                    total += hazards.spent(start[part], until).sum(axis=0)
        return reduce(np.exp(-spent))

    def median(self, rows: Rows, given: Floats, reduce: Reduction) -> Floats:
        """Return the time at which survival falls to a half: (rows, statistics)."""
        last = self._model.n_intervals - 1

        def block(part: slice, hazards: Hazards) -> Floats:
            n_rows, n_tables = hazards.risk.shape[1], hazards.rates.shape[1]
            firsts = (np.arange(n_rows)[:, None] % n_tables) * (
                last + 1
            ) * self.n_draws + np.arange(self.n_draws)

            def total(table: Floats, intervals: Integers) -> Floats:
                places = firsts + intervals * self.n_draws
                return _over_units(
                    hazards.risk, table.reshape(self._n_units, -1).take(places, axis=1)
                )

            goal = math.log(2) + hazards.spent(0 * given[part], given[part])
            # Bisect for the last interval that starts short of the goal.
            found = np.zeros(goal.shape, dtype=np.intp)
            for bit in reversed(range(last.bit_length())):
                trial = np.minimum(found + (1 << bit), last)
                found = np.where(total(hazards.before, trial) < goal, trial, found)
            with np.errstate(divide="ignore", over="ignore"):
                wait = (goal - total(hazards.before, found)) / total(hazards.rates, found)
            return reduce(np.maximum(self._edges[found] + wait, given[part, None]))

        return self._over_rows(block, rows)

    def restricted_means(
        self, rows: Rows, horizons: Floats, given: Floats, reduce: Reduction
    ) -> Floats:
        """Return the mean survival time, cut off at each horizon: (rows, horizons, statistics)."""
        ordered, positions = np.unique(horizons, return_inverse=True)

        def block(part: slice) -> Floats:
            return reduce(self._curves(rows.take(part), given[part]).restricted_means(ordered))

        return self._in_blocks(block, len(rows), len(ordered) + len(self._model.waves))[
            :, positions
        ]

    def log_hazard_slopes(self, times: Floats) -> Floats:
        """Return the log hazard's gradient in the inputs at their mean: (inputs, times, draws)."""
        log_rates = np.maximum(self._log_rates[:, 0, interval_of(times, self._edges)], -1e300)
        return np.einsum("jtd,jkd->ktd", log_sum_and_shares(log_rates)[1], self._coef)

    def pointwise(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the weighted log-likelihoods, summed within subjects: (draws, subjects)."""
        values = self._log_likelihoods(rows, outcome, all_draws)
        values *= outcome.weight[:, None]
        if outcome.subject is not None:
            owner = np.unique_inverse(outcome.subject)[1]
            values = (
                sparse.csr_array((np.ones(len(owner)), (owner, np.arange(len(owner))))) @ values
            )
        return values.T

    def log_predictive(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the log of each row's likelihood, averaged over the draws."""
        totals = self._log_likelihoods(
            rows, outcome, lambda v: logsumexp(v, axis=-1, keepdims=True)
        )
        return totals[:, 0] - math.log(self.n_draws)

    def _log_likelihoods(self, rows: Rows, outcome: SurvivalOutcome, reduce: Reduction) -> Floats:
        start, stop = exposure_window(
            outcome.entry, outcome.exit, self._edges, self._model.exposure
        )
        at_exit = interval_of(outcome.exit, self._edges)

        def block(part: slice, hazards: Hazards) -> Floats:
            values, event = -hazards.spent(start[part], stop[part]), outcome.event[part]
            at_event = (hazards.risk * hazards.at(hazards.rates, at_exit[part]))[:, event]
            with np.errstate(divide="ignore"):
                if outcome.cause is None:
                    values[event] += np.log(at_event.sum(axis=0))
                else:
                    values[event] += np.log(
                        at_event[outcome.cause[part][event], np.arange(event.sum())]
                    )
                if outcome.upper is not None:
                    is_bracketed = np.isfinite(outcome.upper[part])
                    within = hazards.spent(
                        stop[part], np.where(is_bracketed, outcome.upper[part], stop[part])
                    )
                    values[is_bracketed] += np.log(-np.expm1(-within[is_bracketed]))
            return reduce(values)

        return self._over_rows(block, rows)

    def _risk(self, rows: Rows) -> Floats:
        log_risk = rows.inputs @ self._coef + self._level[:, 0]
        if rows.offset is not None:
            log_risk += rows.offset[:, None]
        for k, first in enumerate(self._model.first_effects()):
            codes = rows.groups[:, k]
            known = self._effects[:, first + codes]
            log_risk += rows.slopes[:, k, None] * np.where(
                codes[:, None] < 0, self._new_effects[k], known
            )
        return _capped_exp(log_risk)

    def _by_wave(self, rows: Rows) -> Floats:
        """Return each row's (units, rows, waves, draws) weights on the functions of time."""
        n_waves = len(self._model.waves)
        weights = self._varying.reshape(
            self._n_units, rows.varying.shape[1], n_waves * self.n_draws
        )
        return (rows.varying @ weights).reshape(self._n_units, len(rows), n_waves, self.n_draws)

    def _curves(self, rows: Rows, given: Floats) -> Curves:
        stratum = np.zeros(len(rows), dtype=np.intp) if rows.stratum is None else rows.stratum
        varying = self._by_wave(rows), self._model.waves
        return Curves(self._risk(rows), self._rates, stratum, *varying, self._edges, given)

    def _hazards(self, rows: Rows) -> Hazards:
        strata = slice(None) if rows.stratum is None else rows.stratum
        if not self._varying.size:
            return Hazards(
                self._risk(rows), self._rates[:, strata], self._before[:, strata], self._edges
            )
        rates = _capped_exp(self._model.waves.T @ self._by_wave(rows))
        rates *= self._rates[:, strata]
        return Hazards(self._risk(rows), rates, self._integrated(rates), self._edges)

    def _integrated(self, rates: Floats) -> Floats:
        before = np.zeros_like(rates)
        np.multiply(rates[:, :, :-1], np.diff(self._edges)[:-1, None], out=before[:, :, 1:])
        if self.n_draws == 1:
            return before.cumsum(axis=2)
        for k in range(2, rates.shape[2]):  # several times as fast as cumsum along this axis
            before[:, :, k] += before[:, :, k - 1]
        return before

    def _over_rows(
        self, block: Callable[[slice, Hazards], Floats], rows: Rows, per_interval: bool = False
    ) -> Floats:
        """Join the results of ``block(part, the hazards of that part of the rows)``."""
        has_tables = per_interval or self._varying.size or rows.stratum is not None
        depth = max(self._model.n_intervals // 4, 1) if has_tables else 1
        return self._in_blocks(
            lambda part: block(part, self._hazards(rows.take(part))), len(rows), depth
        )

    def _in_blocks(self, block: Callable[[slice], Floats], n_rows: int, depth: int) -> Floats:
        """Join the results for parts of the rows, which need ``depth`` numbers a unit and draw."""

        def run(part: slice) -> Floats:
            with np.errstate(over="ignore"):
                return block(part)

        def store(part: slice) -> None:
            result[part] = run(part)

        first, *parts = row_blocks(max(n_rows, 1), self._n_units * self.n_draws * depth)
        n_threads = min(self._n_threads, len(parts) // _BLOCKS_PER_THREAD)
        with one_blas_thread():
            head = run(first)
            result = np.empty((n_rows, *head.shape[1:]))
            result[first] = head
            if n_threads <= 1:
                for part in parts:
                    store(part)
                return result
            pool = ThreadPoolExecutor(n_threads)
            try:
                list(pool.map(store, parts))
            finally:
                pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
        return result


def _new_effects(model: SurvivalModel, draws: Draws, n_units: int) -> list[Floats]:
    """Return for each group term the (units, 1, draws) effect of a group that the fit never saw.

    The scores are evenly spread and fixed, so that a mean over draws averages over the groups. A
    point estimate's one score is zero: the typical group.
    """
    n_draws, rng, effects = (
        draws.values.shape[0] * draws.values.shape[1],
        np.random.default_rng(0),
        [],
    )
    for effect in model.effects("group"):
        node = model.parameters[effect.name].precision
        sds = draws.precisions.reshape(n_draws, n_units, -1)[..., node].T ** -0.5
        scores = np.tile(ndtri((np.arange(n_draws) + 0.5) / n_draws), (n_units, 1))
        effects.append((sds * rng.permuted(scores, axis=1))[:, None])
    return effects


def _over_times(at: Callable[..., Floats], times: Floats | Integers, width: int) -> Floats:
    return np.concatenate([at(times[part]) for part in row_blocks(max(len(times), 1), width)], 1)


def _over_units(risk: Floats, baseline: Floats) -> Floats:
    """Return the sum over the first axis of a product, without holding all the products."""
    total = risk[0] * baseline[0]
    for unit in range(1, len(risk)):
        total += risk[unit] * baseline[unit]
    return total


def _capped_exp(values: Floats) -> Floats:
    capped = np.minimum(values, _LARGEST_LOG)
    return np.exp(capped, out=capped)
