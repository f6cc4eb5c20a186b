"""What the plots share: the Axes, the check of the model, and users' labels."""

from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}
GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": ":", "linewidth": 1}


def axes_or_new(ax: "Axes | None", n_rows: int = 0) -> "Axes":
    """Return ``ax``, or the Axes of a new figure that is tall enough for ``n_rows`` labels."""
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
        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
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


def add_legend(ax: "Axes") -> None:
    """Add a legend if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)


def percent(prob: float) -> str:
    """Word the probability of an interval."""
    return f"{100 * prob:.10g}%"
