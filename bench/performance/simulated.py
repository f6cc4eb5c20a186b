"""Simulated fits of any size. Each returns ``fit(seed, **options)``."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import make_friedman1

from bench import multitask, workloads
from bench.workloads import CoxWorkload, FormulaWorkload, MixedWorkload
from leapnet import MultitaskRegressor, NetworkRegressor

_OUTCOME = {"time": "time", "event": "event"}


def cox(n_rows, n_inputs=31):
    data = workloads.simulated_survival(n_rows, n_inputs)
    return partial(workloads.fit, CoxWorkload(data.X, data.y))


def smooth_baseline(n_rows):
    return partial(workloads.fit, workloads.simulated_survival(n_rows))


def logistic(n_rows, n_inputs=31):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((n_rows, n_inputs))).add_prefix("x")
    table["y"] = 1 * (rng.logistic(size=n_rows) < table @ rng.normal(0, 0.15, n_inputs))
    return partial(workloads.fit, MixedWorkload("y ~ .", "binomial", table))


def mixed(n_rows, **options):
    """A binary outcome of four inputs, in groups of about ten rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((n_rows, 4)), columns=list("abcd"))
    table["g"] = rng.integers(n_rows // 10, size=n_rows)
    predictor = table.a / 2 + rng.standard_normal(n_rows // 10)[table.g]
    table["y"] = 1 * (rng.logistic(size=n_rows) < predictor)
    workload = MixedWorkload("y ~ a + b + c + d + (1 | g)", "binomial", table)
    return partial(workloads.fit, workload, **options)


def network(n_rows):
    X, y = make_friedman1(n_rows, noise=1.0, random_state=0)
    return partial(_fit, NetworkRegressor, X, y, {})


def tasks(n_rows):
    """Tasks of 50 rows, with six inputs."""
    X, y, task = multitask.simulate(np.full(n_rows // 50, 50), 6, 3, np.random.default_rng(0))
    return partial(_fit, MultitaskRegressor, X, y, {"task": task})


def _fit(kind, X, y, labels, seed, n_threads=1):
    return kind(random_state=seed, n_threads=n_threads, progress=False).fit(X, y, **labels)


def smooths(n_rows, n_smooths):
    """Cox regression in which every input has a wavy effect, and their total spread is fixed."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((n_rows, n_smooths))).add_prefix("x")
    formula = " + ".join(f"s({name})" for name in table)
    waves = np.sin(1.5 * table + rng.uniform(0, 2 * np.pi, n_smooths))
    table = table.assign(**_outcome(waves.sum(axis=1) / np.sqrt(n_smooths), rng))
    return partial(workloads.fit, FormulaWorkload(formula, table, _OUTCOME))


def causes(n_rows, **which):
    outcome = {"time": "time", "event": "cause"} | which
    workload = FormulaWorkload(workloads.LINEAR, workloads.simulated_causes(n_rows), outcome)
    return partial(workloads.fit, workload)


def study(n_rows, family, gaps=False, weights=False):
    """A treatment t and its confounder z, which with ``gaps`` is missing in 40% of rows."""
    rng = np.random.default_rng(0)
    z, group = rng.standard_normal(n_rows), rng.integers(n_rows // 25, size=n_rows)
    t = 1.0 * (rng.random(n_rows) < expit(z))
    is_gap = gaps & (rng.random(n_rows) < 0.3 + 0.2 * t)
    table = pd.DataFrame({"t": t, "z": np.where(is_gap, np.nan, z), "g": group})
    predictor = 0.5 * z + 0.3 * t
    if family == "cox":
        table = table.assign(w=1 / expit((2 * t - 1) * z), **_outcome(predictor, rng))
        outcome = _OUTCOME | ({"sample_weight": "w"} if weights else {})
        workload = FormulaWorkload("t + z", table, outcome)
    else:
        predictor += 0.7 * rng.standard_normal(n_rows // 25)[group]
        y = rng.normal(predictor) if family == "gaussian" else rng.binomial(1, expit(predictor))
        workload = MixedWorkload("y ~ t + z + (1 | g)", family, table.assign(y=y))
    return partial(workloads.fit, workload, missing="impute" if gaps else "error")


def _outcome(log_risk, rng):
    event, censoring = rng.exponential(np.exp(-log_risk)), rng.uniform(0, 3, len(log_risk))
    return {"time": np.minimum(event, censoring), "event": event <= censoring}
