"""The times between which the free baselines of all transitions are constant."""

from dataclasses import replace

import numpy as np

from leapnet._survival.cox.baseline import crowded
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.cox.placing import SHARED_TIME

# Each time is a step of the product for every row and draw, and has a rate for every transition.
_FEWEST_TIMES, _MOST_TIMES, _MOST_RATES = 24, 96, 4096


def with_common_times(model: CoxModel) -> CoxModel:
    """Choose those times, and count the ties among the events between them.

    Half are spread as spans are, with more than their share for rare transitions. The rest go where
    the events come least evenly. As with spans, a saved file must not hold one person's time.
    """
    states, outcome, counts = model.states, model.outcome, model.counts * model.outcome.event
    assert states is not None and outcome.cause is not None
    most = int(np.clip(_MOST_RATES // len(states.sources), _FEWEST_TIMES, _MOST_TIMES))
    clock, which = np.unique(outcome.exit, return_inverse=True)
    sizes = np.maximum(np.bincount(outcome.cause + 1, counts), 1)[outcome.cause + 1]
    say, events = np.bincount(which, counts / np.sqrt(sizes)), np.bincount(which, counts)
    busy, total = np.flatnonzero(events), np.cumsum(events)
    knots = np.union1d(busy[crowded(np.cumsum(say[busy]), most // 2)], busy[[0, -1]])
    for _ in range(most - len(knots)):
        # Only at events: a censoring between two rounded times must not part a tie from its step.
        errors = np.abs(np.interp(clock[busy], clock[knots], total[knots]) - total[busy])
        if errors.max() < 1:
            break
        knots = np.union1d(knots, busy[errors.argmax()])
    pairs, sums = (np.bincount(np.searchsorted(knots, busy), events[busy] ** k) for k in (2, 1))
    tied = (pairs - sums) / np.maximum(sums * (sums - 1), 1)
    gaps = np.diff(clock, prepend=0, append=clock[-1])
    room = np.minimum(gaps[:-1], gaps[1:]) * (np.bincount(which, model.counts) < SHARED_TIME)
    return replace(model, states=states._replace(times=(clock + room / 3)[knots], tied=tied))
