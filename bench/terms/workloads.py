"""The formulas and their data."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.workloads import N_CHAINS
from leapnet import SurvivalNetwork
from leapnet.exceptions import ConvergenceWarning

CLINICAL = Path(__file__).parents[2] / "tests" / "clinical"
T1_FORMULA = "s(year) + s(age) + s(nodes) + s(pgr) + s(er) + meno + size + grade + hormon + chemo"
_COEF = np.array([0.5, -0.4, 0.3, 0.0, 0.2])
_INPUTS = [f"x{k}" for k in range(len(_COEF))]
LINEAR = " + ".join(_INPUTS)


class Workload(NamedTuple):
    """A formula, a table, and the arguments of ``fit`` that name its outcome."""

    formula: str | None
    table: pd.DataFrame
    outcome: dict

    def fit(self, seed, **options):
        """Fit in silence, by default on leapnet's defaults."""
        estimator = SurvivalNetwork(
            formula=self.formula,
            n_chains=N_CHAINS,
            n_threads=1,
            random_state=seed,
            progress=False,
            **options,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator.fit(self.table, **self.outcome)


def load(name):
    """Return T1, T2, I1-bcdeter or I1-visits."""
    bracketed = {"time": "lower", "time_upper": "upper"}
    if name == "I1-visits":
        return Workload(LINEAR, _simulated_visits(1000), bracketed)
    formula, file, outcome = {
        "T1": (T1_FORMULA, "rotterdam.csv", {"time": "time", "event": "event"}),
        "T2": ("trt + age + risk + (1 | id)", "diabetic.csv", {"time": "time", "event": "status"}),
        "I1-bcdeter": ("treat", "bcdeter.csv", bracketed),
    }[name]
    return Workload(formula, pd.read_csv(CLINICAL / file), outcome)


def quantities(fitted):
    """Return (chain, draw, [every weight, log precisions]), in the model's own order."""
    draws = fitted.posterior_.draws
    return np.concatenate([draws.weights, np.log(draws.precisions)], axis=-1)


def quantity_names(fitted):
    """Return the names of `quantities`."""
    parameters = fitted._fit.problem.parameters
    names = np.empty(parameters.n_weights + parameters.n_precisions, dtype=object)
    for block in parameters.blocks:
        names[block.index.ravel()] = [f"{block.name}[{k}]" for k in range(block.index.size)]
    for precision in parameters.precisions:
        names[parameters.n_weights + precision.index] = f"log {precision.name}"
    return names


def simulated_causes(n_rows):
    """Return three competing risks, coded 1 to 3, each of which ends about a quarter of rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, len(_COEF)))
    log_risks = np.column_stack(
        [X @ np.roll(_COEF, k) + 0.4 * np.sin(2 * X[:, 0]) for k in range(3)]
    )
    times = np.column_stack(
        [rng.uniform(0, 1.2, n_rows), rng.exponential(size=(n_rows, 3)) * np.exp(-log_risks)]
    )
    return pd.DataFrame(X, columns=_INPUTS).assign(time=times.min(1), cause=times.argmin(1))


def _simulated_visits(n_rows, n_visits=8):
    """Return Weibull times that are seen only between a subject's own irregular visits."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, len(_COEF)))
    time = (rng.exponential(size=n_rows) * np.exp(-X @ _COEF)) ** (1 / 1.5)
    visits = rng.uniform(0.1, 0.3, (n_rows, n_visits)).cumsum(axis=1)
    lower = np.where(visits < time[:, None], visits, 0).max(axis=1)
    upper = np.where(visits >= time[:, None], visits, np.inf).min(axis=1)
    return pd.DataFrame(X, columns=_INPUTS).assign(lower=lower, upper=upper)
