"""The gaps in a table's inputs, and draws for them that know only the other inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.input_model import Conditional, Predictors
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats, Integers

# A new row's gaps are drawn so often. Several gaps in one row take turns, for so many rounds.
N_COMPLETIONS, _ROUNDS = 32, 6


@dataclass(frozen=True, eq=False)
class Gaps:
    """The training rows that count, as far as imputation needs them.

    Attributes
    ----------
    encoded : (rows, encoded) float
        In their own units, with something in each gap.
    places : sequence of slice
        Those of each original column.
    is_gap : (rows, columns) bool
    weight, say : (rows,) float
        How much each row counts; and that times its portion of a subject.
    positions : (rows,) int
        In the table, which ``vector`` reads.
    """

    encoded: Floats
    places: Sequence[slice]
    is_gap: Booleans
    weight: Floats
    say: Floats
    positions: Integers
    vector: Callable[[str], Vector]

    @property
    def columns(self) -> list[int]:
        """Those that have any."""
        return np.flatnonzero(self.is_gap.any(axis=0)).tolist()

    def vectors_of(self, rows: Integers) -> Callable[[str], Vector]:
        """Return the reader of some of the rows."""
        return vectors_of(self.vector, self.positions[rows])

    def roughly_filled(self) -> Self:
        """Copy other rows' values into the gaps, so that knots and scales suit them."""
        encoded, rng = self.encoded.copy(), np.random.default_rng(0)
        for column in self.columns:
            own, place = self.is_gap[:, column], self.places[column]
            encoded[own, place] = encoded[rng.choice(np.flatnonzero(~own), own.sum()), place]
        return replace(self, encoded=encoded)

    def forms(self, rows: Rows, is_own: Booleans, is_bounded: Booleans) -> tuple[Conditional, ...]:
        """Return each column's distribution, not yet fitted. The arguments have a row for each."""
        everyone, forms = Predictors.of(rows, self.weight), []
        for k, is_known in enumerate(~self.is_gap.T):
            own = everyone if is_known.all() else Predictors.of(rows.take(is_known))
            known = self.encoded[is_known, self.places[k]]
            forms.append(Conditional.of(known, own, is_own[k], is_bounded[k]))
        return tuple(forms)

    def fitted(self, forms: Sequence[Conditional], rows: Rows) -> tuple[Conditional, ...]:
        """Return the distributions for new rows, from the completed ones."""
        predictors, rng = Predictors.of(rows, self.say), np.random.default_rng(0)
        pairs = zip(forms, self.places, strict=True)
        return tuple(form.fitted(self.encoded[:, place], predictors, rng) for form, place in pairs)


def vectors_of(vector: Callable[[str], Vector], rows: Integers) -> Callable[[str], Vector]:
    """Return a reader of columns that gives only some rows."""
    return lambda name: replace(whole := vector(name), values=whole.values[rows])


def completions(
    conditionals: Sequence[Conditional],
    places: Sequence[slice],
    encoded: Floats,
    is_gap: Booleans,
    rows_of: Callable[[Floats, Integers], Rows],
) -> Floats:
    """Return (rows, completions, encoded) new rows. Each row's depend on that row alone.

    ``rows_of`` takes other values of the rows at some positions.
    """
    rng, count = np.random.default_rng(0), N_COMPLETIONS
    own = (np.abs(encoded @ np.sqrt(np.arange(2, encoded.shape[1] + 2))) * 997 % count).astype(int)
    turns = (own[:, None] + np.arange(count)) % count
    filled = np.repeat(encoded, count, axis=0)
    for round_ in range(_ROUNDS):
        for column, rows in enumerate((is_gap & (is_gap.sum(axis=1) > bool(round_))[:, None]).T):
            chances = (rng.permutation(count) + 0.5) / count
            if len(some := np.flatnonzero(np.repeat(rows, count))):
                given = Predictors.of(rows_of(filled[some], some // count))
                values = conditionals[column].draw(given, chances[turns[rows]].ravel())
                filled[some, places[column]] = values
    return filled.reshape(len(encoded), count, -1)
