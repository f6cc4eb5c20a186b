"""Readers of the arguments that the metrics share."""

from typing import Any

import numpy as np

from leapnet._data.columns import check_aligned
from leapnet._data.messages import in_rows
from leapnet._data.outcomes import SurvivalOutcome, read_survival, read_times
from leapnet._data.targets import read_real_targets
from leapnet._typing import Floats


def read_outcome(
    y: Any, sample_weight: Any = None, subject: Any = None, **predictions: Any
) -> SurvivalOutcome:
    """Read ``y``, unless an estimator has already, and check that the predictions line up."""
    check_aligned(y=y, sample_weight=sample_weight, subject=subject, **predictions)
    if not isinstance(y, SurvivalOutcome):
        y = read_survival(y=y, sample_weight=sample_weight, subject=subject)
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


def read_curves(survival: Any, times: Any) -> tuple[Floats, Floats]:
    """Return survival probabilities as (rows, times), and the times in the order given."""
    times = read_times(times)
    curves, _, _ = read_real_targets(survival, role="survival")
    if curves.shape[1] != len(times):
        raise ValueError(
            f"survival has {curves.shape[1]} columns for {len(times)} times. It must be "
            "(rows, times), as from predict_survival(X, times)."
        )
    # Averages of probabilities in float32 can round to just outside the range.
    if (outside := (np.abs(curves - 0.5) > 0.5 + 1e-6).any(axis=1)).any():
        raise ValueError(
            f"survival is outside [0, 1] {in_rows(outside)}. Pass probabilities, as from "
            "predict_survival(X, times), not risks."
        )
    return curves, times


def read_reference(outcome: SurvivalOutcome, y_train: Any, train_weight: Any) -> SurvivalOutcome:
    """Return the outcomes from which censoring is estimated."""
    if y_train is not None:
        return read_outcome(y_train, train_weight)
    if train_weight is not None:
        raise ValueError("train_weight weighs y_train, which is not given; use sample_weight.")
    return outcome
