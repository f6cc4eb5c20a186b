"""Weighted counts of comparable and concordant pairs, in O(N log N)."""

from itertools import product
from typing import Any

import numpy as np

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._typing import Floats, Integers


class Pairs:
    """The pairs of an event and a row of another subject that is at risk and outlasts it."""

    def __init__(self, outcome: SurvivalOutcome) -> None:
        entry = np.empty(0) if outcome.entry is None else outcome.entry
        _, ranks = np.unique(np.concatenate([outcome.exit, entry]), return_inverse=True)
        # At one time, events come first, and censorings and entries after them.
        self._exit = 2 * ranks[: len(outcome)] + ~outcome.event
        self._weight = outcome.weight
        self._event_weight = outcome.weight * outcome.event
        self._entry: Any = 0 if outcome.entry is None else 2 * ranks[len(outcome) :] + 1
        # At risk: those who exit later, less those who also enter later; then the same within
        # the subject, taken away.
        clocks = [(1, self._exit)] + [(-1, self._entry)] * (outcome.entry is not None)
        stride = 2 * len(ranks) + 2
        self._groupings = [(1, np.zeros(len(outcome), dtype=np.int64))]
        if outcome.subject is not None:
            self._groupings.append((-1, outcome.subject.astype(np.int64) * stride))
        self._terms = []
        for (group_sign, offset), (clock_sign, clock) in product(self._groupings, clocks):
            order = np.argsort(offset + clock)
            keys = (offset + clock)[order]
            start, stop = np.empty((2, len(outcome)), dtype=np.intp)
            start[order] = np.searchsorted(keys, (offset + self._exit)[order], "right")
            stop[order] = np.searchsorted(keys, offset[order] + stride)
            self._terms.append((group_sign * clock_sign, order, start, stop))

    def count(self, risk: Floats, events: Integers) -> tuple[Floats, Floats]:
        """Per event, weigh its partners of lower risk (ties by half), and all its partners."""
        _, rank = np.unique(risk, return_inverse=True)
        concordant, comparable, n_partners = np.zeros((3, len(events)))
        for sign, order, all_starts, all_stops in self._terms:
            start, stop, weight = all_starts[events], all_stops[events], self._weight[order]
            concordant += sign * _weight_below(rank[order], weight, start, stop, rank[events])
            comparable += sign * _range_sums(weight, start, stop)
            n_partners += sign * (stop - start)
        return concordant * (n_partners > 0), comparable * (n_partners > 0)

    def count_outlasted(self, risk: Floats) -> tuple[Floats, Floats]:
        """Per row, weigh the events that it outlasts: those of higher risk, and all of them."""
        _, rank = np.unique(-risk, return_inverse=True)
        concordant, comparable = np.zeros((2, len(risk)))
        for sign, offset in self._groupings:
            order = np.argsort(offset + self._exit)
            keys, weight = (offset + self._exit)[order], self._event_weight[order]
            start, stop = (np.searchsorted(keys, offset + end) for end in (self._entry, self._exit))
            concordant += sign * _weight_below(rank[order], weight, start, stop, rank)
            comparable += sign * _range_sums(weight, start, stop)
        return concordant, comparable


def _weight_below(
    rank: Integers, weight: Floats, start: Integers, stop: Integers, bound: Integers
) -> Floats:
    """Sum the weights in each range ``start:stop`` whose rank is below its bound; ties by half.

    All ranges descend a wavelet matrix together. Each level splits the rows stably on one bit of
    the rank, so the rows of a range that still agree with its bound stay contiguous.
    """
    below = np.zeros(len(bound))
    for bit in reversed(range(int(rank.max()).bit_length())):
        is_low = rank & (1 << bit) == 0
        n_low = _prefix_sums(is_low)
        order = np.concatenate([np.flatnonzero(is_low), np.flatnonzero(~is_low)])
        rank, weight = rank[order], weight[order]
        low_start, low_stop = n_low[start], n_low[stop]
        is_high = bound & (1 << bit) != 0
        below += is_high * _range_sums(weight[: n_low[-1]], low_start, low_stop)
        start = np.where(is_high, n_low[-1] + start - low_start, low_start)
        stop = np.where(is_high, n_low[-1] + stop - low_stop, low_stop)
    return below + _range_sums(weight, start, stop) / 2


def _range_sums(weight: Floats, start: Integers, stop: Integers) -> Floats:
    sums = _prefix_sums(weight)
    return sums[stop] - sums[start]


def _prefix_sums(values: Any) -> Any:
    return np.concatenate([[0], np.cumsum(values)])
