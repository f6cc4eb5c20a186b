"""The arrays that a model gets from a formula, and where each term lies in them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Rows:
    """What a model needs of each row.

    Attributes
    ----------
    inputs : ndarray of shape (rows, p)
        The standardised linear columns, then the columns of each basis term.
    varying : ndarray of shape (rows, c)
        The columns whose effects change with time.
    offset, stratum : ndarray of shape (rows,), or None
        The sum of the offsets; the position in ``Design.strata``.
    groups, slopes : ndarray of shape (rows, group terms)
        The position in each term's levels, or -1 for a new one; what its effect multiplies.
    new_groups : ndarray of shape (rows, group terms), or None
        For each new level, a number that depends on its label alone. None counts them as one.
    """

    inputs: Floats
    varying: Floats
    offset: Floats | None
    stratum: Integers | None
    groups: Integers
    slopes: Floats
    new_groups: Integers | None = field(default=None, kw_only=True)

    @classmethod
    def plain(cls, inputs: Floats) -> "Rows":
        """Return rows that have only inputs."""
        none = np.empty((len(inputs), 0))
        return cls(inputs, none, None, None, none.astype(np.intp), none)

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Any) -> "Rows":
        """Select rows by a slice, a mask or positions."""
        parts: dict[str, Any] = {k: v if v is None else v[rows] for k, v in vars(self).items()}
        return Rows(**parts)


@dataclass(frozen=True)
class LinearTerm:
    """A run of the linear columns; ``variables`` names the source columns behind it."""

    label: str
    columns: slice
    variables: tuple[str, ...]
    is_ridge: bool


@dataclass(frozen=True)
class BasisTerm:
    """A run of ``Rows.inputs`` under one precision; ``kind`` is ``"s"`` or ``"net"``."""

    label: str
    kind: str
    columns: slice
    variables: tuple[str, ...]


@dataclass(frozen=True)
class VaryingTerm:
    """A run of ``Rows.varying`` under one precision."""

    label: str
    columns: slice
    variables: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """An effect for each level of ``column``, which multiplies 1 or ``slope / scale``."""

    label: str
    column: str
    levels: NDArray[Any]
    scale: float
    slope: str | None
