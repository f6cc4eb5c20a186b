"""Predicted probabilities against observed frequencies."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv

from leapnet import metrics
from leapnet._data.columns import check_aligned
from leapnet._data.outcomes import read_time
from leapnet._data.targets import match_classes, single_target
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.classifier import NetworkClassifier
from leapnet._network.regressor import NetworkRegressor
from leapnet._options import check_count
from leapnet._regression.estimator import Regression
from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._typing import Booleans, Floats
from leapnet.plots._canvas import GUIDE, add_legend, axes_or_new, literal, require_fitted, wrapped
from leapnet.plots._regression import offset_option, real_targets

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The labels of both axes, and for each series its name and its rows: predicted, observed, and the
# lower and upper ends of an interval on the observed.
_Table = tuple[str, str, dict[str, Floats]]
_COUNT_DRAWS = 25  # of each chain; the error is then a tenth of that of the observed share


def calibration(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    time: Any = None,
    n_bins: int = 10,
    prob: float = 0.95,
    label: str | None = None,
    cause: Any = None,
    given: Any = None,
    slope: bool = True,
    offset: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw what was observed against what the model predicted. Use held-out rows.

    A survival model is compared with Kaplan-Meier, and a classifier with each class's frequency,
    in equally large groups of rising prediction. For a regressor, it is the share of the targets
    inside its predictive intervals, against the probability that the model gives them, which for
    counts exceeds the nominal one. The error bars are Greenwood's for survival, and otherwise
    Clopper and Pearson's. Interval-censored rows are refused.

    Parameters
    ----------
    model : SurvivalNetwork, Regression, NetworkClassifier, NetworkRegressor or MultitaskRegressor
    X : data frame or array of shape (rows, inputs)
        For a multitask model, with the column of tasks that ``fit`` named.
    y : array-like
        The outcomes. By default the columns of ``X`` that ``fit`` or the formula named.
    time : float, optional
        The time of the survival probabilities; by default the median training event time.
    n_bins : int
        The number of groups, or of predictive intervals.
    prob : float
        The coverage of the error bars on what was observed.
    label : str, optional
        For the legend, when several models share the Axes.
    cause : optional
        Compare this competing risk's incidence with the Aalen-Johansen estimate.
    given : float, optional
        Condition both predictions and observations on survival to this time. It is at least the
        first entry at fit, in every stratum; by default, the first entry of these rows too.
    slope : bool
        Write a survival model's calibration slope in a corner.
    offset : array-like, float or column name, optional
        For counts, as in ``predict``.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    kinds = (SurvivalNetwork, Regression, NetworkClassifier, NetworkRegressor, MultitaskRegressor)
    require_fitted(model, kinds, "a survival network, a classifier or a regressor")
    check_prob(prob)
    check_count("n_bins", n_bins)
    check_aligned(X=X, y=y)
    options, fitted_slope = {"time": time, "cause": cause, "given": given}, np.nan
    shift = offset_option(model, offset)
    if isinstance(model, SurvivalNetwork):
        (xlabel, ylabel, series), fitted_slope = _of_survival(model, X, y, n_bins, prob, **options)
    elif unused := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"{unused[0]} applies to survival models, not to {type(model).__name__}.")
    elif isinstance(model, NetworkClassifier):
        codes = match_classes(single_target(y, X), model.classes_)
        xlabel, ylabel, series = _of_classes(model, X, codes, np.ones(len(codes)), n_bins, prob)
    elif isinstance(model, Regression):
        xlabel, ylabel, series = _of_regression(model, X, y, n_bins, prob)
    else:
        targets, names = real_targets(model, X, y)
        observed = targets, np.ones(len(targets)), names, _new_counts(model, X, shift)
        xlabel, ylabel, series = _of_intervals(model, X, *observed, n_bins, prob, shift)

    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    for name, (predicted, observed, lower, upper) in series.items():
        text = literal(", ".join(filter(None, [label, name if len(series) > 1 else None])))
        (line,) = ax.plot(predicted, observed, "o-", markersize=4, linewidth=1, label=text)
        ax.vlines(predicted, lower, upper, color=line.get_color(), alpha=0.5)
    if slope and np.isfinite(fitted_slope):
        rise = 8 + 14 * sum(text.get_gid() == "slope" for text in ax.texts)
        place: Any = (1, 0), (-8, rise), "axes fraction", "offset points"
        ax.annotate(
            f"slope {fitted_slope:.2f}", *place, ha="right", color=line.get_color(), gid="slope"
        )
    top = 1.0
    if cause is not None:  # An incidence is often small. Earlier models' bars must stay in view.
        bars = [bar for c in ax.collections for bar in getattr(c, "get_segments", list)()]
        top = min(1.05 * float(np.max(bars)), top) or top
    limits = -0.02 * top, 1.02 * top
    ax.set(xlabel=wrapped(xlabel, 60), ylabel=ylabel, xlim=limits, ylim=limits)
    add_legend(ax)
    return ax


def _of_survival(
    model: SurvivalNetwork,
    X: Any,
    y: Any,
    n_bins: int,
    prob: float,
    time: Any,
    cause: Any,
    given: Any,
) -> tuple[_Table, float]:
    view = model._view()
    index = None if cause is None else view.cause_index(cause)
    outcome, rows = view.outcome(X, y), view.rows(X)
    if not len(rows):
        raise ValueError("X has no rows to draw.")
    if given is None:
        given = 0.0 if outcome.entry is None else outcome.entry[outcome.weight > 0].min()
    given = max(read_time(given, "given", view.in_days), view.origins(rows).max())
    if time is None:
        later = view.follow_up.event_times[view.follow_up.event_times > given]
        if not len(later):
            raise ValueError(f"Few training events follow given={given:.6g}; pass time=.")
        time = later[len(later) // 2]
    time = read_time(time, "time", view.in_days)
    predicted, name, estimate = (
        view.risks(rows, time, given, index),
        f"incidence of {cause}",
        "Aalen-Johansen",
    )
    if index is None:
        name, estimate = "event-free " * bool(view.causes) + "survival", "Kaplan-Meier"
    table = metrics.calibration(
        outcome, predicted, time, n_bins=n_bins, prob=prob, given=given, cause=index
    )
    xlabel = f"predicted {name} at time {time:.4g}" + " (extrapolated)" * (
        time > view.follow_up.last_time
    )
    xlabel += f", given survival to {given:.4g}" * bool(given)
    points = np.array([table.predicted, table.observed, table.lower, table.upper])
    return (xlabel, f"{estimate} estimate", {"": points}), table.slope


def _of_regression(model: Regression, X: Any, y: Any, n_bins: int, prob: float) -> _Table:
    view = model._view()
    targets, (values, trials) = view.targets, view.observed(X, y)
    weight = view.weights(X)
    if targets.levels is not None and not targets.has_trials:
        return _of_classes(model, X, targets.to_model(values), weight, n_bins, prob)
    sets = None if targets.is_real else view.replicates(X, y, 4 * _COUNT_DRAWS)[2][None, ..., None]
    given = {"trials": trials} if targets.has_trials else {}
    observed = values[:, None], weight, (targets.name,), sets
    return _of_intervals(model, X, *observed, n_bins, prob, given)


def _of_classes(model: Any, X: Any, codes: Any, weight: Floats, n_bins: int, prob: float) -> _Table:
    classes, probabilities, series = model.classes_, model.predict_proba(X), {}
    for code in [1] if len(classes) == 2 else range(len(classes)):
        predicted = probabilities[:, code]
        bins = np.searchsorted(np.quantile(predicted, np.arange(1, n_bins) / n_bins), predicted)
        groups = [bins == number for number in np.unique(bins[weight > 0])]
        points = [
            [np.average(predicted, weights=own), *_share(codes == code, own, prob)]
            for own in (weight * rows for rows in groups)
        ]
        series[str(classes[code])] = np.transpose(points)
    which = f" of {classes[1]}" if len(classes) == 2 else ""
    return f"predicted probability{which}", "observed frequency", series


def _of_intervals(
    model: Any,
    X: Any,
    targets: Floats,
    weight: Floats,
    names: tuple[str, ...],
    new_counts: Floats | None,
    n_bins: int,
    prob: float,
    options: dict[str, Any],
) -> _Table:
    points = []
    for level in (np.arange(n_bins) + 0.5) / n_bins:
        ends = model.predict_interval(X, level, **options)
        lower, upper = (end.reshape(targets.shape) for end in ends)
        held = np.full(len(names), level)
        if new_counts is not None:
            held = np.mean((lower <= new_counts) & (new_counts <= upper), axis=(0, 1))
            held = np.average(held, axis=0, weights=weight)
        inside = (lower <= targets) & (targets <= upper)
        points.append(
            [[p, *_share(hits, weight, prob)] for p, hits in zip(held, inside.T, strict=True)]
        )
    series = dict(zip(names, np.transpose(points, (1, 2, 0)), strict=True))
    return "probability of the predictive interval", "share of the targets inside", series


def _new_counts(model: Any, X: Any, offset: dict[str, Any]) -> Floats | None:
    """Return (chain, draw, row, target) predictive draws, if the targets are counts."""
    if not (isinstance(model, NetworkRegressor) and (view := model._view()).is_count):
        return None
    return view.new_counts(X, offset.get("offset"), _COUNT_DRAWS)


def _share(hits: Booleans, weight: Floats, prob: float) -> tuple[float, float, float]:
    """Return a frequency with Clopper and Pearson's interval; for sampling weights, on Kish's n."""
    weight = weight * weight.sum() / (weight @ weight) if (weight % 1).any() else weight
    k, n, tail = weight[hits].sum(), weight.sum(), (1 - prob) / 2
    lower = betaincinv(k, n - k + 1, tail) if k else 0.0
    upper = betaincinv(k + 1, n - k, 1 - tail) if weight[~hits].any() else 1.0
    return k / n, lower, upper
