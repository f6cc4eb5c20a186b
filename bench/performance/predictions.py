"""Predictions of the default survival model of all SUPPORT, under its 4,000 draws."""

import functools

import numpy as np

from bench import workloads
from bench.performance.results import median

_N_TIMES = 50
# The label, the rows, and the call.
CASES = {
    "curves": ("Mean survival curves", 9105, lambda m, X, t: m.predict_survival(X, t)),
    "medians": ("Median survival times", 9105, lambda m, X, _: m.predict_median(X)),
    "bands": ("Credible bands on curves", 2000, lambda m, X, t: m.survival_interval(X, t)),
    "contrast": ("A contrast of restricted means", 2000, lambda m, X, _: m.contrast(X, 1, 0, 1)),
}
HEADER = "Prediction", "Rows", "Seconds"


@functools.cache
def _fitted(seed):
    workload = workloads.load("C2")
    model = workloads.fit(workload, seed)
    model.predict_survival(workload.X[:1], [1.0])  # The first prediction draws the baselines.
    return model


def measure(name, plan):
    _, n_rows, predict = CASES[name]
    workload, models = workloads.load("C2"), list(map(_fitted, plan.seeds))
    X, times = workload.X[: plan.rows(n_rows)], np.linspace(0, workload.y["time"].max(), _N_TIMES)
    return {"rows": len(X), "seconds": plan.seconds(lambda seed: predict(models[seed], X, times))}


def cells(record):
    return [f"{record['rows']:,}", median(record["seconds"])]
