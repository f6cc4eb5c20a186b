"""What outcomes show without a model: curves, and the numbers at risk."""

import numpy as np

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._data.states import States
from leapnet._typing import Floats, Integers
from leapnet.metrics._arguments import from_landmark, read_cause
from leapnet.metrics._risk_sets import aalen_johansen, weight_at_risk

# Turnbull's iteration stops when no mass grows by more than this share.
_GROWTH, _MOST_STEPS = 1e-6, 20_000


def observed_incidence(
    outcome: SurvivalOutcome, cause: int | None, given: float, start: float, stop: float
) -> tuple[Floats, Floats]:
    """Return the corners of the Aalen-Johansen estimate, while rows are followed in a window.

    For all causes together it is one minus Kaplan-Meier's.
    """
    outcome = outcome.take(outcome.weight > 0)
    if outcome.exit.max() <= given:
        return np.empty(0), np.empty(0)
    outcome = from_landmark(read_cause(outcome, outcome, cause), given, np.empty(0))[0]
    times, incidence, _ = aalen_johansen(outcome, 0)
    start = start if outcome.entry is None else max(start, outcome.entry.min())
    corners = _within(times, start, min(stop, outcome.exit.max()))
    return corners, np.append(0.0, incidence)[np.searchsorted(times, corners, "right")]


def observed_states(
    outcome: SurvivalOutcome, states: States, start: int, given: float, stop: float
) -> tuple[Floats, Floats]:
    """Return the corners of Aalen and Johansen's (times, states) chances, from a state and time."""
    moved = outcome.take(outcome.event & (given < outcome.exit) & (outcome.exit <= stop))
    assert moved.cause is not None
    times, which = np.unique(moved.exit, return_inverse=True)
    jumps = np.zeros((len(times), len(states.sources)))
    np.add.at(jumps, (which, moved.cause), moved.weight)
    for jump, source in zip(jumps.T, states.sources, strict=True):
        own = outcome.take(outcome.state == source)
        jump /= np.maximum(weight_at_risk(own, times, just_after=False), 1e-300)
    unit = np.eye(len(states.labels))
    chances, moves = [unit[start]], unit[states.targets] - unit[states.sources]
    for jump in jumps:
        chances.append(chances[-1] + (chances[-1][states.sources] * jump) @ moves)
    end = max(min(stop, outcome.exit.max()), given)
    return np.concatenate([[given], times, [end]]), np.array([*chances, chances[-1]])


def turnbull_incidence(
    outcome: SurvivalOutcome, given: float, start: float, stop: float
) -> tuple[Floats, Floats]:
    """Return the corners of Turnbull's estimate for interval-censored rows without late entry.

    It says nothing of where in an innermost interval its mass lies, so it crosses each in a line.
    """
    outcome = outcome.take(outcome.weight > 0)
    lower = np.where(outcome.event, np.nextafter(outcome.exit, -np.inf), outcome.exit)
    upper = np.where(outcome.event, outcome.exit, np.inf)
    if outcome.upper is not None:
        upper = np.minimum(upper, outcome.upper)
    lefts, rights = np.unique(lower), np.unique(upper)
    nearest, first = np.unique(np.searchsorted(lefts, rights) - 1, return_index=True)
    lefts, rights = lefts[nearest], rights[first]
    spans = np.searchsorted(rights, [lower, upper], "right")
    total = _self_consistent(spans[0], spans[1], outcome.weight / outcome.weight.sum())

    knots = np.column_stack([lefts, rights]).ravel()
    is_finite = np.isfinite(knots)
    knots, heights = knots[is_finite], np.repeat(total, 2)[1:-1][is_finite]
    before = np.interp(given, knots, heights) if given else 0.0
    if before > 1 - _GROWTH:
        return np.empty(0), np.empty(0)
    corners = _within(knots, start, min(stop, knots[-1]))
    return corners, (np.interp(corners, knots, heights) - before) / (1 - before)


def at_risk(outcome: SurvivalOutcome, times: Floats) -> Floats:
    """Return the weight of the rows that are followed, and free of the event, up to each time."""
    # A row that starts at a time continues one that stops then, except at the very first.
    at, after = (weight_at_risk(outcome, times, just_after) for just_after in (False, True))
    return at if outcome.entry is None else np.where(times == outcome.entry.min(), after, at)


def _self_consistent(first: Integers, after: Integers, share: Floats) -> Floats:
    """Return the cumulative masses, from 0, under which rows' ranges of them are likeliest."""
    size = after.max() + 1
    total = np.linspace(0, 1, size)
    for _ in range(_MOST_STEPS):
        pull = share / (total[after] - total[first])
        growth = np.cumsum(np.bincount(first, pull, size) - np.bincount(after, pull, size))[:-1]
        total[1:] = np.cumsum(np.diff(total) * growth)
        if growth.max() < 1 + _GROWTH:
            break
    return total


def _within(times: Floats, start: float, stop: float) -> Floats:
    corners = np.union1d(times, [start, stop])
    return corners[(start <= corners) & (corners <= stop)]
