"""A term that the library does not have: ``wave(x)``, one period of a sine and a cosine."""

from dataclasses import dataclass

import numpy as np

from leapnet._additive.terms import Term
from leapnet.priors import Gamma


@dataclass(frozen=True, eq=False)
class Wave(Term, kind="wave"):
    variable: int
    center: np.ndarray

    size, prior = 2, Gamma(2.0, 2.0)

    @classmethod
    def learn(cls, call, data):
        (variable,) = data.values.positions(call.symbols)
        uncentred = cls(call.label, call.columns, variable, np.zeros(2))
        return cls(call.label, call.columns, variable, data.share @ uncentred.evaluate(data.values))

    def evaluate(self, values):
        angle = 2 * np.pi * values[self.variable]
        return np.hstack([np.sin(angle), np.cos(angle)]) - self.center
