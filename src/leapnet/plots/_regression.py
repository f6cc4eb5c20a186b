"""A regressor's predictions along one input."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.columns import Table, check_aligned, resolve
from leapnet._data.messages import listing
from leapnet._data.targets import read_numbers, read_real_targets, target_columns
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.regressor import NetworkRegressor
from leapnet._typing import Floats
from leapnet.plots._canvas import add_legend, axes_or_new, literal, percent, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def predictive_bands(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    along: Any = None,
    target: str | int | None = None,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the predictions at the rows of ``X``, with bands for the mean and for a new target.

    Parameters
    ----------
    model : NetworkRegressor or MultitaskRegressor
        A multitask model has only the band for a new target.
    X : data frame or array of shape (rows, inputs)
        Usually a grid of one input, with the others held fixed, or the rows of a time series.
        For a multitask model, with the column of tasks that ``fit`` named.
    y : array-like, optional
        Targets of those rows, drawn as dots.
    along : column name, column number or array of shape (rows,), optional
        The horizontal axis; by default the only column of ``X``.
    target : str or int, optional
        The name or number of the target to draw, if there are several.
    prob : float
        The probability inside the bands.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, (NetworkRegressor, MultitaskRegressor), "a regressor")
    x, xlabel = _read_axis(X, along)
    is_network = isinstance(model, NetworkRegressor)
    names = list(model._fit.problem.targets.names) if is_network else ["y"]
    column, order = _target_position(target, names), np.argsort(x, kind="stable")

    def ordered(values: Floats) -> Floats:
        return values.reshape(len(x), -1)[order, column]

    mean = ordered(model.predict(X))
    bands = {"a new target": model.predict_interval(X, prob)}
    if is_network:
        bands["the mean"] = model.predict_interval(X, prob, noise=False)
    dots = None if y is None else ordered(real_targets(model, X, y)[0])

    ax = axes_or_new(ax)
    color = ax.plot(x[order], mean, label="prediction")[0].get_color()
    for alpha, (name, (lower, upper)) in zip((0.15, 0.35), bands.items(), strict=False):
        ends, label = (ordered(lower), ordered(upper)), f"{percent(prob)} for {name}"
        ax.fill_between(x[order], *ends, color=color, alpha=alpha, linewidth=0, label=label)
    if dots is not None:
        ax.plot(x[order], dots, ".", color="0.2", markersize=4, label="observed")
    ax.set(xlabel=literal(xlabel), ylabel=literal(names[column]))
    add_legend(ax)
    return ax


def real_targets(model: Any, X: Any, y: Any) -> tuple[Floats, tuple[str, ...]]:
    """Return ``y`` as (rows, targets) in the order of the fit, and the targets' names."""
    check_aligned(X=X, y=y)
    if not isinstance(model, NetworkRegressor):
        return read_real_targets(y, X)[:2]
    targets = model._fit.problem.targets
    real = targets.transform(*target_columns(y, X)[:2])
    return real * targets.scale + targets.center, targets.names


def _read_axis(X: Any, along: Any) -> tuple[Floats, str]:
    table = Table(X)
    if along is None and len(table.names) > 1:
        raise ValueError(
            f"X has {len(table.names)} columns, so say which is the horizontal axis: pass "
            f"along= one of {listing(table.names, 12)}, or an array."
        )
    if along is None or isinstance(along, int | np.integer):
        position = int(along or 0)
        if not 0 <= position < len(table.names):
            raise ValueError(f"along={along} is not a column of X, which has {len(table.names)}.")
        return read_numbers(table.column(position), "along"), table.names[position]
    check_aligned(X=X, along=along)
    name = along if isinstance(along, str) else getattr(along, "name", None)
    return read_numbers(resolve(X, along, "along"), "along"), str(name or "")


def _target_position(target: str | int | None, names: list[str]) -> int:
    if target is None and len(names) == 1:
        return 0
    if isinstance(target, str) and target in names:
        return names.index(target)
    if isinstance(target, int | np.integer) and 0 <= target < len(names):
        return int(target)
    raise ValueError(f"target must be the name or number of one of {listing(names, 12)}.")
