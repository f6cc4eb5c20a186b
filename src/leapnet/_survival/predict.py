"""What draws of the weights say about each patient.

Every quantity is computed for a block of rows under all draws, and reduced over the draws at
once, so memory follows the size of the result and not the number of draws.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._memory import row_blocks
from leapnet._survival.cost import log_sum_and_shares
from leapnet._survival.exposure import Exposure, interval_of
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


def mean_of_draws(values: Floats) -> Floats:
    """Reduce to the mean."""
    return values.mean(axis=-1, keepdims=True)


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


class Predictor:
    """The predictions of a model under draws of its weights, of shape (..., weights).

    ``given`` holds the time to which each row is known to have survived. Results have a last
    axis of statistics, made by the reduction. Inside, the draws lie along the last axis.
    """

    def __init__(self, model: SurvivalModel, weights: Floats, n_threads: int = 1) -> None:
        self._edges, self._exposure, self._n_threads = model.edges, model.exposure, n_threads
        coef, log_hazard = model.split(weights.reshape(-1, weights.shape[-1]))
        self._coef = np.ascontiguousarray(coef.transpose(1, 2, 0))
        self._log_rates = np.ascontiguousarray(log_hazard.transpose(1, 2, 0))
        self._rates = _capped_exp(self._log_rates)
        self._before = np.zeros_like(self._rates)
        spent = self._rates[:, :-1] * np.diff(model.edges)[:-1, None]
        np.cumsum(spent, axis=1, out=self._before[:, 1:])
        self._n_units, _, self.n_draws = self._rates.shape

    def survival(self, inputs: Floats, times: Floats, given: Floats, reduce: Reduction) -> Floats:
        """Return the probability of surviving past each time: (rows, times, statistics)."""

        def block(rows: slice, risk: Floats) -> Floats:
            conditional = given[rows].any()
            spent = _over_units(risk, self._cumulative(given[rows])) if conditional else risk[0]
            negated = -risk[:, :, None]

            def at(part: Floats) -> Floats:
                exponent = _over_units(negated, self._cumulative(part)[:, None])
                if conditional:
                    exponent += spent[:, None]
                    np.minimum(exponent, 0.0, out=exponent)
                return reduce(np.exp(exponent, out=exponent))

            return _over_times(at, times, risk[0].size)

        return self._over_rows(block, inputs)

    def hazard(self, inputs: Floats, times: Floats, reduce: Reduction) -> Floats:
        """Return the hazard at each time: (rows, times, statistics)."""
        # The hazard is constant on an interval, so each is visited once.
        intervals, positions = np.unique(interval_of(times, self._edges), return_inverse=True)

        def block(_: slice, risk: Floats) -> Floats:
            def at(part: Integers) -> Floats:
                return reduce(_over_units(risk[:, :, None], self._rates[:, None, part]))

            return _over_times(at, intervals, risk[0].size)[:, positions]

        return self._over_rows(block, inputs)

    def median(self, inputs: Floats, given: Floats, reduce: Reduction) -> Floats:
        """Return the time at which survival falls to a half: (rows, statistics)."""
        last = self._rates.shape[1] - 1

        def block(rows: slice, risk: Floats) -> Floats:
            def total(table: Floats, intervals: Integers) -> Floats:
                places = intervals * self.n_draws + np.arange(self.n_draws)
                return _over_units(risk, table.reshape(self._n_units, -1).take(places, axis=1))

            target = math.log(2) + _over_units(risk, self._cumulative(given[rows]))
            # Bisect for the last interval that starts short of the target.
            found = np.zeros(target.shape, dtype=np.intp)
            for bit in reversed(range(last.bit_length())):
                trial = np.minimum(found + (1 << bit), last)
                found = np.where(total(self._before, trial) < target, trial, found)
            with np.errstate(divide="ignore", over="ignore"):
                wait = (target - total(self._before, found)) / total(self._rates, found)
            return reduce(np.maximum(self._edges[found] + wait, given[rows, None]))

        return self._over_rows(block, inputs)

    def restricted_mean(
        self, inputs: Floats, horizon: float, given: Floats, reduce: Reduction
    ) -> Floats:
        """Return the mean of the survival time, cut off at the horizon: (rows, statistics)."""
        ends = np.minimum(np.append(self._edges[1:-1], np.inf), horizon)

        def block(rows: slice, risk: Floats) -> Floats:
            start, alive = np.minimum(given[rows, None], horizon), np.ones(risk.shape[1:])
            total = start * alive
            for k in np.flatnonzero(self._edges[:-1] < horizon):
                hazard = _over_units(risk, self._rates[:, None, k])
                hazard += _SMALLEST_HAZARD
                change = hazard * np.minimum(np.maximum(start, self._edges[k]) - ends[k], 0.0)
                np.expm1(change, out=change)
                change *= alive
                alive += change
                change /= hazard
                total -= change
            return reduce(total)

        return self._over_rows(block, inputs)

    def log_hazard_slopes(self, times: Floats) -> Floats:
        """Return the log hazard's gradient in the inputs at their mean: (inputs, times, draws)."""
        log_rates = np.maximum(self._log_rates[:, interval_of(times, self._edges)], -1e300)
        return np.einsum("jtd,jkd->ktd", log_sum_and_shares(log_rates)[1], self._coef)

    def _log_likelihoods(self, inputs: Floats, outcome: SurvivalOutcome) -> Iterator[Floats]:
        """Yield each row's unweighted log-likelihood, in blocks of shape (rows, some draws)."""
        window = exposure_window(outcome.entry, outcome.exit, self._edges, self._exposure)
        exposure, events = Exposure(*window, self._edges), np.flatnonzero(outcome.event)
        at_exit = interval_of(outcome.exit[events], self._edges)
        for draws in row_blocks(self.n_draws, len(inputs) * self._n_units):
            linear = inputs @ self._coef[..., draws]
            spent = np.array([exposure.integrate(rates) for rates in self._rates[..., draws]])
            values = -_over_units(_capped_exp(linear), spent)
            log_hazards = linear[:, events] + self._log_rates[:, at_exit, draws]
            values[events] += np.logaddexp.reduce(log_hazards, axis=0)
            yield values

    def pointwise(self, inputs: Floats, outcome: SurvivalOutcome) -> Floats:
        """Return the weighted log-likelihoods, summed within subjects: (draws, subjects)."""
        rows = np.arange(len(inputs))
        owner = rows if outcome.subject is None else np.unique_inverse(outcome.subject)[1]
        totals = sparse.csr_array((outcome.weight, (owner, rows)))
        values, first = np.empty((self.n_draws, totals.shape[0])), 0
        for block in self._log_likelihoods(inputs, outcome):
            values[first : first + block.shape[1]] = (totals @ block).T
            first += block.shape[1]
        return values

    def log_predictive(self, inputs: Floats, outcome: SurvivalOutcome) -> Floats:
        """Return the log of each row's likelihood, averaged over the draws."""
        total = np.full(len(inputs), -np.inf)
        for values in self._log_likelihoods(inputs, outcome):
            shift = np.maximum(values.max(axis=1), -1e300)
            with np.errstate(divide="ignore"):
                part = shift + np.log(np.exp(values - shift[:, None]).sum(axis=1))
            total = np.logaddexp(total, part)
        return total - math.log(self.n_draws)

    def _cumulative(self, times: Floats) -> Floats:
        """Return each unit's cumulative hazard at the mean input: (units, times, draws)."""
        k = interval_of(times, self._edges)
        return self._before[:, k] + self._rates[:, k] * (times - self._edges[k])[:, None]

    def _over_rows(self, block: Callable[[slice, Floats], Floats], inputs: Floats) -> Floats:
        """Join the results of ``block(rows, relative risks of shape (units, rows, draws))``."""

        def run(rows: slice) -> Floats:
            with np.errstate(over="ignore"):
                return block(rows, _capped_exp(inputs[rows] @ self._coef))

        blocks = list(row_blocks(max(len(inputs), 1), self._n_units * self.n_draws))
        n_threads = min(self._n_threads, len(blocks) // _BLOCKS_PER_THREAD)
        with one_blas_thread():
            if n_threads <= 1:
                return np.concatenate([run(rows) for rows in blocks])
            pool = ThreadPoolExecutor(n_threads)
            try:
                return np.concatenate(list(pool.map(run, blocks)))
            finally:
                pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest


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
