"""The survival network's predictions for several states."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leapnet._survival.predicting.occupancy import Occupancy
from leapnet._survival.predicting.over_draws import Reduction
from leapnet._survival.predicting.predictor import mean_of_draws
from leapnet._survival.predictions import SurvivalPredictions, ends_of
from leapnet._typing import Floats


class StatePredictions(SurvivalPredictions):
    """The prediction methods of a :class:`SurvivalNetwork` that was fitted with ``state``."""

    def predict_states(
        self, X: Any, times: ArrayLike, *, start: Any = None, given: Any = None
    ) -> Floats:
        """Return the posterior mean probability of being in each state at each time.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, inputs)
        times : float or array-like of shape (times,)
            On the study's clock, in any order.
        start : label, array-like of shape (rows,) or column name, optional
            The state that the rows are in at first; by default that in which most subjects began.
        given : float, array-like of shape (rows,) or column name, optional
            The time at which they are in it: by default 0, and at least the fit's first entry.

        Returns
        -------
        ndarray of shape (rows, times, states)
            In the order of ``states_``.
        """
        return self._states(X, times, start, given, mean_of_draws)[..., 0]

    def states_interval(
        self, X: Any, times: ArrayLike, prob: float = 0.9, *, start: Any = None, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_states`."""
        return ends_of(self._states(X, times, start, given, self._interval(prob)))

    def predict_time_in_state(
        self, X: Any, horizon: Any = None, *, start: Any = None, given: Any = None
    ) -> Floats:
        """Return the (rows, states) expected time in each state, from ``given`` to ``horizon``.

        The default horizon is the last training time. The rest is as in `predict_states`.
        """
        return self._time_in_state(X, horizon, start, given, mean_of_draws)[..., 0]

    def time_in_state_interval(
        self,
        X: Any,
        horizon: Any = None,
        prob: float = 0.9,
        *,
        start: Any = None,
        given: Any = None,
    ) -> tuple[Floats, Floats]:
        """Return the ends of central credible intervals on `predict_time_in_state`."""
        return ends_of(self._time_in_state(X, horizon, start, given, self._interval(prob)))

    def _states(
        self, X: Any, times: Any, start: Any, given: Any, reduce: Reduction, is_area: bool = False
    ) -> Floats:
        problem = self._fit.problem
        places, (rows, since) = problem.start_indexes(X, start), self._forecast_rows(X, given, True)
        grid, parts = self._horizon(times) if is_area else self._times(times), []
        for place in np.unique(places).tolist() or [0]:
            occupancy = Occupancy(problem.model, self._predictor(rows), grid, place, is_area)
            parts.append(occupancy.of_rows(rows.take(own := places == place), since[own], reduce))
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.argsort(places, kind="stable"))]

    def _time_in_state(
        self, X: Any, horizon: Any, start: Any, given: Any, reduce: Reduction
    ) -> Floats:
        return self._states(X, horizon, start, given, reduce, is_area=True)[:, 0]
