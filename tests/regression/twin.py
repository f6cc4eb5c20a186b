"""Regression models on a small table, and their likelihoods by way of SciPy."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from leapnet import Regression
from leapnet.priors import HalfT, Normal

FAMILIES = ("gaussian", "student", "binomial", "poisson", "negative_binomial", "ordinal")
FREEDOM, SCALE, COEF_SD, TRIALS = 5.0, 0.6, 0.4, 3


def table(n_rows):
    rng, rows = np.random.default_rng(0), np.arange(n_rows)
    numbers = dict(zip("xzo", rng.normal(0, [[1], [1], [0.2]], (3, n_rows)), strict=True))
    groups = {"a": rows * 4 // n_rows, "b": rows * 8 // n_rows, "c": rows % 5}
    return pd.DataFrame(numbers | groups | {"y": rng.permutation(rows % 4)})


def model_of(family, terms, n_rows=40, groups=(), weight=None):
    left = f"cbind(y, {TRIALS} - y)" if family == "binomial" else "y"
    prior = dict.fromkeys(groups, HalfT(FREEDOM, SCALE)) | {"x": Normal(0, COEF_SD)}
    estimator = Regression(f"{left} ~ {terms}", family=family, prior=prior)
    return estimator._read(table(n_rows), None, weight).model


def distribution(model, weights):
    """Return that of the targets. An ordinal one is each row's probabilities."""
    rows, own = model.rows, model.own(weights, None)
    predictor = model.predictor(rows, weights) + model.intercept(weights)
    if model.family == "ordinal":
        below = expit(own["thresholds"] - predictor[:, None])
        return np.diff(below, axis=1, prepend=0, append=1)
    size, mean = own.get("dispersion"), np.exp(predictor)
    return {
        "gaussian": lambda: stats.norm(predictor, own["sigma"]),
        "student": lambda: stats.t(own["df"], predictor, own["sigma"]),
        "binomial": lambda: stats.binom(TRIALS, expit(predictor)),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(size, size / (size + mean)),
    }[model.family]()


def log_likelihood(model, targets, law):
    if model.family == "ordinal":
        return model.weight @ np.log(law[np.arange(len(law)), targets.astype(int)])
    return model.weight @ (law.logpdf if hasattr(law.dist, "pdf") else law.logpmf)(targets)


def sample(law, rng):
    if isinstance(law, np.ndarray):
        return (rng.random((len(law), 1)) > law.cumsum(axis=1)[:, :-1]).sum(axis=1) * 1.0
    return law.rvs(random_state=rng) * 1.0
