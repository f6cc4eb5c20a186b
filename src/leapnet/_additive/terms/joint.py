"""``s(a, b)`` and ``s(x, by=g)``: products of cosines, less what the linear terms hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._additive.formula.expansion import Call, Symbol
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._additive.terms.features import Feature, with_features
from leapnet._additive.terms.smooth import DECAY, SMOOTH_PRIOR, Smooth, cosine_feature, n_cosines
from leapnet._data.moments import center_and_scale
from leapnet._io.tree import Record
from leapnet._typing import Floats, Integers
from leapnet.priors import Gamma

# Of a surface, which has about 0.8 times its square in columns.
_HIGHEST_FREQUENCY = 7
_LEAST_RESIDUAL = 1e-7


@dataclass(frozen=True, eq=False)
class JointSmooth(Term, kind="s*"):
    """A surface, or a curve that a variable multiplies. A category gets a term for each level.

    Attributes
    ----------
    features : tuple of Feature
    frequencies : (columns, features) int
        Of the cosines in each product.
    sds : (columns,) float
        Of the products, and then of the features' ramps.
    center, scale, trend
        The columns' fit on a constant and the standardised variables, which is taken out.
    by, level : int or None
        The variable that multiplies the columns, over ``by_scale``; or the level that has them.
    """

    features: tuple[Feature, ...]
    frequencies: Integers
    sds: Floats
    center: Floats
    scale: Floats
    trend: Floats
    text: str
    by: int | None = None
    level: int | None = None
    by_scale: float = 1.0

    need = Smooth.need

    @classmethod
    def learn(cls, call: Call, data: Training) -> list[Self] | None:
        values, variables = data.values, data.values.positions(call.symbols)
        highest = round(((call.k or 0) / 0.8) ** 0.5) or _HIGHEST_FREQUENCY
        if len(variables) == 1 and isinstance(call.by, Symbol):
            by = values.variables[values.positions([call.by])[0]]
            highest = n_cosines(call, data, len(by.levels or [1]))
        features = tuple(filter(None, (cosine_feature(data, k, highest) for k in variables)))
        if len(features) < len(variables):
            return None
        grid = np.indices([f.n_cosines + 1 for f in features]).reshape(len(features), -1).T[1:]
        grid = grid[np.linalg.norm(grid, axis=1) <= highest]
        # Half a power more for a second variable keeps each slice as smooth as a curve is.
        sds = np.linalg.norm(grid, axis=1) ** -(DECAY + (len(features) - 1) / 2)
        center, scale, _ = center_and_scale(np.hstack([values[k] for k in variables]), data.share)
        sds, trend = np.append(sds, np.zeros(2 * len(features))), np.zeros(0)
        term = cls(call.label, call.columns, features, grid, sds, center, scale, trend, call.text)
        products, lines = term._products(values), term._lines(values)
        size = np.sqrt(data.share @ (products - lines @ _fit(lines, products, data.share)) ** 2)
        term = replace(term, sds=np.where(sds > 0, sds / np.linalg.norm(size), 1.0))
        products /= np.linalg.norm(size)
        return [
            replace(part, trend=_fit(lines, products, data.share * part._factor(values)[:, 0] ** 2))
            for part in (term._by(call.by, data) if isinstance(call.by, Symbol) else [term])
        ]

    def evaluate(self, values: Values) -> Floats:
        return (self._products(values) - self._lines(values) @ self.trend) * self._factor(values)

    @property
    def size(self) -> int:
        return len(self.sds)

    @property
    def aliases(self) -> tuple[str, ...]:
        return (self.text,)

    @property
    def prior(self) -> Gamma:
        return SMOOTH_PRIOR

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**with_features(record))

    def _by(self, symbol: Symbol, data: Training) -> list[Self]:
        (by,) = data.values.positions([symbol])
        term = replace(self, by=by, variables=(*self.variables, symbol.column))
        if (variable := data.values.variables[by]).levels is None:
            scale = float(np.sqrt(data.share @ data.values[by][:, 0] ** 2)) or 1.0
            return [replace(term, label=f"{self.label}:{symbol.label}", by_scale=scale)]
        names = enumerate(variable.names(is_full=True))
        return [replace(term, label=f"{self.label}:{name}", level=level) for level, name in names]

    def _products(self, values: Values) -> Floats:
        products, ramps = np.ones((len(values.encoded), len(self.frequencies))), []
        for feature, frequencies in zip(self.features, self.frequencies.T, strict=True):
            cosines, own = np.hsplit(feature.expanded(values), [feature.n_cosines])
            products *= np.insert(cosines, 0, 1.0, axis=1)[:, frequencies]
            ramps.append(own)
        return np.hstack([products, *ramps]) * self.sds

    def _lines(self, values: Values) -> Floats:
        own = np.hstack([values[feature.variable] for feature in self.features])
        return np.insert((own - self.center) / self.scale, 0, 1.0, axis=1)

    def _factor(self, values: Values) -> Floats:
        if self.by is None:
            return np.ones((len(values.encoded), 1))
        if self.level is None:
            return values[self.by] / self.by_scale
        indicators = values[self.by]
        return indicators[:, [self.level - 1]] if self.level else 1 - indicators.sum(1)[:, None]


def _fit(lines: Floats, columns: Floats, weight: Floats) -> Floats:
    rows = weight > 0
    root = np.sqrt(weight[rows])[:, None]
    return np.linalg.lstsq(root * lines[rows], root * columns[rows], rcond=_LEAST_RESIDUAL)[0]
