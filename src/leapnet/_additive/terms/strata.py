"""``strata(g, h)``: a baseline for each combination of labels that the training rows hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._data.labels import label_text
from leapnet._data.messages import in_rows, listing
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.targets import match_groups, read_groups
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats, Integers

# The sd within strata, of a standardised column, that is taken for rounding error.
_FLAT_SD = 1e-7


@dataclass(frozen=True, eq=False)
class Strata(Term, kind="strata"):
    """Each column's labels, and in ``cells`` (strata, columns) their positions in each stratum."""

    levels: tuple[NDArray[Any], ...]
    cells: Integers

    slot = "stratum"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self:
        vectors = map(data.values.vector, call.columns)
        read = [read_groups(vector, "strata", weight=data.share) for vector in vectors]
        cells, _ = distinct_rows([codes[data.share > 0] for codes, _ in read])
        return cls(call.label, call.columns, tuple(levels for _, levels in read), cells)

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each stratum, such as ``site=Lyon, sex=f``."""
        named = [
            [f"{column}={label_text(level)}" for level in levels[codes]]
            for column, levels, codes in zip(self.variables, self.levels, self.cells.T, strict=True)
        ]
        return tuple(map(", ".join, zip(*named, strict=True)))

    def evaluate(self, values: Values) -> Integers:
        """Return each row's stratum, which must be a known one. Rows of weight 0 get the first."""
        vectors = {column: values.vector(column) for column in self.variables}
        pairs = zip(self.variables, self.levels, strict=True)
        codes = [match_groups(vectors[column], known, "strata") for column, known in pairs]
        stratum = find_cells(codes, self.cells)
        if values.counted is not None:
            stratum[~values.counted] = 0
        if (is_new := stratum < 0).any():
            row = int(is_new.argmax())
            first = ", ".join(f"{c}={_label_at(vectors[c], row)}" for c in self.variables)
            raise ValueError(
                f"X has strata unseen at fit {in_rows(is_new)}, such as {first}. They have no "
                f"baseline; the model knows {listing(self.labels)}. Correct or drop those "
                "rows, or fit with (1 | g), which can predict for a new group."
            )
        return stratum


def aliased_within(
    stratum: Integers, standardized: Floats, weight: Floats, constant: Booleans
) -> Booleans:
    """Mark the varying columns that are linear in earlier ones and the strata's indicators."""
    totals = np.bincount(stratum, weight)
    within = np.empty_like(standardized)
    for index, column in enumerate(standardized.T):
        within[:, index] = column - (np.bincount(stratum, weight * column) / totals)[stratum]
    center, scale, is_flat = center_and_scale(within, weight)
    is_flat |= scale < _FLAT_SD
    return ~constant & (
        is_flat | aliased_columns(within, weight, center, scale, is_flat | constant)
    )


def find_cells(columns: Sequence[Integers], cells: Integers) -> Integers:
    """Return the position among ``cells`` of each row's combination of codes, or -1."""
    stacked = [np.concatenate(pair) for pair in zip(cells.T, columns, strict=True)]
    distinct, found = distinct_rows(stacked)
    position = np.full(len(distinct), -1, np.intp)
    position[found[: len(cells)]] = np.arange(len(cells))
    return position[found[len(cells) :]]


def distinct_rows(columns: Sequence[Integers]) -> tuple[Integers, Integers]:
    """Do as ``np.unique(axis=0)`` does for codes of -1 or more, many times faster."""
    found = np.zeros(len(columns[0]), dtype=np.intp)
    for codes in columns:
        keys = found * (codes.max(initial=0) + 2) + codes
        _, first, found = np.unique(keys, return_index=True, return_inverse=True)
    return np.column_stack([codes[first] for codes in columns]), found


def _label_at(vector: Vector, row: int) -> str:
    value = vector.values[row]
    return listing([value if vector.levels is None else vector.levels[value]])
