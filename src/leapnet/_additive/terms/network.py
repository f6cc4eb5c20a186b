"""``net(a, b, ...)``: interactions, as the nonlinear part of fixed tanh units on ranks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._additive.terms.features import Feature, side_by_side, with_features
from leapnet._data.moments import center_and_scale
from leapnet._io.tree import Record
from leapnet._memory import row_blocks
from leapnet._typing import Floats
from leapnet.priors import Gamma

_N_UNITS, _N_COMPONENTS, _ROWS_FOR_COMPONENTS = 400, 100, 2000
# Real interactions are of few variables at a time.
_INPUTS_PER_UNIT = 3
# The sds of a unit's weighted sum and of its bias.
_GAIN, _BIAS_SD = 1.5, 1.0
# With fewer rows for each input, removing the linear part inflates new rows' values.
_ROWS_PER_INPUT = 1.5
# A component's share of the units' variance.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class Network(Term, kind="net"):
    """The units' principal components: ``units @ loadings - features @ slopes - center``."""

    features: tuple[Feature, ...]
    weights: Floats
    biases: Floats
    loadings: Floats
    slopes: Floats
    center: Floats

    need = "two or more inputs that vary apart, and clearly more rows than inputs"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self | None:
        variables = data.values.positions(call.symbols)
        found = (Feature.centred(data, k, ranked=True, whiten=False) for k in variables)
        if len(features := tuple(feature for feature in found if feature)) < 2:
            return None
        inputs, n = side_by_side(features, data.values), len(features)
        rng = np.random.default_rng(0)
        biases = rng.normal(0, _BIAS_SD, _N_UNITS)
        weights = rng.normal(0, _GAIN / n**0.5, (inputs.shape[1], _N_UNITS))
        sample, share = _sample(inputs, data.share, weights[:, 0])
        if n > _INPUTS_PER_UNIT:
            is_used = rng.random((n, _N_UNITS)).argsort(axis=0) < _INPUTS_PER_UNIT
            weights *= np.repeat(is_used, [f.width for f in features], axis=0)
            weights *= (n / _INPUTS_PER_UNIT) ** 0.5
        if len(sample) < _ROWS_PER_INPUT * inputs.shape[1]:
            return None

        units = np.tanh(sample @ weights + biases)
        units, sample = ((x - share @ x) * np.sqrt(share)[:, None] for x in (units, sample))
        slopes = np.linalg.pinv(sample, rtol=_NEGLIGIBLE) @ units
        loadings = _principal_axes(units - sample @ slopes, _NEGLIGIBLE * np.vdot(units, units))
        if not loadings.size:
            return None
        layer = weights, biases, loadings, slopes @ loadings, np.zeros(loadings.shape[1])
        term = cls(call.label, call.columns, features, *layer)
        center, sd, _ = center_and_scale(term._components(inputs), data.share)
        size = np.linalg.norm(sd)
        return replace(
            term, loadings=loadings / size, slopes=term.slopes / size, center=center / size
        )

    def evaluate(self, values: Values) -> Floats:
        return self._components(side_by_side(self.features, values))

    def mean_columns(self, values: Values, share: Floats, column: str, grid: Floats) -> Floats:
        # Only the units that read the column change with it, and they are few.
        is_own = [values.variables[feature.variable].column == column for feature in self.features]
        own = np.repeat(is_own, [feature.width for feature in self.features])
        units = self.weights[own].any(axis=0)
        rest = side_by_side(self.features, values)[:, ~own] @ self.weights[~own][:, units]
        inputs = side_by_side(self.features, values.along(column, grid))[:, own]
        sums = inputs @ self.weights[own][:, units] + self.biases[units]
        means = np.array([share @ np.tanh(rest + each) for each in sums])
        return means @ self.loadings[units] - inputs @ self.slopes[own]

    @property
    def size(self) -> int:
        return len(self.center)

    @property
    def prior(self) -> Gamma:
        return Gamma(0.1, 1e-4)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**with_features(record))

    def _components(self, inputs: Floats) -> Floats:
        columns = np.empty((len(inputs), self.size))
        for rows in row_blocks(len(inputs), len(self.biases), at_least=256):
            units = np.tanh(inputs[rows] @ self.weights + self.biases)
            columns[rows] = units @ self.loadings - inputs[rows] @ self.slopes - self.center
        return columns


def _sample(inputs: Floats, share: Floats, direction: Floats) -> tuple[Floats, Floats]:
    """Return few enough rows, with their shares. Neither their order nor repeats matter."""
    _, first, kinds = np.unique(inputs @ direction, return_index=True, return_inverse=True)
    share = np.bincount(kinds, share).astype(float)
    first, share = first[share > 0], share[share > 0]
    if len(first) <= (size := _ROWS_FOR_COMPONENTS):
        return inputs[first], share
    # The small shift keeps rounding from deciding between two rows.
    picks = np.searchsorted(np.cumsum(share), (np.arange(size) + 0.5 + 1e-6) / size)
    return inputs[first[picks]], np.full(size, 1 / size)


def _principal_axes(columns: Floats, floor: float) -> Floats:
    """Return the leading axes whose sums of squares exceed ``floor``, with definite signs."""
    is_wide = len(columns) < columns.shape[1]
    variances, axes = np.linalg.eigh(columns @ columns.T if is_wide else columns.T @ columns)
    kept = np.flatnonzero(variances > floor)[::-1][:_N_COMPONENTS]
    axes = columns.T @ axes[:, kept] / np.sqrt(variances[kept]) if is_wide else axes[:, kept]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
