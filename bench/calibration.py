"""Measure the bias and coverage of every estimator and method, on truths that no prior generated.

    python -m bench.calibration [--cases treatment network] [--methods laplace] [--replicates 400]

All options are defaults apart from the method. Bias is the median estimate over the truth, less
one; for a network, it is the slope of the predictions on the true means, less one. Error is a
network's test error over that of the linear model. Coverage is that of 95% intervals on an effect,
and for a network that of 90% intervals on new targets or, for classes, on the true probability.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from leapnet import (
    HybridNetwork,
    MultitaskRegressor,
    NetworkClassifier,
    NetworkRegressor,
    SurvivalNetwork,
)

N_TEST_ROWS = 500


class Outcome(NamedTuple):
    """One fit's estimate over the truth, the share of its intervals that cover, and its error."""

    recovered: float
    coverage: float
    error: float = np.nan


class Result(NamedTuple):
    bias: float
    coverage: float
    error: float
    warned: float


@dataclass(frozen=True)
class Case:
    """A simulation, and its default number of replicates for each method."""

    replicate: Callable[[str, np.random.Generator], Outcome]
    replicates: Mapping[str, int]


def options(rng):
    return {"random_state": int(rng.integers(2**31)), "n_threads": 1, "progress": False}


def binary(share):
    return lambda rng, n_rows: rng.permutation(np.arange(n_rows) < share * n_rows) * 1.0


def normal(rng, n_rows):
    return rng.normal(size=n_rows)


def skewed(rng, n_rows):
    return rng.lognormal(size=n_rows)


def effect(summary, column, truth, link=float):
    """Judge a summary's row for the first input, on the scale that ``link`` gives."""
    row = list(summary.index).index("x0")
    estimate, lower, upper = (summary[name][row] for name in (column, "lower", "upper"))
    return Outcome(link(estimate) / link(truth), float(lower < truth < upper))


def survival(ratio, n_nulls, n_rows, method, rng, draw=None, follow_up=3.0):
    """One input with this hazard ratio, a rising hazard, and uniform censoring."""
    X = np.column_stack([(draw or binary(0.5))(rng, n_rows), rng.normal(size=(n_rows, n_nulls))])
    event_time = (rng.exponential(size=n_rows) / ratio ** X[:, 0]) ** (1 / 1.3)
    end = rng.uniform(0, follow_up, n_rows)
    model = SurvivalNetwork(method=method, **options(rng))
    model.fit(X, time=np.minimum(event_time, end), event=event_time < end)
    return effect(model.summary(), "hazard_ratio", ratio, np.log)


def multitask(n_tasks, n_each, method, rng):
    """A fixed effect of 0.3 beside intercepts and two slopes that vary by task."""
    task = np.repeat(np.arange(n_tasks), n_each)
    X = np.column_stack([binary(0.5)(rng, len(task)), rng.normal(size=(len(task), 2))])
    own = rng.normal(size=(n_tasks, 3))[task]
    y = 0.3 * X[:, 0] + own[:, 0] + (own[:, 1:] * X[:, 1:]).sum(axis=1) + normal(rng, len(task))
    model = MultitaskRegressor(method=method, **options(rng)).fit(X, y, task=task)
    return effect(model.summary(), "mean", 0.3)


def linear_truth(n_rows, n_inputs, draw, rng):
    """Return inputs, of which three matter, their linear function, and the two sets of rows."""
    X = rng.normal(size=(n_rows + N_TEST_ROWS, n_inputs))
    X[:, 0] = draw(rng, len(X))
    return X, X[:, :3] @ [2, -1.5, 1], slice(n_rows), slice(n_rows, None)


def predictions(predicted, truth, covered, line, targets):
    error = np.linalg.norm(predicted - targets) / np.linalg.norm(line - targets)
    return Outcome(np.polyfit(truth, predicted, 1)[0], covered.mean(), error)


def regression(n_rows, n_inputs, method, rng, draw=normal, with_class=False):
    X, mean, train, test = linear_truth(n_rows, n_inputs, draw, rng)
    y = mean + normal(rng, len(X))
    if with_class:
        targets = {"real": y[train], "class": (X[:, 1] > rng.logistic(size=len(X)))[train]}
        model = HybridNetwork(16, method=method, **options(rng)).fit(X[train], targets)
        predicted = model.predict(X[test])[:, 0].astype(float)
    else:
        model = NetworkRegressor(16, method=method, **options(rng)).fit(X[train], y[train])
        predicted = model.predict(X[test])
    lower, upper = map(np.ravel, model.predict_interval(X[test], 0.9))
    line = LinearRegression().fit(X[train], y[train]).predict(X[test])
    return predictions(predicted, mean[test], (lower < y[test]) & (y[test] < upper), line, y[test])


def classification(n_rows, n_inputs, method, rng):
    X, log_odds, train, test = linear_truth(n_rows, n_inputs, normal, rng)
    y, truth = log_odds > rng.logistic(size=len(X)), expit(log_odds[test])
    model = NetworkClassifier(16, method=method, **options(rng)).fit(X[train], y[train])
    lower, upper = np.quantile(model.predict_draws(X[test])[..., 1], [0.05, 0.95], axis=(0, 1))
    line = LogisticRegression().fit(X[train], y[train])
    predicted, line = (fit.predict_proba(X[test])[:, 1] for fit in (model, line))
    return predictions(predicted, truth, (lower < truth) & (truth < upper), line, y[test])


SURVIVAL = {"mcmc": 30, "laplace": 100, "variational": 20, "map": 20, "ml": 20}
NETWORK = {"mcmc": 1, "laplace": 4, "variational": 1, "map": 2}
CASES = {
    f"treatment-{ratio}-{n_nulls}-{n_rows}": Case(
        partial(survival, ratio, n_nulls, n_rows), SURVIVAL
    )
    for ratio, n_nulls, n_rows in [(0.5, 0, 100), (0.6, 10, 200), (0.5, 30, 300), (0.6, 30, 100)]
} | {
    "survival-rare": Case(partial(survival, 3.0, 5, 300, draw=binary(0.04)), SURVIVAL),
    "survival-skewed": Case(partial(survival, 0.7, 5, 200, draw=skewed), SURVIVAL),
    "survival-few-events": Case(partial(survival, 0.5, 5, 200, follow_up=0.5), SURVIVAL),
    "network-linear": Case(partial(regression, 100, 5), NETWORK | {"smc": 1, "ml": 2}),
    "network-nulls": Case(partial(regression, 300, 20), {"laplace": 4, "map": 1}),
    "network-rare": Case(partial(regression, 150, 5, draw=binary(0.04)), {"laplace": 4, "map": 2}),
    "network-skewed": Case(partial(regression, 150, 5, draw=skewed), {"laplace": 4, "map": 2}),
    "network-classes": Case(partial(classification, 150, 5), NETWORK),
    "network-hybrid": Case(partial(regression, 100, 5, with_class=True), NETWORK),
    "multitask-100-20": Case(partial(multitask, 100, 20), {"empirical_bayes": 80, "mcmc": 10}),
    "multitask-15-8": Case(partial(multitask, 15, 8), {"empirical_bayes": 80, "mcmc": 10}),
}


def study(name, method, n_replicates, seed=0):
    """Replicate a case. Every method gets the same data."""
    outcomes, n_warned = [], 0
    for number in range(n_replicates):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outcomes.append(CASES[name].replicate(method, np.random.default_rng([seed, number])))
        n_warned += bool(caught)
    recovered, coverage, error = np.transpose(outcomes)
    return Result(np.median(recovered) - 1, coverage.mean(), error.mean(), n_warned / n_replicates)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", default=[""], help=f"starts of: {', '.join(CASES)}")
    parser.add_argument("--methods", nargs="+", help="by default, those that each case lists")
    parser.add_argument("--replicates", type=int, help="by default, fewer for slower methods")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(arguments.cases))]
    if not names:
        parser.error(f"no case starts with {arguments.cases}")
    print("| Case | Method | Fits | Bias | Coverage | Error | Warned | CPU seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for name in names:
        for method in arguments.methods or CASES[name].replicates:
            count = arguments.replicates or CASES[name].replicates.get(method, 1)
            started = time.process_time()
            bias, coverage, error, warned = study(name, method, count, arguments.seed)
            cells = [name, method, str(count), f"{bias:+.0%}", f"{coverage:.0%}"]
            cells += ["" if np.isnan(error) else f"{error:.2f}", f"{warned:.0%}"]
            print(f"| {' | '.join(cells)} | {time.process_time() - started:.1f} |", flush=True)


if __name__ == "__main__":
    main()
