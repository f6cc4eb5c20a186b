"""The paths along which inputs are eliminated and weights are pruned."""

from typing import TYPE_CHECKING

import numpy as np

from leapnet._network.estimator import NetworkEstimator
from leapnet._survival.fitting.selection import EliminationPath
from leapnet.plots._canvas import GUIDE, add_legend, axes_or_new, literal, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def elimination_path(path: EliminationPath, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the support for dropping each input, in the order in which they were dropped.

    Parameters
    ----------
    path : EliminationPath
        From :meth:`SurvivalNetwork.eliminate`.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        The scale is linear between -2 and 2, and logarithmic outside.
    """
    if not isinstance(path, EliminationPath):
        raise TypeError(f"Pass the result of model.eliminate(), not {type(path).__name__}.")
    rows = np.arange(len(path.dropped))
    ax = axes_or_new(ax, len(rows))
    for name, part in (("dropped", slice(path.n_dropped)), ("kept", slice(path.n_dropped, None))):
        if len(rows[part]):
            ax.barh(rows[part], path.support[part], height=0.7, label=name)
    ax.axvline(0, **GUIDE)
    ax.set_yticks(rows, [literal(name) for name in path.dropped])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_xscale("symlog", linthresh=2, base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    measure = "half the fall in AIC" if "aic" in path.summary().columns else "log Bayes factor"
    ax.set_xlabel(f"support for the drop ({measure})")
    add_legend(ax)
    return ax


def pruning_path(model: NetworkEstimator, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the training loss and the estimated test loss as the network loses weights.

    Parameters
    ----------
    model : NetworkRegressor, NetworkClassifier or HybridNetwork
        Fitted by "map" or "ml" with ``pruning``.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, NetworkEstimator, "a feed-forward network")
    path = getattr(model, "pruning_path_", None)
    if path is None:
        raise ValueError("This network was not pruned. Fit with method='map', pruning='obs'.")
    sizes, chosen = path["n_weights"], path["chosen"]
    ax = axes_or_new(ax)
    ax.plot(sizes, path["training_loss"], ".-", label="training")
    ax.plot(sizes, path["score"], ".-", label="estimate for new rows")
    ax.axvline(sizes[chosen], **GUIDE, label=f"chosen: {sizes[chosen]:,} weights")
    is_positive = min(path["training_loss"].min(), path["score"].min()) > 0
    ax.set(xlabel="weights left", ylabel="loss per row", yscale="log" if is_positive else "linear")
    ax.xaxis.set_inverted(True)
    ax.locator_params("x", integer=True)
    add_legend(ax)
    return ax
