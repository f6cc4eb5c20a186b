"""A user's table with a column set to one value, as contrasts need it."""

from typing import Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._data.columns import Table
from leapnet._data.labels import find_labels, label_text, respelled
from leapnet._data.messages import listing


def with_value(design: Design, X: Any, column: Any, value: Any) -> Any:
    """Return a table like ``X``, in which one column has the same value in all rows."""
    table, used = Table(X), design.columns
    is_position = isinstance(column, int | np.integer) and not table.is_named
    (name,) = respelled([f"x{column}" if is_position else str(column)], used)
    if name not in used:
        raise ValueError(f"The model does not use a column {name!r}. It uses {listing(used, 12)}.")
    if np.ndim(value):
        raise ValueError(f"Give one value of {name!r} for all rows, not {value!r}.")
    _check_level(design, name, value)
    if not table.is_named:
        changed = np.array(X, dtype=object)
        changed[:, table.names.index(name) if name in table.names else used.index(name)] = value
        return changed
    columns = {
        other: table.column(index) if other in used else np.zeros(table.n_rows)
        for index, other in enumerate(respelled(table.names, used))
    }
    return columns | {name: np.full(table.n_rows, value)}


def _check_level(design: Design, name: str, value: Any) -> None:
    """Refuse a misspelt category or group, which predictions may average over in silence."""
    known: dict[str, Any] = {
        column: [*map(label_text, levels)]
        for term in design.groups
        for column, levels in zip(term.columns, term.factors or [term.levels], strict=True)
        if column == name
    }
    known |= {variable.column: variable.levels for variable in design.variables}
    if (levels := known.get(name)) is not None and find_labels([label_text(value)], levels)[0] < 0:
        raise ValueError(f"The fit saw no {value!r} in {name!r}. It saw {listing(levels, 12)}.")
