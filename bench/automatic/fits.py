"""Fits on one thread, each giving its test log probability, its error and its CPU seconds."""

import time
import warnings

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import cross_val_predict

from bench.automatic.tables import CLASSES
from bench.timing import timed
from leapnet import NetworkClassifier, NetworkRegressor


def fitted(model, X, y):
    """Return the CPU seconds of a fit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return timed(lambda: model.fit(X, y), time.process_time)[0]


def estimator(name, seed, **options):
    """Return the automatic network for a table, but for ``options``."""
    options = {"n_threads": 1, "random_state": seed, "progress": False} | options
    if name.split()[0] in CLASSES:
        options.pop("noise", None)
        return NetworkClassifier(**options)
    return NetworkRegressor(**options)


def network(model, X, y, X_test, y_test):
    seconds = fitted(model, X, y)
    score = model.log_predictive(X_test, y_test).mean()
    if isinstance(model, NetworkClassifier):
        return score, 1 - model.score(X_test, y_test), seconds
    return score, gaussian_scores(y_test, model.predict(X_test), 1.0)[1], seconds


def gaussian_scores(y, mean, sd):
    return stats.norm.logpdf(y, mean, sd).mean(), np.sqrt(np.mean((y - mean) ** 2))


def boosting(X, y, X_test, y_test, **options):
    """Its noise comes from cross-validated residuals, whose time is not counted."""
    model = HistGradientBoostingRegressor(random_state=0, **options)
    seconds, sd = fitted(model, X, y), np.std(y - cross_val_predict(model, X, y, cv=_folds(y)))
    return *gaussian_scores(y_test, model.predict(X_test), sd), seconds


def gaussian_process(X, y, X_test, y_test):
    kernel = 1.0 * kernels.Matern(np.ones(X.shape[1]), nu=1.5) + kernels.WhiteKernel(0.01)
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    seconds = fitted(model, X, y)
    return *gaussian_scores(y_test, *model.predict(X_test, return_std=True)), seconds


def _folds(y):
    fold = np.random.default_rng(0).permutation(len(y)) % 5
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
