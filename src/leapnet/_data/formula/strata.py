"""Strata: the combinations of some columns' labels that the training rows hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._data.messages import in_rows, listing
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.targets import match_groups, read_groups
from leapnet._data.text import label_text
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats, Integers

# The sd within strata, of a standardised column, that is taken for rounding error.
_FLAT_SD = 1e-7


@dataclass(frozen=True, eq=False)
class Strata:
    """Each column's labels, and in ``cells`` (strata, columns) their positions in each stratum."""

    columns: tuple[str, ...]
    levels: tuple[NDArray[Any], ...]
    cells: Integers

    @classmethod
    def fit(cls, vectors: Mapping[str, Vector], weight: Floats) -> tuple["Strata", Integers]:
        """Find the strata, and return each row's. Rows of weight 0 are put in the first."""
        read = [read_groups(vector, "strata", weight=weight) for vector in vectors.values()]
        cells, found = _distinct_rows([codes[weight > 0] for codes, _ in read])
        stratum = np.zeros(len(weight), dtype=np.intp)
        stratum[weight > 0] = found
        return cls(tuple(vectors), tuple(levels for _, levels in read), cells), stratum

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each stratum, such as ``site=Lyon, sex=f``."""
        named = [
            [f"{column}={label_text(level)}" for level in levels[codes]]
            for column, levels, codes in zip(self.columns, self.levels, self.cells.T, strict=True)
        ]
        return tuple(map(", ".join, zip(*named, strict=True)))

    def match(self, vectors: Mapping[str, Vector]) -> Integers:
        """Return the stratum of new rows, which must be a known one."""
        pairs = zip(self.columns, self.levels, strict=True)
        cells, found = _distinct_rows(
            [match_groups(vectors[c], known, "strata") for c, known in pairs]
        )
        position = {tuple(cell): index for index, cell in enumerate(self.cells.tolist())}
        stratum = np.array([position.get(tuple(c), -1) for c in cells.tolist()], np.intp)[found]
        if (is_new := stratum < 0).any():
            row = int(is_new.argmax())
            first = ", ".join(f"{c}={_label_at(vectors[c], row)}" for c in self.columns)
            raise ValueError(
                f"X has strata unseen at fit {in_rows(is_new)}, such as {first}. They have no "
                f"baseline hazard; the model knows {listing(self.labels)}. Correct or drop those "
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


def _distinct_rows(columns: Sequence[Integers]) -> tuple[Integers, Integers]:
    """Do as ``np.unique(axis=0)`` does for codes of -1 or more, many times faster."""
    found = np.zeros(len(columns[0]), dtype=np.intp)
    for codes in columns:
        keys = found * (codes.max(initial=0) + 2) + codes
        _, first, found = np.unique(keys, return_index=True, return_inverse=True)
    return np.column_stack([codes[first] for codes in columns]), found


def _label_at(vector: Vector, row: int) -> str:
    value = vector.values[row]
    return listing([value if vector.levels is None else vector.levels[value]])
