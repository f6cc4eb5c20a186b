"""``s(x)``: cosines of a numeric variable's ranks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._additive.terms.features import Feature, rank_map
from leapnet._data.moments import center_and_scale
from leapnet._io.tree import Record
from leapnet._typing import Floats
from leapnet.priors import Gamma

# The different values that s(x) needs, and that s(.) looks for.
FEWEST_VALUES, FEWEST_DOTTED_VALUES = 3, 5
# This share of the axis is normal scores, which give the tails room.
_TAIL_SHARE, _THINNEST_TAIL = 0.7, 0.001
# The sd of cosine j is j ** -decay.
N_COSINES, DECAY = 10, 1.5
# By default a curve has a cosine for so many events, up to a limit.
_EVENTS_PER_COSINE, _MOST_COSINES = 50, 30
# One value, such as a dose of zero, counts as no more of the rows than this.
_LARGEST_TIE = 0.25
# The bounds are rounded outwards to such steps in an sd, so that they are nobody's own values.
_STEPS_PER_SD = 20
# A named curve is shrunk less: on few events, the other prior leaves a line with a narrow band.
SMOOTH_PRIOR, _DOTTED_PRIOR = Gamma(0.5, 0.02), Gamma(0.5, 0.002)


@dataclass(frozen=True, eq=False)
class Smooth(Term, kind="s"):
    """``slopes`` are those of its columns on the standardised variable: its linear part."""

    feature: Feature
    slopes: Floats
    is_dotted: bool = False

    need = f"numbers with at least {FEWEST_VALUES} different values"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self | None:
        (variable,) = data.values.positions(call.symbols)
        if (feature := cosine_feature(data, variable, n_cosines(call, data))) is None:
            return None
        cosines, own = feature.expanded(data.values), data.values[variable]
        center, sd, constant = center_and_scale(cosines, data.share)
        if constant.all():
            return None
        sds = np.arange(1, len(sd) + 1) ** -DECAY * ~constant
        sds /= np.linalg.norm(sds * sd)
        sds[feature.n_cosines :] = 1
        mean, scale, _ = center_and_scale(own, data.share)
        slopes = (data.share * (own[:, 0] - mean) / scale) @ (cosines - center) * sds
        feature = replace(feature, center=center, mix=np.diag(sds))
        return cls(call.label, call.columns, feature, slopes, bool(call.dotted))

    def evaluate(self, values: Values) -> Floats:
        return self.feature.columns(values)

    @property
    def size(self) -> int:
        return self.feature.width

    @property
    def prior(self) -> Gamma:
        return _DOTTED_PRIOR if self.is_dotted else SMOOTH_PRIOR

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields: Record = record | {"feature": Feature(**record["feature"])}
        return cls(**fields)


def n_cosines(call: Call, data: Training, n_curves: int = 1) -> int:
    """Return the cosines that each of a term's curves may have."""
    supported = 0 if call.dotted else min(data.n_events / _EVENTS_PER_COSINE, _MOST_COSINES)
    return call.k or max(int(supported / n_curves + 1e-9), N_COSINES)


def cosine_feature(data: Training, variable: int, most: int) -> Feature | None:
    """Return a variable's cosines and ramps, not yet mixed, or None if it has too few values.

    Ranks have the usual cosines' share of the axis. The rest is the variable itself, which gives
    tails and gaps their room.
    """
    if data.source.n_numbers(data.values.variables[variable].column) < FEWEST_VALUES:
        return None
    own = data.values[variable]
    codes = np.unique(own[:, 0], return_inverse=True)[1]
    ties = np.bincount(codes, data.share)[codes]
    room = np.maximum(1 - ties, 1e-9) * _LARGEST_TIE / (1 - _LARGEST_TIE)
    knots, ranks = rank_map(
        replace(data, share=data.share * room / np.maximum(ties, room)), variable
    )
    if len(knots) < 2:
        return None
    scores = ndtri(np.clip(ranks, _THINNEST_TAIL, 1 - _THINNEST_TAIL)) / -ndtri(_THINNEST_TAIL)
    ranks = (1 - _TAIL_SHARE) * ranks + _TAIL_SHARE * (1 + scores) / 2
    mean, sd, _ = center_and_scale(own, data.share)
    steps = (own[data.share > 0] - mean) / sd * _STEPS_PER_SD
    ends = np.array([np.floor(steps.min() - 1e-3), np.ceil(steps.max() + 1e-3)])
    none, bounds = np.zeros(0), mean + sd * ends / _STEPS_PER_SD
    if (count := min(most, len(knots) - 1)) > N_COSINES:
        knots, ranks = np.insert(bounds, 1, knots), np.pad(ranks, 1, "edge")
        ranks += (1 - N_COSINES / count) * ((knots - bounds[0]) / np.ptp(bounds) - ranks)
    return Feature(variable, knots, ranks, count, none, none[:, None], bounds)
