"""Predicted against observed probabilities at one time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from leapnet._data.messages import warn
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome, read_time
from leapnet._options import check_count
from leapnet._results.summary import check_prob
from leapnet._typing import Floats
from leapnet.metrics._arguments import from_landmark, read_cause, read_curves, read_outcome
from leapnet.metrics._risk_sets import aalen_johansen, is_past_follow_up, status_weights

_MOST_BINS = 1_000_000
# The share of the time from the landmark for which a group may still be empty.
_LONGEST_WAIT = 0.1
_SMALLEST_RISK = 1e-12
_MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class Calibration:
    """Predicted against observed survival at one time, in groups of rising prediction.

    Attributes
    ----------
    time : float
        The time of the predictions.
    predicted, observed : ndarray of shape (groups,)
        The mean prediction and the Kaplan-Meier estimate; for a cause, the mean incidence and the
        Aalen-Johansen estimate. That is NaN in a group whose follow-up ends before ``time``.
    lower, upper : ndarray of shape (groups,)
        Greenwood's interval for ``observed``, on the log-log scale; an exact binomial bound
        where ``observed`` is 0 or 1.
    size : ndarray of shape (groups,)
        The number of rows, or their weight.
    slope : float
        Of the status at ``time`` on the predictions, both on the complementary log-log scale and
        weighted for censoring. 1 is right, and less means predictions that are too extreme. NaN
        if there is no estimate, as when all predictions are equal.
    """

    time: float
    predicted: Floats
    observed: Floats
    lower: Floats
    upper: Floats
    size: Floats
    slope: float = np.nan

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
    given: Any = None,
    cause: Any = None,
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
    given, cause
        As in :func:`brier_score`. If all rows enter late, ``given`` defaults to the first entry,
        with a warning.

    Returns
    -------
    Calibration
    """
    check_count("n_bins", n_bins, most=_MOST_BINS)
    check_prob(prob)
    outcome = read_cause(y, read_outcome(y, sample_weight, survival=survival), cause)
    time = read_time(time, "time")
    curves, times = read_curves(survival, time, outcome)
    outcome, counted = from_landmark(outcome, given, times)
    predicted = curves[counted, 0]
    cuts = weighted_quantiles(predicted, outcome.weight, np.arange(1, n_bins) / n_bins)
    bins = np.searchsorted(cuts, predicted)
    members = [bins == label for label in np.unique(bins)]
    groups = [outcome.take(rows) for rows in members]
    means = [np.average(predicted[rows], weights=outcome.weight[rows]) for rows in members]
    observed = np.array([_observed(group, times[0], prob, cause is None) for group in groups])
    sizes = np.array([group.weight.sum() for group in groups])
    _warn_of_gaps(groups, times[0], given)
    slope = _slope(outcome, 1 - predicted if cause is None else predicted, times[0])
    estimate, lower, upper = observed.T
    return Calibration(time, np.array(means), estimate, lower, upper, sizes, slope)


def _observed(
    group: SurvivalOutcome, time: float, prob: float, as_survival: bool
) -> tuple[float, float, float]:
    """Estimate the incidence of cause 0 with its interval, or one minus that."""
    if is_past_follow_up(group, np.array([time]))[0]:
        return np.nan, np.nan, np.nan
    times, incidence, variance = aalen_johansen(group, 0)
    step = np.searchsorted(times, time, "right")
    risk, sd = np.append(0.0, incidence)[step], np.sqrt(np.append(0.0, variance)[step])
    estimate, tail = 1 - risk if as_survival else risk, (1 - prob) / 2
    if not _SMALLEST_RISK < risk < 1 - _SMALLEST_RISK:
        is_known = (group.event & (group.exit <= time)) | ((group.exit >= time) & (risk < 0.5))
        n_known = group.weight[is_known].sum()
        bound = tail ** (1 / n_known) if n_known else 0.0
        return (1.0, bound, 1.0) if estimate > 0.5 else (0.0, 0.0, 1 - bound)
    spread = ndtri(tail) * sd / (estimate * np.log(estimate))
    with np.errstate(over="ignore"):
        lower, upper = estimate ** np.exp([spread, -spread])
    return estimate, lower, upper


def _warn_of_gaps(groups: list[SurvivalOutcome], time: float, given: Any) -> None:
    """Warn where a group's estimate does not cover the time that the predictions do."""
    if n_short := sum(is_past_follow_up(group, np.array([time]))[0] for group in groups):
        warn(
            f"Follow-up ends before time {time:g} in {n_short} of {len(groups)} groups, whose "
            "estimates are undefined (NaN). Use an earlier time or fewer bins."
        )
    firsts = np.array([0.0 if group.entry is None else group.entry.min() for group in groups])
    landmark = 0.0 if given is None else read_time(given, "given")
    if given is None and firsts.min() > 0:
        warn(
            f"Nobody in y is at risk before time {firsts.min():g}, so what is observed is "
            "conditional on surviving until then, and the predictions must be too. Choose a time "
            "by which many have entered, and pass it as given= here and to predict_survival."
        )
    elif n_late := np.count_nonzero(firsts - landmark > _LONGEST_WAIT * (time - landmark)):
        warn(
            f"In {n_late} of {len(groups)} groups nobody is at risk until well after time "
            f"{landmark:g}, so their estimates miss the early events. Pass a later given=, such "
            f"as {firsts.max():g}, here and to predict_survival, or use fewer bins."
        )


def _slope(outcome: SurvivalOutcome, risk: Floats, time: float) -> float:
    """Fit the binomial regression by Newton's method."""
    if outcome.entry is not None and outcome.entry.min() >= time:
        return np.nan
    if is_past_follow_up(outcome, times := np.array([time]))[0]:
        return np.nan
    of_cases, of_survivors = (w[:, 0] for w in status_weights(outcome, outcome, times))
    known = of_cases + of_survivors > 0
    weight, happened = (
        (of_cases + of_survivors)[known],
        ((of_cases > 0) & (outcome.cause == 0))[known],
    )
    score = np.log(-np.log1p(-np.clip(risk[known], _SMALLEST_RISK, 1 - _SMALLEST_RISK)))
    ones, zeros = score[happened], score[~happened]
    if not (len(ones) and len(zeros) and ones.min() < zeros.max() and zeros.min() < ones.max()):
        return np.nan
    design = np.column_stack([np.ones(len(score)), score - score.mean()])
    coef = np.array([np.log(-np.log1p(-np.average(happened, weights=weight))), 0.0])
    for _ in range(_MOST_STEPS):
        hazard = np.exp(np.clip(design @ coef, -30, 5))
        ratio = hazard / np.expm1(hazard)
        gradient = design.T @ (weight * np.where(happened, ratio, -hazard))
        curvature = weight * np.where(happened, ratio * (ratio + hazard - 1), hazard)
        step = np.linalg.lstsq((design.T * curvature) @ design, gradient)[0]
        size = np.sqrt(np.average((design @ step) ** 2, weights=weight))
        coef += step / max(size, 1)
        if size < 1e-10:
            return float(coef[1])
    return np.nan
