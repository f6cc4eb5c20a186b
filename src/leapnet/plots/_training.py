"""The rows over which a feed-forward network's predictions are drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leapnet._data.messages import listing
from leapnet._data.moments import rounded, weighted_quantiles
from leapnet._network.reporting.view import NetworkView
from leapnet._typing import Floats
from leapnet.plots._values import column_name


class TrainingTable:
    """The training columns in the user's units. A level's value is its position.

    Given ``X``, they are its columns. A model without its rows simulates some from their margins.

    Attributes
    ----------
    columns : dict of ndarray
    levels : dict
        Each column's labels, or None for numbers.
    weight : ndarray
    """

    def __init__(self, view: NetworkView, X: Any = None) -> None:
        table, self.weight = view.columns(X)
        if not len(table):
            raise ValueError("X has no rows.")
        self.levels = view.levels
        self.columns = dict(zip(view.levels, map(rounded, table.T), strict=True))

    def find(self, column: Any, role: str) -> str:
        """Return the name of the column that the argument ``role`` means, which must vary."""
        names = list(self.columns)
        if column is None and len(names) == 1:
            name = names[0]
        elif not isinstance(column, str | int | np.integer):
            name = None
        elif (name := column_name(column, names)) not in names and not isinstance(column, str):
            name = names[column] if 0 <= column < len(names) else None
        if name not in self.columns:
            raise ValueError(
                f"{role}= must be the name or number of one input: {listing(names, 12) or 'none'}."
            )
        if not np.ptp(self.columns[name]):
            raise ValueError(f"{name!r} has one value in the training rows, so no effect.")
        return name

    def typical(self) -> dict[str, float]:
        """Return each column's median, or its commonest level."""
        return {
            name: float(weighted_quantiles(values, self.weight, 0.5))
            if self.levels[name] is None
            else float(np.bincount(values.astype(np.intp), self.weight).argmax())
            for name, values in self.columns.items()
        }

    def table(self, columns: Mapping[str, Floats]) -> dict[str, Any]:
        """Return values like those of ``columns`` as a table that the model's predictions take."""
        return {
            name: columns[name]
            if levels is None
            else np.array(levels, dtype=object)[columns[name].astype(np.intp)]
            for name, levels in self.levels.items()
        }
