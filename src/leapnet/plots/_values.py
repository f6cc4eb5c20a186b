"""What a user names in a plot: a column, some of its values, or a target."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from leapnet._data.labels import find_labels, label_text
from leapnet._data.messages import listing
from leapnet._typing import Floats


def column_name(column: Any, columns: Collection[str]) -> str:
    """Return the name that a column has at fit, where an array's are ``x0``, ``x1``, ..."""
    is_position = isinstance(column, int | np.integer) and str(column) not in columns
    return f"x{column}" if is_position else str(column)


def read_values(
    values: Any, role: str, name: str, levels: Sequence[str] | None, *, positive: bool = False
) -> Floats:
    """Return the user's numbers for a column, or the positions of the user's levels."""
    values = np.atleast_1d(np.asarray(values, dtype=object)).ravel().tolist()
    if levels is not None:
        positions = find_labels(map(label_text, values), levels)
        if not values or positions.min() < 0:
            raise ValueError(f"{role} must be among the levels {listing(levels, 12)}.")
        return positions.astype(float)
    try:
        numbers = np.array(values, dtype=float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not (len(numbers) and np.isfinite(numbers).all()) or (positive and min(numbers) <= 0):
        kind = "positive" if positive else "finite"
        raise ValueError(f"{role} must hold {kind} numbers for {name!r}.")
    return numbers


def target_position(target: str | int | None, names: Sequence[str]) -> int:
    """Return the position of the target that is meant, which may go unsaid if there is one."""
    if target is None and len(names) == 1:
        return 0
    if isinstance(target, str) and target in names:
        return names.index(target)
    if isinstance(target, int | np.integer) and 0 <= target < len(names):
        return int(target)
    raise ValueError(f"target must be the name or number of one of {listing(names, 12)}.")
