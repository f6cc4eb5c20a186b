"""The columns of smooth, time-varying and network terms.

Each term's columns have mean zero, and with independent standard normal weights the term has a
mean square of one over the training rows. No reference level or 0/1 coding changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from leapnet._data.moments import center_and_scale, weighted_quantiles
from leapnet._memory import row_blocks
from leapnet._typing import Floats, Integers


@dataclass(frozen=True)
class Tuning:
    """The constants of the bases. A fit stores what it made of them, so they are free to change."""

    n_knots: int = 101  # of the map from values to ranks
    values_for_smooth: int = 3  # different values that s(x) needs
    values_for_dotted_smooth: int = 5  # and that s(.) looks for
    tail_share: float = 0.7  # of a smooth's axis that is normal scores, which give the tails room
    n_cosines: int = 10
    cosine_decay: float = 1.5  # the sd of cosine j is j ** -decay
    n_units: int = 400
    inputs_per_unit: int = 3  # real interactions are of few variables at a time
    gain: float = 1.5  # the sd of a unit's weighted sum
    bias_sd: float = 1.0
    seed: int = 0
    n_components: int = 100
    rows_for_components: int = 2000
    rows_per_input: float = 1.5  # with fewer, removing the linear part inflates new rows' values
    negligible: float = 1e-6  # a component's share of the units' variance


TUNING = Tuning()
_THINNEST_TAIL = 0.001


@dataclass(frozen=True, eq=False)
class Feature:
    """Some columns made from one variable.

    Its values become ranks if there are ``knots``, then cosines if ``n_cosines`` is positive,
    and last ``(columns - center) @ mix``.
    """

    variable: int
    knots: Floats | None
    ranks: Floats | None
    n_cosines: int
    center: Floats
    mix: Floats

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.mix.shape[1])

    def columns(self, values: Sequence[Floats]) -> Floats:
        """Make the columns from each variable's values."""
        columns = _expanded(values[self.variable], self.knots, self.ranks, self.n_cosines)
        return np.dot(columns - self.center, self.mix)


@dataclass(frozen=True, eq=False)
class Layer:
    """Principal components of fixed tanh units, less their linear part."""

    weights: Floats
    biases: Floats
    loadings: Floats
    slopes: Floats
    center: Floats

    def columns(self, inputs: Floats) -> Floats:
        """Make the columns from the features of the term's variables."""
        columns = np.empty((len(inputs), len(self.center)))
        for rows in row_blocks(len(inputs), len(self.biases), at_least=256):
            units = np.tanh(inputs[rows] @ self.weights + self.biases)
            columns[rows] = units @ self.loadings - inputs[rows] @ self.slopes - self.center
        return columns


@dataclass(frozen=True, eq=False)
class Basis:
    """How a term's columns are made: features side by side, then any layer."""

    features: tuple[Feature, ...]
    layer: Layer | None = None

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.layer.center) if self.layer else sum(f.width for f in self.features)

    def columns(self, values: Sequence[Floats]) -> Floats:
        """Make the columns from each variable's values."""
        columns = np.hstack([feature.columns(values) for feature in self.features])
        return self.layer.columns(columns) if self.layer else columns


class BasisBuilder:
    """Makes bases from the variables' values in rows of positive weight.

    Each method returns None if the data leave the term nothing to describe.
    """

    def __init__(self, values: Sequence[Floats], weight: Floats) -> None:
        self._values, self._weight = values, weight
        self._share = weight / weight.sum()
        self._rank_maps: dict[int, tuple[Floats, Floats]] = {}

    def smooth(self, variable: int) -> Basis | None:
        """Return cosines of a numeric variable's ranks, stretched in the tails."""
        knots, ranks = self._rank_map(variable)
        scores = ndtri(np.clip(ranks, _THINNEST_TAIL, 1 - _THINNEST_TAIL)) / -ndtri(_THINNEST_TAIL)
        ranks = (1 - TUNING.tail_share) * ranks + TUNING.tail_share * (1 + scores) / 2
        n_cosines = min(TUNING.n_cosines, len(knots) - 1)
        cosines = _expanded(self._values[variable], knots, ranks, n_cosines)
        center, sd, constant = center_and_scale(cosines, self._weight)
        if constant.all():
            return None
        sds = np.arange(1, n_cosines + 1) ** -TUNING.cosine_decay * ~constant
        mix = np.diag(sds / np.linalg.norm(sds * sd))
        return Basis((Feature(variable, knots, ranks, n_cosines, center, mix),))

    def varying(self, variables: Sequence[int], is_ranked: Sequence[bool]) -> Basis | None:
        """Return the variables' whitened columns, whose effects are to change with time."""
        pairs = zip(variables, is_ranked, strict=True)
        features = [f for v, ranked in pairs if (f := self._feature(v, ranked, whiten=True))]
        size = np.sqrt(sum(feature.width for feature in features))
        return Basis(tuple(replace(f, mix=f.mix / size) for f in features)) if features else None

    def network(self, variables: Sequence[int]) -> Basis | None:
        """Return the nonlinear part of random tanh units on the variables' ranks."""
        features = tuple(f for v in variables if (f := self._feature(v, True, whiten=False)))
        if len(features) < 2:
            return None
        inputs = Basis(features).columns(self._values)
        rng = np.random.default_rng(TUNING.seed)
        biases = rng.normal(0, TUNING.bias_sd, TUNING.n_units)
        weights = rng.normal(0, TUNING.gain / len(features) ** 0.5, (inputs.shape[1], len(biases)))
        direction = weights[:, 0].copy()
        if (k := TUNING.inputs_per_unit) < len(features):
            is_used = rng.random((len(features), len(biases))).argsort(axis=0) < k
            weights *= (
                np.repeat(is_used, [f.width for f in features], axis=0) * (len(features) / k) ** 0.5
            )

        sample, share = self._sample(inputs, direction)
        if len(sample) < TUNING.rows_per_input * inputs.shape[1]:
            return None
        units = np.tanh(sample @ weights + biases)
        units, sample = ((x - share @ x) * np.sqrt(share)[:, None] for x in (units, sample))
        floor = TUNING.negligible * np.vdot(units, units)
        slopes = np.linalg.pinv(sample, rtol=TUNING.negligible) @ units
        loadings = _principal_axes(units - sample @ slopes, floor)
        if not loadings.size:
            return None
        layer = Layer(weights, biases, loadings, slopes @ loadings, np.zeros(loadings.shape[1]))
        center, sd, _ = center_and_scale(layer.columns(inputs), self._weight)
        size = np.linalg.norm(sd)
        layer = Layer(weights, biases, loadings / size, layer.slopes / size, center / size)
        return Basis(features, layer)

    def _sample(self, inputs: Floats, direction: Floats) -> tuple[Floats, Floats]:
        """Return few enough rows, with their shares. Sorting makes their order irrelevant."""
        if len(inputs) <= (size := TUNING.rows_for_components):
            return inputs, self._share
        order = np.argsort(inputs @ direction)
        # The small shift keeps rounding from deciding between two rows.
        picks = np.searchsorted(
            np.cumsum(self._share[order]), (np.arange(size) + 0.5 + 1e-6) / size
        )
        return inputs[order[picks]], np.full(size, 1 / size)

    def _rank_map(self, variable: int) -> tuple[Floats, Floats]:
        """Return some of a numeric variable's values, with their mid-ranks in (0, 1)."""
        if variable not in self._rank_maps:
            knots, codes = np.unique(self._values[variable][:, 0], return_inverse=True)
            shares = np.bincount(codes, self._share).astype(float)
            ranks = np.cumsum(shares) - shares / 2
            if len(knots) > TUNING.n_knots:
                steps = np.linspace(0, 1, TUNING.n_knots)[1:-1]
                inner = weighted_quantiles(np.arange(len(knots), dtype=float), shares, steps)
                kept = np.unique([0, *inner, len(knots) - 1]).astype(np.intp)
                knots, ranks = knots[kept], ranks[kept]
            self._rank_maps[variable] = knots, ranks
        return self._rank_maps[variable]

    def _feature(self, variable: int, is_ranked: bool, whiten: bool) -> Feature | None:
        """Return a variable's centred columns: of variance 1 each if whitened, else in all."""
        values = self._values[variable]
        if values.shape[1] > 1:
            return self._indicators(variable, whiten)
        knots, ranks = self._rank_map(variable)
        if center_and_scale(knots[:, None])[2].all():
            return None
        sign = 1 if len(knots) > 2 or self._by_frequency(1 * (values[:, 0] > knots[0]))[1] else -1
        if not is_ranked:
            center, sd, _ = center_and_scale(values, self._weight)
            return Feature(variable, None, None, 0, center, sign / sd[:, None])
        center, sd, _ = center_and_scale(np.interp(values, knots, ranks), self._weight)
        return Feature(variable, knots, ranks, 0, center, sign / sd[:, None])

    def _indicators(self, variable: int, whiten: bool) -> Feature:
        values = self._values[variable]
        codes = (values @ np.arange(1, values.shape[1] + 1)).astype(np.intp)
        shares, order = np.bincount(codes, self._share).astype(float), self._by_frequency(codes)
        # Centred, the reference's indicator is minus the sum of the others.
        mix: Floats = np.column_stack([-np.ones(len(shares) - 1), np.eye(len(shares) - 1)])[
            :, order
        ]
        covariance = np.diag(shares[order]) - np.outer(shares[order], shares[order])
        if whiten:
            mix = np.linalg.solve(np.linalg.cholesky(covariance[1:, 1:]), mix[:, 1:].T).T
        else:
            mix /= np.sqrt(covariance.trace())
        return Feature(variable, None, None, 0, shares[1:], mix)

    def _by_frequency(self, codes: Integers) -> Integers:
        """Order levels in a way that ignores their names: by weight, then by first row."""
        first_rows = np.unique(codes, return_index=True)[1]
        return np.lexsort((first_rows, -np.bincount(codes, self._share).round(12)))


def _expanded(values: Floats, knots: Floats | None, ranks: Floats | None, n_cosines: int) -> Floats:
    if knots is not None and ranks is not None:
        values = np.interp(values, knots, ranks)
    return np.cos(np.pi * np.arange(1, n_cosines + 1) * values) if n_cosines else values


def _principal_axes(columns: Floats, floor: float) -> Floats:
    """Return the leading axes whose sums of squares exceed ``floor``, with definite signs."""
    is_wide = len(columns) < columns.shape[1]
    variances, axes = np.linalg.eigh(columns @ columns.T if is_wide else columns.T @ columns)
    kept = np.flatnonzero(variances > floor)[::-1][: TUNING.n_components]
    axes = columns.T @ axes[:, kept] / np.sqrt(variances[kept]) if is_wide else axes[:, kept]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
