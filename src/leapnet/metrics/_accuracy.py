"""How close predicted survival probabilities come to what happened."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtri

from leapnet._data.messages import in_rows, warn
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome, read_time, read_times
from leapnet._typing import Floats
from leapnet.metrics._arguments import read_curves, read_outcome, read_reference
from leapnet.metrics._risk_sets import observation_probability, risk_table


def brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    y_train: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    left_limit: bool = False,
) -> Floats:
    """Mean squared error of survival probabilities, weighted to make up for censoring.

    Parameters
    ----------
    y : structured array of shape (rows,)
        Outcomes, from :func:`leapnet.survival_target`, followed from time 0.
    survival : array-like of shape (rows, times)
        Predicted survival probabilities.
    times : float or array-like of shape (times,)
        The times of the columns, in any order.
    sample_weight : array-like of shape (rows,), optional
        Frequency weights.
    y_train, train_weight, left_limit
        How censoring is estimated, as in :func:`uno_concordance`.

    Returns
    -------
    ndarray of shape (times,)
        0 is perfect; predicting one half for everyone scores 0.25.
    """
    outcome = read_outcome(y, sample_weight, survival=survival)
    reference = read_reference(outcome, y_train, train_weight)
    _refuse_late_entry(outcome, "y")
    _refuse_late_entry(reference, "y_train")
    curves, times = read_curves(survival, times)
    share = outcome.weight / outcome.weight.sum()
    last = outcome.exit[share > 0].max()
    if times.max() >= last and not outcome.event[(share > 0) & (outcome.exit == last)].all():
        warn(
            f"Nobody in y is followed past {last:g}, so the Brier score from then on leaves out "
            "the survivors and is too low. Use earlier times."
        )
    cases = outcome.event & (outcome.exit <= times.max()) & (share > 0)
    case_share = np.zeros(len(outcome))
    observed = observation_probability(reference, outcome.exit[cases], left_limit)
    case_share[cases] = share[cases] / observed
    has_ended = outcome.exit[:, None] <= times
    of_cases = case_share @ (has_ended * curves**2)
    of_survivors = share @ (~has_ended * (1 - curves) ** 2)
    return of_cases + of_survivors / observation_probability(reference, times)


def integrated_brier_score(
    y: Any,
    survival: Any,
    times: Any,
    *,
    y_train: Any = None,
    sample_weight: Any = None,
    train_weight: Any = None,
    left_limit: bool = False,
) -> float:
    """Average the Brier score from the first of ``times`` to the last, by the trapezoid rule.

    Parameters
    ----------
    y, survival, times, y_train, sample_weight, train_weight, left_limit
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
        left_limit=left_limit,
    )
    order = np.argsort(times)
    return float(np.trapezoid(scores[order], times[order]) / np.ptp(times))


@dataclass(frozen=True, eq=False)
class Calibration:
    """Predicted against observed survival at one time, in groups of rising prediction.

    Attributes
    ----------
    time : float
        The time of the predictions.
    predicted, observed : ndarray of shape (groups,)
        The mean prediction and the Kaplan-Meier estimate.
    lower, upper : ndarray of shape (groups,)
        Greenwood's interval for ``observed``, on the log-log scale; an exact binomial bound
        where ``observed`` is 0 or 1.
    size : ndarray of shape (groups,)
        The number of rows, or their weight.
    """

    time: float
    predicted: Floats
    observed: Floats
    lower: Floats
    upper: Floats
    size: Floats

    @property
    def error(self) -> float:
        """The mean absolute gap between predicted and observed, weighted by size."""
        return float(np.average(np.abs(self.predicted - self.observed), weights=self.size))


def calibration(
    y: Any,
    survival: Any,
    time: Any,
    *,
    n_bins: int = 10,
    prob: float = 0.95,
    sample_weight: Any = None,
) -> Calibration:
    """Compare predicted survival at one time with Kaplan-Meier estimates in groups of rows.

    Parameters
    ----------
    y : structured array of shape (rows,)
        Outcomes, from :func:`leapnet.survival_target`; entry times are respected.
    survival : array-like of shape (rows,) or (rows, 1)
        Predicted probabilities of surviving past ``time``.
    time : float
        The time of the predictions.
    n_bins : int, default 10
        The number of equally large groups; fewer result if predictions are tied.
    prob : float, default 0.95
        The coverage of the intervals.
    sample_weight : array-like of shape (rows,), optional
        Frequency weights.

    Returns
    -------
    Calibration
    """
    if not isinstance(n_bins, Integral) or n_bins < 1:
        raise ValueError(f"n_bins must be a positive integer, not {n_bins!r}.")
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    outcome = read_outcome(y, sample_weight, survival=survival)
    time = read_time(time, "time")
    counted = outcome.weight > 0
    predicted, outcome = read_curves(survival, time)[0][counted, 0], outcome.take(counted)
    cuts = weighted_quantiles(predicted, outcome.weight, np.arange(1, n_bins) / n_bins)
    bins = np.searchsorted(cuts, predicted)
    table, n_short = [], 0
    for rows in (bins == label for label in np.unique(bins)):
        group = outcome.take(rows)
        observed, lower, upper = _kaplan_meier(group, time, prob)
        n_short += int(observed > 0 and group.exit.max() < time)
        mean = np.average(predicted[rows], weights=group.weight)
        table.append((mean, observed, lower, upper, group.weight.sum()))
    if n_short:
        warn(
            f"Follow-up ends before time {time:g} in {n_short} of {len(table)} groups, whose last "
            "Kaplan-Meier estimate is carried forward. Use an earlier time or fewer bins."
        )
    return Calibration(time, *np.array(table).T)


def _kaplan_meier(outcome: SurvivalOutcome, time: float, prob: float) -> tuple[float, float, float]:
    event_times, events, rest = risk_table(outcome)
    events, rest = events[event_times <= time], rest[event_times <= time]
    tail = (1 - prob) / 2
    if not len(events):
        n_survivors = outcome.weight[outcome.exit >= time].sum()
        return 1.0, tail ** (1 / n_survivors) if n_survivors else 0.0, 1.0
    if not rest.all():
        return 0.0, 0.0, 1 - tail ** (1 / events.sum())
    log_survival = -np.log1p(events / rest).sum()
    spread = ndtri(tail) * np.sqrt(np.sum(events / (rest * (rest + events)))) / log_survival
    with np.errstate(over="ignore"):
        estimate, lower, upper = np.exp(log_survival * np.exp([0, spread, -spread]))
    return estimate, lower, upper


def _refuse_late_entry(outcome: SurvivalOutcome, role: str) -> None:
    if outcome.entry is not None and (late := (outcome.entry > 0) & (outcome.weight > 0)).any():
        raise ValueError(
            f"The Brier score needs rows followed from time 0, but {role} enters later "
            f"{in_rows(late)}. Use concordance, calibration or predictive_log_likelihood."
        )
