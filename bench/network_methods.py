"""Compare the network methods that do not sample, on Neal's three problems and on UCI data.

    python -m bench.network_methods --data FOLDER

All options are defaults apart from the method and the number of units. Each figure is the median
over seeds. Error is the root mean squared error, or the share of wrong classes; coverage is that of
90% intervals. Concrete and yacht use their first split.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

from leapnet import NetworkClassifier, NetworkRegressor

# The estimator, its units, and the number of leading rows to train on (None for a split file).
PROBLEMS = {
    "neal_regression": (NetworkRegressor, 8, 100),
    "neal_binary": (NetworkClassifier, 15, 300),
    "neal_three_class": (NetworkClassifier, 8, 400),
    "concrete": (NetworkRegressor, 16, None),
    "yacht": (NetworkRegressor, 16, None),
}
METHODS = {
    "laplace": {"method": "laplace"},
    "variational": {"method": "variational"},
    "diagonal": {"method": "variational", "covariance": "diagonal"},
    "map": {"method": "map"},
    "lyngby": {"method": "map", "prior": "lyngby"},
}


def split(folder, name, n_train, index=0):
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    if n_train is None:
        test = np.loadtxt(folder / f"{name}_test_rows.txt", dtype=int)[index]
    else:
        test = np.arange(n_train, len(table))
    train = np.delete(table, test, axis=0)
    return train[:, :-1], train[:, -1], table[test, :-1], table[test, -1]


def measure(model, X, y, X_test, y_test):
    started = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    seconds = time.process_time() - started
    error, coverage, noise = 1 - model.score(X_test, y_test), np.nan, np.nan
    if isinstance(model, NetworkRegressor):
        lower, upper = model.predict_interval(X_test)
        error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
        coverage, noise = np.mean((lower < y_test) & (y_test < upper)), model.noise_sd_
    log_probability = model.log_predictive(X_test, y_test).mean()
    return log_probability, error, coverage, noise, seconds, bool(caught)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder with the CSV files")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':29} log prob    error coverage noise sd  seconds warned")
    for problem in arguments.problems:
        kind, n_hidden, n_train = PROBLEMS[problem]
        data = split(arguments.data, problem, n_train)
        for method in arguments.methods:
            results = np.array(
                [
                    measure(
                        kind(n_hidden, n_threads=1, random_state=seed, **METHODS[method]), *data
                    )
                    for seed in range(arguments.seeds)
                ]
            )
            medians = (f"{value:8.3f}" for value in np.median(results[:, :-1], axis=0))
            print(f"{problem:17} {method:11}", *medians, f"{results[:, -1].sum():6.0f}", flush=True)


if __name__ == "__main__":
    main()
