"""Survival curves and the baseline hazard."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.columns import Table, is_table
from leapnet._data.formula import Rows
from leapnet._data.outcomes import SurvivalOutcome, read_times
from leapnet._data.targets import read_groups
from leapnet._results.summary import check_prob
from leapnet._survival.contrast import standardised
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.predict import Predictor, mean_of_draws
from leapnet._typing import Floats, Integers
from leapnet.metrics._risk_sets import risk_table
from leapnet.plots._canvas import BAND, add_legend, axes_or_new, literal, percent, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GROUPS = 20
# A curve costs rows x times x draws, and this many draws place a band to a line's width.
_CURVE_DRAWS = 400


def survival_curves(
    model: SurvivalNetwork,
    X: Any,
    y: Any = None,
    *,
    by: Any = None,
    times: Any = None,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean survival curve of groups of rows, with credible bands, over Kaplan-Meier.

    Parameters
    ----------
    model : SurvivalNetwork
        Point estimates get no bands.
    X : data frame or array of shape (rows, inputs)
    y : structured array, optional
        The outcomes, for Kaplan-Meier. By default the columns of ``X`` that ``fit`` named, if
        ``X`` has them; without outcomes only the model is drawn.
    by : column name or array of shape (rows,), optional
        Each row's group. By default all rows are one group. For a curve per patient, give each
        row its own label.
    times : array-like, optional
        Where the curves are evaluated; by default from 0 to the last training time.
    prob : float
        The probability inside the bands.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    inputs = model._fit.problem.rows(X)
    if not len(inputs):
        raise ValueError("X has no rows to draw.")
    has_outcome = y is not None or (
        is_table(X) and model._fit.problem.arguments.columns.get("time") in Table(X).names
    )
    outcome = read_outcome(model, X, y) if has_outcome else None
    weight = np.ones(len(inputs)) if outcome is None else outcome.weight
    groups: Integers
    if by is None:
        groups, labels = np.zeros(len(inputs), dtype=np.intp), ["model"]
    else:
        groups, levels = read_groups(by, "by", X, weight)
        labels = [f"{by}={level}" if isinstance(by, str) else level for level in levels]
    if len(labels) > _MOST_GROUPS:
        raise ValueError(
            f"by makes {len(labels)} groups, and at most {_MOST_GROUPS} can be drawn. Cut a "
            "number into ranges first, as with pandas.qcut."
        )
    grid = _default_times(model) if times is None else np.unique(read_times(times))

    ax = axes_or_new(ax)
    for number, label in enumerate(labels):
        rows = groups == number
        curves = _mean_curves(model, inputs.take(rows), weight[rows], grid)
        color = ax.plot(grid, curves.mean(axis=1), label=literal(label))[0].get_color()
        if model._fit.posterior is not None:
            ends = np.quantile(curves, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
            ax.fill_between(grid, *ends, color=color, **BAND)
        if outcome is not None:
            steps = _kaplan_meier(outcome.take(rows), grid[0], grid[-1])
            ax.step(*steps, where="post", color=color, linestyle="--", linewidth=1)
    if outcome is not None and "Kaplan-Meier" not in ax.get_legend_handles_labels()[1]:
        ax.plot([], [], color="0.3", linestyle="--", linewidth=1, label="Kaplan-Meier")
    band = f", {percent(prob)} band" if model._fit.posterior is not None else ""
    ax.set(xlabel=_time_name(model), ylabel=f"survival probability{band}", ylim=(0, 1.02))
    add_legend(ax)
    return ax


def baseline_hazard(
    model: SurvivalNetwork, *, prob: float = 0.9, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the hazard at the mean input, on a log scale, with a credible band.

    Parameters
    ----------
    model : SurvivalNetwork
        Point estimates get no band. A rate of zero, as maximum likelihood can give, leaves a gap.
    prob : float
        The probability inside the band.
    label : str, optional
        For the legend, when several models share the Axes.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    edges, predictor = model.edges_, model._predictor()
    mean_input = Rows.plain(np.zeros((1, model._fit.problem.model.n_inputs)))
    rates = predictor.hazard(mean_input, edges[1:], mean_of_draws)[0, :, 0]

    ax = axes_or_new(ax)
    x, heights = np.repeat(edges, 2)[1:-1], np.repeat(np.where(rates > 0, rates, np.nan), 2)
    color = ax.plot(x, heights, label=label and literal(label))[0].get_color()
    if model._fit.posterior is not None:
        ends = predictor.hazard(mean_input, edges[1:], model._interval(prob))[0]
        ax.fill_between(x, *np.repeat(ends, 2, axis=0).T, color=color, **BAND)
    band = f", {percent(prob)} band" if model._fit.posterior is not None else ""
    ax.set(xlabel=_time_name(model), ylabel=f"hazard at the mean input{band}", yscale="log")
    add_legend(ax)
    return ax


def read_outcome(model: SurvivalNetwork, X: Any, y: Any) -> SurvivalOutcome:
    """Read outcomes from ``y``, or from the columns of ``X`` that the fit named."""
    given = dict.fromkeys(("time", "event", "entry", "subject", "sample_weight"))
    return model._fit.problem.arguments.read(X, y, given, None)


def _time_name(model: SurvivalNetwork) -> str:
    return literal(model._fit.problem.arguments.columns.get("time", "time"))


def _default_times(model: SurvivalNetwork) -> Floats:
    """Return even steps, and the quantiles of the training times, where the curves bend most."""
    exits, shares = model.unique_times_, np.linspace(0, 1, 41)
    return np.union1d(shares * exits[-1], np.quantile(exits, shares))


def _mean_curves(model: SurvivalNetwork, rows: Rows, weight: Floats, times: Floats) -> Floats:
    """Return the rows' mean survival under each of some evenly spaced draws: (times, draws)."""
    draws, fitted = model._fit.draws(), model._fit.problem.model
    step = max(draws.values.shape[0] * draws.values.shape[1] // _CURVE_DRAWS, 1)
    predictor = Predictor(fitted, replace(draws, values=draws.values[:, ::step]), model._threads())
    return standardised(predictor, rows, weight, "survival", times, fitted.origins(rows))


def _kaplan_meier(outcome: SurvivalOutcome, start: float, stop: float) -> tuple[Floats, Floats]:
    """Return the corners of the estimate from ``start`` until ``stop`` or the end of follow-up."""
    event_times, events, rest = risk_table(outcome)
    survival = np.cumprod(np.append(1.0, rest / (rest + events)))
    stop = min(stop, outcome.exit.max())
    corners = np.union1d(event_times, [start, stop])
    corners = corners[(start <= corners) & (corners <= stop)]
    return corners, survival[np.searchsorted(event_times, corners, "right")]
