"""Quantiles of equal-weight mixtures of Gaussians."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from leapnet._typing import Floats

_TOLERANCE = 1e-6


def mixture_quantile(means: Floats, sds: Floats, level: float) -> Floats:
    """Return the quantile of each column's mixture, for means and sds of (components, columns).

    Newton's method starts from the Gaussian with the same moments, and bisects when it would
    leave the bracket.
    """
    if level > 0.5:  # the lower tail is where the distribution function is accurate
        return -mixture_quantile(-means, sds, 1 - level)
    each = means + ndtri(level) * sds
    lower, upper = each.min(axis=0), each.max(axis=0)
    spread = np.sqrt(means.var(axis=0) + (sds**2).mean(axis=0))
    quantile = np.clip(means.mean(axis=0) + ndtri(level) * spread, lower, upper)
    tolerance = _TOLERANCE * np.minimum(spread, np.median(sds[:64], axis=0))
    active = np.flatnonzero(upper > lower)
    for _ in range(100):
        if not active.size:
            break
        point, scale = quantile[active], sds[:, active]
        z = (point - means[:, active]) / scale
        excess = ndtr(z).mean(axis=0) - level
        density = (np.exp(-(z**2) / 2) / scale).mean(axis=0) / math.sqrt(2 * math.pi)
        low = lower[active] = np.where(excess < 0, point, lower[active])
        high = upper[active] = np.where(excess < 0, upper[active], point)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            newton = point - excess / density
        quantile[active] = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        active = active[np.abs(quantile[active] - point) > tolerance[active]]
    return quantile
