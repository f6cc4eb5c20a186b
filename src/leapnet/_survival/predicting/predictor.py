"""What draws of the weights say about each patient.

Threads take blocks of one stratum's rows, which depend on the data alone. Every quantity is reduced
over the draws as it is made, so memory follows the size of the result and not the number of draws.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from leapnet._additive.rows import Rows
from leapnet._contracts import Fit
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.exposure import exposure_window
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.baselines import Baselines
from leapnet._survival.predicting.curve_moments import close_means
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.hazard_draws import HazardDraws
from leapnet._survival.predicting.over_draws import CappedMean, LogMeanExp, Mean, Reduction
from leapnet._threads import map_on_threads
from leapnet._typing import Floats, Integers

mean_of_draws = Mean()
all_draws = Reduction()
# A mean hazard cannot pass this. Under separation, a few vast draws would swamp the others.
_MEAN_HAZARD = CappedMean(0.9)

# A block holds at most so many numbers, and takes so many steps: some milliseconds.
_BLOCK_VALUES, _BLOCK_STEPS = 1 << 19, 1 << 23
# Fewer draws than this leave a vector's lanes idle, and are no faster.
_LEAST_DRAWS = 16
_FEW_STRATA = 8
_SUBJECTS = 512  # in one thread's share of a log-likelihood
# A sum over rows has at most so many parts and about so many numbers, whatever the threads.
_SHARES, _SHARED_VALUES = 32, 1 << 21
# A point estimate averages over so many effects of a new group, or values of a gap.
_COPIES = 400
# Drawing a free baseline takes a pass over the rows for each draw, so a fit keeps its own.
_BASELINES: WeakKeyDictionary[Fit[Any], Baselines] = WeakKeyDictionary()

# A method of some rows' curves, which takes ordered times.
Quantity = Callable[[Curves, Floats, Reduction], Floats]


class Predictor:
    """The predictions of a model under its draws, or of one such model for each cause.

    ``given`` holds the time to which each row is known to have survived. Results have a last axis
    of statistics, made by the reduction.
    """

    def __init__(
        self,
        model: SurvivalModel,
        draws: Draws,
        n_threads: int = 1,
        baselines: Baselines | None = None,
    ) -> None:
        self._model, self.n_threads = model, n_threads
        self.hazards = HazardDraws(model, draws, baselines or Baselines(model, draws, n_threads))
        self.n_draws = self.hazards.n_draws

    @classmethod
    def of(cls, fit: Fit[Any], n_threads: int = 1, rows: Rows | None = None) -> Self:
        """Return a fit's predictor, for these rows if it is a point estimate."""
        model, draws = fit.problem.model, fit.draws()
        baselines = _BASELINES.setdefault(fit, Baselines(model, draws, n_threads))
        if fit.posterior is None and rows is not None and rows.is_uncertain:
            copies = np.broadcast_to(draws.values, (1, _COPIES, draws.values.shape[2]))
            draws = replace(draws, values=copies)
        return cls(model, draws, n_threads, baselines)

    def survival(self, rows: Rows, times: Floats, given: Floats, reduce: Reduction) -> Floats:
        """Return the probability of surviving past each time: (rows, times, statistics)."""
        if reduce is not mean_of_draws or self.n_draws == 1:
            return self._at_times(Curves.survival, rows, times, given, reduce)
        ordered, positions = np.unique(times, return_inverse=True)
        means = close_means(self.hazards, rows, ordered, given, self.n_threads)[..., None]
        left = np.flatnonzero(np.isnan(means).any(axis=(1, 2)))

        def complete(part: Integers) -> None:
            some = left[part]
            curves = self.hazards.curves(rows.take(some), given[some])
            means[some] = curves.survival(ordered, reduce, means[some])

        self._on_threads(complete, rows, self._blocks(rows.take(left), len(ordered), reduce))
        np.minimum.accumulate(means, axis=1, out=means)  # Rounding must not make a curve rise.
        return means if np.array_equal(times, ordered) else means[:, positions]

    def hazard(
        self, rows: Rows, times: Floats, reduce: Reduction, cause: int | None = None
    ) -> Floats:
        """Return the hazard at each time, of one cause or of all: (rows, times, statistics)."""
        hazards, origins = partial(Curves.hazards, cause=cause), self._model.origins(rows)
        reduce = _MEAN_HAZARD if reduce is mean_of_draws else reduce
        if not rows.is_uncertain or not len(times):
            return self._at_times(hazards, rows, times, origins, reduce, averaged=True)
        # In a new group, or with gaps, it is the hazard of those who are still alive.
        each = (
            self._at_times(hazards, rows, time, np.maximum(origins, time), reduce, averaged=True)
            for time in times[:, None]
        )
        return np.hstack(list(each))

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

        def store(part: Integers) -> None:
            result[part] = self.hazards.curves(rows.take(part), given[part]).medians(reduce)

        self._on_threads(store, rows, self._blocks(rows, 1, reduce))
        return result

    def along_path(
        self, rows: Rows, start: Floats, stop: Floats, times: Floats, reduce: Reduction
    ) -> Floats:
        """Return (times, statistics) survival of one who has each row's inputs on its window."""
        ordered, positions = np.unique(times, return_inverse=True)
        alive = np.ones((len(ordered), self.n_draws))
        shift = self.hazards.survivors_shift(rows.take([0]), start[:1])
        for k in range(len(rows)):
            curves = self.hazards.curves(rows.take([k]), start[[k]], shift=shift)
            alive *= curves.survival(np.minimum(ordered, stop[k]), all_draws)[0]
        return reduce(alive[positions])

    def mean_over_rows(
        self,
        quantity: Quantity,
        rows: Rows,
        weight: Floats,
        times: Floats,
        given: Floats,
        *,
        averaged: bool = False,
    ) -> Floats:
        """Return the (times, draws) weighted means of a quantity."""
        rows, weight, given = rows.merged(weight, given)
        ordered, positions = np.unique(times, return_inverse=True)
        order = np.lexsort((self.hazards.rough_risks(rows), given, rows.stratum_codes))
        blocks = _within_strata(rows, order, _BLOCK_VALUES // self._values_per_row)
        size = self._block_size(len(ordered), all_draws)

        def total(share: slice) -> Floats:
            result = np.zeros((len(ordered), self.n_draws))
            for part in blocks[share]:
                own = rows.take(part), weight[part], given[part]
                for shares, curves in self.hazards.summands(*own, size, averaged):
                    result += np.einsum("rd,rtd->td", shares, quantity(curves, ordered, all_draws))
            return result

        n_shares = min(_SHARES, len(blocks), _SHARED_VALUES // (len(ordered) * self.n_draws) + 2)
        shares = [slice(k, None, n_shares) for k in range(n_shares)]
        return (
            functools.reduce(np.add, self._on_threads(total, rows, shares))[positions]
            / weight.sum()
        )

    def pointwise(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the weighted log-likelihoods, summed within subjects: (draws, subjects)."""
        subject = np.arange(len(rows)) if outcome.subject is None else outcome.subject
        subjects, owner = np.unique(subject, return_inverse=True)
        order = np.argsort(owner, kind="stable")
        firsts = np.searchsorted(owner[order], np.arange(len(subjects) + 1))
        totals = np.zeros((len(subjects), self.n_draws))

        def add(share: slice) -> None:
            own = order[firsts[share.start] : firsts[min(share.stop, len(subjects))]]
            for part in self._blocks(rows.take(own), 1, all_draws):
                some = own[part]
                values = self._log_likelihoods(rows.take(some), outcome.take(some), all_draws)
                owners, local = np.unique(owner[some], return_inverse=True)
                weights = sparse.csr_array((outcome.weight[some], (local, np.arange(len(some)))))
                totals[owners] += weights @ values

        self._on_threads(add, rows, list(row_blocks(len(subjects), 1, size=_SUBJECTS)))
        return totals.T

    def log_predictive(self, rows: Rows, outcome: SurvivalOutcome) -> Floats:
        """Return the log of each row's likelihood, averaged over the draws."""
        result, reduce = np.empty((len(rows), 1)), LogMeanExp()

        def store(part: Integers) -> None:
            result[part] = self._log_likelihoods(rows.take(part), outcome.take(part), reduce)

        self._on_threads(store, rows, self._blocks(rows, 1, reduce))
        return result[:, 0]

    def _at_times(
        self,
        quantity: Quantity,
        rows: Rows,
        times: Floats,
        given: Floats,
        reduce: Reduction,
        *,
        averaged: bool = False,
    ) -> Floats:
        ordered, positions = np.unique(times, return_inverse=True)
        result = np.empty((len(rows), len(times), reduce.width(self.n_draws)))

        def store(part: Integers) -> None:
            curves = self.hazards.curves(rows.take(part), given[part], averaged=averaged)
            result[part] = quantity(curves, ordered, reduce).take(positions, axis=1)

        self._on_threads(store, rows, self._blocks(rows, len(ordered), reduce))
        return result

    def _log_likelihoods(self, rows: Rows, outcome: SurvivalOutcome, reduce: Reduction) -> Floats:
        model, hazards, exit = self._model, self.hazards, outcome.exit
        start, stop = exposure_window(outcome.entry, exit, model.edges, model.exposure)
        shift = hazards.survivors_shift(rows, start, outcome.state)
        ending = outcome.cause, outcome.upper
        if model.states is not None:  # Only the transitions out of a row's state have a hazard.
            is_open = model.states.sources[:, None] == outcome.state
            shift = shift + np.where(is_open, 0, -np.inf)[..., None]
        curves = hazards.curves(rows, start, shift=shift)
        if model.is_sum_over_rows:
            return curves.log_likelihoods(stop, exit, outcome.event, *ending, reduce)
        # A free baseline's own hazard rests on a few events, so an event gets its interval's mean.
        at_exit = hazards.curves(rows, exit, averaged=True, shift=shift)
        values = at_exit.log_likelihoods(exit, exit, outcome.event, outcome.cause, None, all_draws)
        values += curves.log_likelihoods(stop, exit, np.zeros(len(rows), bool), *ending, all_draws)
        return reduce(values)

    def _blocks(self, rows: Rows, n_times: int, reduce: Reduction) -> list[Integers]:
        order = np.argsort(rows.stratum_codes, kind="stable")
        return _within_strata(rows, order, self._block_size(n_times, reduce))

    @property
    def _values_per_row(self) -> int:
        return self.hazards.n_units * max(self.n_draws, _LEAST_DRAWS)

    def _block_size(self, n_times: int, reduce: Reduction) -> int:
        model, per_row = self._model, self._values_per_row
        values = per_row * (1 + len(model.time_basis)) + n_times * reduce.width(self.n_draws)
        size = min(_BLOCK_VALUES // values, _BLOCK_STEPS // (per_row * (n_times + model.n_cells)))
        return max(size, 1)

    def _on_threads(self, work: Callable[[Any], Any], rows: Rows, parts: list[Any]) -> list[Any]:
        self.hazards.prepare(rows)
        if len(rows) and len(strata := np.unique(rows.stratum_codes)) <= _FEW_STRATA:
            for stratum in strata.tolist():  # Or every thread would draw it.
                self.hazards.baselines.table(stratum)
        return map_on_threads(np.errstate(over="ignore")(work), parts, self.n_threads)


def _within_strata(rows: Rows, order: Integers, size: int) -> list[Integers]:
    strata = np.split(order, np.flatnonzero(np.diff(rows.stratum_codes[order])) + 1)
    return [own[part] for own in strata for part in row_blocks(len(own), 1, size=size)]
