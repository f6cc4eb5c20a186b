"""The edges of the intervals on which a hazard is constant."""

from numbers import Integral
from typing import Any

import numpy as np

from leapnet._data.messages import listing
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome, read_times
from leapnet._typing import Floats

_AUTO_INTERVALS = 20
_EVENTS_PER_INTERVAL = 3


def interval_edges(intervals: Any, outcome: SurvivalOutcome) -> Floats:
    """Return increasing edges that start at 0, for an outcome read with ``fitting=True``.

    ``intervals`` is ``"auto"``, ``"observed"``, a number of equal widths, or the edges.
    """
    outcome = outcome.take(outcome.weight > 0)
    if isinstance(intervals, str):
        if intervals == "auto":
            return quantile_edges(outcome, _AUTO_INTERVALS)
        if intervals == "observed":
            return _observed_edges(outcome)
    elif isinstance(intervals, Integral):
        if int(intervals) >= 1 and not isinstance(intervals, bool):
            return _equal_edges(outcome, int(intervals))
    elif hasattr(intervals, "__len__"):
        return _given_edges(intervals)
    raise ValueError(
        'intervals must be "auto", "observed", a positive integer or an array of edges, '
        f"not {intervals!r}."
    )


def quantile_edges(outcome: SurvivalOutcome, n_intervals: int) -> Floats:
    """Share the events evenly among intervals: fewer than asked if events are few or tied."""
    is_event = outcome.event & (outcome.weight > 0)
    times, weight = outcome.exit[is_event], outcome.weight[is_event]
    count = int(np.clip(weight.sum() // _EVENTS_PER_INTERVAL, 1, n_intervals))
    inner = weighted_quantiles(times, weight, np.arange(1, count) / count)
    # An edge at the last event would leave the interval that predictions extend without events.
    last = outcome.exit[outcome.weight > 0].max()
    return np.unique(np.concatenate([[0.0], inner[inner < times.max()], [last]]))


def _observed_edges(outcome: SurvivalOutcome) -> Floats:
    entry = np.empty(0) if outcome.entry is None else outcome.entry
    return np.unique(np.concatenate([[0.0], entry, outcome.exit]))


def _equal_edges(outcome: SurvivalOutcome, count: int) -> Floats:
    times = _observed_edges(outcome)
    edges = np.linspace(0.0, times[-1], count + 1)
    # A time on an edge must stay on it in any unit, whichever way the division rounds.
    nearest = times[np.searchsorted(times, edges * (1 + 1e-13), side="right") - 1]
    return np.where(nearest >= edges * (1 - 1e-13), nearest, edges)


def _given_edges(intervals: Any) -> Floats:
    edges = read_times(intervals, "intervals")
    if len(edges) < 2 or edges[0] != 0 or (np.diff(edges) <= 0).any():
        raise ValueError(
            "The edges in intervals must start at 0 and increase strictly, as in [0, 30, 365], "
            f"but are [{listing(edges)}]."
        )
    return edges
