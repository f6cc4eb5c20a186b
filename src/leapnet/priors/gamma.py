"""The Gamma distribution, as a prior on a precision."""

import math
from numbers import Real

from sklearn.base import BaseEstimator

from leapnet._records import stored


@stored("gamma")
class Gamma(BaseEstimator):
    """A Gamma prior on a precision, with mean ``shape / rate``.

    Parameters
    ----------
    shape, rate : float
        Positive and finite.
    """

    def __init__(self, shape: float, rate: float) -> None:
        self.shape = shape
        self.rate = rate

    def _check(self, name: str) -> None:
        for field, value in self.get_params().items():
            if not (isinstance(value, Real) and math.isfinite(value) and value > 0):
                raise ValueError(f"The {field} of {name} must be a positive number, not {value!r}.")
