"""The posteriors on which samplers are compared, and simulated data of any size.

The gate also runs this file against an older leapnet, so it imports no internal name.
"""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

import leapnet
from leapnet import NetworkRegressor, SurvivalNetwork, survival_target
from leapnet.datasets import load_support
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.sweep import model_target

N_CHAINS = 4
CLINICAL = Path(__file__).parents[1] / "tests" / "clinical"
T1_FORMULA = "s(year) + s(age) + s(nodes) + s(pgr) + s(er) + meno + size + grade + hormon + chemo"
MIXED = {
    "M1": ("verbagg", "binomial", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"),
    "M2": (
        "grouseticks",
        "poisson",
        "TICKS ~ C(YEAR) + cHEIGHT + (1 | LOCATION) + (1 | BROOD) + (1 | INDEX)",
    ),
    "M3": ("toenail", "binomial", "outcome ~ treatment * time + (1 | patientID)"),
    "M4": (
        "contraception",
        "binomial",
        "use ~ age + I(age^2) + urban + livch + (1 + urban | district)",
    ),
    "M5": ("insteval", "gaussian", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
}
_COEF = np.array([0.5, -0.4, 0.3, 0.0, 0.2])
_INPUTS = [f"x{k}" for k in range(len(_COEF))]
LINEAR = " + ".join(_INPUTS)
_BRACKETED = {"time": "lower", "time_upper": "upper"}
# Predictions are judged on this many rows.
N_JUDGED_ROWS = 50


class Workload:
    """Data, a model, and the quantities by which a sampler of its posterior is judged."""

    typical: ClassVar = staticmethod(np.min)

    def fit_arguments(self):
        return {"y": self.y}

    def quantities(self, fitted):
        """Return (chain, draw, [every weight, log precisions]), in the model's own order."""
        draws = fitted.posterior_.draws
        return np.concatenate([draws.weights, np.log(draws.precisions)], axis=-1)


@dataclass(frozen=True, eq=False)
class SurvivalWorkload(Workload):
    """Linear inputs and 30 intervals. Units can swap, so several are judged by their curves."""

    X: np.ndarray
    y: np.ndarray
    coef: str = "covariance"
    n_hidden: int = 1
    n_intervals: ClassVar[int] = 30

    def estimator(self, **options):
        precision = Gamma(1, 0.01)
        prior = SurvivalPrior(self.coef, precision, precision, width=4, level_sd=2)
        prior = None if options.get("method") == "ml" else prior
        options = {"n_hidden": self.n_hidden} | options
        return SurvivalNetwork(intervals=self.n_intervals, prior=prior, **options)

    def judged_times(self):
        return np.quantile(self.y["time"][self.y["event"]], [0.25, 0.5, 0.75])

    def quantities(self, fitted):
        """For several units, return the first rows' survival at the events' quartiles."""
        if self.n_hidden == 1:
            return super().quantities(fitted)
        curves = fitted.predict_draws(self.X[:N_JUDGED_ROWS], self.judged_times())
        return curves.reshape(*curves.shape[:2], -1)


@dataclass(frozen=True, eq=False)
class CoxWorkload(Workload):
    """The default survival model."""

    X: np.ndarray
    y: np.ndarray

    def estimator(self, **options):
        return SurvivalNetwork(**options)

    def quantities(self, fitted):
        logs = np.log(fitted.posterior_["coef_precision"])
        return np.dstack([fitted.posterior_["coef"][:, :, 0], logs])


@dataclass(frozen=True, eq=False)
class MixedWorkload(Workload):
    """A regression, judged by the rows of its summary."""

    formula: str
    family: str
    X: pd.DataFrame

    def estimator(self, **options):
        return leapnet.Regression(self.formula, family=self.family, **options)

    def fit_arguments(self):
        return {}

    def quantities(self, fitted):
        spreads = [name for name in fitted.posterior_ if name.startswith(("sd(", "cor("))]
        return np.dstack([fitted.posterior_[name] for name in ("intercept", "coef", *spreads)])


@dataclass(frozen=True, eq=False)
class FormulaWorkload(Workload):
    """A formula, a table, the arguments of ``fit`` that name its outcome, and any options."""

    formula: str
    X: pd.DataFrame
    outcome: dict
    options: dict = field(default_factory=dict)

    def estimator(self, **options):
        return SurvivalNetwork(formula=self.formula, **self.options | options)

    def fit_arguments(self):
        return self.outcome


@dataclass(frozen=True, eq=False)
class NetworkWorkload(Workload):
    """One hidden layer, judged by the median ESS of the test rows' means."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    n_hidden: int
    prior: str = "neal"
    typical: ClassVar = staticmethod(np.median)

    def estimator(self, **options):
        return NetworkRegressor(self.n_hidden, prior=self.prior, standardize=False, **options)

    def quantities(self, fitted):
        return fitted.predict_draws(self.X_test)

    def target(self, dtype="float64"):
        """Return the posterior as leapnet's samplers see it, with the rule for their starts."""
        return model_target(self.estimator(dtype=dtype), self.X, self.y)


def load(name, folder=None):
    """Return a workload by name. The mixed models read their data from ``folder``."""
    if name in MIXED:
        file, family, formula = MIXED[name]
        paths = sorted(Path(folder, "mixed").glob(f"{file}.csv*")) if folder else []
        if not paths:
            raise FileNotFoundError(f"{name} needs mixed/{file}.csv in the folder given as --data.")
        return MixedWorkload(formula, family, pd.read_csv(paths[0]))
    if name.startswith("C"):
        support = load_support(None if name == "C2" else 600)
        return CoxWorkload(support.data, support.target)
    if name.startswith("S"):
        support = load_support(None if name == "S2" else 600)
        options = {"S3": {"coef": "ard"}, "S4": {"n_hidden": 2}}.get(name, {})
        return SurvivalWorkload(support.data, support.target, **options)
    if name == "I1-visits":
        return FormulaWorkload(LINEAR, _simulated_visits(1000), _BRACKETED)
    formula, file, outcome = {
        "T1": (T1_FORMULA, "rotterdam.csv", {"time": "time", "event": "event"}),
        "T2": ("trt + age + risk + (1 | id)", "diabetic.csv", {"time": "time", "event": "status"}),
        "I1-bcdeter": ("treat", "bcdeter.csv", _BRACKETED),
    }[name]
    # The peers' programs have the smooth baseline, and a Gamma on every precision.
    prior = SurvivalPrior(terms={"(1 | id)": Gamma(0.5, 0.02)}) if name == "T2" else None
    options = {"baseline": "smooth", "prior": prior}
    return FormulaWorkload(formula, pd.read_csv(CLINICAL / file), outcome, options)


def small_terms():
    """Return a small workload for each kind of term, for ARD and for several units."""
    veteran, diabetic = (pd.read_csv(CLINICAL / f"{name}.csv") for name in ("veteran", "diabetic"))
    outcome, simulated = {"time": "time", "event": "status"}, simulated_survival(300, 8)
    return {
        "smooth": FormulaWorkload("trt + s(karno)", veteran, outcome),
        "tv": FormulaWorkload("trt + tv(karno)", veteran, outcome),
        "frailty": FormulaWorkload("trt + (1 | id)", diabetic[:200], outcome),
        "ard": replace(simulated, coef="ard"),
        "two_units": replace(simulated, n_hidden=2),
    }


def simulated_survival(n_rows, n_inputs=31):
    """Return proportional hazards with a third censored, making no temporary as large as X."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_inputs))
    event = rng.exponential(size=n_rows) * np.exp(-X @ rng.normal(0, 0.15, n_inputs))
    censoring = rng.uniform(0, 3, n_rows)
    return SurvivalWorkload(X, survival_target(np.minimum(event, censoring), event <= censoring))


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


def simulated_network(n_rows, n_inputs, n_hidden):
    """Return a regression on `true_mean`, with noise of sd 0.3, under the default prior."""
    rng = np.random.default_rng(0)
    X, X_test = (rng.standard_normal((n, n_inputs)) for n in (n_rows, N_JUDGED_ROWS))
    return NetworkWorkload(X, rng.normal(true_mean(X), 0.3), X_test, n_hidden, "auto")


def true_mean(X):
    return np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 0] * np.tanh(X[:, -1])


def fit(workload, seed=0, n_threads=1, **options):
    """Fit in silence: the benchmarks either report convergence or cut the run short on purpose."""
    estimator = workload.estimator(
        random_state=seed, n_threads=n_threads, progress=False, **options
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(workload.X, **workload.fit_arguments())
