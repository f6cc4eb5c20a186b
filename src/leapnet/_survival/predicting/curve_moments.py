"""One unit's mean survival curves from a few moments of the draws, where that is provably close.

Under a draw, survival is f(u + z) with f(u) = exp(-exp(u)). Here u is the mean log cumulative
hazard, and z = a + b has mean zero: a comes from the row's inputs, and b from the time. The mean
over draws is Taylor's series in z. Its terms to the third order are exact, and need no pass over
rows, times and draws together. The remainder is at most sup |f''''| E z^4 / 24, whatever the
distribution of the draws, and Minkowski's inequality bounds E z^4. The same expansion to the first
order bounds the draws' sd from below, and so the Monte Carlo error to compare the remainder with.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._memory import row_blocks
from leapnet._survival.predicting.hazard_draws import HazardDraws
from leapnet._survival.predicting.score_moments import ScoreMoments
from leapnet._threads import map_on_threads, one_blas_thread
from leapnet._typing import Floats, Integers

# A mean is used if its error is at most this share of its standard error under independent draws.
ERROR_SHARE = 0.1
# -f'''', f'''' and |f''| never exceed these, nor the cumulative hazard.
_LIMITS = (1.12, 0.65, 0.31)
# Moments repay their setting up from so many rows, times and draws, and up to so many inputs.
_MANY_ROWS, _MANY_TIMES, _MANY_DRAWS, _MOST_INPUTS = 500, 4, 500, 100
_BLOCK_VALUES = 1 << 18


def close_means(
    hazards: HazardDraws, rows: Rows, times: Floats, given: Floats, n_threads: int
) -> Floats:
    """Return (rows, times) mean survival at ordered times, with NaN where it needs the draws."""
    means = np.full((len(rows), len(times)), np.nan)
    for members in _sharing_a_baseline(hazards, rows, given):
        start = given[members[0]]
        first = np.searchsorted(times, start, side="right")
        if len(times) - first < _MANY_TIMES:
            continue
        stratum = 0 if rows.stratum is None else rows.stratum[members[0]]
        baselines = (
            hazards.log_baseline(stratum, start, times[first:][part])
            for part in row_blocks(len(times) - first, hazards.n_draws, size=_BLOCK_VALUES)
        )
        with one_blas_thread(), np.errstate(all="ignore"):
            moments = CurveMoments(hazards.coef[0], baselines, n_threads)
        width = 4 * len(times) + rows.inputs.shape[1] ** 2 // 4
        parts = row_blocks(len(members), width, at_least=64, size=_BLOCK_VALUES)
        store = partial(moments.store, means[:, first:], rows)
        map_on_threads(store, [members[part] for part in parts], n_threads)
        means[members, :first] = 1
    return means


def _sharing_a_baseline(hazards: HazardDraws, rows: Rows, given: Floats) -> list[Integers]:
    """List the large sets of rows whose curves differ only by a linear risk score."""
    is_large = len(rows) >= _MANY_ROWS and hazards.n_draws >= _MANY_DRAWS
    if not (
        is_large
        and rows.deviations is None
        and hazards.has_one_score
        and rows.inputs.shape[1] <= _MOST_INPUTS
    ):
        return []
    baseline = np.unique_inverse(given)[1]
    if rows.stratum is not None:
        baseline = np.unique_inverse(baseline + len(rows) * rows.stratum)[1]
    large = np.flatnonzero(np.bincount(baseline) >= _MANY_ROWS)
    return [np.flatnonzero(baseline == k) for k in large]


class CurveMoments:
    """The moments of (inputs, draws) coefficients, and of log cumulative baseline hazards.

    The baselines come as (times, draws) blocks, so that many times need little memory. The
    moments only correct the curve at the means, so float32 has digits enough for them.
    """

    def __init__(self, coef: Floats, log_baselines: Iterable[Floats], n_threads: int) -> None:
        self._n_draws, self._mean_coef = coef.shape[1], coef.mean(axis=1)
        deviations = coef - self._mean_coef[:, None]
        # Along the principal axes the deviations are uncorrelated, so nothing cancels.
        self._axes = np.linalg.eigh(deviations @ deviations.T)[1]
        deviations = (self._axes.T @ deviations).astype(np.float32)
        self._variances = np.square(deviations).mean(axis=1)
        self._of_scores = ScoreMoments(deviations)
        blocks = [_time_moments(deviations, block, n_threads) for block in log_baselines]
        self._of_times = _TimeMoments(*(np.hstack(parts) for parts in zip(*blocks, strict=True)))

    @np.errstate(all="ignore")  # What overflows fails the bound.
    def store(self, result: Floats, rows: Rows, which: Integers) -> None:
        """Store some rows' mean survival, with NaN wherever the bound on the error is too wide."""
        rows, b = rows.take(which), self._of_times
        x = (self._axes.T @ rows.inputs.T).astype(np.float32)
        a3, a4, a4_top = self._of_scores(x.T).astype(np.float32)[..., None]
        z2 = (self._variances @ (x * x))[:, None] + 2 * (x.T @ b.ab) + b.bb
        z3 = a3 + 3 * (_pairs(x).T @ b.aab + x.T @ b.abb) + b.bbb
        z4_bound = np.square(np.square(a4**0.25 + b.norm))
        log_risk = rows.inputs @ self._mean_coef + (0 if rows.offset is None else rows.offset)
        hazard = np.exp(log_risk[:, None] + b.log_baseline)
        survival = np.exp(-hazard)
        # Each derivative of f is the slope times a polynomial, so all below is over the slope.
        y, slope = hazard.astype(np.float32), (hazard * survival).astype(np.float32)
        terms = (y - 1) * z2 / 2 - ((y - 3) * y + 1) * z3 / 6
        # A Gaussian's fourth moment removes most of the remainder, though not of its bound.
        fourth = (((y - 6) * y + 7) * y - 1) * (z2 * z2 / 8)
        largest_y = y * np.exp(a4_top**0.25) * np.exp(b.top)
        below, above, second = (np.minimum(largest_y, limit) / slope for limit in _LIMITS)
        bound = np.maximum(below * (z4_bound / 24) + fourth, above * (z4_bound / 24) - fourth)
        bend = second * np.sqrt(z4_bound) / 2
        survival += slope * (terms + fourth)
        is_close = bound < ERROR_SHARE * (np.sqrt(z2) - bend) / self._n_draws**0.5
        result[which] = np.where(is_close, survival, np.nan)


class _TimeMoments(NamedTuple):
    """Means over draws, with the times on the last axis. Each a is a factor of the inputs."""

    log_baseline: Floats
    bb: Floats
    bbb: Floats
    ab: Floats
    abb: Floats
    aab: Floats  # for each of the pairs, counted in both orders
    norm: Floats  # (E b^4)^(1/4)
    top: Floats  # the greatest b


def _time_moments(deviations: Floats, log_baseline: Floats, n_threads: int) -> _TimeMoments:
    n_draws, mean = log_baseline.shape[1], log_baseline.mean(axis=1)
    b = (log_baseline - mean[:, None]).astype(np.float32)
    squares = b * b
    runs = row_blocks(n_draws, len(deviations) ** 2, at_least=256, size=_BLOCK_VALUES)
    aab = sum(map_on_threads(lambda run: _pairs(deviations[:, run]) @ b[:, run].T, runs, n_threads))
    orders = np.where(np.equal(*np.tril_indices(len(deviations))), 1, 2).astype(np.float32)
    return _TimeMoments(
        log_baseline=mean,
        bb=squares.mean(axis=1),
        bbb=np.vecdot(squares, b) / n_draws,
        ab=deviations @ b.T / n_draws,
        abb=deviations @ squares.T / n_draws,
        aab=orders[:, None] * aab / n_draws,
        norm=(np.vecdot(squares, squares) / n_draws) ** 0.25,
        top=b.max(axis=1),
    )


def _pairs(values: Floats) -> Floats:
    """Return the products of each row with itself and with every earlier row."""
    products = np.empty((len(values) * (len(values) + 1) // 2, values.shape[1]), values.dtype)
    for k, row in enumerate(values):
        np.multiply(values[: k + 1], row, out=products[k * (k + 1) // 2 :][: k + 1])
    return products
