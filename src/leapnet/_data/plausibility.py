"""Data that can be fitted, but not as the user meant."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import numpy as np
from scipy.special import betaln

from leapnet._data.messages import is_trusted, listing, refuse, warn
from leapnet._data.moments import center_and_scale
from leapnet._typing import Booleans, Floats, Integers

# On fewer rows, a 0/1 input could match the events by chance.
_FEWEST_ROWS = 20
# The most that any input may have of marking the same rows as a rare outcome.
_CHANCE = 1e-6
# Of an outcome's range; it leaves room for merged near-ties and for single precision.
_TOLERANCE = 1e-6
# The same for a rounded copy, such as three years in whole months.
_ROUNDING = 0.03
# The presets of the priors suit sizes within this factor of 1.
_WILD_FACTOR = 1e3


class Sourced(Protocol):
    """What made some inputs."""

    @property
    def source(self) -> Sequence[str]:
        """The name of the column or term behind each input."""


def check_outcomes(
    encoding: Sourced,
    inputs: Floats,
    outcomes: Mapping[str, Floats | Booleans],
    weight: Floats,
    trust: Collection[str],
    remedy: str = "",
    *,
    rounded: bool = False,
) -> None:
    """Refuse the columns that are an outcome itself, in any unit or two-valued coding.

    ``rounded`` counts a rounded copy too, where no real input could follow the outcome so closely.
    """
    rows = np.flatnonzero(weight)
    if len(rows) < _FEWEST_ROWS:
        return
    slack = _ROUNDING if rounded else _TOLERANCE
    copies = sorted({k for y in outcomes.values() for k in _copies(inputs, y, rows, slack)})
    sources = dict.fromkeys(encoding.source[k] for k in copies)
    if names := [name for name in sources if not is_trusted([name], trust)]:
        refuse(
            f"The outcome is among the inputs, as {listing(names)}: it matches in all "
            f"{len(rows):,} rows, so the fit would look perfect and mean nothing. Drop that from "
            f"X{remedy}.",
            names[:1],
            trust,
        )


def warn_of_wild_scales(names: Sequence[str], values: Floats, weight: Floats) -> None:
    """Name the unstandardised columns whose size is far from what a preset prior expects."""
    mean, sd, constant = center_and_scale(values, weight)
    wild = (np.hypot(mean, sd) > _WILD_FACTOR) | (~constant & (sd < 1 / _WILD_FACTOR))
    if wild.any():
        warn(
            "With standardize=False the prior applies in the data's own units, and it expects "
            f"values of about 1. Far from that: {listing(np.array(names)[wild], 12)}. Use "
            "standardize=True, rescale them, or give a NetworkPrior in their units."
        )


def _copies(inputs: Floats, outcome: Floats | Booleans, rows: Integers, slack: float) -> list[int]:
    """Return the inputs that are a linear function of the outcome on the given rows."""
    outcome = np.asarray(outcome[rows], dtype=float)
    # Reading moves a time of 0, so the smallest value of a measurement need not match.
    later = outcome > outcome.min()
    if later.sum() >= _FEWEST_ROWS and len(np.unique(outcome[later][:1000])) > 2:
        rows, outcome = rows[later], outcome[later]
    low, high = outcome.argmin(), outcome.argmax()
    if low == high:
        return []
    n_low = np.count_nonzero(outcome == outcome[low])
    if n_low + np.count_nonzero(outcome == outcome[high]) == len(rows):
        # One over the number of ways to choose those rows.
        chance = (len(rows) + 1) * np.exp(betaln(n_low + 1, len(rows) - n_low + 1))
        if inputs.shape[1] * chance > _CHANCE:
            return []
    share = (outcome - outcome[low]) / (outcome[high] - outcome[low])
    # Where a few rows make the range, any other input with outliers there would pass too.
    if np.mean((share > 2 * slack) & (share < 1 - 2 * slack)) < 0.2:
        slack = _TOLERANCE
    start, span = inputs[rows[low]], inputs[rows[high]] - inputs[rows[low]]
    found = np.flatnonzero(span)
    # The first rows rule out nearly every column, which saves a pass over the data.
    for part in (slice(_FEWEST_ROWS), slice(None)):
        if not len(found):
            break
        error = inputs[rows[part, None], found] - start[found] - share[part, None] * span[found]
        found = found[(np.abs(error) <= slack * np.abs(span[found])).all(axis=0)]
    return [int(k) for k in found]
