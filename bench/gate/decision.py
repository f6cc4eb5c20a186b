"""The rule that turns paired times into a verdict."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binom

PASSED, SUSPECT, FAILED, INCONCLUSIVE = "passed", "suspect", "SLOWER", "inconclusive"
# A slowdown must exceed this, times the noise that the control shows.
MARGIN = 1.1
# A control that is further than this from the base tells nothing.
MOST_NOISE = 1.15
MOST_ATTEMPTS = 3
LEAST_ROUNDS = 6  # Fewer have no 95% interval.


class Ratio(NamedTuple):
    """The median of paired ratios, with a 95% interval that assumes no distribution."""

    low: float
    median: float
    high: float


class Comparison(NamedTuple):
    head: Ratio
    control: Ratio
    verdict: str


def paired_ratio(times, base):
    ratios = np.sort(np.divide(times, base))
    if len(ratios) < LEAST_ROUNDS:
        raise ValueError(f"A comparison needs at least {LEAST_ROUNDS} rounds.")
    rank = int(binom.ppf(0.025, len(ratios), 0.5))
    return Ratio(ratios[rank - 1], np.median(ratios), ratios[-rank])


def is_clearly_fine(base, head):
    """Say whether the head's whole interval is inside the margin, so that timing can stop."""
    return paired_ratio(head, base).high <= MARGIN


def compare(base, control, head):
    """Judge one attempt, from each round's times. The control is a second copy of the base."""
    is_fine = is_clearly_fine(base, head)
    control, head = paired_ratio(control, base), paired_ratio(head, base)
    noise = max(control.high, 1 / control.low)
    if noise > MOST_NOISE and not is_fine:
        return Comparison(head, control, INCONCLUSIVE)
    return Comparison(head, control, SUSPECT if head.low > MARGIN * noise else PASSED)


def conclude(verdicts):
    """Return the outcome of a case's attempts so far, or None if it needs another.

    A case fails when it is suspect twice with no pass between; a noisy attempt counts for nothing.
    """
    if PASSED in verdicts:
        return PASSED
    if verdicts.count(SUSPECT) >= 2:
        return FAILED
    return INCONCLUSIVE if len(verdicts) >= MOST_ATTEMPTS else None
