"""The shared wording of refusals and warnings about data."""

import inspect
import warnings
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from leapnet._data.labels import find_labels
from leapnet._typing import Booleans
from leapnet.exceptions import DataWarning

# The columns and arguments that the user vouches for; None where there is no way to say so.
Trust = Collection[str] | None


def listing(values: Iterable[object], limit: int = 6) -> str:
    """Quote the first few values and count the rest."""
    items = list(values)
    shown = ", ".join(repr(x.item() if isinstance(x, np.generic) else x) for x in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def in_rows(mask: Booleans) -> str:
    """Say how many rows are marked and which come first."""
    rows = np.flatnonzero(mask)
    if len(rows) == 1:
        return f"in 1 row (position {rows[0]})"
    first = ", ".join(map(str, rows[:5])) + (", ..." if len(rows) > 5 else "")
    return f"in {len(rows)} rows (positions {first})"


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the first caller outside leapnet."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("leapnet."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def is_trusted(names: Sequence[str], trust: Trust) -> bool:
    """Tell whether the user vouches for a column under any of its names."""
    return bool(trust and (find_labels(names, trust) >= 0).any())


def refuse(message: str, names: Sequence[str], trust: Trust, is_certain: bool = True) -> None:
    """Refuse a mistake in a column that is not trusted; warn if in doubt, or if it cannot be."""
    if trust is None:
        warn(message)
    elif not is_trusted(names, trust):
        message += f" If the data are meant as they are, say so with trust={names[0]!r}."
        if is_certain:
            raise ValueError(message)
        warn(message)
