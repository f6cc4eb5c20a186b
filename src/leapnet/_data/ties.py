"""Times that differ only by rounding, which must count as one time."""

import numpy as np

from leapnet._typing import Floats

# As in R's survival::aeqSurv, but relative to the spread of the times alone, so that neither the
# unit, the clock's origin nor a few huge times decide what is a tie.
_SHARE_OF_SPREAD = float(np.sqrt(np.finfo(np.float64).eps))
_SPREAD_QUANTILE = 0.75
# What arithmetic and 15 printed digits can do to a number.
ROUNDING = 1e-12


def merge_near_ties(*clocks: Floats) -> list[Floats]:
    """Replace each run of nearly equal times, over all the arrays, by its first; 0 starts a run."""
    distinct = _distinct(np.concatenate(clocks))
    from_zero = np.union1d(0.0, distinct[:1])
    grid = np.concatenate([from_zero, distinct[1:]])
    is_tied = np.append(False, np.diff(grid) <= _tolerance(distinct, grid[1:]))
    if not is_tied.any():
        return list(clocks)
    moved, firsts = grid[is_tied], grid[~is_tied][np.cumsum(~is_tied)[is_tied] - 1]
    places = [np.minimum(np.searchsorted(moved, clock), len(moved) - 1) for clock in clocks]
    pairs = zip(clocks, places, strict=True)
    return [np.where(moved[place] == clock, firsts[place], clock) for clock, place in pairs]


def snap(times: Floats, anchors: Floats) -> Floats:
    """Move each time that nearly equals an anchor, or 0, onto it."""
    distinct = _distinct(anchors)
    grid = np.append(0.0, distinct)
    nearest = grid[np.searchsorted((grid[:-1] + grid[1:]) / 2, times)]
    return np.where(np.abs(times - nearest) <= _tolerance(distinct, nearest), nearest, times)


def _distinct(times: Floats) -> Floats:
    return np.unique(times[np.isfinite(times)])


def _tolerance(distinct: Floats, at: Floats) -> Floats:
    if not len(distinct):
        return np.zeros_like(at)
    spread = distinct[int(np.ceil(_SPREAD_QUANTILE * (len(distinct) - 1)))] - distinct[0]
    return np.maximum(_SHARE_OF_SPREAD * spread, ROUNDING * at)
