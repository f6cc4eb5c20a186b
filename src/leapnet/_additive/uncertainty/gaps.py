"""The gaps in a table's inputs, and draws for them that know only the other inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._additive.uncertainty.input_model import InputModel
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats, Integers

# A new row's gaps are drawn so often. Several gaps in one row take turns, for so many rounds.
N_COMPLETIONS, _ROUNDS = 32, 4


@dataclass(frozen=True, eq=False)
class Gaps:
    """The training rows that count, as far as imputation needs them.

    Attributes
    ----------
    encoded : (rows, encoded) float
        In their own units, with something in each gap.
    is_gap : (rows, columns) bool
    positions : (rows,) int
        In the table, which ``vector`` reads.
    """

    encoded: Floats
    is_gap: Booleans
    weight: Floats
    positions: Integers
    vector: Callable[[str], Vector]

    @property
    def columns(self) -> list[int]:
        """Those that have any."""
        return np.flatnonzero(self.is_gap.any(axis=0)).tolist()

    def vectors_of(self, rows: Integers) -> Callable[[str], Vector]:
        """Return the reader of some of the rows."""
        return vectors_of(self.vector, self.positions[rows])

    def roughly_filled(self, model: InputModel) -> tuple[Self, InputModel]:
        """Draw the gaps from the other inputs, so that knots and scales suit them."""
        encoded, rng = self.encoded.copy(), np.random.default_rng(0)
        for _ in range(_ROUNDS * bool(self.columns)):
            model = model.fitted(encoded, self.weight)
            for column in self.columns:
                own = self.is_gap[:, column]
                chances = rng.random((own.sum(), 1))
                encoded[own, model.place(column)] = model.draw(encoded[own], column, chances)[:, 0]
        return replace(self, encoded=encoded), model.fitted(encoded, self.weight)


def vectors_of(vector: Callable[[str], Vector], rows: Integers) -> Callable[[str], Vector]:
    """Return a reader of columns that gives only some rows."""
    return lambda name: replace(whole := vector(name), values=whole.values[rows])


def completions(model: InputModel, encoded: Floats, is_gap: Booleans) -> Floats:
    """Return (rows, completions, encoded) new rows. Each row's depend on that row alone."""
    rng, count = np.random.default_rng(0), N_COMPLETIONS
    own = (np.abs(encoded @ np.sqrt(np.arange(2, encoded.shape[1] + 2))) * 997 % count).astype(int)
    turns = (own[:, None] + np.arange(count)) % count
    filled = np.repeat(encoded, count, axis=0)
    for _ in range(_ROUNDS):
        for column, rows in enumerate(is_gap.T):
            chances = (rng.permutation(count) + 0.5) / count
            if rows.any():
                some = np.repeat(rows, count)
                values = model.draw(filled[some], column, chances[turns[rows]].reshape(-1, 1))
                filled[some, model.place(column)] = values[:, 0]
    return filled.reshape(len(encoded), count, -1)
