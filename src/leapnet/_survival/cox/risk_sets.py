"""The order in which one running sum passes through all the risk sets.

Time runs backwards. A row joins the sum at its exit, and is taken out again at a late entry. Tied
events join last, so Efron's sums, which lack a share of them, lie between two values of the running
sum. Where effects vary with time, each row has a spell in every interval, and each interval of a
stratum a sum of its own.
"""

from typing import NamedTuple

import numpy as np

from leapnet._survival.likelihood.exposure import interval_of
from leapnet._typing import Booleans, Floats, Integers

# Counts in the millions are cut into fewer, heavier terms, by the midpoint rule.
_MOST_EXTRA_TERMS = 100_000
_OUT, _CENSORED, _LEAVING = range(3)


class Spells(NamedTuple):
    """Rows at risk on ``(entry, exit]``.

    Attributes
    ----------
    events : (rows,) float
        The weight of each row's event, or 0.
    n_tied : (rows,) float
        How many tied events each row counts as in Efron's rule. All zeros give Breslow's.
    """

    entry: Floats | None
    exit: Floats
    events: Floats
    n_tied: Floats
    stratum: Integers


class RowTerms(NamedTuple):
    """The terms, if each can be that of a row: its sum is the running sum as far as that row.

    Efron's sums are those once the risks of each tie are replaced by their mean.

    Attributes
    ----------
    cuts, weight : (stride + 128,) float
        One where the sum begins again, and after the last row; the weight of any term.
    ties : (ties, 2) int
        The first row of each, and the row after its last.
    """

    cuts: Floats
    weight: Floats
    ties: Integers

    def chunks(self, n_rows: int, size: int) -> Integers:
        """Cut the rows about every ``size``, but not within a tie.

        Each chunk has its start, its last cut or -1, its stop, its first tie and the next one's.
        """
        bounds = np.arange(size, n_rows, size)
        tie_stops = np.append(0, self.ties[:, 1])[np.searchsorted(self.ties[:, 0], bounds)]
        bounds = np.union1d(np.maximum(bounds, tie_stops), [0, n_rows])
        cuts, firsts = np.flatnonzero(self.cuts), np.searchsorted(self.ties[:, 0], bounds)
        last = cuts[np.searchsorted(cuts, bounds[1:]) - 1]
        last[last < bounds[:-1]] = -1
        return np.column_stack([bounds[:-1], last, bounds[1:], firsts[:-1], firsts[1:]])


class RiskSets:
    """The steps of that sum, and the likelihood's terms. ``edges`` part the intervals, if any.

    Attributes
    ----------
    order : (rows,) int
        The rows by stratum and falling exit. A *place* is a cell times ``stride``, plus a position
        in this order.
    place, sign : (steps,) int and float
        What each step adds. Both are empty if the steps are just the rows in order.
    restarts : (sums + 1,) int
        The first step of each sum.
    times, before, after : (event times,) float, int and int
        With the slots of the sum before and after the tied events. Slot k + 1 follows step k, and
        slot 0 holds zero.
    moment : (rows,) int
        In that order, which of those times each row's event has.
    first_term : (event times + 1,) int
    share, weight : (terms,) float
        The share of the tied events that each term's sum lacks, and how often it counts.
    events : (cells, stride) float
    by_row : RowTerms or None
        None under late entry, varying effects, or tied rows that count more than once.
    """

    def __init__(self, spells: Spells, edges: Floats | None = None) -> None:
        entry, exit, events, n_tied, stratum = spells
        n_rows, leaves = len(exit), n_tied > 0
        clock, ranks = np.unique(-exit, return_inverse=True)
        keys = _keys(stratum, ranks, _CENSORED + leaves, len(clock))
        self.order = order = np.argsort(keys, kind="stable")
        self.stride = -(-n_rows // 128) * 128
        self.n_cells = 1 if edges is None else len(edges) - 1
        self.place, self.sign = np.zeros(0, np.intp), np.zeros(0)
        exit, ranks, stratum, keys = exit[order], ranks[order], stratum[order], keys[order]
        entry = np.zeros(n_rows) if entry is None else entry[order]
        edges = np.array([0, np.inf]) if edges is None else edges
        last_cell, rows = interval_of(exit, edges), np.arange(n_rows)
        self.events = np.zeros((self.n_cells, self.stride))
        self.events[last_cell, rows] = events = events[order]

        n_strata = int(stratum[-1]) + 1
        first_cell = np.minimum(np.searchsorted(edges, entry, "right") - 1, last_cell)
        is_late = entry > edges[first_cell]
        if self.n_cells > 1 or is_late.any():
            keys = keys + _keys(last_cell * n_strata, 0, 0, len(clock))
            earlier, cell = _ranges(first_cell, last_cell)
            at_entry = np.searchsorted(clock, -entry[is_late])
            parts = [
                keys,
                _keys(cell * n_strata + stratum[earlier], 0, _CENSORED, len(clock)),
                _keys((first_cell * n_strata + stratum)[is_late], at_entry, _OUT, len(clock)),
            ]
            cells = np.concatenate([last_cell, cell, first_cell[is_late]])
            place = cells * self.stride + np.concatenate([rows, earlier, rows[is_late]])
            steps = np.concatenate(parts)
            by_key = np.argsort(steps, kind="stable")
            self.place, steps = place[by_key], steps[by_key]
            self.sign = np.where(steps % 3 == _OUT, -1.0, 1.0)
        else:
            steps = keys
        sums = steps // _keys(1, 0, 0, len(clock))
        self.restarts = np.flatnonzero(np.diff(sums, prepend=-1, append=-1))

        moments, first, which = np.unique(keys // 3, return_index=True, return_inverse=True)
        totals = np.bincount(which, events)
        has_event: Booleans = totals > 0
        self.moment = np.maximum(np.cumsum(has_event) - 1, 0)[which]
        self.times, tied = exit[first][has_event], 3 * moments[has_event] + _LEAVING
        self.after, before = np.searchsorted(steps, tied, "right"), np.searchsorted(steps, tied)
        self.before = np.where((before > 0) & (sums[before - 1] == sums[self.after - 1]), before, 0)
        counts = np.maximum(np.bincount(which, n_tied[order])[has_event], 1)
        most = np.maximum(self.after - before, max(_MOST_EXTRA_TERMS // max(len(counts), 1), 1))
        n_terms = np.minimum(counts, most).astype(np.intp)
        self.first_term = np.append(0, n_terms.cumsum())
        time, k = _ranges(0 * n_terms, n_terms)
        self.share = (k + 0.5) / n_terms[time] - 0.5 / counts[time]
        self.weight = (totals[has_event] / n_terms)[time]

        self.by_row, ties = None, np.column_stack([before, self.after])[n_terms > 1]
        is_aligned = (counts == n_terms) & ((n_terms == 1) | (n_terms == self.after - before))
        if is_aligned.all() and not len(self.place):
            cuts, weight = np.zeros((2, self.stride + 128))
            cuts[self.restarts], weight[self.after[time] - 1 - k] = 1, self.weight
            self.by_row = RowTerms(cuts, weight, ties)


def _keys(
    run: Integers | int, rank: Integers | int, kind: Integers | int, n_times: int
) -> Integers:
    return np.asarray((run * (n_times + 1) + rank) * 3 + kind)


def _ranges(start: Integers, stop: Integers) -> tuple[Integers, Integers]:
    """Return the position and each value of all the ranges."""
    lengths = stop - start
    owner = np.repeat(np.arange(len(start)), lengths)
    return owner, np.arange(len(owner)) - (lengths.cumsum() - stop)[owner]
