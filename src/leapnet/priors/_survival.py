"""The prior of the survival network."""

import copy
import math
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator

from leapnet._options import option_class
from leapnet.priors._gamma import Gamma
from leapnet.priors._half_t import HalfT
from leapnet.priors._normal import Normal

_COEF_PRIORS = ("ridge", "covariance", "ard")
# Below this the tie between neighbouring intervals, exp(-1 / width), is too weak to smooth.
_MIN_WIDTH = 0.1
_COEF_PRECISION, _SMOOTHNESS = Gamma(1.0, 1.5), Gamma(1.0, 0.01)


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
        The prior on that precision. The default leaves a real effect nearly unshrunk;
        ``Gamma(1, 0.01)`` ranks patients a little better, but pulls every ratio towards 1. A large
        shape, as in ``Gamma(1e6, 1e6 / value)``, fixes the precision. Under the default alone, the
        columns that a ``.`` sweeps in are shrunk if there are under 2.5 events for each;
        ``terms={".": Gamma(1, 1.5)}`` keeps them under this weak prior.
    smoothness : Gamma
        The prior on the precision of the differences between log hazards of nearby intervals.
    width : float
        Intervals ``i`` and ``j`` are tied with strength ``exp(-(i - j) ** 2 / width)``.
    level_mean : float or None
        The prior mean of a unit's average log hazard, per unit of time. None takes the log of
        the overall event rate, shared out among the units.
    level_sd : float
        The prior standard deviation of that average.
    terms : dict, optional
        Priors of their own. A column or a linear term, such as ``"arm"`` or ``"arm:sex"``, takes a
        :class:`Normal` on each of its coefficients, in your units. Any other term of a formula,
        such as ``"s(age)"`` or ``"(1 | centre)"``, takes a :class:`HalfT` on its sd or a
        :class:`Gamma` on its precision.

    Notes
    -----
    ``"covariance"`` multiplies the precision by the covariance matrix of the inputs. It hardly
    restrains new rows when there are nearly as many inputs as rows, and takes only linear terms and
    no ``terms``.

    ``smoothness``, ``width`` and the level belong to the smooth baseline; Cox's has no prior to
    set. The published model has no prior on the level, without which the posterior of several units
    is improper.

    In ``terms``, a ``Gamma`` for ``s``, ``net`` or ``tv`` is on one over the mean square that the
    term adds to the log hazard. By default the term can switch off, and a named ``tv`` is shrunk
    less. ``"ridge"`` takes a ``Gamma`` too, and by default shrinks strongly.
    """

    def __init__(
        self,
        coef: str = "ridge",
        coef_precision: Gamma = _COEF_PRECISION,
        smoothness: Gamma = _SMOOTHNESS,
        width: float = 4.0,
        level_mean: float | None = None,
        level_sd: float = 2.0,
        *,
        terms: dict[str, Normal | Gamma | HalfT] | None = None,
    ) -> None:
        self.coef = coef
        # Each prior gets its own copy of the default, or set_params would change it for all.
        self.coef_precision = _unshared(coef_precision)
        self.smoothness = _unshared(smoothness)
        self.width = width
        self.level_mean = level_mean
        self.level_sd = level_sd
        self.terms = terms

    def _has_default_coef(self) -> bool:
        is_default = vars(self.coef_precision) == vars(_COEF_PRECISION)
        return is_default and self.coef == "ridge"

    def _has_default_baseline(self) -> bool:
        own = vars(self.smoothness), self.width, self.level_mean, self.level_sd
        return own == (vars(_SMOOTHNESS), 4.0, None, 2.0)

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
        if not isinstance(self.terms, dict | None):
            raise TypeError(
                "The prior's terms must be a dict, as in {'arm': Normal(0, 0.35)}, "
                f"not {self.terms!r}."
            )
        for term, prior in (self.terms or {}).items():
            if not (isinstance(term, str) and isinstance(prior, Normal | Gamma | HalfT)):
                raise TypeError(
                    "The prior's terms map names to a Normal, a HalfT or a Gamma, "
                    f"not {term!r} to {prior!r}."
                )
            prior._check(f"the prior on {term!r}")


def _unshared(precision: Gamma) -> Gamma:
    return (
        copy.copy(precision)
        if precision is _COEF_PRECISION or precision is _SMOOTHNESS
        else precision
    )


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
