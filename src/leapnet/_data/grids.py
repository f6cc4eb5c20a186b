"""The edges of the intervals on which a hazard is constant."""

from numbers import Integral
from typing import Any

import numpy as np

from leapnet._data.limits import check_n_intervals
from leapnet._data.messages import listing
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome, read_times
from leapnet._data.ties import merge_near_ties, snap
from leapnet._typing import Floats, Integers

_AUTO_INTERVALS, _TAIL_INTERVALS = 20, 5
_EVENTS_PER_INTERVAL = 3
# So many of the largest strata or causes each get about so many intervals of their own.
_MOST_PARTS, _PART_INTERVALS = 10, 8


def interval_edges(
    intervals: Any,
    outcome: SurvivalOutcome,
    stratum: Integers | None = None,
    *,
    has_tails: bool = True,
) -> Floats:
    """Return increasing edges that start at 0, for an outcome read with ``fitting=True``.

    ``intervals`` is ``"auto"``, ``"observed"``, a number of equal widths, or the edges. The
    first also resolves both tails if it ``has_tails``, and each cause in each ``stratum``.
    """
    if not outcome.weight.all():
        stratum = None if stratum is None else stratum[outcome.weight > 0]
        outcome = outcome.take(outcome.weight > 0)
    if isinstance(intervals, str):
        if intervals == "auto":
            return _automatic_edges(outcome, stratum, has_tails)
        if intervals == "observed":
            return outcome.times()
    elif isinstance(intervals, Integral):
        if int(intervals) >= 1 and not isinstance(intervals, bool):
            return _equal_edges(outcome, int(intervals))
    elif hasattr(intervals, "__len__"):
        return _given_edges(intervals, outcome)
    raise ValueError(
        'intervals must be "auto", "observed", a positive integer or an array of edges, '
        f"not {intervals!r}."
    )


def _automatic_edges(outcome: SurvivalOutcome, stratum: Integers | None, has_tails: bool) -> Floats:
    """Share the events evenly among intervals; few or tied events give fewer."""
    seen = outcome.times()
    has_event = outcome.event | outcome.bracketed
    times, weight = outcome.at_midpoints().exit[has_event], outcome.weight[has_event]
    if outcome.upper is not None:
        # Nothing is known of the time before an examination but its total hazard, so edges belong
        # where the examinations that bracket events are.
        ends = np.where(outcome.bracketed, outcome.upper, outcome.exit)[has_event]
        starts = outcome.exit[has_event]
        is_open = starts <= (0 if outcome.entry is None else outcome.entry[has_event])
        times, weight = np.append(ends, np.where(is_open, ends, starts)), np.tile(weight / 2, 2)
    shares = _shares(weight.sum(), _AUTO_INTERVALS, _TAIL_INTERVALS * has_tails)
    inner = weighted_quantiles(times, weight, shares)
    # An edge at the last event would leave an interval without events, which only a plateau needs.
    inner = inner[inner < times.max()]
    if has_tails and seen[-1] - times.max() > times.max() - inner.max(initial=0):
        inner = np.append(inner, times.max())
    if outcome.upper is not None and (outcome.exit[outcome.bracketed] == 0).any():
        examined = np.append(outcome.exit[outcome.is_last], outcome.upper)
        inner = np.append(inner, examined[examined > 0].min())
    edges = np.unique(np.concatenate([[0.0], inner, seen[-1:]]))
    parts = np.zeros(len(outcome), np.intp) if stratum is None else stratum
    parts = parts if outcome.cause is None else parts * (outcome.cause.max() + 1) + outcome.cause
    parts = np.resize(parts[has_event], len(times))
    totals = np.bincount(parts, weight)
    for part in np.argsort(-totals)[:_MOST_PARTS] if np.count_nonzero(totals) > 1 else ():
        edges = _resolving(edges, times[parts == part], weight[parts == part])
    return edges


def _shares(n_events: float, most: int, n_halvings: int) -> Floats:
    """Return even shares of the events, with the two outer intervals halved again and again."""
    count = int(np.clip(n_events // _EVENTS_PER_INTERVAL, 1, most))
    outer = 0.5 ** np.arange(1, n_halvings + 1) / count
    outer = outer[outer * n_events >= _EVENTS_PER_INTERVAL]
    return np.concatenate([outer, np.arange(1, count) / count, 1 - outer])


def _resolving(edges: Floats, times: Floats, weight: Floats) -> Floats:
    """Add edges where one interval holds too many of the events of a stratum or a cause."""
    if weight.sum() < _PART_INTERVALS * _EVENTS_PER_INTERVAL:
        return edges
    marks = np.unique(weighted_quantiles(times, weight, _shares(weight.sum(), _PART_INTERVALS, 1)))
    counts = np.bincount(cells := np.searchsorted(edges, marks))
    return np.union1d(edges, marks[counts[cells] > 1])


def _equal_edges(outcome: SurvivalOutcome, count: int) -> Floats:
    check_n_intervals(count)
    times = outcome.times()
    # A time on an edge must stay on it in any unit, whichever way the division rounds.
    return np.unique(snap(np.linspace(0.0, times[-1], count + 1), times))


def _given_edges(intervals: Any, outcome: SurvivalOutcome) -> Floats:
    check_n_intervals(len(intervals) - 1)
    edges = read_times(intervals, "intervals")
    if len(edges) < 2 or edges[0] != 0 or (np.diff(edges) <= 0).any():
        raise ValueError(
            "The edges in intervals must start at 0 and increase strictly, as in [0, 30, 365], "
            f"but are [{listing(edges)}]."
        )
    return np.unique(snap(merge_near_ties(edges)[0], outcome.times()))
