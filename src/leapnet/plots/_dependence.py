"""How a feed-forward network's predictions depend on one column."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.moments import weighted_quantiles
from leapnet._memory import row_blocks
from leapnet._network.estimator import NetworkEstimator
from leapnet._network.reporting.view import NetworkView
from leapnet._options import check_count
from leapnet._results.summary import check_prob
from leapnet._typing import Floats, Integers
from leapnet.plots._canvas import (
    BAND,
    TAIL,
    add_legend,
    axes_or_new,
    draw_rug,
    literal,
    mean_and_ends,
    percent,
    require_fitted,
    wrapped,
)
from leapnet.plots._training import TrainingTable
from leapnet.plots._values import read_values, target_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_POINTS, _MOST_LEVELS, _MOST_CLASSES = 30, 30, 10
# The rows of the average are chosen from this many times as many.
_CANDIDATES_PER_ROW = 20
_DRAWS_AT_ONCE = 1 << 22


def partial_dependence(
    model: NetworkEstimator,
    column: Any = None,
    *,
    X: Any = None,
    values: Any = None,
    target: str | int | None = None,
    prob: float = 0.9,
    n_rows: int = 100,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean prediction over the training rows, with one column set to each value in turn.

    The band is the doubt about that mean, not the spread of the targets. Where inputs are
    strongly related, the average includes combinations that no training row has.

    Parameters
    ----------
    model : NetworkRegressor, NetworkClassifier or HybridNetwork
        Point estimates get no bands. Classes are drawn as probabilities: the second of two, and
        of more than ten, the ten most probable. Counts are drawn at an offset of 0.
    column : column name or number
        Numbers give a curve, and categories or two numbers a bar each. It may be left out if the
        model has one input.
    X : data frame or array_like, optional
        Rows to average over, in place of the training rows. Without it, a model that was saved
        without its rows simulates some, with about their distributions and correlations.
    values : array-like, optional
        By default the central 99% of the training values, or the 30 commonest levels.
    target : str or int, optional
        The name or number of the target to draw, if there are several.
    prob : float
        The probability inside the bands.
    n_rows : int
        Average over at most this many training rows, which are spread evenly over the range of
        the predictions. The time is that of predicting these rows at each value.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, NetworkEstimator, "a feed-forward network")
    check_prob(prob)
    check_count("n_rows", n_rows)
    view = model._view()
    target = view.target_names[target_position(target, view.target_names)]
    training, (series, ylabel) = TrainingTable(view, X), _labels(view, target)
    name = training.find(column, "column")
    observed, levels = training.columns[name], training.levels[name]
    if values is None:
        grid = _default_grid(observed, training.weight, levels is not None)
    else:
        grid = np.unique(read_values(values, "values", name, levels))

    def draws_at(value: float, rows: Integers) -> Floats:
        """Return (series, rows, draws); a point estimate has one draw."""
        columns = {other: own[rows] for other, own in training.columns.items()}
        table = training.table(columns | {name: np.full(len(rows), value)})
        return view.means(table, target)[..., -len(series) :].T

    def blocks(n_rows: int) -> Iterator[slice]:
        return row_blocks(n_rows, view.means_per_row, size=_DRAWS_AT_ONCE)

    # A plain sample of the rows would shift the whole curve, often by more than its band.
    rows, share = _spread_evenly(training.weight, _CANDIDATES_PER_ROW * n_rows)
    if len(training.columns) == 1:
        rows, share = rows[:1], np.ones(1)
    elif len(rows) > n_rows:
        middle = training.typical()[name]
        means = [draws_at(middle, rows[some])[0].mean(axis=1) for some in blocks(len(rows))]
        order = np.argsort(np.concatenate(means), kind="stable")
        picks, share = _spread_evenly(share[order], n_rows)
        rows = rows[order[picks]]

    band = prob if view.has_draws else None
    averages = (
        sum(share[some] @ draws_at(value, rows[some]) for some in blocks(len(rows)))
        for value in grid
    )
    curves = np.stack([mean_and_ends(np.asarray(draws), band) for draws in averages], axis=-1)
    shown = np.sort(np.argsort(-curves[0].mean(axis=1), kind="stable")[:_MOST_CLASSES])

    ax = axes_or_new(ax)
    labels = [literal(series[k]) if len(shown) > 1 else None for k in shown]
    if levels is None and len(grid) > 2:
        _draw_curves(ax, grid, curves[:, shown], labels)
        draw_rug(ax, observed, grid)
    else:
        ticks = [f"{value:.6g}" if levels is None else levels[int(value)] for value in grid]
        _draw_bars(ax, ticks, curves[:, shown], labels)
    ylabel += " over simulated rows" * (X is None and not view.has_rows)
    ylabel += "" if band is None else f", {percent(band)} band"
    ax.set(xlabel=wrapped(name, 70), ylabel=wrapped(ylabel, 45))
    add_legend(ax)
    return ax


def _labels(view: NetworkView, target: str) -> tuple[list[str], str]:
    """Name the series, one for a number or for each class drawn, and the vertical axis."""
    if (classes := view.classes.get(target)) is None:
        per = " per unit of exposure" * (view.median_offset is not None)
        return [target], f"mean of {target}{per}"
    if len(classes) == 2:
        return [str(classes[1])], f"mean probability of {classes[1]}"
    return [str(label) for label in classes], "mean probability"


def _default_grid(observed: Floats, weight: Floats, is_categorical: bool) -> Floats:
    distinct, places = np.unique(observed, return_inverse=True)
    if is_categorical:
        return np.sort(distinct[np.argsort(-np.bincount(places, weight))[:_MOST_LEVELS]])
    if len(distinct) == 2:
        return distinct
    # Quantiles follow the bends where the rows are dense, and even steps fill the gaps.
    marks = weighted_quantiles(observed, weight, np.linspace(TAIL, 1 - TAIL, _N_POINTS // 2))
    ends = marks[[0, -1]] if np.ptp(marks) else distinct[[0, -1]]
    return np.union1d(marks, np.linspace(ends[0], ends[1], _N_POINTS // 2 + 2))


def _spread_evenly(weight: Floats, most: int) -> tuple[Integers, Floats]:
    """Return at most so many positions, at even steps of the summed weight, and their shares."""
    if len(weight) <= most:
        return np.arange(len(weight)), weight / weight.sum()
    steps = (np.arange(most) + 0.5) / most * weight.sum()
    picks, counts = np.unique(np.searchsorted(weight.cumsum(), steps), return_counts=True)
    return picks, counts / most


def _draw_curves(ax: "Axes", x: Floats, curves: Floats, labels: list[str | None]) -> None:
    for (mean, *ends), label in zip(curves.swapaxes(0, 1), labels, strict=True):
        color = ax.plot(x, mean, label=label)[0].get_color()
        if ends:
            ax.fill_between(x, *ends, color=color, **BAND)


def _draw_bars(ax: "Axes", ticks: list[str], curves: Floats, labels: list[str | None]) -> None:
    shifts = np.linspace(-0.3, 0.3, len(labels) + 2)[1:-1]
    for (mean, *ends), label, shift in zip(curves.swapaxes(0, 1), labels, shifts, strict=True):
        x = np.arange(len(ticks)) + shift
        color = ax.plot(x, mean, "o", markersize=5, label=label)[0].get_color()
        if ends:
            ax.vlines(x, *ends, color=color)
    is_crowded = sum(map(len, ticks)) + 2 * len(ticks) > 60
    ax.set_xticks(range(len(ticks)), map(literal, ticks), rotation=90 * is_crowded)
    ax.set_xlim(-0.5, len(ticks) - 0.5)
