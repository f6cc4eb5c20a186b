"""Quantiles of equal-weight mixtures, whose components lie along the first axis."""

import math

import numpy as np
from scipy.special import betainc, gammaln, ndtr, ndtri, pdtr, stdtr, stdtrit

from leapnet._typing import Floats

_TOLERANCE = 1e-6
_MOST_ITERATIONS = 100
# Below this level the series for Student's t loses too many digits.
_LEAST_SERIES_LEVEL = 1e-6


def mixture_quantile(
    means: Floats, scales: Floats, level: float, freedom: Floats | float | None = None
) -> Floats:
    """Return the quantiles of mixtures of Gaussians or, given degrees of freedom, of Student's t.

    Newton's method starts from one component as wide as the mixture, and bisects when it would
    leave the bracket.
    """
    if level > 0.5:  # the lower tail is where the distribution function is accurate
        return -mixture_quantile(-means, scales, 1 - level, freedom)
    shape = means.shape
    is_even = isinstance(freedom, float) and freedom % 2 == 0 and level > _LEAST_SERIES_LEVEL
    score = ndtri(level) if freedom is None else stdtrit(freedom, level)
    each = _columns(means + score * scales, shape)
    means, scales = _columns(means, shape), _columns(scales, shape)
    if freedom is not None:
        peak = np.exp(gammaln((freedom + 1) / 2) - gammaln(freedom / 2)) / np.sqrt(np.pi * freedom)
        degrees, peak = _columns(freedom, shape), _columns(peak, shape)
    lower, upper = each.min(axis=0), each.max(axis=0)
    spread = np.sqrt(means.var(axis=0) + (scales**2).mean(axis=0))
    quantile = np.clip(means.mean(axis=0) + np.mean(score) * spread, lower, upper)
    tolerance = _TOLERANCE * np.minimum(spread, np.median(scales[:64], axis=0))
    active = np.flatnonzero(upper > lower)
    for _ in range(_MOST_ITERATIONS):
        if not active.size:
            break
        point, scale = quantile[active], scales[:, active]
        z = (point - means[:, active]) / scale
        if freedom is None:
            below, density = ndtr(z), np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        else:
            own = freedom if is_even else degrees[:, active]
            base = own / (own + z**2)
            below = _even_student(int(own), z, base) if is_even else stdtr(own, z)
            density = peak[:, active] * base ** ((own + 1) / 2)
        excess = below.mean(axis=0) - level
        low = lower[active] = np.where(excess < 0, point, lower[active])
        high = upper[active] = np.where(excess < 0, upper[active], point)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            newton = point - excess / (density / scale).mean(axis=0)
        quantile[active] = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        active = active[np.abs(quantile[active] - point) > tolerance[active]]
    return quantile.reshape(shape[1:])


def count_quantile(means: Floats, level: float, size: Floats | None = None) -> Floats:
    """Return the quantiles of mixtures of Poissons or, given their sizes, of negative binomials.

    The search strides out from a guess by the moments, and then bisects.
    """
    shape, means = means.shape, _columns(means, means.shape)
    size = None if size is None else _columns(size, shape)
    mean = means.mean(axis=0)
    variance = mean + means.var(axis=0) + (0 if size is None else (means**2 / size).mean(axis=0))
    # Wilson and Hilferty's quantile of the Gamma with these moments.
    spread = np.sqrt(variance) / (3 * mean + 1e-300)
    point = np.floor(mean * np.maximum(1 - spread**2 + ndtri(level) * spread, 0) ** 3)
    short, enough = np.full(len(mean), -1.0), np.full(len(mean), np.inf)
    stride, active = np.ceil(point / 64) + (point == 0), np.arange(len(mean))
    while active.size:
        at, own = point[active], means[:, active]
        if size is None:
            below = pdtr(at, own)
        else:
            below = betainc(size[:, active], at + 1, size[:, active] / (size[:, active] + own))
        is_short = below.mean(axis=0) < level
        low = short[active] = np.where(is_short, at, short[active])
        high = enough[active] = np.where(is_short, enough[active], at)
        middle, step = np.floor((low + high) / 2), stride[active]
        at = np.where(is_short, np.minimum(at + step, middle), np.maximum(at - step, middle))
        point[active], stride[active] = at, 2 * step
        active = active[(low < middle) & (middle <= high) & (at < high)]
    return enough.reshape(shape[1:])


def _even_student(freedom: int, z: Floats, base: Floats) -> Floats:
    """Return Student's distribution function by its finite series, which is far quicker."""
    series = np.ones_like(z)
    for k in range(freedom // 2 - 1, 0, -1):
        series *= base
        series *= 1 - 0.5 / k
        series += 1
    return 0.5 + series * z * np.sqrt(base / (4 * freedom))


def _columns(values: Floats | float, shape: tuple[int, ...]) -> Floats:
    return np.broadcast_to(values, shape).reshape(shape[0], -1)
