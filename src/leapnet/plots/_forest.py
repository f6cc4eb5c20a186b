"""Forest plots: hazard ratios and the relevance of inputs."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._network.estimator import NetworkEstimator
from leapnet._options import check_count
from leapnet._results.summary import check_prob, describe
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.reporting.view import SurvivalView
from leapnet._typing import Booleans, Floats, Integers
from leapnet.plots._canvas import GUIDE, axes_or_new, literal, percent, require_fitted
from leapnet.plots._margins import add_column_beside

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# The axis stops at this ratio and its inverse, so that a separating input cannot flatten the rest.
_WIDEST_RATIO = 1000.0
# More rows than this overlap even in the tallest figure.
_MOST_NUMBERED = 200


def hazard_ratios(
    model: SurvivalNetwork,
    *,
    prob: float = 0.95,
    per_sd: bool = False,
    numbers: bool = True,
    references: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a forest plot of the hazard ratios that ``model.summary(prob)`` lists.

    A star marks a row that shows only the average linear part of a curved or changing effect.

    Parameters
    ----------
    model : SurvivalNetwork
    prob : float
        The probability inside the intervals.
    per_sd : bool
        Show the ratio per standard deviation of each input instead of per unit, so that inputs
        on different scales can be compared.
    numbers : bool
        Write each ratio and its interval to the right, for up to 200 rows.
    references : bool
        Add a row for each categorical input's reference level, labelled by a minor tick.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        Ratios above 1000 or below 1/1000 are drawn at that limit, with an arrowhead. Row k of the
        summary is at height k; its rows ``sd(g)`` are left to :func:`effect`.
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    view = model._view()
    labels, described = view.coefficients(prob)
    logs = np.array([described[name] for name in ("mean", "lower", "upper") if name in described])
    n_inputs, n_causes = len(view.design.names), max(len(view.causes), 1)
    # Rows run through causes, then inputs, then the two times of several units.
    n_times = len(labels) // max(n_inputs * n_causes, 1)
    inputs = np.tile(np.repeat(np.arange(n_inputs), n_times), n_causes)
    if per_sd:
        logs *= view.design.linear.scale[inputs]
    limit = np.log(_WIDEST_RATIO)
    extra = _reference_rows(view, inputs) if references else {}
    is_partial, n_rows = _is_partial(view)[inputs], len(labels) + len(extra)
    numbers = numbers and 0 < n_rows <= _MOST_NUMBERED

    ax = axes_or_new(ax, n_rows, labels=[*labels, *extra.values()], wider=1.2 * numbers)
    color = draw_forest(ax, labels, np.exp(np.clip(logs, -limit, limit)))
    for sign, marker in ((-1, "<"), (1, ">")):
        if len(beyond := np.flatnonzero((sign * logs > limit).any(axis=0))):
            ax.plot(np.full(len(beyond), _WIDEST_RATIO**sign), beyond, marker, color=color)
    ax.axvline(1, **GUIDE)
    if extra:
        _draw_references(ax, labels, extra, color)
    for first in np.arange(1, n_causes) * n_inputs:
        ax.axhline(first - (0.75 if first - 0.5 in extra else 0.5), color="0.8", linewidth=0.8)
    interval = f", {percent(prob)} interval" if len(logs) > 1 else ""
    xlabel = f"hazard ratio per {'sd' if per_sd else 'unit'}{interval}"
    xlabel = "cause-specific " * bool(view.causes) + xlabel
    xlabel += "\n* the average linear part of a curved or changing effect" * bool(is_partial.any())
    ax.set(xscale="log", xlabel=xlabel)
    tick_ratios(ax.xaxis)
    texts = [_worded(row) if numbers else "" for row in logs.T]
    texts = [text + " *" * bool(flag) for text, flag in zip(texts, is_partial, strict=True)]
    if any(texts):
        heading = "ratio" + f" ({percent(prob)} interval)" * (len(logs) > 1)
        texts += ["reference" * numbers] * len(extra)
        heights = np.array([*range(len(labels)), *extra])
        add_column_beside(ax, heading * numbers, heights, texts, color)
    return ax


def relevance(
    model: NetworkEstimator, *, prob: float = 0.9, top: int = 30, ax: "Axes | None" = None
) -> "Axes":
    """Draw ``model.relevance_``, the largest first, with credible intervals.

    It measures weights, not importance: :func:`partial_dependence` shows an input's effect.

    Parameters
    ----------
    model : NetworkRegressor, NetworkClassifier or HybridNetwork
        Point estimates get no intervals.
    prob : float
        The probability inside the intervals.
    top : int
        Show at most this many inputs.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, NetworkEstimator, "a feed-forward network")
    check_prob(prob)
    check_count("top", top)
    values, interval = model.relevance_[None], ""
    if hasattr(model, "posterior_"):
        described = describe(model.posterior_["relevance"], prob, chains=False)
        values = np.array([described[name] for name in ("mean", "lower", "upper")])
        interval = f", {percent(prob)} interval"
    shown = np.argsort(-values[0], kind="stable")[:top]

    ax = axes_or_new(ax, len(shown))
    draw_forest(ax, list(model.input_names_[shown]), values[:, shown])
    ax.set(xlabel=f"relevance (size of the outgoing weights){interval}", xlim=(0, None))
    return ax


def draw_forest(ax: "Axes", labels: Sequence[Any], values: Floats) -> Any:
    """Draw a dot, and a bar if ``values`` has three rows, for each label; return the colour."""
    rows = np.arange(len(labels))
    color = ax.plot(values[0], rows, "o", markersize=5)[0].get_color()
    if len(values) == 3:
        ax.hlines(rows, values[1], values[2], color=color)
    ax.set_yticks(rows, [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return color


def ratios_of(logs: Floats) -> Floats:
    """Return ratios that a log axis can hold, even those of a separating input."""
    return np.exp(np.clip(logs, -30, 30))


def tick_ratios(axis: "Axis") -> None:
    """Label a log axis with plain numbers, as densely as its range allows."""
    from matplotlib import ticker

    axis.axes.autoscale_view()
    lower, upper = axis.get_view_interval()
    span = upper / lower
    if span < 4:
        axis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10]))
    else:
        subs = (1, 2, 3, 5, 7) if span < 12 else (1, 2, 5) if span < 500 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=subs))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def _reference_rows(view: SurvivalView, inputs: Integers) -> dict[float, str]:
    """Return the labels of the reference levels, each at a height just before its column's rows."""
    references, source, rows = view.design.references, view.design.linear.source, {}
    per_cause = len(inputs) // max(len(view.causes), 1)
    for row, k in enumerate(inputs):
        is_first = row % per_cause == 0 or source[inputs[row - 1]] != source[k]
        if is_first and source[k] in references:
            cause = f"{view.causes[row // per_cause]}: " if view.causes else ""
            rows[row - 0.5] = f"{cause}{source[k]}={references[source[k]]}"
    return rows


def _draw_references(ax: "Axes", labels: list[str], rows: dict[float, str], color: Any) -> None:
    """Add rows between the others, on a scale that spaces all evenly and leaves their heights."""
    ax.plot(np.ones(len(rows)), [*rows], "o", markersize=5, color=color, fillstyle="none")
    heights = np.union1d(np.arange(len(labels)), [*rows])
    far = 1e6
    data = np.concatenate([[heights[0] - far], heights, [heights[-1] + far]])
    even = np.concatenate([[-far], np.arange(len(heights)), [len(heights) - 1 + far]])
    functions = partial(np.interp, xp=data, fp=even), partial(np.interp, xp=even, fp=data)
    ax.set_yscale("function", functions=functions)
    ax.set_yticks(range(len(labels)), map(literal, labels))
    ax.set_yticks([*rows], map(literal, rows.values()), minor=True)
    ax.tick_params("y", which="both", length=0, pad=6)
    ax.set_ylim(heights[-1] + 0.6, heights[0] - 0.6)


def _is_partial(view: SurvivalView) -> Booleans:
    """Mark the inputs whose coefficient is only a part of a curved or changing effect."""
    marks = np.zeros(len(view.design.names), dtype=bool)
    flexible = {column for term in view.design.flexible for column in term.variables}
    for term in view.design.linear.terms:
        marks[term.columns] = len(term.variables) == 1 and term.variables[0] in flexible
    return marks


def _worded(logs: Floats) -> str:
    """Write a ratio and any interval, with enough decimals to tell them apart, and from 1."""
    with np.errstate(over="ignore"):
        ratios = np.exp(logs)
    gap = ratios[2] - ratios[1] if len(ratios) > 1 and ratios[1] < np.inf else abs(ratios[0] - 1)
    decimals = int(np.clip(1 - np.floor(np.log10(gap)), 2, 12)) if 0 < gap < 1 else 2
    first, *ends = (f"{x:.{decimals}f}" if 0.1 <= x < 100 else f"{x:.3g}" for x in ratios)
    return f"{first} ({ends[0]} to {ends[1]})" if ends and gap != 0 else first
