"""The distribution of each input given the others, from which gaps are drawn.

It is a linear regression for numbers, on a log scale if they are skewed, and a linear discriminant
for categories and 0/1 columns. One mean and covariance give all of them.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri, softmax

from leapnet._data.features import Encoding
from leapnet._data.moments import weighted_gram
from leapnet._typing import Booleans, Floats, Integers

MOST_INPUTS = 500
_LEAST_SKEW = 0.5
# In sds, below the least value: the origins of the logarithms that are tried.
_SHIFTS = np.array([0.01, 0.1, 1.0])
# Keeps the covariance of aliased inputs invertible.
_RIDGE = 1e-6


@dataclass(frozen=True, eq=False)
class InputModel:
    """A model of the encoded inputs, whose original columns each have a run of them.

    Attributes
    ----------
    starts : (columns + 1,) int
    is_discrete : (columns,) bool
    origin : (encoded,) float
        That of the logarithm, or NaN for none.
    low, high : (encoded,) float
        The bounds of a drawn value, which for a discrete one are its only values.
    mean, covariance : ndarray
        On that scale.
    """

    starts: Integers
    is_discrete: Booleans
    origin: Floats
    low: Floats
    high: Floats
    mean: Floats
    covariance: Floats

    @classmethod
    def of(
        cls, encoding: Encoding, encoded: Floats, gaps: Booleans, positive: Collection[str]
    ) -> Self:
        """Choose the scales from the values that are known. :meth:`fitted` gives the rest."""
        width = encoded.shape[1]
        origin, low, high = np.full(width, np.nan), np.zeros(width), np.ones(width)
        is_discrete = np.array([levels is not None for levels in encoding.levels])
        starts = np.array([place.start for place in encoding.places] + [width])
        for column in np.flatnonzero(~is_discrete):
            known, k = encoded[~gaps[:, column], starts[column]], starts[column]
            low[k], high[k] = known.min(), known.max()
            is_discrete[column] = ((known == low[k]) | (known == high[k])).all()
            if not is_discrete[column]:
                origin[k] = _best_origin(known, encoding.columns[column] in positive)
                room = (high[k] - low[k]) / 2  # Those that are missing may be the extreme ones.
                high[k], low[k] = high[k] + room, low[k] - room * np.isnan(origin[k])
        return cls(starts, is_discrete, origin, low, high, np.zeros(width), np.eye(width))

    def fitted(self, encoded: Floats, weight: Floats) -> Self:
        """Return the model with the moments of some complete rows."""
        scaled, share = self._scaled(encoded), weight / weight.sum()
        covariance = weighted_gram(scaled - (mean := share @ scaled), share)
        covariance += _RIDGE * np.diag(covariance.diagonal() + (covariance.diagonal() < 1e-20))
        return replace(self, mean=mean, covariance=covariance)

    def place(self, column: int) -> slice:
        """Return an original column's encoded ones."""
        return slice(*self.starts[column : column + 2])

    def draw(self, encoded: Floats, column: int, chances: Floats) -> Floats:
        """Return (rows, draws, its width) values of a column, at (rows, draws) probabilities."""
        own, others = self.place(column), self._scaled(encoded) - self.mean
        others[:, own] = 0
        pull, low, high = -others @ self._precision[:, own], self.low[own], self.high[own]
        if not self.is_discrete[column]:
            variance = 1 / self._precision[own, own].item()
            values = self.mean[own] + variance * pull + np.sqrt(variance) * ndtri(chances)
            if not np.isnan(origin := self.origin[own.start]):
                values = origin + np.exp(np.minimum(values, np.log(high - origin)))
            return np.clip(values, low, high)[..., None]
        levels = np.eye(len(low) + 1)[:, 1:]
        # The others' means at each level, and Bayes's rule under their common covariance.
        means = (levels - self.mean[own]) @ np.linalg.solve(
            self.covariance[own, own], self.covariance[own]
        )
        means[:, own] = 0
        shares = np.append(1 - self.mean[own].sum(), self.mean[own])
        logs = np.log(np.maximum(shares, 1e-300)) - np.vecdot(means @ self._precision, means) / 2
        below = softmax(logs + pull @ (levels - self.mean[own]).T, axis=1).cumsum(axis=1)
        return low + (high - low) * levels[(chances[..., None] > below[:, None, :-1]).sum(axis=2)]

    @cached_property
    def _precision(self) -> Floats:
        sds = np.sqrt(self.covariance.diagonal())
        return np.linalg.inv(self.covariance / sds / sds[:, None]) / sds / sds[:, None]

    def _scaled(self, encoded: Floats) -> Floats:
        scaled = (encoded - self.low) / np.where(self.high > self.low, self.high - self.low, 1)
        is_plain = np.repeat(~self.is_discrete, np.diff(self.starts))
        scaled[:, is_plain] = encoded[:, is_plain]
        is_log = ~np.isnan(self.origin)
        scaled[:, is_log] = np.log(np.maximum(encoded, self.low)[:, is_log] - self.origin[is_log])
        return scaled


def _best_origin(values: Floats, is_positive: bool) -> float:
    """Return the origin of the logarithm that leaves the least skew, or NaN if none is needed."""

    def skew(values: Floats) -> float:
        return float(np.mean((values - values.mean()) ** 3) / values.std() ** 3)

    if skew(values) < _LEAST_SKEW and not is_positive:
        return np.nan
    origins = np.append(values.min() - _SHIFTS * values.std(), [0.0] * bool(values.min() > 0))
    return float(min(origins, key=lambda origin: abs(skew(np.log(values - origin)))))
