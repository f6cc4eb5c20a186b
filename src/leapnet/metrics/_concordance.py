"""How well predictions rank the times of events."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from leapnet._data.messages import warn
from leapnet._data.outcomes import read_time
from leapnet._data.targets import read_numbers
from leapnet._data.ties import snap
from leapnet._results.summary import check_prob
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


def concordance_interval(
    y: Any, risk: Any, prob: float = 0.95, *, sample_weight: Any = None, subject: Any = None
) -> tuple[float, float]:
    """Return a confidence interval on :func:`concordance`, for risks that were not fitted to ``y``.

    The standard error is the infinitesimal jackknife's, as in R's ``survival::concordance``.

    Parameters
    ----------
    y, risk, sample_weight
        As in :func:`concordance`.
    prob : float, default 0.95
        The coverage.
    subject : array-like of shape (rows,), optional
        Rows with the same label are not compared, and count as one independent cluster.

    Returns
    -------
    lower, upper : float
    """
    check_prob(prob)
    outcome = read_outcome(y, sample_weight, subject, risk=risk)
    risk, weight, events = read_numbers(risk, "risk"), outcome.weight, np.flatnonzero(outcome.event)
    pairs = Pairs(outcome)
    concordant, comparable = pairs.count(risk, events)
    estimate = _share(concordant, comparable, weight[events])
    outlasted = pairs.count_outlasted(risk)
    influence = outlasted[0] - estimate * outlasted[1]
    influence[events] += concordant - estimate * comparable
    influence /= weight[events] @ comparable
    if outcome.subject is None:
        variance = weight @ influence**2
    else:
        variance = np.sum(np.bincount(outcome.subject, weight * influence) ** 2)
    margin = float(ndtri((1 + prob) / 2) * np.sqrt(variance))
    return max(estimate - margin, 0.0), min(estimate + margin, 1.0)


def uno_concordance(
    y: Any,
    risk: Any,
    *,
    y_train: Any = None,
    tau: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    subject: Any = None,
) -> float:
    """Uno's concordance, which weighs pairs so that independent censoring does not bias it.

    Each event is weighted by the chance of being uncensored just before its time. The result is
    NaN if an event that counts lies past the follow-up of ``y_train``.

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

    Returns
    -------
    float
        1 is perfect and 0.5 is chance.
    """
    outcome = read_outcome(y, sample_weight, subject, risk=risk)
    reference = read_reference(outcome, y_train, train_weight)
    horizon = np.inf if tau is None else snap(np.array([read_time(tau, "tau")]), outcome.exit)[0]
    events = np.flatnonzero(outcome.event & (outcome.weight > 0) & (outcome.exit < horizon))
    concordant, comparable = Pairs(outcome).count(read_numbers(risk, "risk"), events)
    observed = np.where(comparable > 0, observation_probability(reference, outcome.exit[events]), 1)
    if np.isnan(observed).any():
        warn(
            "y has events past the last follow-up of y_train, so Uno's concordance is undefined "
            f"(NaN). Pass a tau of at most {reference.exit[reference.weight > 0].max():g}."
        )
        return np.nan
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
    curves, times = read_curves(survival, times, outcome)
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
