"""Readers of the arguments that the metrics share."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._data.columns import check_aligned
from leapnet._data.labels import find_labels, label_text
from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.outcomes import SurvivalOutcome, causes_in, read_survival, read_time, read_times
from leapnet._data.targets import read_real_targets
from leapnet._data.ties import snap
from leapnet._typing import Booleans, Floats

# Averages of probabilities in float32 can be off by this much.
_ROUNDING = 1e-6


def read_outcome(
    y: Any, sample_weight: Any = None, subject: Any = None, **predictions: Any
) -> SurvivalOutcome:
    """Read ``y``, unless an estimator has already, and check that the predictions line up."""
    check_aligned(y=y, sample_weight=sample_weight, subject=subject, **predictions)
    if not isinstance(y, SurvivalOutcome):
        y = read_survival(y=y, sample_weight=sample_weight, subject=subject, trust=None)
    elif sample_weight is not None or subject is not None:
        raise ValueError("y already holds its weights and subjects.")
    if y.bracketed[y.weight > 0].any():
        raise ValueError(
            f"y is interval-censored {in_rows(y.bracketed)}, and this measure needs to know who "
            "was at risk at each time. Compare models by log_predictive, or by "
            "predictive_log_likelihood."
        )
    if not len(y):
        raise ValueError("y has no rows to score.")
    return y


def read_cause(y: Any, outcome: SurvivalOutcome, cause: Any) -> SurvivalOutcome:
    """Number the cause that is scored 0, and the others 1. Without one, all events are scored.

    For an outcome that an estimator has read, ``cause`` is a position in its list.
    """
    if cause is None:
        return replace(outcome, cause=np.where(outcome.event, 0, -1))
    if outcome.cause is not None:
        is_scored = outcome.for_cause(cause).event
    elif isinstance(y, SurvivalOutcome) or not (causes := causes_in(y)):
        raise ValueError(
            f"cause={cause!r} needs events of known causes in y. Build it with "
            "survival_target(time, status, causes=[...])."
        )
    elif (index := int(find_labels([label_text(cause)], causes)[0])) < 0:
        raise ValueError(f"cause={cause!r} does not occur in y, which holds {listing(causes)}.")
    else:
        is_scored = read_survival(y=y, causes=causes, trust=["y", "event"]).for_cause(index).event
    return replace(outcome, cause=np.where(outcome.event, np.where(is_scored, 0, 1), -1))


def from_landmark(
    outcome: SurvivalOutcome, given: Any, times: Floats
) -> tuple[SurvivalOutcome, Booleans]:
    """Return the follow-up after ``given`` of the rows that count, and mark those rows."""
    landmark = 0.0 if given is None else read_time(given, "given")
    landmark = snap(np.array([landmark]), outcome.times())[0]
    if times.min(initial=np.inf) < landmark and not np.isclose(times.min(), landmark, 1e-9, 0):
        raise ValueError(f"The time {times.min():g} is before given={landmark:g}; use later times.")
    rows = (outcome.weight > 0) & ((outcome.exit > landmark) | (landmark == 0))
    if not rows.any():
        raise ValueError(f"Nobody is followed past given={landmark:g}; use an earlier time.")
    outcome = outcome.take(rows)
    if outcome.entry is None or (outcome.entry <= landmark).all():
        return replace(outcome, entry=None), rows
    return replace(outcome, entry=np.maximum(outcome.entry, landmark)), rows


def read_curves(
    survival: Any, times: Any, outcome: SurvivalOutcome, is_incidence: bool = False
) -> tuple[Floats, Floats]:
    """Return probabilities as (rows, times), and the times in the order given.

    A time that differs from one of the outcome's only by rounding becomes that one.
    """
    times = read_times(times)
    curves, _, _ = read_real_targets(survival, role="survival")
    if curves.shape[1] != len(times):
        raise ValueError(
            f"survival has {curves.shape[1]} columns for {len(times)} times. It must be "
            "(rows, times), as from predict_survival(X, times)."
        )
    if (outside := (np.abs(curves - 0.5) > 0.5 + _ROUNDING).any(axis=1)).any():
        raise ValueError(
            f"survival is outside [0, 1] {in_rows(outside)}. Pass probabilities, as from "
            "predict_survival(X, times), not risks."
        )
    change = curves[:, times.argmax()] - curves[:, times.argmin()] if len(times) else np.zeros(0)
    if (is_backward := (-change if is_incidence else change) > _ROUNDING).any():
        trend, source = ("falls", "incidence") if is_incidence else ("rises", "survival")
        message = (
            f"The predicted {source} {trend} with time {in_rows(is_backward)}, which it cannot. "
            f"Pass predict_{source}(X, times), and not one minus that, with the same times."
        )
        # Separate models for each time may cross in some rows, but not in all.
        if np.array_equal(is_backward, np.abs(change) > _ROUNDING):
            raise ValueError(message)
        warn(message)
    return curves, snap(times, outcome.times())


def read_reference(outcome: SurvivalOutcome, y_train: Any, train_weight: Any) -> SurvivalOutcome:
    """Return the outcomes from which censoring is estimated."""
    if y_train is not None:
        return read_outcome(y_train, train_weight).snapped_to(outcome.times())
    if train_weight is not None:
        raise ValueError("train_weight weighs y_train, which is not given; use sample_weight.")
    return outcome
