"""A regressor's predictions along one input."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._data.columns import Table, check_aligned, resolve
from leapnet._data.messages import listing
from leapnet._data.targets import read_numbers, read_real_targets
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.regressor import NetworkRegressor
from leapnet._typing import Floats
from leapnet.plots._canvas import (
    add_legend,
    axes_or_new,
    draw_rug,
    literal,
    percent,
    require_fitted,
)
from leapnet.plots._training import TrainingTable
from leapnet.plots._values import target_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_POINTS = 200


def predictive_bands(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    along: Any = None,
    target: str | int | None = None,
    prob: float = 0.9,
    offset: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the predictions along one input, with bands for the mean and for a new target.

    Parameters
    ----------
    model : NetworkRegressor or MultitaskRegressor
        A multitask model has only the band for a new target.
    X : data frame or array of shape (rows, inputs), optional
        The rows to predict, such as those of a time series. By default a grid over the training
        values of ``along``, with the other inputs at their medians or commonest levels. A
        multitask model needs it, with the column of tasks that ``fit`` named.
    y : array-like, optional
        Targets of those rows, drawn as dots.
    along : column name, column number or array of shape (rows,), optional
        The horizontal axis; by default the only input.
    target : str or int, optional
        The name or number of the target to draw, if there are several.
    prob : float
        The probability inside the bands.
    offset : array-like, float or column name, optional
        For counts, as in ``predict``. The default grid takes the median training offset.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, (NetworkRegressor, MultitaskRegressor), "a regressor")
    is_network, observed = isinstance(model, NetworkRegressor), None
    if X is None:
        X, x, xlabel, observed, median_offset = _grid(model, y, along)
        offset = median_offset if offset is None else offset
        xlabel += f" (offset {offset:.3g})" if isinstance(offset, Real) else ""
    else:
        x, xlabel = _read_axis(X, along)
    names = list(model._view().target_names) if is_network else ["y"]
    column, order = target_position(target, names), np.argsort(x, kind="stable")

    def ordered(values: Floats) -> Floats:
        return values.reshape(len(x), -1)[order, column]

    given = offset_option(model, offset)
    mean = ordered(model.predict(X, **given))
    bands = {"a new target": model.predict_interval(X, prob, **given)}
    if is_network:
        bands["the mean"] = model.predict_interval(X, prob, noise=False, **given)
    dots = None if y is None else ordered(real_targets(model, X, y)[0])

    ax = axes_or_new(ax)
    color = ax.plot(x[order], mean, label="prediction")[0].get_color()
    for alpha, (name, (lower, upper)) in zip((0.15, 0.35), bands.items(), strict=False):
        ends, label = (ordered(lower), ordered(upper)), f"{percent(prob)} for {name}"
        ax.fill_between(x[order], *ends, color=color, alpha=alpha, linewidth=0, label=label)
    if dots is not None:
        ax.plot(x[order], dots, ".", color="0.2", markersize=4, label="observed")
    if observed is not None:
        draw_rug(ax, observed, x)
    ax.set(xlabel=literal(xlabel), ylabel=literal(names[column]))
    add_legend(ax)
    return ax


def offset_option(model: Any, offset: Any) -> dict[str, Any]:
    """Return the keyword that passes an offset on to the model's predictions."""
    if offset is not None and not isinstance(model, NetworkRegressor):
        raise ValueError(f"offset is for a NetworkRegressor of counts, not {type(model).__name__}.")
    return {} if offset is None else {"offset": offset}


def real_targets(model: Any, X: Any, y: Any) -> tuple[Floats, tuple[str, ...]]:
    """Return ``y`` as (rows, targets) in the order of the fit, and the targets' names."""
    check_aligned(X=X, y=y)
    if not isinstance(model, NetworkRegressor):
        return read_real_targets(y, X)[:2]
    view = model._view()
    return view.real_targets(X, y), view.target_names


def _grid(model: Any, y: Any, along: Any) -> tuple[Any, Floats, str, Floats, float | None]:
    """Return typical rows on a grid of one input, the grid, its label, its data and an offset."""
    if not isinstance(model, NetworkRegressor):
        raise ValueError("A multitask model predicts within a task: pass one task's rows as X.")
    if y is not None:
        raise ValueError("y holds the targets of the rows of X: pass X too, or leave y out.")
    view = model._view()
    training = TrainingTable(view)
    name = training.find(along, "along")
    if training.levels[name] is not None:
        raise ValueError(f"{name!r} is categorical: use plots.partial_dependence for its levels.")
    observed = training.columns[name]
    x = np.linspace(observed.min(), observed.max(), _N_POINTS)
    rows = {other: np.full(len(x), value) for other, value in training.typical().items()}
    label = name + ", with the other inputs at typical values" * (len(rows) > 1)
    return training.table(rows | {name: x}), x, label, observed, view.median_offset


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
