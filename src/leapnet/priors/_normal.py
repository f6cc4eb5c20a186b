"""The normal distribution, as a prior on coefficients."""

from numbers import Real

from sklearn.base import BaseEstimator

from leapnet._options import option_class

_LARGEST = 1e50


@option_class("normal")
class Normal(BaseEstimator):
    """A fixed Gaussian prior on each coefficient of a term.

    Parameters
    ----------
    mean, sd : float
        Of a coefficient, such as a log hazard ratio, per unit of the input or against the
        reference level.
    """

    def __init__(self, mean: float, sd: float) -> None:
        self.mean = mean
        self.sd = sd

    def _check(self, name: str) -> None:
        if not (isinstance(self.mean, Real) and abs(self.mean) < _LARGEST):
            raise ValueError(f"The mean of {name} must be a finite number, not {self.mean!r}.")
        if not (isinstance(self.sd, Real) and 1 / _LARGEST < self.sd < _LARGEST):
            raise ValueError(f"The sd of {name} must be a positive number, not {self.sd!r}.")
