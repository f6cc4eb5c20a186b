"""Forest plots: hazard ratios and the relevance of inputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._network.estimator import NetworkEstimator
from leapnet._options import check_count
from leapnet._results.summary import check_prob, describe
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.report import describe_effects
from leapnet._typing import Floats
from leapnet.plots._canvas import GUIDE, axes_or_new, literal, percent, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The axis stops at this ratio and its inverse, so that a separating input cannot flatten the rest.
_WIDEST_RATIO = 1000.0


def hazard_ratios(
    model: SurvivalNetwork, *, prob: float = 0.95, per_sd: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Draw a forest plot of the hazard ratios that ``model.summary(prob)`` lists.

    Parameters
    ----------
    model : SurvivalNetwork
    prob : float
        The probability inside the intervals.
    per_sd : bool
        Show the ratio per standard deviation of each input instead of per unit, so that inputs
        on different scales can be compared.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        Ratios above 1000 or below 1/1000 are drawn at that limit, with an arrowhead.
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    labels, described = describe_effects(model._fit, prob)
    logs = np.array([described[name] for name in ("mean", "lower", "upper") if name in described])
    if per_sd:
        scale = model._fit.problem.encoding.scale
        logs *= np.repeat(scale, len(labels) // max(len(scale), 1))
    limit = np.log(_WIDEST_RATIO)
    ratios = np.exp(np.clip(logs, -limit, limit))

    ax = axes_or_new(ax, len(labels))
    color = _forest(ax, labels, ratios)
    for sign, marker in ((-1, "<"), (1, ">")):
        if len(beyond := np.flatnonzero((sign * logs > limit).any(axis=0))):
            ax.plot(np.full(len(beyond), _WIDEST_RATIO**sign), beyond, marker, color=color)
    ax.axvline(1, **GUIDE)
    interval = f", {percent(prob)} interval" if len(logs) > 1 else ""
    ax.set(xscale="log", xlabel=f"hazard ratio per {'sd' if per_sd else 'unit'}{interval}")
    _tick_ratios(ax)
    return ax


def relevance(
    model: NetworkEstimator, *, prob: float = 0.9, top: int = 30, ax: "Axes | None" = None
) -> "Axes":
    """Draw ``model.relevance_``, the largest first, with credible intervals.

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
    _forest(ax, list(model.input_names_[shown]), values[:, shown])
    ax.set(xlabel=f"relevance (size of the outgoing weights){interval}", xlim=(0, None))
    return ax


def _forest(ax: "Axes", labels: Sequence[Any], values: Floats) -> Any:
    """Draw a dot, and a bar if ``values`` has three rows, for each label; return the colour."""
    rows = np.arange(len(labels))
    color = ax.plot(values[0], rows, "o", markersize=5)[0].get_color()
    if len(values) == 3:
        ax.hlines(rows, values[1], values[2], color=color)
    ax.set_yticks(rows, [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return color


def _tick_ratios(ax: "Axes") -> None:
    """Label a log axis with plain numbers, as densely as its range allows."""
    from matplotlib import ticker

    lower, upper = ax.get_xlim()
    span = upper / lower
    if span < 4:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 500 else (1,)))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
