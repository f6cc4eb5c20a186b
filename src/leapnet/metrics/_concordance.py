"""How well predictions rank the times of events."""

from typing import Any

import numpy as np

from leapnet._data.outcomes import read_time
from leapnet._data.targets import read_numbers
from leapnet._typing import Floats
from leapnet.metrics._arguments import read_curves, read_outcome, read_reference
from leapnet.metrics._pairs import Pairs
from leapnet.metrics._risk_sets import observation_probability


def concordance(y: Any, risk: Any, *, sample_weight: Any = None, subject: Any = None) -> float:
    """Harrell's concordance: the share of comparable pairs in which the riskier fails first.

    An event is compared with each row at risk at its time that has no event at that time.
    Equal risks count a half.

    Parameters
    ----------
    y : structured array of shape (rows,)
        Outcomes, from :func:`leapnet.survival_target`; entry times are respected.
    risk : array-like of shape (rows,)
        Higher means an earlier event.
    sample_weight : array-like of shape (rows,), optional
        Frequency weights.
    subject : array-like of shape (rows,), optional
        Rows with the same label are not compared with each other.

    Returns
    -------
    float
        1 is perfect and 0.5 is chance.
    """
    outcome = read_outcome(y, sample_weight, subject, risk=risk)
    events = np.flatnonzero(outcome.event)
    concordant, comparable = Pairs(outcome).count(read_numbers(risk, "risk"), events)
    return _share(concordant, comparable, outcome.weight[events])


def uno_concordance(
    y: Any,
    risk: Any,
    *,
    y_train: Any = None,
    tau: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    subject: Any = None,
    left_limit: bool = False,
) -> float:
    """Uno's concordance, which weighs pairs so that independent censoring does not bias it.

    Parameters
    ----------
    y, risk, sample_weight, subject
        As in :func:`concordance`.
    y_train : structured array, optional
        Outcomes from which to estimate censoring; ``y`` by default.
    tau : float, optional
        Only events before this time count. Set it where enough rows are still at risk.
    train_weight : array-like, optional
        Frequency weights of ``y_train``.
    left_limit : bool, default False
        Weigh an event by the censoring just before its time. That is unbiased when events and
        censorings share times; the default agrees with scikit-survival.

    Returns
    -------
    float
        1 is perfect and 0.5 is chance.
    """
    outcome = read_outcome(y, sample_weight, subject, risk=risk)
    reference = read_reference(outcome, y_train, train_weight)
    horizon = np.inf if tau is None else read_time(tau, "tau")
    events = np.flatnonzero(outcome.event & (outcome.weight > 0) & (outcome.exit < horizon))
    concordant, comparable = Pairs(outcome).count(read_numbers(risk, "risk"), events)
    observed = observation_probability(reference, outcome.exit[events], left_limit)
    return _share(concordant, comparable, outcome.weight[events] / observed**2)


def time_dependent_concordance(
    y: Any, survival: Any, times: Any, *, sample_weight: Any = None, subject: Any = None
) -> float:
    """Antolini's concordance, which ranks each pair by its curves at the time of the event.

    Unlike one risk per row, this gives credit for survival curves that cross.

    Parameters
    ----------
    y, sample_weight, subject
        As in :func:`concordance`.
    survival : array-like of shape (rows, times)
        Predicted survival probabilities.
    times : array-like of shape (times,)
        An event uses the first of these at or after it, or else the last. The result is exact
        if they include every event time.

    Returns
    -------
    float
        1 is perfect and 0.5 is chance.
    """
    outcome = read_outcome(y, sample_weight, subject, survival=survival)
    curves, times = read_curves(survival, times)
    events = np.flatnonzero(outcome.event)
    order = np.argsort(times)
    columns = order[np.minimum(np.searchsorted(times[order], outcome.exit[events]), len(times) - 1)]
    pairs = Pairs(outcome)
    concordant, comparable = np.empty((2, len(events)))
    for column in np.unique(columns):
        here = columns == column
        concordant[here], comparable[here] = pairs.count(-curves[:, column], events[here])
    return _share(concordant, comparable, outcome.weight[events])


def _share(concordant: Floats, comparable: Floats, weight: Floats) -> float:
    total = np.sum(weight * comparable)
    if not total > 0:
        raise ValueError(
            "There are no comparable pairs: concordance needs an event at a time when another "
            "subject is at risk and outlasts it. Score more rows."
        )
    return float(np.clip(np.sum(weight * concordant) / total, 0, 1))
