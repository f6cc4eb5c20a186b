"""What draws of the weights say about each patient.

Threads take blocks of rows, which depend on the shapes alone. Every quantity is reduced over the
draws as it is made, so memory follows the size of the result and not the number of draws.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.rows import Rows
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.exposure import exposure_window, interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.curve_moments import close_means
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.hazard_draws import HazardDraws
from leapnet._survival.predicting.over_draws import LogMeanExp, Mean, Reduction
from leapnet._threads import map_on_threads
from leapnet._typing import Floats

mean_of_draws = Mean()
all_draws = Reduction()

# A block holds at most so many numbers, and takes so many steps: some milliseconds.
_BLOCK_VALUES, _BLOCK_STEPS = 1 << 19, 1 << 23
# Fewer draws than this leave a vector's lanes idle, and are no faster.
_LEAST_DRAWS = 16
# A sum over rows has so many parts at most, however many threads there are.
_SHARES = 32

# A method of some rows' curves, which takes ordered times.
Quantity = Callable[[Curves, Floats, Reduction], Floats]


class Predictor:
    """The predictions of a model under its draws, or of one such model for each cause.

    ``given`` holds the time to which each row is known to have survived. Results have a last axis
    of statistics, made by the reduction.
    """

    def __init__(self, model: SurvivalModel, draws: Draws, n_threads: int = 1) -> None:
        self._model, self._hazards, self._n_threads = model, HazardDraws(model, draws), n_threads
        self.n_draws = self._hazards.n_draws

    def survival(self, rows: Rows, times: Floats, given: Floats, reduce: Reduction) -> Floats:
        """Return the probability of surviving past each time: (rows, times, statistics)."""
        if reduce is not mean_of_draws or self.n_draws == 1:
            return self._at_times(Curves.survival, rows, times, given, reduce)
        ordered, positions = np.unique(times, return_inverse=True)
        means = close_means(self._hazards, rows, ordered, given, self._n_threads)[..., None]
        left = np.flatnonzero(np.isnan(means).any(axis=(1, 2)))

        def complete(part: slice) -> None:
            some = left[part]
            curves = self._hazards.curves(rows.take(some), given[some])
            means[some] = curves.survival(ordered, reduce, means[some])

        self._on_threads(complete, rows, self._blocks(len(left), len(ordered), reduce))
        np.minimum.accumulate(means, axis=1, out=means)  # Rounding must not make a curve rise.
        return means if np.array_equal(times, ordered) else means[:, positions]

    def hazard(
        self, rows: Rows, times: Floats, reduce: Reduction, cause: int | None = None
    ) -> Floats:
        """Return the hazard at each time, of one cause or of all: (rows, times, statistics)."""
        # The hazard is constant on an interval, so each is visited once, at its end.
        ends = self._model.edges[1:][interval_of(times, self._model.edges)]
        hazards = partial(Curves.hazards, cause=cause)
        return self._at_times(hazards, rows, ends, np.zeros(len(rows)), reduce)

    def incidence(
        self, rows: Rows, times: Floats, given: Floats, cause: int, reduce: Reduction
    ) -> Floats:
        """Return the probability of failing from one cause by each time, as ``survival`` does."""
        return self._at_times(partial(Curves.areas, cause=cause), rows, times, given, reduce)

    def restricted_means(
        self, rows: Rows, horizons: Floats, given: Floats, reduce: Reduction
    ) -> Floats:
        """Return the mean survival time, cut off at each horizon: (rows, horizons, statistics)."""
        return self._at_times(Curves.areas, rows, horizons, given, reduce)

    def median(self, rows: Rows, given: Floats, reduce: Reduction) -> Floats:
        """Return the time at which survival falls to a half: (rows, statistics)."""
        result = np.empty((len(rows), reduce.width(self.n_draws)))

        def store(part: slice) -> None:
            result[part] = self._hazards.curves(rows.take(part), given[part]).medians(reduce)

        self._on_threads(store, rows, self._blocks(len(rows), 1, reduce))
        return result

    def along_path(
        self, rows: Rows, start: Floats, stop: Floats, times: Floats, reduce: Reduction
    ) -> Floats:
        """Return (times, statistics) survival of one who has each row's inputs on its window."""
        alive = np.ones((len(times), self.n_draws))
        for k in range(len(rows)):
            until = np.minimum(times, stop[k])
            alive *= self.survival(rows.take([k]), until, start[[k]], all_draws)[0]
        return reduce(alive)

    def mean_over_rows(
        self, quantity: Quantity, rows: Rows, weight: Floats, times: Floats, given: Floats
    ) -> Floats:
        """Return the (times, draws) weighted means of a quantity."""
        ordered, positions = np.unique(times, return_inverse=True)
        blocks = self._blocks(len(rows), len(ordered), all_draws)

        def total(share: slice) -> Floats:
            result = np.zeros((len(ordered), self.n_draws))
            for part in blocks[share]:
                curves = self._hazards.curves(rows.take(part), given[part])
                result += np.tensordot(weight[part], quantity(curves, ordered, all_draws), 1)
            return result

        shares = [slice(k, None, _SHARES) for k in range(min(_SHARES, len(blocks)))]
        return np.sum(self._on_threads(total, rows, shares), axis=0)[positions] / weight.sum()

    def pointwise(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the weighted log-likelihoods, summed within subjects: (draws, subjects)."""
        subject = np.arange(len(rows)) if outcome.subject is None else outcome.subject
        subjects, owner = np.unique(subject, return_inverse=True)
        order = np.argsort(owner, kind="stable")
        firsts = np.searchsorted(owner[order], np.arange(len(subjects) + 1))
        totals = np.zeros((len(subjects), self.n_draws))

        def add(share: slice) -> None:
            own = order[firsts[share.start] : firsts[min(share.stop, len(subjects))]]
            for part in self._blocks(len(own), 1, all_draws):
                some = own[part]
                values = self._log_likelihoods(rows.take(some), outcome.take(some), all_draws)
                owners, local = np.unique(owner[some], return_inverse=True)
                weights = sparse.csr_array((outcome.weight[some], (local, np.arange(len(some)))))
                totals[owners[0] : owners[-1] + 1] += weights @ values

        self._on_threads(add, rows, self._blocks(len(subjects), 1, all_draws))
        return totals.T

    def log_predictive(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the log of each row's likelihood, averaged over the draws."""
        result, reduce = np.empty((len(rows), 1)), LogMeanExp()

        def store(part: slice) -> None:
            result[part] = self._log_likelihoods(rows.take(part), outcome.take(part), reduce)

        self._on_threads(store, rows, self._blocks(len(rows), 1, reduce))
        return result[:, 0]

    def _at_times(
        self, quantity: Quantity, rows: Rows, times: Floats, given: Floats, reduce: Reduction
    ) -> Floats:
        ordered, positions = np.unique(times, return_inverse=True)
        result = np.empty((len(rows), len(times), reduce.width(self.n_draws)))

        def store(part: slice) -> None:
            values = quantity(self._hazards.curves(rows.take(part), given[part]), ordered, reduce)
            values.take(positions, axis=1, out=result[part], mode="clip")  # with no buffer

        self._on_threads(store, rows, self._blocks(len(rows), len(ordered), reduce))
        return result

    def _log_likelihoods(self, rows: Rows, outcome: SurvivalOutcome, reduce: Reduction) -> Floats:
        model = self._model
        start, stop = exposure_window(outcome.entry, outcome.exit, model.edges, model.exposure)
        return self._hazards.curves(rows, start).log_likelihoods(
            stop, outcome.exit, outcome.event, outcome.cause, outcome.upper, reduce
        )

    def _blocks(self, n_rows: int, n_times: int, reduce: Reduction) -> list[slice]:
        model, per_row = self._model, self._hazards.n_units * max(self.n_draws, _LEAST_DRAWS)
        values = per_row * (1 + len(model.time_basis)) + n_times * reduce.width(self.n_draws)
        steps = per_row * (n_times + model.n_cells)
        return list(row_blocks(n_rows, 1, size=min(_BLOCK_VALUES // values, _BLOCK_STEPS // steps)))

    def _on_threads(
        self, work: Callable[[slice], Any], rows: Rows, parts: list[slice]
    ) -> list[Any]:
        self._hazards.prepare(rows)
        return map_on_threads(np.errstate(over="ignore")(work), parts, self._n_threads)
