"""The prior of the survival network."""

import copy
import math
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator

from leapnet._options import option_class
from leapnet.priors._gamma import Gamma

_COEF_PRIORS = ("ridge", "covariance", "ard")
# Below this the tie between neighbouring intervals, exp(-1 / width), is too weak to smooth.
_MIN_WIDTH = 0.1
_DEFAULT_PRECISION = Gamma(1.0, 0.01)


@option_class("survival_prior")
class SurvivalPrior(BaseEstimator):
    """Gaussian priors on coefficients and log hazards, whose precisions are learned.

    Parameters
    ----------
    coef : {"ridge", "covariance", "ard"}
        ``"ridge"`` shrinks the standardised coefficients with one precision, ``"ard"`` with one
        for each input. ``"covariance"``, the prior of Heskes, Bakker and Kappen, shrinks the
        variance of the log relative risk over the training rows.
    coef_precision : Gamma
        The prior on that precision. A large shape, as in ``Gamma(1e6, 1e6 / value)``, fixes it.
    smoothness : Gamma
        The prior on the precision of the differences between log hazards of nearby intervals.
    width : float
        Intervals ``i`` and ``j`` are tied with strength ``exp(-(i - j) ** 2 / width)``.
    level_mean : float or None
        The prior mean of a unit's average log hazard, per unit of time. None takes the log of
        the overall event rate, shared out among the units.
    level_sd : float
        The prior standard deviation of that average.
    """

    def __init__(
        self,
        coef: str = "ridge",
        coef_precision: Gamma = _DEFAULT_PRECISION,
        smoothness: Gamma = _DEFAULT_PRECISION,
        width: float = 4.0,
        level_mean: float | None = None,
        level_sd: float = 2.0,
    ) -> None:
        self.coef = coef
        # Each prior gets its own copy of the default, or set_params would change it for all.
        self.coef_precision = _unshared(coef_precision)
        self.smoothness = _unshared(smoothness)
        self.width = width
        self.level_mean = level_mean
        self.level_sd = level_sd

    def _check(self) -> None:
        if not (isinstance(self.coef, str) and self.coef in _COEF_PRIORS):
            raise ValueError(f"The prior's coef must be one of {_COEF_PRIORS}, not {self.coef!r}.")
        for name in ("coef_precision", "smoothness"):
            value = getattr(self, name)
            if not isinstance(value, Gamma):
                raise TypeError(f"The prior's {name} must be a Gamma(shape, rate), not {value!r}.")
            value._check(name)
        if not (_is_finite(self.width) and self.width >= _MIN_WIDTH):
            raise ValueError(
                f"The prior's width must be a number of at least {_MIN_WIDTH}, not {self.width!r}. "
                "For less smoothing, lower the mean of smoothness instead."
            )
        if not (_is_finite(self.level_sd) and self.level_sd > 0):
            raise ValueError(
                f"The prior's level_sd must be positive and finite, not {self.level_sd!r}."
            )
        if not (self.level_mean is None or _is_finite(self.level_mean)):
            raise ValueError(
                f"The prior's level_mean must be None or a finite number, not {self.level_mean!r}."
            )


def _unshared(precision: Gamma) -> Gamma:
    return copy.copy(precision) if precision is _DEFAULT_PRECISION else precision


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
