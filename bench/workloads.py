"""The four posteriors on which samplers are compared, and simulated data of any size."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leapnet import NetworkRegressor, SurvivalNetwork, survival_target
from leapnet.datasets import load_support
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.sweep import model_target

NAMES = ("S1", "S2", "R1", "R1-warm", "R2", "R2-warm")
N_CHAINS = 4
_N_TEST_ROWS = 50
# The precision of the hidden biases at the trough between R1's two modes.
_BETWEEN_MODES = np.exp(1.5)


@dataclass(frozen=True)
class SurvivalWorkload:
    """One unit on SUPPORT, judged by the least ESS of any weight or log precision."""

    X: np.ndarray
    y: np.ndarray
    n_intervals: ClassVar[int] = 30
    typical: ClassVar = staticmethod(np.min)

    def estimator(self, **options):
        precision = Gamma(1, 0.01)
        prior = SurvivalPrior("covariance", precision, precision, width=4, level_sd=2)
        prior = None if options.get("method") == "ml" else prior
        return SurvivalNetwork(intervals=self.n_intervals, prior=prior, **options)

    def quantities(self, fitted):
        """Return (chain, draw, [coefficients, log hazards, two log precisions])."""
        posterior = fitted.posterior_
        precisions = np.stack([posterior["coef_precision"], posterior["smoothness"]], axis=-1)
        weights = [posterior[name][:, :, 0] for name in ("coef", "log_hazard")]
        return np.concatenate([*weights, np.log(precisions)], axis=-1)

    def compared(self, quantities):
        """Return the quantities on which samplers must agree, and which draws count."""
        return quantities, np.ones(quantities.shape[:2], dtype=bool)


@dataclass(frozen=True)
class NetworkWorkload:
    """One hidden layer, judged by the median ESS of the predicted means at the test rows."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    n_hidden: int
    prior: str = "neal"
    # Whether the peers start at draws of leapnet, and whether only those in R1's main mode count.
    warm: bool = False
    in_main_mode: bool = False
    typical: ClassVar = staticmethod(np.median)

    def estimator(self, **options):
        return NetworkRegressor(self.n_hidden, prior=self.prior, standardize=False, **options)

    def quantities(self, fitted):
        """Return (chain, draw, test row), and for `in_main_mode` the biases' precision last."""
        means = fitted.predict_draws(self.X_test)
        if self.in_main_mode:
            return np.dstack([means, fitted.posterior_["hidden_biases_precision"]])
        return means

    def compared(self, quantities):
        """Return the quantities on which samplers must agree, and which draws count."""
        if self.in_main_mode:
            return quantities[..., :-1], quantities[..., -1] > _BETWEEN_MODES
        return quantities, np.ones(quantities.shape[:2], dtype=bool)

    def target(self, dtype="float64"):
        """Return the posterior as leapnet's samplers see it, with the rule for their starts."""
        return model_target(self.estimator(dtype=dtype), self.X, self.y)


def load(name, folder=None):
    """Return a workload by name. R1 and R2 read their data from ``folder``."""
    if name in ("S1", "S2"):
        support = load_support(600 if name == "S1" else None)
        return SurvivalWorkload(support.data, support.target)
    if folder is None:
        raise SystemExit(f"{name} needs --data FOLDER; bench/README.md lists the files.")
    if name in ("R1", "R1-warm"):
        table = np.loadtxt(folder / "neal_regression.csv", delimiter=",", skiprows=1)
        train, test, n_hidden = table[:100], table[100:], 8
    else:
        table = np.loadtxt(folder / "concrete.csv", delimiter=",", skiprows=1)
        rows = np.loadtxt(folder / "concrete_test_rows.txt", dtype=int, max_rows=1)
        train = np.delete(table, rows, axis=0)
        mean, sd = train.mean(axis=0), train.std(axis=0)
        train, test, n_hidden = (train - mean) / sd, (table[rows] - mean) / sd, 50
    X, y, X_test = train[:, :-1], train[:, -1], test[:_N_TEST_ROWS, :-1]
    warm = name.endswith("-warm")
    return NetworkWorkload(X, y, X_test, n_hidden, warm=warm, in_main_mode=name == "R1-warm")


def simulated_survival(n_rows, n_inputs=31):
    """Return proportional hazards with a third censored, making no temporary as large as X."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_inputs))
    event = rng.exponential(size=n_rows) * np.exp(-X @ rng.normal(0, 0.15, n_inputs))
    censoring = rng.uniform(0, 3, n_rows)
    return SurvivalWorkload(X, survival_target(np.minimum(event, censoring), event <= censoring))


def simulated_network(n_rows, n_inputs, n_hidden):
    """Return a regression on `true_mean`, with noise of sd 0.3, under the default prior."""
    rng = np.random.default_rng(0)
    X, X_test = (rng.standard_normal((n, n_inputs)) for n in (n_rows, _N_TEST_ROWS))
    return NetworkWorkload(X, rng.normal(true_mean(X), 0.3), X_test, n_hidden, "auto")


def true_mean(X):
    return np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 0] * np.tanh(X[:, -1])


def fit(workload, seed=0, n_threads=1, **options):
    """Fit in silence: the benchmarks either report convergence or cut the run short on purpose."""
    estimator = workload.estimator(
        random_state=seed, n_threads=n_threads, progress=False, **options
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(workload.X, workload.y)
