"""The arrays that a model gets from a table."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Rows:
    """What a model needs of each row. Every term writes to one of the first five.

    Attributes
    ----------
    inputs : ndarray of shape (rows, p)
        The standardised linear columns, then the columns of smooths and the like.
    varying : ndarray of shape (rows, c)
        The columns whose effects change along the baseline, as with time.
    offset, stratum : ndarray of shape (rows,), or None
        The sum of the offsets; the position in ``Design.strata``.
    groups, slopes : ndarray of shape (rows, group terms)
        The position in each term's levels, or -1 for a new one; what its effect multiplies.
    new_groups : ndarray of shape (rows, group terms), or None
        For each new level, a number that depends on its label alone. None counts them as one.
    deviations : ndarray of shape (rows,), or None
        For a new row with gaps, its (completions, p) inputs less their mean, which ``inputs`` has.
    """

    inputs: Floats
    varying: Floats
    offset: Floats | None
    stratum: Integers | None
    groups: Integers
    slopes: Floats
    new_groups: Integers | None = field(default=None, kw_only=True)
    deviations: NDArray[np.object_] | None = field(default=None, kw_only=True)

    @classmethod
    def plain(cls, inputs: Floats) -> "Rows":
        """Return rows that have only inputs."""
        none = np.empty((len(inputs), 0))
        return cls(inputs, none, None, None, none.astype(np.intp), none)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def stratum_codes(self) -> Integers:
        """Each row's stratum, which is 0 in a model without strata."""
        return np.zeros(len(self), np.intp) if self.stratum is None else self.stratum

    @property
    def is_uncertain(self) -> bool:
        """Whether some rows have new groups or gaps, which a prediction averages over."""
        return self.deviations is not None or bool((self.groups < 0).any())

    def take(self, rows: Any) -> "Rows":
        """Select rows by a slice, a mask or positions."""
        parts: dict[str, Any] = {k: v if v is None else v[rows] for k, v in vars(self).items()}
        return Rows(**parts)

    def merged(self, weight: Floats, given: Floats) -> tuple["Rows", Floats, Floats]:
        """Return the rows that differ, in ``given`` too, with their total weights."""
        if self.is_uncertain:
            return self, weight, given
        parts = self.inputs, self.varying, self.offset, self.stratum, self.groups, self.slopes
        table = np.column_stack([given, *(part for part in parts if part is not None)])
        _, firsts, kind = np.unique(table, True, True, axis=0)
        return self.take(firsts), np.bincount(kind.ravel(), weight).astype(float), given[firsts]
