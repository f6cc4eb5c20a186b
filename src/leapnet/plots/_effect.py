"""One column's effect on the hazard: over its values, over time, or by group."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._additive.formula.syntax import nearest
from leapnet._data.labels import label_text
from leapnet._data.messages import listing
from leapnet._options import check_choice
from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.reporting.view import ColumnEffect, SurvivalView
from leapnet._typing import Floats
from leapnet.plots._canvas import (
    BAND,
    GUIDE,
    add_legend,
    axes_or_new,
    draw_rug,
    evenly,
    literal,
    mark_extrapolation,
    mean_and_ends,
    percent,
    require_fitted,
    steps_from,
    wrapped,
)
from leapnet.plots._forest import draw_forest, ratios_of, tick_ratios
from leapnet.plots._values import column_name, read_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES, _MOST_LABELS, _MOST_BARS = 10, 60, 200


def effect(
    model: SurvivalNetwork,
    column: Any,
    *,
    over: str | None = None,
    reference: Any = None,
    values: Any = None,
    cause: Any = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a column's hazard ratio over its values or over time, or the effects of its groups.

    All the column's terms count. Its interactions are averaged, on the log scale, over the
    training rows, or 1,000 of them. With several units the other inputs are at their means, and
    values are compared at the median event time. A column in both ``s`` and ``tv`` gets its curve
    averaged over time, with thin lines for an early and a late time. Groups are compared with a
    typical one. The model keeps no values of a column that is only in interactions, and refuses it.

    Parameters
    ----------
    model : SurvivalNetwork
        Point estimates get no bands.
    column : str, or int for an array
        An input, a column of groups, or a group term such as ``"(0 + x | g)"``.
    over : {"values", "time"}, optional
        By default time, for an effect that changes with time and has no smooth.
    reference : optional
        The value with a ratio of 1: by default the median, the lower of two numbers, or the
        reference level.
    values : array-like, optional
        Those to compare with it. By default all levels; of numbers, the central 99%, or over time
        the quartiles.
    cause : optional
        With competing risks, the one whose hazard is meant.
    prob : float
        The probability inside the bands.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        Of more than 200 groups or levels, 200 of evenly spaced ranks are drawn.
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    if over is not None:
        check_choice("over", over, ("values", "time"))
    view = model._view()
    index = view.cause_index(cause) if view.causes or cause is not None else 0
    name = column_name(column, view.design.columns)
    ratio = "hazard ratio" + f" for {cause}" * (cause is not None)
    band = prob if view.has_draws else None
    if (term := _group_term(view, name)) is not None:
        if over == "time" or reference is not None or values is not None:
            raise ValueError(
                "Groups are compared with a typical one, at all times alike. Leave "
                "out over, reference and values."
            )
        return _of_groups(view, term, index, ratio, band, ax)

    own = view.column(name)
    over = over or ("time" if own.is_varying and not own.is_smooth else "values")
    values, base, is_curve = _read_values(own, values, reference, over)
    ratio += f" against {name}={_label(own, base)}"
    if own.partners:
        partners = ", ".join(own.partners) if len(own.partners) < 4 else "the other inputs"
        ratio += f", averaged over {partners}"
    if over == "time":
        return _over_time(view, own, values[values != base], base, index, ratio, band, ax)

    times = view.follow_up.event_quantiles([0.5]) if view.n_hidden > 1 else None
    if own.is_varying:
        ratio += ", time average" if times is None else f", at time {times[0]:.4g}"
    logs = mean_and_ends(own.log_ratios(view.draws, values, base, times, index)[:, 0], band)
    if not is_curve:
        labels = [_label(own, value) for value in values]
        return _of_levels(labels, logs, len(values), name, ratio, band, ax)
    ax = axes_or_new(ax)
    color = _draw_band(ax, values, logs, None)
    if own.is_varying:
        times = view.follow_up.event_quantiles([0.1, 0.9])
        lines = ratios_of(own.log_ratios(view.draws, values, base, times, index).mean(axis=-1)).T
        for time, line, style in zip(times, lines, ("--", "-."), strict=False):
            ax.plot(values, line, style, color=color, linewidth=1, label=f"at time {time:.4g}")
    draw_rug(ax, own.observed, values)
    ax.set(xscale="log" if own.is_log else "linear")
    if own.is_log:
        tick_ratios(ax.xaxis)
    return _finish(ax, wrapped(name, 70), ratio, band)


def _label(column: ColumnEffect, value: float) -> str:
    return f"{value:.6g}" if column.levels is None else column.levels[int(value)]


def _group_term(view: SurvivalView, name: str) -> int | None:
    """Return the position of the group term that is meant, or None for an input."""
    design = view.design
    inputs = dict.fromkeys(column for term in design.linear.terms for column in term.variables)
    if name in inputs:
        return None
    for k, term in sorted(enumerate(design.groups), key=lambda pair: pair[1].slope is not None):
        spellings = (term.column, term.slope or term.label, term.label, term.name)
        if name.replace(" ", "") in [spelling.replace(" ", "") for spelling in spellings]:
            return k
    if any(term.slot == "stratum" and name in term.variables for term in design.terms):
        raise ValueError(f"Strata of {name!r} have no hazard ratio. See plots.baseline_hazard.")
    if name in design.columns:
        raise ValueError(f"{name!r} is an offset, whose effect is fixed and not estimated.")
    offered = [*inputs, *(term.name for term in design.groups)]
    near = nearest(name, offered)
    raise ValueError(
        f"The model has no effect of {name!r}. {f'Did you mean {near!r}? ' if near else ''}"
        f"It has {listing(offered, 12) or 'none'}."
    )


def _read_values(
    column: ColumnEffect, values: Any, reference: Any, over: str
) -> tuple[Floats, float, bool]:
    """Return the values, the reference, and whether the column is continuous."""
    default, is_curve = column.grid, column.is_curve
    if len(default) < 2:
        raise ValueError(f"{column.name!r} has one value in the training rows, so no effect.")
    base = column.marks[0] if is_curve else default[0]
    if is_curve and over == "time":
        default = column.marks[1:3] if np.ptp(column.marks[1:3]) else default[[0, -1]]
    read = partial(read_values, name=column.name, levels=column.levels, positive=column.is_log)
    if reference is not None:
        if np.ndim(reference):
            raise ValueError(f"reference must be one value of {column.name!r}.")
        base = read(reference, "reference")[0]
    if values is not None:
        chosen = np.unique(read(values, "values"))
        return chosen, base, is_curve and len(chosen) > 1
    is_inside = is_curve and over == "values" and default[0] < base < default[-1]
    return np.union1d(default, [base] * bool(is_inside)), base, is_curve


def _over_time(
    view: SurvivalView,
    column: ColumnEffect,
    values: Floats,
    reference: float,
    cause: int,
    ratio: str,
    prob: float | None,
    ax: "Axes | None",
) -> "Axes":
    if not 0 < len(values) <= _MOST_LINES:
        raise ValueError(
            f"Over time, 1 to {_MOST_LINES} values besides the reference can be drawn, not "
            f"{len(values)}. Choose them with values=, or pass over='values'."
        )
    x, intervals = steps_from(view.edges, view.follow_up.first_entries.min())
    draws = column.log_ratios(view.draws, values, reference, view.edges[1:], cause)
    ax = axes_or_new(ax)
    for value, own in zip(values, draws, strict=True):
        label = wrapped(f"{column.name}={_label(column, value)}")
        _draw_band(ax, x, mean_and_ends(own, prob)[:, intervals], label)
    mark_extrapolation(ax, view.follow_up.last_time, x[-1])
    return _finish(ax, literal(view.time_column), ratio, prob)


def _of_groups(
    view: SurvivalView, k: int, cause: int, ratio: str, prob: float | None, ax: "Axes | None"
) -> "Axes":
    term, (estimates, index) = view.design.groups[k], view.group_effects(k, cause)
    shown = np.argsort(estimates, kind="stable")[evenly(len(index), _MOST_BARS)]
    draws = view.draws.weights[..., index[shown]].reshape(-1, len(shown)).T / term.scale
    ratio += f" per unit of {term.slope}" * (term.slope is not None) + " against a typical group"
    labels = [label_text(level) for level in term.levels[shown]]
    logs = mean_and_ends(draws, prob)
    order = np.argsort(logs[0], kind="stable")
    labels = [labels[position] for position in order]
    return _of_levels(labels, logs[:, order], len(index), term.column, ratio, prob, ax)


def _of_levels(
    labels: list[str],
    logs: Floats,
    total: int,
    name: str,
    ratio: str,
    prob: float | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw a bar for each label; too many to name are sorted, and stand for ``total`` in all."""
    if total <= _MOST_LABELS:
        ax = axes_or_new(ax, max(total, 4) + 1, labels=labels)
        draw_forest(ax, labels, ratios_of(logs))
    else:
        ratios = ratios_of(logs[:, np.argsort(logs[0])[evenly(len(labels), _MOST_BARS)]])
        ranks = 1 + evenly(total, _MOST_BARS)
        ax = axes_or_new(ax)
        color = ax.plot(ratios[0], ranks, "o", markersize=2)[0].get_color()
        if prob is not None:
            ax.hlines(ranks, ratios[1], ratios[2], color=color, alpha=0.25)
        name = f"rank of {name}" + f" ({len(ranks)} of {total:,} drawn)" * (len(ranks) < total)
    ax.axvline(1, **GUIDE)
    ratio += "" if prob is None else f", {percent(prob)} interval"
    ax.set(xscale="log", xlabel=wrapped(ratio, 60), ylabel=wrapped(name))
    tick_ratios(ax.xaxis)
    return ax


def _draw_band(ax: "Axes", x: Floats, logs: Floats, label: str | None) -> Any:
    ratios = ratios_of(logs)
    color = ax.plot(x, ratios[0], label=label)[0].get_color()
    if len(ratios) > 1:
        ax.fill_between(x, ratios[1], ratios[2], color=color, **BAND)
    return color


def _finish(ax: "Axes", xlabel: str, ratio: str, prob: float | None) -> "Axes":
    ax.axhline(1, **GUIDE)
    ratio += "" if prob is None else f", {percent(prob)} band"
    ax.set(xlabel=xlabel, ylabel=wrapped(ratio, 45), yscale="log")
    tick_ratios(ax.yaxis)
    add_legend(ax)
    return ax
