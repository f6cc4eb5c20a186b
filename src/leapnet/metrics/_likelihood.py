"""Scores from the predictive density."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from leapnet._data.targets import read_weights
from leapnet._typing import Floats

_ROUTED = (
    "sample_weight",
    "time",
    "event",
    "entry",
    "time_upper",
    "subject",
    "task",
    "occasion",
    "offset",
)


def predictive_log_likelihood(
    estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None, **columns: Any
) -> float:
    """Sum the log predictive density over test rows; usable as ``scoring=`` in scikit-learn.

    Parameters
    ----------
    estimator : fitted leapnet estimator
        Of any kind, or a ``Pipeline`` or a fitted search that ends in one.
    X, y
        The test data, as for ``fit``.
    sample_weight : array-like of shape (rows,) or str, optional
        Frequency weights, or their column.
    **columns
        Further arguments of ``fit``, such as ``time``, ``event`` or ``task``.

    Returns
    -------
    float
        Higher is better.
    """
    weight = read_weights(sample_weight, X)
    counted = weight > 0
    while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
        if isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        else:
            estimator = estimator.best_estimator_
    return float(np.sum(weight[counted] * estimator.log_predictive(X, y, **columns)[counted]))


def _requested_metadata() -> MetadataRequest:
    request = MetadataRequest(owner="predictive_log_likelihood")
    for name in _ROUTED:
        request.score.add_request(param=name, alias=True)
    return request


# With metadata routing, scikit-learn gives a scorer only what it asks for.
vars(predictive_log_likelihood)["get_metadata_routing"] = _requested_metadata


def relative_error(error: Any, cox_error: Any, min_error: Any) -> float | Floats:
    """Heskes, Bakker and Kappen's ``(error - min_error) / (cox_error - min_error)``.

    Each error is minus the log-likelihood of the same test rows, on the same intervals. Arrays
    broadcast. Passing all three as log-likelihoods gives the same result.

    Parameters
    ----------
    error : float or array-like
        Of the model under study.
    cox_error : float or array-like
        Of the one-unit maximum likelihood fit to the training rows.
    min_error : float or array-like
        Of the one-unit maximum likelihood fit to the test rows themselves.

    Returns
    -------
    float or ndarray
        1 is as good as maximum likelihood, and 0 as good as having seen the test rows.
    """
    error, cox_error, min_error = (np.asarray(e, float) for e in (error, cox_error, min_error))
    if np.isnan(error).any() or not (np.isfinite(cox_error) & np.isfinite(min_error)).all():
        raise ValueError(
            "cox_error and min_error must be finite, and error not NaN. A test event in an "
            "interval without training events makes cox_error infinite: use fewer intervals."
        )
    if (cox_error == min_error).any():
        raise ValueError("cox_error equals min_error: fit one to training rows, one to test rows.")
    ratio = (error - min_error) / (cox_error - min_error)
    return ratio if ratio.ndim else float(ratio)
