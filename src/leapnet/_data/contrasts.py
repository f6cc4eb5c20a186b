"""Contrasts under which every level of a category has the same prior.

Tables report treatment contrasts. But independent priors on those make the reference level
special: it has no weight of its own. Independent priors on orthonormal contrasts equal one prior on
each level, so names and order change nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from leapnet._io.tree import Record, pick
from leapnet._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class FactorContrasts:
    """The orthonormal contrasts of one category, as a map from its scaled treatment indicators.

    Attributes
    ----------
    place : slice
        Its columns: the centred indicators of all levels but the first, over ``scale``.
    scale : (levels - 1,) float
    order : (levels,) int
        The levels by weight and then by first row, so that the contrasts ignore their names.
    size : float
        Divides the contrasts, so that their variances average one.
    """

    place: slice
    scale: Floats
    order: Integers
    size: float

    @classmethod
    def of(cls, place: slice, scale: Floats, codes: Integers, weight: Floats) -> Self:
        """Learn the contrasts from each training row's level."""
        n_levels, codes, weight = len(scale) + 1, codes[weight > 0], weight[weight > 0]
        shares = np.bincount(codes, weight / weight.sum(), n_levels)
        first_rows = np.full(n_levels, len(codes))
        np.minimum.at(first_rows, codes, np.arange(len(codes)))
        order = np.lexsort((first_rows, -shares.round(12)))
        size = np.sqrt(max(1 - float(shares @ shares), 0) / len(scale))
        return cls(place, scale, order, float(size) if size > 1e-7 else 1.0)

    def inputs(self, indicators: Floats) -> Floats:
        """Map (..., levels - 1) scaled indicators to contrasts."""
        levels = _with_first(indicators * self.scale)[..., self.order]
        return (levels[..., 1:] - self._reflection * levels[..., :1]) / self.size

    def indicators(self, inputs: Floats) -> Floats:
        """Undo :meth:`inputs`."""
        return self._by_level(inputs)[..., 1:] * self.size / self.scale

    def coefficients(self, weights: Floats) -> Floats:
        """Map (..., levels - 1) weights of the contrasts to those of the scaled indicators."""
        effects = self._by_level(weights) / self.size
        return (effects[..., 1:] - effects[..., :1]) * self.scale

    def weights(self, coefficients: Floats) -> Floats:
        """Undo :meth:`coefficients`."""
        effects = np.insert(coefficients / self.scale, 0, 0.0, axis=-1)
        effects = (effects - effects.mean(axis=-1, keepdims=True))[..., self.order]
        return (effects[..., 1:] - self._reflection * effects[..., :1]) * self.size

    @property
    def _reflection(self) -> float:
        # A Householder reflection gives orthonormal contrasts in time linear in the levels.
        return float(1 / (1 + np.sqrt(len(self.order))))

    def _by_level(self, contrasts: Floats) -> Floats:
        """Return the values, one for each level and of sum zero, that have these contrasts."""
        first = -contrasts.sum(axis=-1, keepdims=True) / np.sqrt(len(self.order))
        ordered = np.concatenate([first, contrasts + self._reflection * first], axis=-1)
        return ordered[..., np.argsort(self.order)]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The contrasts of every category among an encoding's columns. Numbers pass unchanged.

    Each map works along the last axis, and returns its argument itself if there is no category.
    """

    factors: tuple[FactorContrasts, ...] = ()

    @classmethod
    def of(
        cls, places: Sequence[slice], center: Floats, scale: Floats, inputs: Floats, weight: Floats
    ) -> Self:
        """Learn them from training rows whose indicators, less ``center``, are over ``scale``."""
        factors = []
        for place in places:
            is_level = inputs[:, place] > (0.5 - center[place]) / scale[place]
            codes = (is_level.argmax(axis=1) + 1) * is_level.any(axis=1)
            factors.append(FactorContrasts.of(place, scale[place], codes, weight))
        return cls(tuple(factors))

    def inputs(self, encoded: Floats) -> Floats:
        """Map encoded rows to the inputs whose weights may have independent priors."""
        return self._each("inputs", encoded)

    def indicators(self, inputs: Floats) -> Floats:
        """Undo :meth:`inputs`."""
        return self._each("indicators", inputs)

    def coefficients(self, weights: Floats) -> Floats:
        """Map the weights of :meth:`inputs` to those of the encoded columns."""
        return self._each("coefficients", weights)

    def weights(self, coefficients: Floats) -> Floats:
        """Undo :meth:`coefficients`."""
        return self._each("weights", coefficients)

    def record(self) -> list[Record]:
        """Return plain values and arrays, for a file."""
        return [pick(factor, "place", "scale", "order", "size") for factor in self.factors]

    @classmethod
    def from_record(cls, record: Sequence[Record]) -> Self:
        """Return stored contrasts."""
        return cls(tuple(FactorContrasts(**factor) for factor in record))

    def _each(self, name: str, values: Floats) -> Floats:
        mapped = np.array(values, dtype=float) if self.factors else values
        for factor in self.factors:
            mapped[..., factor.place] = getattr(factor, name)(values[..., factor.place])
        return mapped


def _with_first(centred: Floats) -> Floats:
    """Add the first level's centred indicator, which is minus the sum of the others."""
    return np.concatenate([-centred.sum(axis=-1, keepdims=True), centred], axis=-1)
