"""Networks for real targets."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin

from leapnet._network.estimator import NetworkEstimator, only_with_smc
from leapnet._network.manual import with_shared_manual
from leapnet._results.summary import check_prob
from leapnet._typing import Floats


class Variances(NamedTuple):
    """The two parts of a predictive variance: what more data would remove, and the rest."""

    model: Floats
    noise: Floats


class RealTargetEstimator(NetworkEstimator):
    """The base of the networks that have real targets."""

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central intervals for the real targets.

        Parameters
        ----------
        X : data frame or array_like
        prob : float
            The probability inside each interval.
        noise : bool
            True gives the interval for a new target, False that for the mean function.
        """
        check_prob(prob)
        inputs, levels = self._inputs(X), np.array([1 - prob, 1 + prob]) / 2
        ends = self._targets.restore(self._predictor().quantiles(inputs, levels, noise))
        return ends[:, 0], ends[:, 1]

    def predict_variance(self, X: Any) -> Variances:
        """Return the named pair (model, noise), whose sum is the real targets' variance."""
        return self._moments(X)[1]

    @property
    def noise_sd_(self) -> Floats:
        """The noise's standard deviation for each real target."""
        return self._estimate("noise_sd")

    @property
    def noise_covariance_(self) -> Floats:
        """The noise's covariance matrix, which is diagonal unless the prior has ``full_noise``."""
        if self._fit.problem.parameters.noise.full:
            return self._estimate("noise_covariance")
        variances = self._fit.draws()._noise_variances().mean(axis=(0, 1))
        return np.diag(variances * self._targets.scale**2)

    def _moments(self, X: Any) -> tuple[Floats, Variances]:
        inputs, targets, predictor = self._inputs(X), self._targets, self._predictor()
        mean, variance = predictor.moments(inputs)
        parts = (variance, np.broadcast_to(predictor.noise_variance, variance.shape))
        return targets.restore(mean), Variances(
            *(targets.shaped(v * targets.scale**2) for v in parts)
        )


@with_shared_manual
class NetworkRegressor(RegressorMixin, RealTargetEstimator):
    """A Bayesian tanh network for one or several real targets with Gaussian noise.

    Parameters
    ----------
    {shared}
    noise_sd_ : float or (targets,) ndarray
    """

    @only_with_smc
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Update the posterior with more rows, or start it. Only ``method="smc"`` has this.

        The first call fixes the model, the encoding and the scaling. A call that fails or is
        interrupted changes nothing.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.
        """
        return self._partial_fit(X, y, sample_weight, classes=[])

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the predictive mean and, if asked, standard deviation (noise included).

        Each has shape (rows,), or (rows, targets) if y was 2-D.
        """
        if return_std:
            mean, variances = self._moments(X)
            return mean, np.sqrt(variances.model + variances.noise)
        inputs = self._inputs(X)
        return self._targets.restore(self._predictor().mean(inputs))

    def predict_draws(self, X: Any) -> Floats:
        """Return draws of the mean function: (chain, draw, rows), and targets if y was 2-D."""
        means = self._mean_draws(X)
        return self._targets.shaped(means)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
