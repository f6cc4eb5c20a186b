"""The survival network's predictions for each patient."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leapnet._data.columns import check_aligned, resolve
from leapnet._data.outcomes import read_times
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._results.summary import check_prob
from leapnet._survival.predict import (
    Predictor,
    Reduction,
    mean_of_draws,
    quantiles_of_draws,
)
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Floats


class SurvivalCurve:
    """One patient's survival curve: call it with any times.

    As in scikit-survival, ``x`` holds the distinct training times and ``y`` the curve at them.
    """

    def __init__(self, predictor: Predictor, inputs: Floats, x: Floats) -> None:
        self._predictor, self._inputs, self.x = predictor, inputs[None], x

    def __call__(self, times: ArrayLike) -> Any:
        """Return the probability of surviving past each time."""
        values = self._predictor.survival(
            self._inputs, read_times(times), np.zeros(1), mean_of_draws
        )[0, :, 0]
        return values if np.ndim(times) else values[0]

    @cached_property
    def y(self) -> Floats:
        """The curve at ``x``."""
        return self(self.x)

    @property
    def domain(self) -> tuple[float, float]:
        """The range of times that the training data cover."""
        return 0.0, float(self.x[-1])


class SurvivalPredictions(SamplingEstimator[SurvivalProblem]):
    """The prediction methods of :class:`SurvivalNetwork`."""

    def predict(self, X: Any) -> Floats:
        """Return each row's risk score; higher means an earlier event.

        With one unit it is the log hazard ratio to the mean input. With several it is minus the
        restricted mean survival time.
        """
        model = self._fit.problem.model
        if model.n_hidden > 1:
            return -self.predict_restricted_mean(X)
        return self._inputs(X) @ model.split(self._fit.mean_weights())[0][0]

    def predict_survival(self, X: Any, times: ArrayLike, *, given: Any = None) -> Floats:
        """Return the posterior mean probability of surviving past each time.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, inputs)
        times : float or array-like of shape (times,)
            In any order. Past the last edge, the last hazard continues.
        given : float, array-like of shape (rows,) or column name, optional
            Condition on survival up to this time. All times stay on the original clock.

        Returns
        -------
        ndarray of shape (rows, times)
        """
        return self._survival(X, times, given, mean_of_draws)[..., 0]

    def survival_interval(
        self, X: Any, times: ArrayLike, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_survival`."""
        return _ends(self._survival(X, times, given, self._interval(prob)))

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Return a callable survival curve for each row, as scikit-survival does.

        With ``return_array``, return the curves at ``unique_times_`` instead.
        """
        if return_array:
            return self.predict_survival(X, self.unique_times_)
        inputs, predictor, times = self._inputs(X), self._predictor(), self.unique_times_
        return np.array([SurvivalCurve(predictor, row, times) for row in inputs], dtype=object)

    def predict_hazard(self, X: Any, times: ArrayLike) -> Floats:
        """Return the posterior mean hazard, per unit of time, of shape (rows, times)."""
        return self._predictor().hazard(self._inputs(X), read_times(times), mean_of_draws)[..., 0]

    def hazard_interval(self, X: Any, times: ArrayLike, prob: float = 0.9) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_hazard`."""
        reduce = self._interval(prob)
        return _ends(self._predictor().hazard(self._inputs(X), read_times(times), reduce))

    def predict_median(self, X: Any, *, given: Any = None) -> Floats:
        """Return the posterior median of the time at which each row's survival falls to a half.

        A value past the last edge rests on the last hazard; it is infinite if that is zero, as
        can happen under maximum likelihood. ``given`` is as in `predict_survival`.
        """
        return self._median(X, given, quantiles_of_draws(0.5))[:, 0]

    def median_interval(
        self, X: Any, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_median`."""
        return _ends(self._median(X, given, self._interval(prob)))

    def predict_restricted_mean(self, X: Any, horizon: Any = None, *, given: Any = None) -> Floats:
        """Return each row's posterior mean of the survival time, cut off at ``horizon``.

        The default horizon is the last training time. ``given`` is as in `predict_survival`;
        subtract it to get the time that remains.
        """
        return self._restricted_mean(X, horizon, given, mean_of_draws)[:, 0]

    def restricted_mean_interval(
        self, X: Any, horizon: Any = None, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the ends of central credible intervals on `predict_restricted_mean`."""
        return _ends(self._restricted_mean(X, horizon, given, self._interval(prob)))

    @property
    def unique_times_(self) -> Floats:
        """The distinct times at which training rows left."""
        return np.unique(self._fit.problem.model.outcome.exit)

    def _survival(self, X: Any, times: ArrayLike, given: Any, reduce: Reduction) -> Floats:
        inputs = self._inputs(X)
        start = _read_given(given, X, len(inputs))
        return self._predictor().survival(inputs, read_times(times), start, reduce)

    def _median(self, X: Any, given: Any, reduce: Reduction) -> Floats:
        inputs = self._inputs(X)
        return self._predictor().median(inputs, _read_given(given, X, len(inputs)), reduce)

    def _restricted_mean(self, X: Any, horizon: Any, given: Any, reduce: Reduction) -> Floats:
        inputs = self._inputs(X)
        end = read_times(self.unique_times_[-1] if horizon is None else horizon, "horizon")
        if len(end) != 1:
            raise ValueError(f"horizon must be one time, not {len(end)}.")
        start = _read_given(given, X, len(inputs))
        return self._predictor().restricted_mean(inputs, float(end[0]), start, reduce)

    def _inputs(self, X: Any) -> Floats:
        return self._fit.problem.encoding.transform(X)

    def _predictor(self) -> Predictor:
        return Predictor(self._fit.problem.model, self._fit.draws().weights, self._threads())

    def _interval(self, prob: float) -> Reduction:
        check_prob(prob)
        if self._fit.posterior is None:
            raise ValueError(
                f"method={self._fit.method!r} is a point estimate, and gives no intervals on "
                "predictions. Fit with method='laplace', which is about as fast, or 'mcmc'."
            )
        return quantiles_of_draws((1 - prob) / 2, (1 + prob) / 2)


def _read_given(given: Any, X: Any, n_rows: int) -> Floats:
    if given is None:
        return np.zeros(n_rows)
    if isinstance(given, str):
        return read_times(resolve(X, given, "given"), "given")
    if np.ndim(given):
        check_aligned(X=X, given=given)
    return np.broadcast_to(read_times(given, "given"), n_rows)


def _ends(bounds: Floats) -> tuple[Floats, Floats]:
    return bounds[..., 0], bounds[..., 1]
