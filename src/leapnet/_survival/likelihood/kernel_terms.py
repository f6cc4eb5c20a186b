"""What the compiled likelihood takes besides inputs, checked so that no index can stray."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._core.likelihood import checked
from leapnet._typing import Floats, Integers


@dataclass(frozen=True, kw_only=True)
class KernelTerms:
    """The parts of a one-unit model that are not plain columns. Any may be left out.

    Attributes
    ----------
    offset : (rows,) float
    stratum : (rows,) int
    varying, time_basis : (rows, c) and (J, intervals) float
        The log hazard gains ``varying @ weights @ time_basis``.
    groups, slopes : (rows, terms) int and float
        Each row gains each slope times the effect at that position, out of ``n_effects``.
    upper : (rows,) float
        Where finite, the event lies between the row's exit and this time.
    """

    offset: Any = None
    stratum: Any = None
    n_strata: int = 1
    varying: Any = None
    time_basis: Any = None
    groups: Any = None
    slopes: Any = None
    n_effects: int = 0
    upper: Floats | None = None

    def filled(self, n_rows: int, edges: Floats) -> "KernelTerms":
        """Return the terms with an array for each part."""

        def array(name: str, shape: tuple[int, ...], dtype: type = float) -> Any:
            value = getattr(self, name)
            return np.zeros(shape, dtype) if value is None else checked(value, shape, name, dtype)

        n_varying = 0 if self.varying is None else np.shape(self.varying)[-1]
        n_terms = 0 if self.groups is None else np.shape(self.groups)[-1]
        if n_varying and self.time_basis is None:
            raise ValueError("varying needs time_basis.")
        stratum, groups = (
            array("stratum", (n_rows,), np.intp),
            array("groups", (n_rows, n_terms), np.intp),
        )
        for index, count in ((stratum, self.n_strata), (groups, self.n_effects)):
            if index.size and not 0 <= index.min() <= index.max() < count:
                raise ValueError("A row's stratum or group is out of range.")
        return KernelTerms(
            offset=array("offset", (n_rows,)),
            stratum=stratum,
            n_strata=max(self.n_strata, 1),
            varying=array("varying", (n_rows, n_varying)),
            time_basis=array(
                "time_basis",
                (0 if self.time_basis is None else len(self.time_basis), len(edges) - 1),
            ),
            groups=groups,
            slopes=array("slopes", (n_rows, n_terms)),
            n_effects=max(self.n_effects, 0),
            upper=None if self.upper is None else array("upper", (n_rows,)),
        )


def with_brackets(
    start: Floats, stop: Floats, upper: Floats | None
) -> tuple[Integers, Floats, Floats]:
    """Append a window for each event that is only bracketed; also return each window's row."""
    rows = np.arange(len(start))
    if upper is None:
        return rows, start, stop
    bracketed = np.flatnonzero(np.isfinite(upper))
    return (
        np.append(rows, bracketed),
        np.append(start, stop[bracketed]),
        np.append(stop, upper[bracketed]),
    )
