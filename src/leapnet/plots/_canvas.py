"""What the plots share: the Axes, the check of the model, and users' labels."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from leapnet._typing import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}
GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": ":", "linewidth": 1}
# A figure of the default width has room for labels this long, and a character takes these inches.
_SHORT_LABEL, _CHARACTER_WIDTH = 16, 0.08
# A curve leaves out this share of the rows at each end, whose values would squeeze the rest.
TAIL = 0.005
_MOST_MARKS = 200


def axes_or_new(
    ax: "Axes | None",
    n_rows: int = 0,
    *,
    labels: Sequence[str] = (),
    wider: float = 0.0,
    taller: float = 0.0,
) -> "Axes":
    """Return ``ax``, or a new figure's, with room for ``n_rows`` labels and some inches more."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError(
            "leapnet.plots needs matplotlib, which is in the extra leapnet[plot]. "
            "Run `pip install matplotlib`."
        ) from error
    if ax is None:
        from matplotlib import pyplot

        width, height = pyplot.rcParams["figure.figsize"]
        height = min(1.4 + 0.24 * n_rows, 40) if n_rows else height
        wider += _CHARACTER_WIDTH * np.clip(max(map(len, labels), default=0) - _SHORT_LABEL, 0, 300)
        return pyplot.subplots(figsize=(width + wider, height + taller), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None, not {type(ax).__name__}.")
    return ax


def require_fitted(model: Any, kinds: Any, wanted: str) -> None:
    """Refuse a model that is not fitted, or not of the ``kinds`` that ``wanted`` words."""
    if not isinstance(model, kinds):
        remedy = ""
        if isinstance(model, Pipeline):
            remedy = " Pass pipeline[-1], and for X, pipeline[:-1].transform(X)."
        elif hasattr(model, "best_estimator_"):
            remedy = " Pass its best_estimator_."
        raise TypeError(f"This plot needs {wanted}, not {type(model).__name__}.{remedy}")
    check_is_fitted(model)


def literal(label: Any) -> str:
    """Return a user's label in a form that matplotlib shows as it is."""
    text = str(label).replace("$", r"\$")
    # A legend passes over labels that start with an underscore.
    return f" {text}" if text.startswith("_") else text


def wrapped(label: str, width: int = 40) -> str:
    """Return a user's label as :func:`literal` does, in lines of at most ``width`` characters."""
    return literal(label if len(label) <= width else textwrap.fill(label, width))


def evenly(count: int, most: int) -> Integers:
    """Return all positions up to ``count``, or ``most`` of them from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def steps_from(edges: Floats, start: float) -> tuple[Floats, Integers]:
    """Return the corners of a step function from ``start``, and the interval of each."""
    intervals = np.flatnonzero(edges[1:] > start)
    corners = np.column_stack([np.maximum(edges[intervals], start), edges[intervals + 1]])
    return corners.ravel(), np.repeat(intervals, 2)


def mark_extrapolation(ax: "Axes", start: float, stop: float) -> None:
    """Shade a stretch of the horizontal axis that the training rows do not cover, if any."""
    if stop - start > 1e-9 * np.ptp(ax.get_xlim()):
        label = None if "extrapolated" in ax.get_legend_handles_labels()[1] else "extrapolated"
        style = {"facecolor": "0.95", "edgecolor": "0.8", "hatch": "//", "linewidth": 0}
        ax.axvspan(start, stop, label=label, zorder=0, **style)  # type: ignore[arg-type]


def draw_rug(ax: "Axes", observed: Floats, values: Floats) -> None:
    """Mark the training values, or evenly spaced quantiles of them, and shade what lies outside."""
    observed = np.sort(observed)
    marks = observed[evenly(len(observed), _MOST_MARKS)]
    marks = marks[(values[0] <= marks) & (marks <= values[-1])]
    bottom = ax.get_xaxis_transform()
    ax.plot(marks, np.full(len(marks), 0.015), "|", color="0.3", alpha=0.4, transform=bottom)
    mark_extrapolation(ax, values[0], observed[0])
    mark_extrapolation(ax, observed[-1], values[-1])


def mean_and_ends(draws: Floats, prob: float | None) -> Floats:
    """Return the means of (points, draws), and with a probability the ends of their intervals."""
    ends: Any = (
        [] if prob is None else np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    )
    return np.array([draws.mean(axis=-1), *ends])


def add_legend(ax: "Axes") -> None:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)


def percent(prob: float) -> str:
    """Word the probability of an interval."""
    return f"{100 * prob:.10g}%"
