"""One column's effect: over its values, over time, or by group."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.formula.syntax import nearest
from leapnet._data.labels import label_text
from leapnet._data.messages import listing
from leapnet._options import check_choice
from leapnet._regression.estimator import Regression
from leapnet._regression.reporting.view import RegressionView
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
    model: SurvivalNetwork | Regression,
    column: Any,
    *,
    by: Any = None,
    over: str | None = None,
    reference: Any = None,
    values: Any = None,
    cause: Any = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a column's effect over its values or over time, or the effects of its groups.

    The effect is a hazard ratio, an odds ratio, a rate ratio or, for a real target, a difference.
    All the column's terms count. Its interactions are averaged, on the log scale, over the
    training rows, or 1,000 of them. With several units the other inputs are at their means, and
    values are compared at the median event time. A column in both ``s`` and ``tv`` gets its curve
    averaged over time, with thin lines for an early and a late time. Groups are compared with a
    typical one. The model keeps no values of a column that is only in interactions, and refuses it.

    Parameters
    ----------
    model : SurvivalNetwork or Regression
        Point estimates get no bands.
    column : str, or int for an array
        An input, a column of groups, or a group term such as ``"(0 + x | g)"``.
    by : str, or int for an array, optional
        A column that it interacts with, as in ``s(x, by=g)`` or ``x * g``. The effect is drawn
        within each of its levels or, of numbers, at their quartiles.
    over : {"values", "time"}, optional
        By default time, for an effect that changes with time and has no smooth.
    reference : optional
        The value with no effect: by default the median, the lower of two numbers, or the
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
    require_fitted(model, (SurvivalNetwork, Regression), "a SurvivalNetwork or a Regression")
    check_prob(prob)
    if isinstance(model, Regression):
        if over not in (None, "values") or cause is not None:
            raise ValueError("A regression has no time and no causes. Leave out over and cause.")
        return _of_regression(model._view(), column, by, reference, values, prob, ax)
    if over is not None:
        check_choice("over", over, ("values", "time"))
    view = model._view()
    index = view.cause_index(cause) if view.causes or cause is not None else 0
    name = column_name(column, view.design.columns)
    ratio = "hazard ratio" + f" for {cause}" * (cause is not None)
    band = prob if view.has_draws else None
    if (term := _group_term(view.design, name)) is not None:
        if over == "time" or any(given is not None for given in (by, reference, values)):
            raise ValueError(
                "Groups are compared with a typical one, at all times alike. Leave "
                "out by, over, reference and values."
            )
        return _of_groups(view, term, index, ratio, band, ax)

    own = view.column(name)
    over = over or ("time" if own.is_varying and not own.is_smooth else "values")
    values, base, is_curve = _read_values(own, values, reference, over)
    parts = _parts(view, own, by)
    ratio += _against(parts, base)
    if over == "time":
        return _over_time(view, parts, values[values != base], base, index, ratio, band, ax)

    times = view.follow_up.event_quantiles([0.5]) if view.n_hidden > 1 else None
    if own.is_varying:
        ratio += ", time average" if times is None else f", at time {times[0]:.4g}"
    logs = {
        label: mean_and_ends(view.log_ratios(part, values, base, times, index)[:, 0], band)
        for label, part in parts.items()
    }
    ax = _over_values(own, values, logs, is_curve, ratio, band, ax)
    if is_curve and own.is_varying and by is None:
        times, color = view.follow_up.event_quantiles([0.1, 0.9]), ax.lines[-1].get_color()
        lines = ratios_of(view.log_ratios(own, values, base, times, index).mean(axis=-1)).T
        for time, line, style in zip(times, lines, ("--", "-."), strict=False):
            ax.plot(values, line, style, color=color, linewidth=1, label=f"at time {time:.4g}")
    return _finish(ax, _draw_values(ax, own, values), ratio, band) if is_curve else ax


def _of_regression(
    view: RegressionView,
    column: Any,
    by: Any,
    reference: Any,
    values: Any,
    prob: float,
    ax: "Axes | None",
) -> "Axes":
    name, text, is_ratio = column_name(column, view.design.columns), view.effect_name, view.is_ratio
    if (k := _group_term(view.design, name)) is not None:
        if any(given is not None for given in (by, reference, values)):
            raise ValueError(
                "Groups are compared with a typical one: leave out by, reference, values."
            )
        term = view.design.groups[k]
        labels, draws = view.ranked_groups(term.name, partial(evenly, most=_MOST_BARS))
        text += f" per unit of {term.slope}" * (term.slope is not None) + " against a typical group"
        ends = mean_and_ends(draws, prob)
        return _of_levels(labels, ends, term.size, term.column, text, prob, ax, is_ratio)
    parts = _parts(view, own := view.column(name), by)
    values, base, is_curve = _read_values(own, values, reference, "values")
    each = {k: mean_and_ends(view.differences(x, values, base), prob) for k, x in parts.items()}
    text += _against(parts, base)
    ax = _over_values(own, values, each, is_curve, text, prob, ax, is_ratio)
    return _finish(ax, _draw_values(ax, own, values), text, prob, is_ratio) if is_curve else ax


def _parts(
    view: SurvivalView | RegressionView, column: ColumnEffect, by: Any
) -> dict[str, ColumnEffect]:
    """Return the effect within each value of ``by``, by its label; or the whole, without one."""
    if by is None:
        return {"": column}
    if (name := column_name(by, view.design.columns)) not in column.partners:
        raise ValueError(
            f"The formula has no interaction of {column.name!r} with {name!r}, so the effect is "
            f"the same throughout. Fit it with {column.name} * {name}, or s(x, by=g) for curves."
        )
    partner = view.column(name)
    values = np.unique(partner.marks[:3]) if partner.is_curve else partner.points
    if len(values) > _MOST_LINES:
        raise ValueError(f"by takes at most {_MOST_LINES} levels, and {name!r} has {len(values)}.")
    return {f"{name}={_label(partner, x)}": column.within(partner, x) for x in values}


def _over_values(
    column: ColumnEffect,
    values: Floats,
    logs: dict[str, Floats],
    is_curve: bool,
    text: str,
    prob: float | None,
    ax: "Axes | None",
    is_ratio: bool = True,
) -> "Axes":
    """Draw a band for each part of an effect, or a whole forest of its levels."""
    if not is_curve:
        labels = [_joined(_label(column, value), part) for part in logs for value in values]
        ends = np.hstack(list(logs.values()))
        return _of_levels(labels, ends, len(labels), column.name, text, prob, ax, is_ratio)
    ax = axes_or_new(ax)
    for label, own in logs.items():
        _draw_band(ax, values, own, wrapped(label) or None, is_ratio)
    return ax


def _joined(label: str, part: str) -> str:
    return f"{label}, {part}" if part else label


def _against(parts: dict[str, ColumnEffect], base: float) -> str:
    column = next(iter(parts.values()))
    partners = ", ".join(column.partners) if len(column.partners) < 4 else "the other inputs"
    averaged = f", averaged over {partners}" * bool(partners)
    return f" against {column.name}={_label(column, base)}{averaged}"


def _draw_values(ax: "Axes", column: ColumnEffect, values: Floats) -> str:
    """Mark the training values along the horizontal axis, and return its label."""
    draw_rug(ax, column.observed, values)
    ax.set(xscale="log" if column.is_log else "linear")
    if column.is_log:
        tick_ratios(ax.xaxis)
    return wrapped(column.name, 70)


def _label(column: ColumnEffect, value: float) -> str:
    return f"{value:.6g}" if column.levels is None else column.levels[int(value)]


def _group_term(design: Design, name: str) -> int | None:
    """Return the position of the group term that is meant, or None for an input."""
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
    parts: dict[str, ColumnEffect],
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
    ax = axes_or_new(ax)
    for part, column in parts.items():
        draws = view.log_ratios(column, values, reference, view.edges[1:], cause)
        for value, own in zip(values, draws, strict=True):
            label = wrapped(_joined(f"{column.name}={_label(column, value)}", part))
            _draw_band(ax, x, mean_and_ends(own, prob)[:, intervals], label)
    mark_extrapolation(ax, view.follow_up.last_time, x[-1])
    return _finish(ax, literal(view.time_column), ratio, prob)


def _of_groups(
    view: SurvivalView, k: int, cause: int, ratio: str, prob: float | None, ax: "Axes | None"
) -> "Axes":
    term, estimates = view.design.groups[k], view.group_effects(k, cause)
    shown = np.argsort(estimates, kind="stable")[evenly(term.size, _MOST_BARS)]
    draws = view.readout.read_some(term.name, view.draws, shown + cause * term.size)
    draws = draws.reshape(-1, len(shown)).T
    ratio += f" per unit of {term.slope}" * (term.slope is not None) + " against a typical group"
    labels = [label_text(level) for level in term.levels[shown]]
    logs = mean_and_ends(draws, prob)
    order = np.argsort(logs[0], kind="stable")
    labels = [labels[position] for position in order]
    return _of_levels(labels, logs[:, order], term.size, term.column, ratio, prob, ax)


def _of_levels(
    labels: list[str],
    logs: Floats,
    total: int,
    name: str,
    ratio: str,
    prob: float | None,
    ax: "Axes | None",
    is_ratio: bool = True,
) -> "Axes":
    """Draw a bar for each label; too many to name are sorted, and stand for ``total`` in all."""
    shown = ratios_of(logs) if is_ratio else logs
    if total <= _MOST_LABELS:
        ax = axes_or_new(ax, max(total, 4) + 1, labels=labels)
        draw_forest(ax, labels, shown)
    else:
        ratios = shown[:, np.argsort(logs[0])[evenly(len(labels), _MOST_BARS)]]
        ranks = 1 + evenly(total, _MOST_BARS)
        ax = axes_or_new(ax)
        color = ax.plot(ratios[0], ranks, "o", markersize=2)[0].get_color()
        if prob is not None:
            ax.hlines(ranks, ratios[1], ratios[2], color=color, alpha=0.25)
        name = f"rank of {name}" + f" ({len(ranks)} of {total:,} drawn)" * (len(ranks) < total)
    ax.axvline(int(is_ratio), **GUIDE)
    ratio += "" if prob is None else f", {percent(prob)} interval"
    ax.set(xlabel=wrapped(ratio, 60), ylabel=wrapped(name))
    if is_ratio:
        ax.set(xscale="log")
        tick_ratios(ax.xaxis)
    return ax


def _draw_band(
    ax: "Axes", x: Floats, logs: Floats, label: str | None, is_ratio: bool = True
) -> None:
    ratios = ratios_of(logs) if is_ratio else logs
    color = ax.plot(x, ratios[0], label=label)[0].get_color()
    if len(ratios) > 1:
        ax.fill_between(x, ratios[1], ratios[2], color=color, **BAND)


def _finish(
    ax: "Axes", xlabel: str, ratio: str, prob: float | None, is_ratio: bool = True
) -> "Axes":
    ax.axhline(int(is_ratio), **GUIDE)
    ratio += "" if prob is None else f", {percent(prob)} band"
    ax.set(xlabel=xlabel, ylabel=wrapped(ratio, 45))
    if is_ratio:
        ax.set(yscale="log")
        tick_ratios(ax.yaxis)
    add_legend(ax)
    return ax
