"""The Gamma distribution, as a prior on a precision."""

from sklearn.base import BaseEstimator

from leapnet._options import check_positive, option_class


@option_class("gamma")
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
            check_positive(f"The {field} of {name}", value)
