"""A regression's targets beside new ones that it draws for the same rows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.labels import label_text
from leapnet._regression.estimator import Regression
from leapnet._results.summary import check_prob
from leapnet.plots._canvas import (
    add_legend,
    axes_or_new,
    literal,
    mean_and_ends,
    percent,
    require_fitted,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_SETS, _MOST_BINS = 200, 30


def predictive_check(
    model: Regression, X: Any = None, y: Any = None, *, prob: float = 0.9, ax: "Axes | None" = None
) -> "Axes":
    """Draw a histogram of the targets, with the heights that the model expects of its bars.

    Bars far outside their intervals show what the family misses, such as too many zeros or a skew.

    Parameters
    ----------
    model : Regression
    X : data frame or array_like, optional
        By default the training rows.
    y : array-like, optional
        The targets of ``X``, unless the formula has a left side.
    prob : float
        The probability inside the intervals, which come from 200 sets of new targets.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        The first and the last bar also count all that lies beyond them.
    """
    require_fitted(model, Regression, "a Regression")
    check_prob(prob)
    if X is None and y is not None:
        raise ValueError("y holds the targets of the rows of X: pass X too, or leave y out.")
    view = model._view()
    targets, (values, weight, sets) = view.targets, view.replicates(X, y, _N_SETS)
    labels = None
    if targets.levels is not None and not targets.has_trials:
        values, sets = targets.to_model(values), targets.to_model(sets)
        labels = [literal(label_text(level)) for level in targets.levels.tolist()]
        edges = np.arange(len(labels) + 1) - 0.5
    else:
        low, high = np.quantile([values, sets[0]], [0.002, 0.998], method="nearest")
        edges = np.linspace(low, high, _MOST_BINS + 1)
        if not targets.is_real:
            step = np.ceil((high - low + 1) / _MOST_BINS)
            # The least count gets a bar of its own, since too many zeros are the usual misfit.
            edges = np.append(low - 0.5, np.arange(low + 0.5, high + step, step))
    bins = np.searchsorted(edges[1:-1], np.vstack([values, sets]))
    observed, *expected = (np.bincount(own, weight, len(edges) - 1) for own in bins)
    mean, lower, upper = mean_and_ends(np.transpose(expected), prob)

    ax, middles = axes_or_new(ax), (edges[1:] + edges[:-1]) / 2
    ax.bar(middles, observed, 0.9 * np.diff(edges), color="0.8", label="observed")
    (line,) = ax.plot(middles, mean, "o", markersize=4, label=f"model, {percent(prob)} interval")
    ax.vlines(middles, lower, upper, color=line.get_color())
    if labels:
        ax.set_xticks(middles, labels)
    ax.set(xlabel=wrapped("successes" if targets.has_trials else targets.name, 70), ylabel="rows")
    add_legend(ax)
    return ax
