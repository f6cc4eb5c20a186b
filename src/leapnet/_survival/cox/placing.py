"""Where in its span an event's jump is spread: over the times with about as many rows at risk.

A jump is one over the number at risk. Spread evenly, that of a tiny risk set would fall on times
when many were at risk and few had events.
"""

from collections.abc import Callable

import numpy as np

from leapnet._survival.cox.model import CoxModel
from leapnet._typing import Booleans, Floats, Integers

# So many rows may share a time that a saved file holds.
SHARED_TIME = 5
# An event's hazard falls so many times where twice or half as many rows are at risk.
_FALL, _MOST_CUTS = 16, 48


def placed(
    model: CoxModel,
    has_event: Booleans,
    ends: Floats,
    cuts: Floats,
    log_rates: Floats,
    gamma: Callable[[Floats], Floats],
) -> tuple[Floats, Floats]:
    """Refine some cuts and their (pieces, draws) log hazards. Each span keeps its mean total.

    ``gamma`` gives (shapes, draws) Gammas of mean one, by which its events' shares vary.
    """
    outcome, counts = model.outcome, model.counts
    entry = np.zeros(len(counts)) if outcome.entry is None else outcome.entry
    clock, which = np.unique([entry, outcome.exit], return_inverse=True)
    joining, leaving = (np.bincount(at, counts, len(clock)) for at in which.reshape(2, -1))
    # Where a spell is only split, nothing happens.
    is_real = (joining != leaving) | np.isin(clock, outcome.exit[outcome.event])
    clock, joining, leaving = clock[is_real], joining[is_real], leaving[is_real]
    log_sizes = np.log2(np.maximum(np.cumsum(joining - leaving)[:-1], 0.5))
    changes, gaps = _doublings(log_sizes), np.diff(clock)
    room = np.minimum(gaps[changes - 1], gaps[changes]) / 3
    finer = np.union1d(cuts, clock[changes] + room * ((joining + leaving)[changes] < SHARED_TIME))
    log_rates = log_rates[np.searchsorted(cuts, finer[1:]) - 1]

    lengths, span = np.diff(finer), np.searchsorted(ends, finer[1:])
    sizes = np.diff(np.interp(finer, clock, np.append(0, np.cumsum(log_sizes * gaps)))) / lengths
    times = outcome.exit[has_event]
    jumps = counts[has_event] / 2 ** log_sizes[np.searchsorted(clock, times) - 1]
    piece = np.searchsorted(finer, times) - 1
    jumps, events = (np.bincount(piece, own, len(span)) for own in (jumps, counts[has_event]))
    is_split = (np.bincount(span) > 1) & (np.bincount(span, jumps) > 0)
    shares, is_drawn = np.zeros(log_rates.shape), is_split[span] & (events > 0)
    shares[is_drawn] = gamma(events[is_drawn].astype(float))
    for k in np.flatnonzero(is_split):
        own = slice(*np.searchsorted(span, [k, k + 1]))
        likeness = _FALL ** -np.abs(sizes[own] - sizes[own, None]).clip(0, 40)
        masses = lengths[own, None] * np.exp(log_rates[own] - log_rates[own].max(axis=0))
        # A Dirichlet, of mean one, shares the total out among the events.
        parts = jumps[own, None] * shares[own] / np.average(shares[own], 0, events[own])
        spread = likeness @ (parts / (likeness @ masses))
        log_rates[own] += np.log(spread * masses.sum(axis=0) / jumps[own].sum())
    return finer, log_rates


def _doublings(log_sizes: Floats) -> Integers:
    """Return the places where a size has doubled or halved, or changed more if they are many."""
    turns = np.flatnonzero(np.diff(np.floor(2 * log_sizes))) + 1
    for step in range(1, 64):
        places, last = [], log_sizes[0]
        for place, size in zip(turns.tolist(), log_sizes[turns].tolist(), strict=True):
            if abs(size - last) > step - 0.01:
                places.append(place)
                last = size
        if len(places) <= _MOST_CUTS:
            break
    return np.array(places, np.intp)
