"""The effects of a multitask model's tasks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.messages import listing
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet.plots._canvas import GUIDE, add_legend, axes_or_new, literal, percent, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 60


def task_effects(
    model: MultitaskRegressor,
    effect: str = "(Intercept)",
    *,
    task: Any = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each task's own value of one coefficient, in order of size, with its interval.

    Parameters
    ----------
    model : MultitaskRegressor
    effect : str
        "(Intercept)", an input as ``summary()`` labels it, or a unit such as "unit0".
    task : list of labels, optional
        By default all tasks. More than 60 are not labelled.
    prob : float
        The probability inside the intervals, which come from the means and sds of
        ``model.task_weights``.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, MultitaskRegressor, "a MultitaskRegressor")
    view = model._view()
    if effect not in view.effects:
        raise ValueError(f"There is no effect {effect!r}; choose from {listing(view.effects, 12)}.")
    population = view.effects[effect]
    table = model.task_weights(task, per_input=population.per_input)
    order = np.argsort(table[effect], kind="stable")
    means, rows = table[effect][order], np.arange(len(order))
    lower, upper = view.interval(means, table[f"sd({effect})"][order], prob)

    is_labelled = len(rows) <= _MOST_LABELS
    ax = axes_or_new(ax, max(len(rows), 4) * is_labelled)
    color = ax.plot(means, rows, "o", markersize=5 if is_labelled else 2)[0].get_color()
    ax.hlines(rows, lower, upper, color=color, alpha=1.0 if is_labelled else 0.25)
    ax.axvline(population.mean, label="population", **GUIDE)
    if is_labelled:
        ax.set_yticks(rows, [literal(table.index[k]) for k in order])
    ax.set(
        xlabel=f"{literal(effect)}, {percent(prob)} interval",
        ylabel="task" if is_labelled else "rank of the task",
    )
    add_legend(ax)
    return ax
