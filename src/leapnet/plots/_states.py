"""The probabilities of several states, stacked."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.outcomes import read_time
from leapnet._survival.estimator import SurvivalNetwork
from leapnet.plots._canvas import axes_or_new, literal, mark_extrapolation, require_fitted, wrapped
from leapnet.plots._observed import observed_states
from leapnet.plots._survival import time_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWS = 400


def states(
    model: SurvivalNetwork,
    X: Any,
    *,
    start: Any = None,
    given: Any = None,
    times: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Stack the mean probabilities of the states over time, under Aalen and Johansen's estimate.

    Parameters
    ----------
    model : SurvivalNetwork
        Fitted with ``state``.
    X : data frame or array of shape (rows, inputs)
        If it has the columns that ``fit`` named, dashed lines show its Aalen-Johansen estimate,
        and the model's mean is over the subjects who are in ``start`` at some time after ``given``.
    start, given : optional
        The state to start from and the one time, as in ``predict_states``.
    times : array-like, optional
        Where the curves are evaluated; by default up to the last training time.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    view = model._view()
    place, graph = view.start_index(start), view.states
    assert graph is not None
    if not len(rows := view.rows(X)):
        raise ValueError("X has no rows to draw.")
    since = 0.0 if given is None else read_time(given, "given", view.in_days)
    grid = time_grid(view, times, since := max(since, view.origins(rows).max()))
    (is_shown, weight), label = view.subjects(X, rows), graph.labels[place]
    if (outcome := view.outcome(X, None) if view.has_outcome(X) else None) is not None:
        subject = np.arange(len(rows)) if outcome.subject is None else outcome.subject
        is_shown &= np.isin(subject, subject[(outcome.state == place) & (outcome.exit > since)])
    if not weight[is_shown].any():
        raise ValueError(f"Nobody in X is in {label!r} after {since:.6g}.")
    chances = view.mean_states(rows.take(is_shown), weight[is_shown], grid, place, since, _DRAWS)

    ax = axes_or_new(ax, wider=1.0)
    ax.stackplot(grid, chances.T, labels=[wrapped(str(s), 20) for s in graph.labels], alpha=0.6)
    if outcome is not None:
        x, observed = observed_states(outcome, graph, place, since, grid[-1])
        lines = ax.step(x, observed.cumsum(axis=1)[:, :-1], "k--", where="post", linewidth=0.9)
        lines[0].set_label("Aalen-Johansen")
    ax.set(xlim=(grid[0], grid[-1] if len(grid) > 1 else None), ylim=(0, 1))
    mark_extrapolation(ax, view.follow_up.last_time, grid[-1])
    ylabel = wrapped(f"probability of each state, from {label} at {since:.6g}", 50)
    ax.set(xlabel=literal(view.time_column), ylabel=ylabel)
    ax.legend(frameon=False, reverse=True, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
