"""Product-limit estimates of survival and of the chance of being under observation."""

from typing import Any

import numpy as np

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._typing import Booleans, Floats

_SIDES: tuple[Any, Any] = ("left", "right")


def _risk_table(outcome: SurvivalOutcome) -> tuple[Floats, Floats, Floats]:
    """Return the distinct event times, and at each the weight of the events and of the rest.

    The rest are the other rows at risk, those censored at that time among them.
    """
    outcome = outcome.take(outcome.weight > 0)
    times, group = np.unique(outcome.exit[outcome.event], return_inverse=True)
    events = np.bincount(group, outcome.weight[outcome.event], len(times)).astype(np.float64)
    rest = weight_at_risk(outcome, times, just_after=False) - events
    return times, events, np.where(rest > 1e-12 * events, rest, 0.0)


def aalen_johansen(outcome: SurvivalOutcome, cause_index: int) -> tuple[Floats, Floats, Floats]:
    """Return the times of events of any cause, and one cause's incidence and its variance there.

    The variance is by the delta method, and is Greenwood's if there is no other cause.
    """
    assert outcome.cause is not None
    times, events, rest = _risk_table(outcome)
    own = outcome.take((outcome.cause == cause_index) & (outcome.weight > 0))
    at_risk = events + rest
    hazard = np.bincount(np.searchsorted(times, own.exit), own.weight, len(times)) / at_risk
    survival = np.cumprod(np.append(1.0, rest / at_risk))
    before = survival[:-1]
    # As a share of Kaplan-Meier's risk it reaches 1 exactly, where a sum leaves rounding behind.
    share = np.cumsum(before * hazard) / np.cumsum(before * (events / at_risk))
    incidence = share * (1 - survival[1:])
    greenwood = np.divide(events, at_risk * rest, out=np.zeros(len(times)), where=rest > 0)
    cross = before * hazard / at_risk
    # The sums over earlier times of a (F - F_j)^2 and b (F - F_j), expanded in powers of F.
    variance = (
        incidence**2 * np.cumsum(greenwood)
        - 2 * incidence * np.cumsum(greenwood * incidence + cross)
        + np.cumsum(incidence * (greenwood * incidence + 2 * cross) + before * cross * (1 - hazard))
    )
    return times, incidence, np.maximum(variance, 0)


def is_past_follow_up(outcome: SurvivalOutcome, times: Floats) -> Booleans:
    """Mark the times after the last row has left, if any row left then without an event."""
    outcome = outcome.take(outcome.weight > 0)
    last = outcome.exit.max()
    return (times > last) & ~outcome.event[outcome.exit == last].all()


def observation_probability(
    outcome: SurvivalOutcome, times: Floats, just_after: Booleans | bool = False
) -> Floats:
    """Estimate G(t-), the chance that someone still alive is under observation at t, or G(t).

    It is the share at risk over the Kaplan-Meier survival. Without delayed entry that is the
    Kaplan-Meier estimate for censoring, with events before the censorings of their time; with it,
    it is right up to a constant factor. It is NaN past the follow-up.
    """
    outcome = outcome.take(outcome.weight > 0)
    entry = np.empty(0) if outcome.entry is None else outcome.entry
    knots = np.unique(np.concatenate([[-1.0], entry, outcome.exit]))
    event_times, events, rest = _risk_table(outcome)
    # A risk set that dies out says nothing of those who enter later.
    steps = np.where(rest > 0, rest / (rest + events), 1.0)
    survival = np.cumprod(np.append(1.0, steps))[np.searchsorted(event_times, knots, "right")]
    at_risk = weight_at_risk(outcome, knots, just_after=True)
    known = at_risk > 0
    probability = at_risk[known] / (outcome.weight.sum() * survival[known])
    before, after = (np.searchsorted(knots[known], times, side) for side in _SIDES)
    position = np.maximum(np.where(just_after, after, before) - 1, 0)
    return np.where(is_past_follow_up(outcome, times), np.nan, probability[position])


def status_weights(
    outcome: SurvivalOutcome, reference: SurvivalOutcome, times: Floats
) -> tuple[Floats, Floats]:
    """Return (rows, times) weights of the rows known to have had an event, and to have had none.

    They make up for the rows whose status is unknown, and add up to about 1 at each time.
    Past the follow-up they are NaN.
    """
    share = outcome.weight / outcome.weight.sum()
    cases = outcome.event & (outcome.exit <= times.max())
    case_share = np.zeros(len(outcome))
    observed = observation_probability(reference, outcome.exit[cases])
    case_share[cases] = share[cases] / observed
    has_ended = outcome.exit[:, None] <= times
    # Where follow-up closes, the only known survivors are the rows that are censored just then.
    closes = (times == outcome.exit.max()) | (times == reference.exit.max())
    at_risk = ~has_ended | (closes & ~outcome.event[:, None] & (outcome.exit[:, None] == times))
    if outcome.entry is not None:
        at_risk &= np.where(closes, outcome.entry[:, None] < times, outcome.entry[:, None] <= times)
    of_cases = np.where(has_ended, case_share[:, None], 0.0)
    of_survivors = at_risk * share[:, None] / observation_probability(reference, times, ~closes)
    of_survivors[:, is_past_follow_up(outcome, times)] = np.nan
    if outcome.entry is None and reference.entry is None:
        return of_cases, of_survivors
    # With delayed entry, the chance of being observed is known only up to a factor.
    total = of_cases.sum(axis=0) + of_survivors.sum(axis=0)
    if not total.all():
        raise ValueError(
            f"Nobody has entered by time {times[total == 0].max():g}; use later times."
        )
    return of_cases / total, of_survivors / total


def weight_at_risk(outcome: SurvivalOutcome, times: Floats, just_after: bool) -> Floats:
    """Return the weight of the rows that are at risk at each time, or just after it."""
    side: Any = "right" if just_after else "left"

    def later(values: Floats) -> tuple[Floats, Any]:
        order = np.argsort(values)
        start = np.searchsorted(values[order], times, side)
        return np.append(np.cumsum(outcome.weight[order][::-1])[::-1], 0.0)[start], start

    weight, n_left = later(outcome.exit)
    if outcome.entry is None:
        return weight
    waiting, n_entered = later(outcome.entry)
    # Counts tell an empty risk set exactly; a difference of weights leaves rounding behind.
    return np.where(n_entered > n_left, weight - waiting, 0.0)
