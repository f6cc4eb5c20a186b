"""The distribution of an input given the rest of its row, from which its gaps are drawn.

The input is regressed on every column of the model that does not contain it, with a random effect
for each stratum and group. A number is Gaussian about that score, on a log scale if it is skewed.
Categories, and numbers with a heap such as counts, are classes with a multinomial logit on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri

from leapnet._additive.rows import Rows
from leapnet._data.moments import weighted_gram
from leapnet._typing import Booleans, Floats, Integers

MOST_INPUTS = 500
# A value with this share of the rows is a heap. A class of numbers keeps some of its quantiles.
_HEAP, _MOST_CLASSES, _N_DONORS = 0.1, 12, 8
_LEAST_SKEW = 0.5
# In sds, below the least value: the origins of the logarithms that are tried.
_SHIFTS = np.array([0.01, 0.1, 1.0])
# Groups' effects and coefficients take turns so often. With fewer repeats, a grouping says nothing.
_SWEEPS, _FEWEST_REPEATS = 6, 10


@dataclass(frozen=True, eq=False)
class Predictors:
    """What some rows offer for the prediction of an input.

    Attributes
    ----------
    columns : (rows, features) float
        The model's ``n_inputs`` inputs, on the scale of their prior, and then any others.
    groupings : (rows, groupings) int
        With -1 for a new group.
    """

    columns: Floats
    groupings: Integers
    n_inputs: int
    weight: Floats

    @classmethod
    def of(cls, rows: Rows, weight: Floats | None = None) -> Self:
        """Return those that a new row has too."""
        own = cls(rows.inputs, rows.groups, rows.inputs.shape[1], np.ones(len(rows)))
        own = own if weight is None else replace(own, weight=weight)
        return own.beside([rows.offset], [rows.stratum])

    def beside(self, columns: list[Floats | None], groupings: list[Integers | None]) -> Self:
        """Return them with whichever of these there are."""
        return replace(
            self,
            columns=np.column_stack([self.columns, *(c for c in columns if c is not None)]),
            groupings=np.column_stack([self.groupings, *(g for g in groupings if g is not None)]),
        )

    def regress(self, targets: Floats, is_own: Booleans, rng: np.random.Generator) -> "Score":
        """Fit (rows, targets) by ridge regression without some inputs, and draw the effects."""
        centre, centred, gram = self._moments
        used = np.flatnonzero(~np.pad(is_own, (0, len(gram) - len(is_own))))
        inverse, share = np.linalg.inv(gram[np.ix_(used, used)]), self.weight / self.weight.sum()
        coef, level = np.zeros((len(gram), targets.shape[1])), share @ targets
        effects: list[Floats] = [np.zeros((1, len(level)))] * self.groupings.shape[1]
        added = np.zeros((len(effects), *targets.shape))
        for _ in range(_SWEEPS if effects else 1):
            rest = targets - added.sum(axis=0)
            coef[used] = inverse @ (centred.T @ (self.weight[:, None] * rest))[used]
            rest -= centred @ coef + (level := share @ rest)
            variances: list[float] = []
            for k, codes in enumerate(self.groupings.T):
                rest += added[k]
                effects[k], variance = _draw_effects(rest, codes, rng)
                added[k] = effects[k][codes]
                rest -= added[k]
                variances.append(variance)
        spreads = np.array([share @ rest[:, 0] ** 2, *variances])
        return Score(coef, level - centre @ coef, effects, spreads)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats, Floats]:
        centred = self.columns - (centre := self.weight @ self.columns / self.weight.sum())
        gram = weighted_gram(centred, self.weight)
        penalty = gram.diagonal() / self.weight.sum() + 1e-100
        penalty[: self.n_inputs] = 1
        return centre, centred, gram + np.diag(penalty)


@dataclass(frozen=True, eq=False)
class Score:
    """A regression. ``variances`` are the first target's, within groups and then between them."""

    coef: Floats
    level: Floats
    effects: list[Floats]
    variances: Floats

    def of(self, rows: Predictors) -> Floats:
        """Return the (rows, targets) means."""
        means = rows.columns @ self.coef + self.level
        for effects, codes in zip(self.effects, rows.groupings.T, strict=True):
            means += effects[codes] * (codes >= 0)[:, None]
        return means

    def sds(self, rows: Predictors) -> Floats:
        """Return the rows' sds about those."""
        return np.sqrt(self.variances[0] + (rows.groupings < 0) @ self.variances[1:])


@dataclass(frozen=True, eq=False)
class Conditional:
    """One input's distribution, in its encoded columns.

    Attributes
    ----------
    is_own : (inputs,) bool
        The model's columns that contain it.
    origin, low, high : float
        That of a number's logarithm, or NaN for none; the bounds of a drawn one.
    classes : (classes, donors, encoded) float, or None
        Some values of each, in rising order.
    logits : (targets + 1, classes) float, or None
        The coefficients of the score, and of a constant.
    """

    is_own: Booleans
    origin: float = np.nan
    low: float = -np.inf
    high: float = np.inf
    classes: Floats | None = None
    score: Score | None = None
    logits: Floats | None = None

    @classmethod
    def of(cls, known: Floats, rows: Predictors, is_own: Booleans, is_bounded: bool) -> Self:
        """Choose the form from the known values. Arithmetic on them may be ``is_bounded``."""
        if (width := known.shape[1]) > 1:
            return cls(is_own, classes=np.eye(width + 1)[:, None, 1:])
        ordered, (distinct, counts) = np.sort(known[:, 0]), np.unique(known, return_counts=True)
        if counts.max() >= max(_HEAP * len(known), 5) or len(distinct) <= 2:
            # The last classes are the smallest, since a long tail's values matter most.
            shares = np.sin(np.linspace(0, np.pi / 2, _MOST_CLASSES + 1)[1:])
            tops = np.unique(np.quantile(ordered, shares, method="higher"))
            tops = distinct if len(distinct) <= _MOST_CLASSES else tops
            members = np.split(ordered, np.searchsorted(ordered, tops[:-1], "right"))
            picks = (np.arange(_N_DONORS) + 0.5) / _N_DONORS
            donors = [own[(picks * len(own)).astype(int)] for own in members]
            return cls(is_own, classes=np.array(donors)[..., None])
        low, high = distinct[[0, -1]]
        origins = np.append(low - _SHIFTS * known.std(), [0.0] * bool(low > 0))
        scales = np.hstack([known, np.log(known - origins)])
        rest = scales - rows.regress(scales, is_own, np.random.default_rng(0)).of(rows)
        skews = np.mean(rest**3, axis=0) / np.maximum(rest.std(axis=0) ** 3, 1e-300)
        best = np.abs(skews).argmin() if skews[0] > _LEAST_SKEW else 0
        # Those that are missing may be the extreme ones.
        room = (high - low) / 2 * (not is_bounded)
        return cls(is_own, np.append(np.nan, origins)[best], low - room, high + room)

    def fitted(self, values: Floats, rows: Predictors, rng: np.random.Generator) -> Self:
        """Return the distribution of some complete rows."""
        if self.classes is None:
            scaled = values if np.isnan(self.origin) else np.log(values - self.origin)
            return replace(self, score=rows.regress(scaled, self.is_own, rng))
        ranks = np.arange(1, values.shape[1] + 1)
        codes = np.searchsorted(self.classes[1:, 0] @ ranks, values @ ranks, "right")
        targets = values if len(ranks) > 1 else codes[:, None] / len(self.classes)
        score = rows.regress(targets, self.is_own, rng)
        logits = _fit_logits(score.of(rows), np.eye(len(self.classes))[codes], rows.weight)
        return replace(self, score=score, logits=logits)

    def log_chances(self, means: Floats) -> Floats:
        """Return the (rows, classes) log probabilities at some scores."""
        assert self.logits is not None
        return log_softmax(means @ self.logits[:-1] + self.logits[-1], axis=1)

    def numbers(self, scaled: Floats) -> Floats:
        """Return the values at some points of the Gaussian's scale."""
        if not np.isnan(self.origin):
            scaled = self.origin + np.exp(np.minimum(scaled, np.log(self.high - self.origin)))
        return np.clip(scaled, self.low, self.high)[..., None]

    def draw(self, rows: Predictors, chances: Floats) -> Floats:
        """Return each row's value at a probability."""
        assert self.score is not None
        means = self.score.of(rows)
        if self.classes is None:
            return self.numbers(means[:, 0] + self.score.sds(rows) * ndtri(chances))
        below = np.exp(self.log_chances(means)).cumsum(axis=1)[:, :-1]
        donors = (chances * 997).astype(int) % self.classes.shape[1]
        return self.classes[(chances[:, None] > below).sum(axis=1), donors]


def _draw_effects(rest: Floats, codes: Integers, rng: np.random.Generator) -> tuple[Floats, float]:
    """Return (groups, targets) effects in a one-way analysis of variance, and the first's own."""
    counts = np.bincount(codes)[:, None]
    sizes, is_seen = np.maximum(counts, 1), counts[:, 0] > 0
    if (n_repeats := len(codes) - is_seen.sum()) < _FEWEST_REPEATS or is_seen.sum() < 2:
        return np.zeros((len(counts), rest.shape[1])), 0.0
    means = np.column_stack([np.bincount(codes, own) for own in rest.T]) / sizes
    within = np.square(rest - means[codes]).sum(axis=0) / n_repeats + 1e-100
    between = means[is_seen].var(axis=0, ddof=1) - within * np.mean(1 / sizes[is_seen])
    between = np.maximum(between, within / 100)
    variances = 1 / (counts / within + 1 / between)
    return rng.normal(variances * counts / within * means, np.sqrt(variances)), float(between[0])


def _fit_logits(scores: Floats, marks: Floats, weight: Floats) -> Floats:
    """Return a multinomial regression's coefficients, under a weak prior."""
    centre, sds = scores.mean(axis=0), scores.std(axis=0) + 1e-9
    columns, total = np.column_stack([(scores - centre) / sds, np.ones(len(scores))]), weight.sum()
    counted, start = weight[:, None] * marks, np.zeros((columns.shape[1], marks.shape[1]))
    start[-1] = np.log(counted.sum(axis=0) + 0.5)

    def cost(flat: Floats) -> tuple[float, Floats]:
        logs = log_softmax(columns @ (start + (step := flat.reshape(start.shape))), axis=1)
        slope = columns.T @ (weight[:, None] * np.exp(logs) - counted) + step / 25
        return (flat @ flat / 50 - np.vdot(counted, logs)) / total, slope.ravel() / total

    found = minimize(cost, 0 * start.ravel(), jac=True, method="L-BFGS-B", tol=1e-3 / total).x
    logits = start + found.reshape(start.shape)
    logits[:-1] /= sds[:, None]
    logits[-1] -= centre @ logits[:-1]
    return logits
