"""The callable curve that scikit-survival's interface returns for each patient."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leapnet._additive.rows import Rows
from leapnet._data.outcomes import read_times
from leapnet._survival.predicting.predictor import Predictor, mean_of_draws
from leapnet._typing import Floats


class SurvivalCurve:
    """One patient's survival curve: call it with any times.

    As in scikit-survival, ``x`` holds the distinct training times and ``y`` the curve at them.
    """

    def __init__(
        self, predictor: Predictor, row: Rows, origin: Floats, x: Floats, in_days: bool
    ) -> None:
        self._predictor, self._row, self._origin, self.x = predictor, row, origin, x
        self._in_days = in_days

    def __call__(self, times: ArrayLike) -> Any:
        """Return the probability of surviving past each time."""
        at = read_times(times, in_days=self._in_days)
        curve = self._predictor.survival(self._row, at, self._origin, mean_of_draws)
        return curve[0, :, 0] if np.ndim(times) else curve[0, 0, 0]

    @cached_property
    def y(self) -> Floats:
        """The curve at ``x``."""
        return self(self.x)

    @property
    def domain(self) -> tuple[float, float]:
        """The range of times that the training data cover."""
        return 0.0, float(self.x[-1])
