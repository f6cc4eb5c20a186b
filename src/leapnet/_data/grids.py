"""The edges of the intervals on which a hazard is constant."""

from numbers import Integral
from typing import Any

import numpy as np

from leapnet._data.limits import check_n_intervals
from leapnet._data.messages import listing
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome, read_times
from leapnet._data.ties import merge_near_ties, snap
from leapnet._typing import Floats

_AUTO_INTERVALS, _TAIL_INTERVALS = 20, 5
_EVENTS_PER_INTERVAL = 3


def interval_edges(intervals: Any, outcome: SurvivalOutcome) -> Floats:
    """Return increasing edges that start at 0, for an outcome read with ``fitting=True``.

    ``intervals`` is ``"auto"``, ``"observed"``, a number of equal widths, or the edges.
    """
    outcome = outcome if outcome.weight.all() else outcome.take(outcome.weight > 0)
    if isinstance(intervals, str):
        if intervals == "auto":
            edges = _quantile_edges(outcome)
            return edges if outcome.cause is None else _with_finer_tail(edges, outcome)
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


def _quantile_edges(outcome: SurvivalOutcome) -> Floats:
    """Share the events evenly among intervals; few or tied events give fewer."""
    last, outcome = outcome.times()[-1], outcome.at_midpoints()
    times, weight = outcome.exit[outcome.event], outcome.weight[outcome.event]
    count = int(np.clip(weight.sum() // _EVENTS_PER_INTERVAL, 1, _AUTO_INTERVALS))
    inner = weighted_quantiles(times, weight, np.arange(1, count) / count)
    # An edge at the last event would leave the interval that predictions extend without events.
    return np.unique(np.concatenate([[0.0], inner[inner < times.max()], [last]]))


def _with_finer_tail(edges: Floats, outcome: SurvivalOutcome) -> Floats:
    """Halve the last interval's events again and again.

    That interval often spans half the follow-up, over which the causes' shares would be fixed.
    """
    late = outcome.take(outcome.event & (outcome.exit > edges[-2]))
    count = int(np.log2(max(late.weight.sum() / _EVENTS_PER_INTERVAL, 1)))
    shares = 1 - 0.5 ** np.arange(1, min(count, _TAIL_INTERVALS) + 1)
    inner = weighted_quantiles(late.exit, late.weight, shares)
    return np.union1d(edges, inner[inner < late.exit.max()])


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
