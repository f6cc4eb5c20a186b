"""The half-t distribution, as a prior on a standard deviation."""

from sklearn.base import BaseEstimator

from leapnet._options import check_positive, option_class


@option_class("half_t")
class HalfT(BaseEstimator):
    """A Student t prior on a standard deviation, folded at zero.

    It allows an sd near zero, and its heavy tail lets the data have a large one.

    Parameters
    ----------
    df : float
        The degrees of freedom; 1 gives a half-Cauchy.
    scale : float
        On the scale of the linear predictor. For a slope, it is per sd of the input.
    """

    def __init__(self, df: float = 3.0, scale: float = 2.5) -> None:
        self.df = df
        self.scale = scale

    def _check(self, name: str) -> None:
        for field, value in self.get_params().items():
            check_positive(f"The {field} of {name}", value)
