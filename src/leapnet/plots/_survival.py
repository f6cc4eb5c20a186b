"""Survival and incidence curves, over what was observed."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.outcomes import SurvivalOutcome, read_time, read_times
from leapnet._data.targets import read_groups
from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.reporting.view import SurvivalView
from leapnet._typing import Booleans, Floats
from leapnet.plots import _observed
from leapnet.plots._canvas import (
    BAND,
    add_legend,
    axes_or_new,
    literal,
    mark_extrapolation,
    percent,
    require_fitted,
    wrapped,
)
from leapnet.plots._margins import add_rows_below

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GROUPS = 20
# A curve costs rows x times x draws, and this many draws place a band to a line's width.
_CURVE_DRAWS = 400
_OBSERVED: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
_NO_ESTIMATE = "no Kaplan-Meier: interval\ncensoring with late entry"


def survival_curves(
    model: SurvivalNetwork,
    X: Any,
    y: Any = None,
    *,
    by: Any = None,
    times: Any = None,
    prob: float = 0.9,
    given: Any = None,
    at_risk: Any = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean survival curve of groups of rows, with credible bands, over Kaplan-Meier.

    A band is the doubt about the group's mean, from 400 or more evenly spaced draws, and not the
    spread between patients. Start/stop rows count once for each subject. Inputs are taken to stay
    fixed, so subjects whose inputs change are refused.

    With competing risks it is event-free survival. Interval-censored rows get Turnbull's estimate
    in place of Kaplan-Meier's, or none if they also enter late. It slopes across the intervals
    inside which it is not defined, and the numbers at risk are of rows known to be event-free.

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
        Where the curves are evaluated; by default from the first entry to the last training time.
        Later times are marked as extrapolation.
    prob : float
        The probability inside the bands.
    given : float, optional
        Start the model's curves and the observed ones from survival to this time. It is at least
        the first entry at fit; with strata, the latest of those among a group's rows.
    at_risk : bool or array-like
        Write the numbers at risk under the ticks, or at these times. They need the outcomes, and
        count rows by weight.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    view = model._view()
    name = "event-free survival" if view.causes else "survival probability"
    ax = _draw_curves(view, X, y, by, times, prob, given, at_risk, ax, name, None)
    ax.set_ylim(0, 1.02)
    return ax


def incidence(
    model: SurvivalNetwork,
    X: Any,
    y: Any = None,
    *,
    cause: Any = None,
    by: Any = None,
    times: Any = None,
    prob: float = 0.9,
    given: Any = None,
    at_risk: Any = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean cumulative incidence of groups of rows, with bands, over Aalen-Johansen.

    Parameters
    ----------
    model : SurvivalNetwork
        With one kind of event, the incidence is one minus survival.
    X, y, by, times, prob, given, at_risk, ax
        As in :func:`survival_curves`.
    cause : optional
        One of the ``causes`` of ``fit``; by default each gets a curve.

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    view, name = model._view(), "cumulative incidence"
    causes: list[int | None] = [*range(len(view.causes))] or [None]
    if cause is not None:
        causes, name = [view.cause_index(cause)], f"{name} of {cause}"
    ax = _draw_curves(view, X, y, by, times, prob, given, at_risk, ax, name, causes)
    ax.set_ylim(0, min(1.1 * ax.dataLim.y1, 1.02) if ax.dataLim.y1 > 0 else 1.02)
    return ax


def _draw_curves(
    view: SurvivalView,
    X: Any,
    y: Any,
    by: Any,
    times: Any,
    prob: float,
    given: Any,
    at_risk: Any,
    ax: "Axes | None",
    quantity: str,
    causes: list[int | None] | None,
) -> "Axes":
    """Draw survival, or the incidence of each of ``causes``, where None is any event."""
    check_prob(prob)
    if not len(inputs := view.rows(X)):
        raise ValueError("X has no rows to draw.")
    outcome = view.outcome(X, y) if y is not None or view.has_outcome(X) else None
    is_first, weight = view.subjects(X, inputs)
    weight = weight if outcome is None else outcome.weight
    groups = _read_by(by, X, weight)
    landmark = 0 if given is None else read_time(given, "given", view.in_days)
    origins = np.maximum(view.origins(inputs), landmark)
    starts = [float(origins[rows].max()) for _, rows in groups]
    grids = [time_grid(view, times, start) for start in starts]
    marks = (
        None
        if isinstance(at_risk, bool | np.bool_)
        else read_times(at_risk, "at_risk", view.in_days)
    )
    estimate = _estimate_name(outcome, causes)

    is_counted = outcome is not None and (marks is not None or at_risk)
    ax = axes_or_new(ax, taller=0.16 * (len(groups) + 1) * is_counted)
    colors, drawn = [], causes or [None]
    for (level, rows), start, grid in zip(groups, starts, grids, strict=True):
        if not (firsts := rows & is_first).any():
            raise ValueError(f"No subject begins in the group {level}. Group by a fixed column.")
        some = inputs.take(firsts)
        for cause in drawn:
            names = [] if by is None else [level]
            names += [view.causes[cause]] if cause is not None and len(drawn) > 1 else []
            curves = view.mean_curves(some, weight[firsts], grid, start, cause, _CURVE_DRAWS)
            curves = 1 - curves if causes == [None] else curves
            label = wrapped(", ".join(names) or "model")
            color = ax.plot(grid, curves.mean(axis=1), label=label)[0].get_color()
            if view.has_draws:
                ends = np.quantile(curves, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
                ax.fill_between(grid, *ends, color=color, **BAND)
            if outcome is not None and estimate != _NO_ESTIMATE:
                own, window = outcome.take(rows), (start, grid[0], grid[-1])
                if outcome.upper is None:
                    x, risk = _observed.observed_incidence(own, cause, *window)
                else:
                    x, risk = _observed.turnbull_incidence(own, *window)
                steps = "steps-post" if outcome.upper is None else "default"
                ax.plot(x, risk if causes else 1 - risk, color=color, drawstyle=steps, **_OBSERVED)
        colors.append(color if len(drawn) == 1 else None)

    if estimate and estimate not in ax.get_legend_handles_labels()[1]:
        color = "none" if estimate == _NO_ESTIMATE else "0.3"
        ax.plot([], [], color=color, label=estimate, **_OBSERVED)
    mark_extrapolation(ax, view.follow_up.last_time, max(grid[-1] for grid in grids))
    quantity += f", {percent(prob)} band" * view.has_draws
    ax.set(xlabel=literal(view.time_column), ylabel=wrapped(quantity, 45))
    if max(starts) > 0:
        landmarks = "each curve's start" if np.ptp(starts) else f"{starts[0]:.6g}"
        ax.set_ylabel(f"{ax.get_ylabel()}\ngiven survival to {landmarks}")
    add_legend(ax)
    if outcome is not None and is_counted:
        marks = _set_ticks(ax, marks, min(grid[0] for grid in grids))
        table = [
            (level, color, _observed.at_risk(outcome.take(rows), marks))
            for (level, rows), color in zip(groups, colors, strict=True)
        ]
        heading = "at risk" if outcome.upper is None else "known to be event-free"
        add_rows_below(ax, heading + ", weighted" * bool((weight != 1).any()), marks, table)
    return ax


def _read_by(by: Any, X: Any, weight: Floats) -> list[tuple[str, Booleans]]:
    if by is None:
        return [("", np.ones(len(weight), dtype=bool))]
    codes, levels = read_groups(by, "by", X, weight)
    if len(levels) > _MOST_GROUPS:
        raise ValueError(
            f"by makes {len(levels)} groups, and at most {_MOST_GROUPS} can be drawn. Cut a "
            "number into ranges first, as with pandas.qcut."
        )
    prefix = f"{by}=" if isinstance(by, str) else ""
    return [(f"{prefix}{level}", codes == number) for number, level in enumerate(levels)]


def time_grid(view: SurvivalView, times: Any, start: float) -> Floats:
    """Return the times from ``start``."""
    grid = view.follow_up.grid() if times is None else read_times(times, in_days=view.in_days)
    if not (grid >= start).any():
        raise ValueError(f"The curves start at {start:.6g}. Pass times= that reach past it.")
    return np.unique(np.maximum(grid, start))


def _estimate_name(outcome: SurvivalOutcome | None, causes: list[int | None] | None) -> str:
    if outcome is None:
        return ""
    if outcome.upper is not None:
        is_late = outcome.entry is not None and np.ptp(outcome.entry) > 0
        return _NO_ESTIMATE if is_late else "Turnbull (interval-censored)"
    if causes is None:
        return "Kaplan-Meier"
    return "1 - Kaplan-Meier" if causes == [None] else "Aalen-Johansen"


def _set_ticks(ax: "Axes", times: Floats | None, start: float) -> Floats:
    """Put the ticks at some times, or at round ones that no resizing moves, and return them."""
    from matplotlib import ticker

    if times is not None:
        ax.set_xticks(times)
        return times
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10]))
    ticks = ax.get_xticks()
    return ticks[(start <= ticks) & (ticks <= ax.get_xlim()[1])]
