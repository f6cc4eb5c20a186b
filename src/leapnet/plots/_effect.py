"""One column's effect on the hazard: over its values, over time, or by group."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._additive.formula.syntax import nearest
from leapnet._data.messages import listing
from leapnet._data.moments import weighted_quantiles
from leapnet._data.text import label_text
from leapnet._options import check_choice
from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.problem import SurvivalProblem
from leapnet._additive.priors import group_name
from leapnet._typing import Floats
from leapnet.plots._canvas import (
    BAND,
    GUIDE,
    TAIL,
    add_legend,
    axes_or_new,
    draw_rug,
    evenly,
    mark_extrapolation,
    mean_and_ends,
    percent,
    require_fitted,
    steps_from,
    wrapped,
)
from leapnet.plots._column import Column
from leapnet.plots._forest import draw_forest, ratios_of, tick_ratios
from leapnet.plots._survival import time_name
from leapnet.plots._values import column_name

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
    problem = model._fit.problem
    index = problem.cause_index(cause) if problem.causes or cause is not None else 0
    name = column_name(column, problem.encoding.columns)
    ratio = "hazard ratio" + f" for {cause}" * (cause is not None)
    band = None if model._fit.posterior is None else prob
    if (term := _group_term(problem, name)) is not None:
        if over == "time" or reference is not None or values is not None:
            raise ValueError(
                "Groups are compared with a typical one, at all times alike. Leave "
                "out over, reference and values."
            )
        return _of_groups(model, term, index, ratio, band, ax)

    own = Column(model, name)
    over = over or ("time" if own.is_varying and not own.is_smooth else "values")
    values, base, is_curve = _read_values(problem, own, values, reference, over)
    ratio += f" against {name}={own.label(base)}"
    if own.partners:
        partners = ", ".join(own.partners) if len(own.partners) < 4 else "the other inputs"
        ratio += f", averaged over {partners}"
    if over == "time":
        return _over_time(model, own, values[values != base], base, index, ratio, band, ax)

    times = problem.model.outcome.event_quantiles([0.5]) if problem.model.n_hidden > 1 else None
    if own.is_varying:
        ratio += ", time average" if times is None else f", at time {times[0]:.4g}"
    logs = mean_and_ends(own.log_ratios(values, base, times, index)[:, 0], band)
    if not is_curve:
        return _of_levels([*map(own.label, values)], logs, len(values), name, ratio, band, ax)
    ax = axes_or_new(ax)
    color = _draw_band(ax, values, logs, None)
    if own.is_varying:
        times = problem.model.outcome.event_quantiles([0.1, 0.9])
        lines = ratios_of(own.log_ratios(values, base, times, index).mean(axis=-1)).T
        for time, line, style in zip(times, lines, ("--", "-."), strict=False):
            ax.plot(values, line, style, color=color, linewidth=1, label=f"at time {time:.4g}")
    assert own.observed is not None
    draw_rug(ax, own.observed, values)
    ax.set(xscale="log" if own.is_log else "linear")
    if own.is_log:
        tick_ratios(ax.xaxis)
    return _finish(ax, wrapped(name, 70), ratio, band)


def _group_term(problem: SurvivalProblem, name: str) -> int | None:
    """Return the position of the group term that is meant, or None for an input."""
    design = problem.design
    inputs = problem.encoding.columns
    if design is not None:
        inputs = tuple(dict.fromkeys(c for term in design.linear for c in term.variables))
    if name in inputs:
        return None
    groups = design.groups if design else ()
    for k, term in sorted(enumerate(groups), key=lambda pair: pair[1].slope is not None):
        spellings = (term.column, term.slope or term.label, term.label, group_name(term.label))
        if name.replace(" ", "") in [spelling.replace(" ", "") for spelling in spellings]:
            return k
    if design is not None and name in design.strata_columns:
        raise ValueError(f"Strata of {name!r} have no hazard ratio. See plots.baseline_hazard.")
    if name in problem.encoding.columns:
        raise ValueError(f"{name!r} is an offset, whose effect is fixed and not estimated.")
    offered = [*inputs, *(group_name(term.label) for term in groups)]
    near = nearest(name, offered)
    raise ValueError(
        f"The model has no effect of {name!r}. {f'Did you mean {near!r}? ' if near else ''}"
        f"It has {listing(offered, 12) or 'none'}."
    )


def _read_values(
    problem: SurvivalProblem, column: Column, values: Any, reference: Any, over: str
) -> tuple[Floats, float, bool]:
    """Return the values, the reference, and whether the column is continuous."""
    observed, weight = column.observed, problem.model.outcome.weight
    default = np.arange(len(column.levels or ()), dtype=float)
    if observed is not None:
        default = np.unique(observed)
    if len(default) < 2:
        raise ValueError(f"{column.name!r} has one value in the training rows, so no effect.")
    base, is_curve = default[0], observed is not None and len(default) > 2
    if observed is not None and is_curve:
        marks = weighted_quantiles(observed, weight, np.linspace(TAIL, 1 - TAIL, 41))
        base, *quartiles = weighted_quantiles(observed, weight, [0.5, 0.25, 0.75])
        ends = marks[[0, -1]] if np.ptp(marks) else default[[0, -1]]
        if over == "time":
            default = np.unique(quartiles if np.ptp(quartiles) else ends)
        else:
            default = np.union1d(marks, np.linspace(ends[0], ends[1], 41))
    if reference is not None:
        if np.ndim(reference):
            raise ValueError(f"reference must be one value of {column.name!r}.")
        base = column.read(reference, "reference")[0]
    if values is not None:
        chosen = np.unique(column.read(values, "values"))
        return chosen, base, is_curve and len(chosen) > 1
    is_inside = is_curve and over == "values" and default[0] < base < default[-1]
    return np.union1d(default, [base] * bool(is_inside)), base, is_curve


def _over_time(
    model: SurvivalNetwork,
    column: Column,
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
    fitted = model._fit.problem.model
    x, intervals = steps_from(fitted.edges, fitted.origins(fitted.rows).min())
    draws = column.log_ratios(values, reference, fitted.edges[1:], cause)
    ax = axes_or_new(ax)
    for value, own in zip(values, draws, strict=True):
        label = wrapped(f"{column.name}={column.label(value)}")
        _draw_band(ax, x, mean_and_ends(own, prob)[:, intervals], label)
    mark_extrapolation(ax, fitted.last_time, x[-1])
    return _finish(ax, time_name(model), ratio, prob)


def _of_groups(
    model: SurvivalNetwork, k: int, cause: int, ratio: str, prob: float | None, ax: "Axes | None"
) -> "Axes":
    fit, fitted = model._fit, model._fit.problem.model
    assert fit.problem.design is not None
    term, places = fit.problem.design.groups[k], fitted.layout.groups
    index = cause * places.stop + places.start + fitted.first_effects()[k]
    index += np.arange(len(term.levels))
    shown = np.argsort(fit.mean_weights()[index], kind="stable")[evenly(len(index), _MOST_BARS)]
    draws = fit.draws().weights[..., index[shown]].reshape(-1, len(shown)).T / term.scale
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
