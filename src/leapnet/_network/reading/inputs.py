"""The map between a user's table and a network's inputs, in which no level is special."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from leapnet._data.contrasts import Contrasts
from leapnet._data.features import Encoding
from leapnet._data.moments import weighted_quantiles
from leapnet._typing import Floats, Integers

# Contrasts are multiples of this. Their last bits would depend on which level comes first, and
# chains would amplify that.
_GRAIN = 2.0**-36
_LEAST_SKEW = 2.5


class Tail(NamedTuple):
    """Takes a skewed input to a log scale: ``(asinh((x - low) / width) - mean) / sd``.

    Under a log link, a trend in its bulk would otherwise be exponential in its tail.
    """

    place: int
    low: float
    width: float
    mean: float
    sd: float

    @classmethod
    def of(cls, place: int, values: Floats, weight: Floats) -> "Tail | None":
        """Return that of a standardised input, if it needs one."""
        if np.average(values**3, weights=weight) < _LEAST_SKEW or len(np.unique(values)) < 3:
            return None
        is_above = values > values.min()
        width = float(weighted_quantiles(values[is_above] - values.min(), weight[is_above], 0.2))
        low = values.min()
        mean = np.average(logs := np.arcsinh((values - low) / width), weights=weight)
        sd = np.sqrt(np.average((logs - mean) ** 2, weights=weight))
        return cls(place, float(low), width, float(mean), float(sd))


@dataclass(frozen=True, eq=False)
class InputMap:
    """An encoding, followed by orthonormal contrasts of each category, and any ``tails``."""

    encoding: Encoding
    contrasts: Contrasts
    tails: tuple[Tail, ...] = ()

    @classmethod
    def fit(cls, encoding: Encoding, encoded: Floats, weight: Floats, has_tails: bool) -> Self:
        """Learn the contrasts. Without standardising, any two levels lie one unit apart."""
        contrasts = encoding.contrasts(encoded, weight)
        if not encoding.standardize:
            contrasts = Contrasts(tuple(replace(f, size=math.sqrt(2)) for f in contrasts.factors))
        pairs = zip(encoding.places, encoding.levels, strict=True)
        numbers = [place.start for place, levels in pairs if levels is None and has_tails]
        tails = (Tail.of(k, encoded[weight > 0, k], weight[weight > 0]) for k in numbers)
        return cls(encoding, contrasts, tuple(filter(None, tails)))

    def read(self, X: Any) -> Floats:
        """Return the network's inputs for new rows."""
        return self.inputs(self.encoding.transform(X))

    def inputs(self, encoded: Floats) -> Floats:
        """Return the network's inputs for encoded rows."""
        inputs = self.contrasts.inputs(encoded - self._origin if self._origin.any() else encoded)
        inputs = inputs.copy() if self.tails else inputs
        for k, low, width, mean, sd in self.tails:
            inputs[:, k] = (np.arcsinh((inputs[:, k] - low) / width) - mean) / sd
        for factor in self.contrasts.factors:
            inputs[:, factor.place] = np.round(inputs[:, factor.place] / _GRAIN) * _GRAIN
        return inputs

    def encoded(self, inputs: Floats) -> Floats:
        """Undo :meth:`inputs`, for rows of known levels."""
        encoded, center = self.contrasts.indicators(inputs), self.encoding.center
        encoded = encoded.copy() if self.tails else encoded
        for k, low, width, mean, sd in self.tails:
            encoded[:, k] = low + width * np.sinh(mean + sd * encoded[:, k])
        for factor in self.contrasts.factors:
            own = factor.place
            is_level = encoded[:, own] * factor.scale + self.center[own] > 0.5
            encoded[:, own] = (is_level - center[own]) / factor.scale
        return encoded

    def columns(self, inputs: Floats) -> Floats:
        """Return (rows, columns) values in the user's units; a level's value is its position."""
        encoding = self.encoding
        values = self.encoded(inputs) * encoding.scale + encoding.center
        table = np.empty((len(inputs), len(encoding.columns)))
        for k, (place, levels) in enumerate(zip(encoding.places, encoding.levels, strict=True)):
            own = values[:, place]
            if levels is not None:
                own = np.where(own > 0.5, np.arange(1.0, own.shape[1] + 1) * (len(levels) > 1), 0)
            table[:, k] = own.sum(axis=1)
        return table

    def coefficients(self, weights: Floats) -> Floats:
        """Map (..., inputs, units) weights to those of the scaled treatment indicators."""
        return self.contrasts.coefficients(weights.swapaxes(-1, -2)).swapaxes(-1, -2)

    def weights(self, coefficients: Floats) -> Floats:
        """Undo :meth:`coefficients`."""
        return self.contrasts.weights(coefficients.swapaxes(-1, -2)).swapaxes(-1, -2)

    def pooled(self, values: Floats) -> Floats:
        """Give all the contrasts of a category their mean, along the last axis."""
        values = np.array(values)
        for factor in self.contrasts.factors:
            values[..., factor.place] = values[..., factor.place].mean(axis=-1, keepdims=True)
        return values

    @property
    def center(self) -> Floats:
        """The unscaled encoded row at which all the network's inputs are zero."""
        return self.encoding.center + self._origin

    @cached_property
    def groups(self) -> Integers:
        """A number for each input, which the contrasts of a category share."""
        return np.unique(self.pooled(np.arange(float(len(self._origin)))), return_inverse=True)[1]

    @cached_property
    def _origin(self) -> Floats:
        # Indicators that are not centred would put the first level at zero.
        origin = np.zeros(len(self.encoding.center))
        for factor in () if self.encoding.standardize else self.contrasts.factors:
            origin[factor.place] = 1 / len(factor.order)
        return origin
