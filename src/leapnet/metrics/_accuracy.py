"""How close predicted survival probabilities come to what happened."""

from typing import Any

import numpy as np

from leapnet._data.messages import in_rows, warn
from leapnet._data.outcomes import SurvivalOutcome, read_times
from leapnet._typing import Floats
from leapnet.metrics._arguments import (
    from_landmark,
    read_cause,
    read_curves,
    read_outcome,
    read_reference,
)
from leapnet.metrics._risk_sets import status_weights


def brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    y_train: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    given: Any = None,
    cause: Any = None,
) -> Floats:
    """Mean squared error of survival probabilities, weighted to make up for censoring.

    Parameters
    ----------
    y : structured array of shape (rows,)
        Outcomes, from :func:`leapnet.survival_target`. Delayed entry needs ``given``.
    survival : array-like of shape (rows, times)
        Predicted survival probabilities; with ``cause``, its predicted incidences.
    times : float or array-like of shape (times,)
        The times of the columns, in any order.
    sample_weight : array-like of shape (rows,), optional
        Frequency weights.
    y_train, train_weight
        How censoring is estimated, as in :func:`uno_concordance`.
    given : float, optional
        Score only what happens after this time, to those who survived until then. The
        predictions must be conditional on it, as from ``predict_survival(X, times, given=given)``.
    cause : scalar, optional
        One of the ``causes`` of ``y``. A row that ends in another cause is known not to have it.

    Returns
    -------
    ndarray of shape (times,)
        0 is perfect; predicting one half for everyone scores 0.25. NaN past the follow-up.
    """
    outcome = read_cause(y, read_outcome(y, sample_weight, survival=survival), cause)
    reference = read_reference(outcome, y_train, train_weight)
    if given is None:
        _refuse_late_entry(outcome, "y")
        _refuse_late_entry(reference, "y_train")
    curves, times = read_curves(survival, times, outcome, is_incidence=cause is not None)
    outcome, counted = from_landmark(outcome, given, times)
    reference, _ = from_landmark(reference, given, times)
    risk = 1 - curves[counted] if cause is None else curves[counted]
    of_cases, of_survivors = status_weights(outcome, reference, times)
    is_scored = outcome.for_cause(0).event[:, None]
    scores = np.sum(of_cases * (is_scored - risk) ** 2 + of_survivors * risk**2, axis=0)
    if np.isnan(scores).any():
        warn(
            f"Nobody is followed to time {times[np.isnan(scores)].min():g}, so the Brier score is "
            "undefined (NaN) from then on. Use earlier times."
        )
    return np.asarray(scores)


def integrated_brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    y_train: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    given: Any = None,
    cause: Any = None,
) -> float:
    """Average the Brier score from the first of ``times`` to the last, by the trapezoid rule.

    Parameters
    ----------
    y, survival, times, y_train, sample_weight, train_weight, given, cause
        As in :func:`brier_score`, with at least two different times.

    Returns
    -------
    float
        0 is perfect.
    """
    times = read_times(times)
    if len(np.unique(times)) < 2:
        raise ValueError("Integrating needs two different times; for one, use brier_score.")
    scores = brier_score(
        y,
        survival,
        times,
        y_train=y_train,
        sample_weight=sample_weight,
        train_weight=train_weight,
        given=given,
        cause=cause,
    )
    order = np.argsort(times)
    return float(np.trapezoid(scores[order], times[order]) / np.ptp(times))


def _refuse_late_entry(outcome: SurvivalOutcome, role: str) -> None:
    if outcome.entry is not None and (late := (outcome.entry > 0) & (outcome.weight > 0)).any():
        raise ValueError(
            f"The Brier score needs rows followed from time 0, but {role} enters later "
            f"{in_rows(late)}. Choose a time by which many have entered, and pass it as given= "
            "here and to predict_survival."
        )
