"""``tv(a, b, ...)``: effects that change along the baseline, which for survival is with time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._additive.terms.features import Feature, side_by_side, with_features
from leapnet._io.tree import Record
from leapnet._typing import Floats
from leapnet.priors import Gamma


@dataclass(frozen=True, eq=False)
class Varying(Term, kind="tv"):
    """The variables' whitened columns; for those that only a ``.`` names, of their ranks."""

    features: tuple[Feature, ...]

    slot = "varying"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self | None:
        dotted = set(call.dotted)
        found = (
            Feature.centred(data, variable, ranked=symbol in dotted, whiten=True)
            for symbol, variable in zip(
                call.symbols, data.values.positions(call.symbols), strict=True
            )
        )
        if not (features := [feature for feature in found if feature]):
            return None
        size = np.sqrt(sum(feature.width for feature in features))
        return cls(call.label, call.columns, tuple(replace(f, mix=f.mix / size) for f in features))

    def evaluate(self, values: Values) -> Floats:
        return side_by_side(self.features, values)

    @property
    def size(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def prior(self) -> Gamma:
        # A named one is shrunk less: under a tighter prior, a late effect seems to start at once.
        return Gamma(0.1, 1e-5) if self.label == "tv(.)" else Gamma(1.0, 0.1)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**with_features(record))
