"""The rules that turn two versions' counts, seed by seed, into a verdict."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bench.cases import GRADIENTS, INSTRUCTIONS

PASSED, CHEAPER, UNSURE = "passed", "cheaper: move its base", "passed, but unsure"
DEARER, STALE, BROKEN = "DEARER", "MUCH CHEAPER: move its base", "BROKEN"
FAILURES = (DEARER, STALE, BROKEN)


class Ratio(NamedTuple):
    """The geometric mean of the head's counts over the base's, and its bounds."""

    low: float
    mean: float
    high: float


class Rule(NamedTuple):
    """Limits on a ratio.

    Attributes
    ----------
    tolerated : float
        A case that is surely above this is dearer.
    sought : float
        Seeds are added until it is so, or until it seems tolerable and is surely below this.
    quiet : float
        A first seed whose ratio is within this factor of 1 needs no second.
    risk : float
        The chance that a bound is wrong.
    stale : float
        Surely below this, a base would hide a large loss.
    """

    tolerated: float
    sought: float
    quiet: float
    risk: float = 5e-4
    stale: float = 0.8

    def ratio(self, head, base, carried=1.0):
        """Pair the counts by seed. ``carried`` is what the base had lost when it was last moved."""
        logs = np.log(np.divide(head, base))
        if (n := len(logs)) == 1:
            error = 0 if abs(logs[0]) <= np.log(self.quiet) else np.inf
        else:
            error = stats.t.isf(self.risk, n - 1) * logs.std(ddof=1) / np.sqrt(n)
        with np.errstate(over="ignore"):
            return Ratio(*carried * np.exp(logs.mean() + np.array([-error, 0, error])))

    def is_settled(self, ratio):
        if ratio.mean > self.tolerated:
            return ratio.low > self.tolerated
        return ratio.high < (self.stale if ratio.mean < self.stale else self.sought)

    def verdict(self, ratio):
        if ratio.low > self.tolerated:
            return DEARER
        if ratio.high < self.stale:
            return STALE
        if ratio.mean > self.tolerated or ratio.high >= self.sought:
            return UNSURE
        return CHEAPER if ratio.high * self.tolerated < 1 or ratio.mean < self.stale else PASSED


# Gradients vary so much between seeds that only equal draws settle them at once.
GATE = {INSTRUCTIONS: Rule(1.03, 1.1, quiet=1.03), GRADIENTS: Rule(1.1, 1.3, quiet=1 + 1e-9)}
# Moving a base forgets the old one, so it needs a closer look.
MOVE = {
    INSTRUCTIONS: Rule(1.01, 1.03, quiet=1.01, risk=0.01, stale=0),
    GRADIENTS: Rule(1.01, 1.1, quiet=1 + 1e-9, risk=0.002, stale=0),
}
