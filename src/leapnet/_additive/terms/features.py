"""Columns made from one variable, of which smooth, varying and network terms are built.

No reference level or 0/1 coding changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Training
from leapnet._data.moments import center_and_scale, coarsened
from leapnet._io.tree import Record
from leapnet._typing import Floats, Integers

_MOST_KNOTS = 101
# A parabola with a root mean square of one over some range leaves it at about this slope a range.
_RAMP = 12.0


@dataclass(frozen=True, eq=False)
class Feature:
    """Some columns made from one variable.

    Its values become ranks if there are ``knots``, then cosines if ``n_cosines`` is positive,
    and last ``(columns - center) @ mix``. With ``bounds`` on the training values, two ramps
    follow the cosines. They are zero inside, so that their weights keep their prior, and bands
    widen with the distance from the data.
    """

    variable: int
    knots: Floats | None
    ranks: Floats | None
    n_cosines: int
    center: Floats
    mix: Floats
    bounds: Floats | None = None

    @classmethod
    def centred(cls, data: Training, variable: int, *, ranked: bool, whiten: bool) -> Self | None:
        """Return a variable's centred columns: of variance 1 each if whitened, else in all."""
        values = data.values[variable]
        if values.shape[1] > 1:
            return cls._of_levels(data, variable, whiten)
        knots, ranks = rank_map(data, variable)
        if center_and_scale(knots[:, None])[2].all():
            return None
        sign = 1 if len(knots) > 2 or level_order(data, 1 * (values[:, 0] > knots[0]))[1] else -1
        center, sd, _ = center_and_scale(
            np.interp(values, knots, ranks) if ranked else values, data.share
        )
        if not ranked:
            return cls(variable, None, None, 0, center, sign / sd[:, None])
        return cls(variable, knots, ranks, 0, center, sign / sd[:, None])

    @classmethod
    def _of_levels(cls, data: Training, variable: int, whiten: bool) -> Self:
        values = data.values[variable]
        codes = level_codes(values)
        shares, order = np.bincount(codes, data.share).astype(float), level_order(data, codes)
        # Centred, the reference's indicator is minus the sum of the others.
        mix: Floats = np.column_stack([-np.ones(len(shares) - 1), np.eye(len(shares) - 1)])
        mix, covariance = mix[:, order], np.diag(shares[order])
        covariance -= np.outer(shares[order], shares[order])
        if whiten:
            mix = np.linalg.solve(np.linalg.cholesky(covariance[1:, 1:]), mix[:, 1:].T).T
        else:
            mix /= np.sqrt(covariance.trace())
        return cls(variable, None, None, 0, shares[1:], mix)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.mix.shape[1])

    def expanded(self, values: Values) -> Floats:
        """Return the columns before they are centred and mixed."""
        own = values[self.variable]
        if self.knots is not None and self.ranks is not None:
            own = np.interp(own, self.knots, self.ranks)
        if not self.n_cosines:
            return own
        # Chebyshev's recurrence gives cos(j x) several times faster than the cosine does.
        cosines = chebvander(np.cos(np.pi * own[:, 0]), self.n_cosines)[:, 1:]
        if self.bounds is None:
            return np.ascontiguousarray(cosines)
        beyond = np.maximum((values[self.variable] - self.bounds) * [-1, 1], 0) / np.ptp(
            self.bounds
        )
        return np.hstack([cosines, _RAMP * beyond * (1 + np.minimum(beyond, 1))])

    def columns(self, values: Values) -> Floats:
        """Make the columns of some rows."""
        return np.dot(self.expanded(values) - self.center, self.mix)


def side_by_side(features: Sequence[Feature], values: Values) -> Floats:
    """Return the columns of several features."""
    return np.hstack([feature.columns(values) for feature in features])


def with_features(record: Record) -> Record:
    """Return a stored term's fields, with its ``features`` rebuilt."""
    return record | {"features": tuple(Feature(**each) for each in record["features"])}


def rank_map(data: Training, variable: int) -> tuple[Floats, Floats]:
    """Return knots along a numeric variable, with their mid-ranks in (0, 1)."""
    knots, shares = coarsened(data.values[variable][:, 0], data.size * data.share, _MOST_KNOTS)
    return knots, np.cumsum(shares) - shares / 2


def level_codes(indicators: Floats) -> Integers:
    """Return each row's level, from the indicators of all levels but the first."""
    return (indicators @ np.arange(1, indicators.shape[1] + 1)).astype(np.intp)


def level_order(data: Training, codes: Integers) -> Integers:
    """Order levels in a way that ignores their names: by share, by marker, and by first row."""
    counted = data.share > 0
    codes, share, marker = codes[counted], data.share[counted], data.marker[counted]
    marks = np.bincount(codes, share * marker) / (np.abs(marker) @ share or 1.0)
    first_rows = np.unique(codes, return_index=True)[1]
    return np.lexsort((first_rows, marks.round(10), -np.bincount(codes, share).round(12)))
