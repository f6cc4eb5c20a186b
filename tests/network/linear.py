"""A linear problem with fixed precisions, and its exact posterior."""

import numpy as np
from scipy import stats

from leapnet.priors import NetworkPrior

_rng = np.random.default_rng(0)
X = _rng.normal(size=(40, 4)) @ (np.eye(4) + 0.4)
Y = 1 + X @ [1.0, -0.5, 0.05, 0.0] + 0.5 * _rng.normal(size=40)
DESIGN = np.column_stack([X, np.ones(40)])
PRIOR = NetworkPrior(input_weights=0.7, output_biases=2.0, noise=0.5)
_VARIANCES = np.array([0.49] * 4 + [4.0])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.diag(1 / _VARIANCES))
MEAN = COVARIANCE @ DESIGN.T @ Y / 0.25
LOG_EVIDENCE = stats.multivariate_normal(
    cov=DESIGN * _VARIANCES @ DESIGN.T + np.eye(40) / 4
).logpdf(Y)
OPTIONS = {"n_hidden": 0, "standardize": False, "random_state": 0}


def coefficients(fitted):
    return np.vstack([fitted.weights_["input_weights"], fitted.weights_["output_biases"]]).squeeze()
