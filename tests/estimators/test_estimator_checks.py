"""scikit-learn's estimator checks, for the estimators whose targets they do not know.

The regressor's and the classifier's are in ``tests/network/test_scikit_learn.py``.
"""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from leapnet import HybridNetwork, MultitaskRegressor, SurvivalNetwork

pytestmark = pytest.mark.filterwarnings("ignore")


class WithClasses(HybridNetwork):
    """Takes the checks' one target both as a measurement and as a class."""

    def _target_columns(self, y, X):
        columns, _, _ = super()._target_columns(y, X)
        values = np.asarray(y, dtype=float).reshape(len(columns[0]), -1)[:, 0]
        return super()._target_columns({"real": values, "class": (values > values.min()) * 1}, X)

    def predict_proba(self, X):
        return super().predict_proba(X)[0]


class Uncensored(SurvivalNetwork):
    """Takes the checks' plain numbers for the times of events."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, **outcome(y), sample_weight=sample_weight)

    def score(self, X, y):
        return super().score(X, **outcome(y))


def outcome(y):
    if y is None:
        return {}
    y = np.asarray(y)
    return {"time": y + 10 if y.dtype.kind in "iuf" else y, "event": np.ones(len(y), dtype=bool)}


class OneTask(MultitaskRegressor):
    """Puts all rows in one task."""

    def fit(self, X, y, sample_weight=None, **_):
        return super().fit(X, y, task=one_task(X), sample_weight=sample_weight)

    def partial_fit(self, X, y, sample_weight=None):
        return super().partial_fit(X, y, task=one_task(X), sample_weight=sample_weight)

    def predict(self, X):
        return super().predict(X, task=one_task(X))

    def score(self, X, y):
        return super().score(X, y, task=one_task(X))


def one_task(X):
    return np.zeros((getattr(X, "shape", None) or np.asarray(X).shape)[0], dtype=int)


@pytest.mark.parametrize(
    "estimator",
    [
        WithClasses(0, class_targets=["class"], method="map", weight_decay=0.1),
        Uncensored(method="laplace", intervals=3, n_chains=1, n_draws=20),
        OneTask(),
    ],
    ids=["hybrid", "survival", "multitask"],
)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
