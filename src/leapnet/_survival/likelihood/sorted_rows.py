"""The order in which the compiled likelihood holds rows, and what it needs of each besides inputs.

Rows are sorted by the intervals that they enter and leave in. An event known only to lie in a
window is a second, *bracketed* row.
"""

from typing import Any

import numpy as np

from leapnet._core.likelihood import checked
from leapnet._survival.likelihood.exposure import exposure_window, interval_of
from leapnet._survival.likelihood.kernel_terms import KernelTerms, with_brackets
from leapnet._typing import Floats, Integers


class SortedRows:
    """The sorted rows of positive weight, which serve for any inputs and either precision.

    Attributes
    ----------
    rows : (sorted rows,) int
        Where each is among the inputs.
    columns : dict
        Of the sorted rows: the exposure in the ``tail`` interval and, where they are not all the
        same, that in the ``head`` one, the ``weight`` and the ``offset``.
    events : (sorted rows,) float
    run_starts : (runs,) int
        Where each run begins whose rows agree in the next four.
    head, tail, stratum, is_bracketed : (runs,) int
        The head is -1 for rows that are at risk from the first edge.
    event_sums, event_offset
        One unit's event term is the first times the weights after the coefficients, plus the
        second, plus the coefficients' part.
    """

    def __init__(
        self,
        n_rows: int,
        entry: Any,
        exit: Any,
        event: Any,
        weight: Any,
        edges: Any,
        exposure: str,
        terms: KernelTerms | None,
    ) -> None:
        edges, shape = np.asarray(edges, dtype=float), (n_rows,)
        self.widths = widths = np.diff(edges)
        if edges.ndim != 1 or len(edges) < 2 or not np.all((widths > 0) & np.isfinite(widths)):
            raise ValueError("edges must be two or more finite, increasing times.")
        exit = checked(exit, shape, "exit")
        entry = None if entry is None else checked(entry, shape, "entry")
        weight = np.ones(shape) if weight is None else checked(weight, shape, "weight")
        events = weight * checked(event, shape, "event", bool)
        self.terms = terms = (terms or KernelTerms()).filled(n_rows, edges)

        window = exposure_window(entry, exit, edges, exposure)
        source, start, stop = with_brackets(*window, terms.upper)
        head, tail, in_head, in_tail = _locate(start, stop, edges)
        kind = terms.stratum[source]
        kind[n_rows:] += terms.n_strata
        key = (kind * len(widths) + tail) * len(edges) + head + 1
        order = _sorted_by(key, np.flatnonzero(weight[source] > 0))
        self.rows = source[order]
        self.events = events[self.rows] * (order < n_rows)

        self.columns = {"tail": in_tail[order]}
        if in_head.any():
            self.columns["head"] = in_head[order]
        if ((weight != 1) & (weight > 0)).any():
            self.columns["weight"] = weight[self.rows]
        if terms.offset.any():
            self.columns["offset"] = terms.offset[self.rows]

        self.run_starts = np.flatnonzero(np.diff(key[order], prepend=-1))
        firsts = order[self.run_starts]
        self.head, self.tail = head[firsts], tail[firsts]
        self.is_bracketed, self.stratum = np.divmod(kind[firsts], terms.n_strata)
        self.event_offset = events @ terms.offset
        self.event_sums = _event_sums(events, tail[:n_rows], terms)

    def exposure(self) -> Floats:
        """Return each sorted row's time in every interval."""
        counts, rows = np.diff(self.run_starts, append=len(self.rows)), np.arange(len(self.rows))
        head, tail = np.repeat(self.head, counts), np.repeat(self.tail, counts)
        intervals = np.arange(len(self.widths))
        times = self.widths * ((head[:, None] < intervals) & (intervals < tail[:, None]))
        times[rows, head] += self.columns.get("head", 0)
        times[rows, tail] += self.columns["tail"]
        return times

    def segments(self, tile_width: int) -> tuple[Integers, Integers]:
        """Cut the runs where tiles end.

        Return the first segment of each tile and their number, and for each segment a row of its
        start within the tile, count, head, tail, stratum and whether it is bracketed.
        """
        tile_starts = np.arange(0, len(self.rows), tile_width)
        starts = np.union1d(self.run_starts, tile_starts)
        run = np.searchsorted(self.run_starts, starts, side="right") - 1
        shared = (self.head, self.tail, self.stratum, self.is_bracketed)
        counts = np.diff(starts, append=len(self.rows))
        table = np.column_stack([starts % tile_width, counts, *(part[run] for part in shared)])
        return np.append(np.searchsorted(starts, tile_starts), len(starts)), table


def _locate(
    start: Floats, stop: Floats, edges: Floats
) -> tuple[Integers, Integers, Floats, Floats]:
    """Return each row's head and tail intervals, and its exposure in them.

    A row that enters on an edge gets the interval before it as a head with no exposure, and one
    that enters and leaves in the same interval has only a tail.
    """
    tail = interval_of(stop, edges)
    head = np.minimum(np.searchsorted(edges, start), tail) - 1
    in_head = np.maximum(edges[head + 1] - start, 0)
    return head, tail, in_head, stop - np.maximum(edges[tail], start)


def _sorted_by(key: Integers, rows: Integers) -> Integers:
    # NumPy sorts 16-bit keys by radix, several times faster.
    narrow = key.astype(np.uint16) if key.max(initial=0) < 65536 else key
    return rows[np.argsort(narrow[rows], kind="stable")]


def _event_sums(events: Floats, tail: Integers, terms: KernelTerms) -> Floats:
    n_intervals = terms.time_basis.shape[1]
    by_group = (terms.slopes * events[:, None]).ravel()
    return np.concatenate(
        [
            (terms.varying.T * events @ terms.time_basis.T[tail]).ravel(),
            np.bincount(terms.stratum * n_intervals + tail, events, terms.n_strata * n_intervals),
            np.bincount(terms.groups.ravel(), by_group, terms.n_effects),
        ]
    )
