"""Do new outlets gain from what other outlets taught? After Heskes, Bakker and Kappen.

    python examples/multitask_outlets.py
    python examples/multitask_outlets.py --data sales.csv --task store --target sales --ignore week

Each run learns the shared parameters on a random half of the tasks. Each of the other tasks then
gives a quarter of its rows to estimate its own weights, by their posterior mode (MAP) or by least
squares (ML), and is tested on the rest. More units make ML overfit, but not MAP.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from leapnet import MultitaskRegressor

ESTIMATES = {"posterior": "MAP weights", "ml": "ML weights"}


def simulate_outlets(rng, n_outlets=200, n_weeks=100, n_inputs=9):
    """Outlets of all sizes, whose sales respond to three mixtures of the inputs."""
    outlet = np.repeat(np.arange(n_outlets), n_weeks)
    X = rng.normal(size=(len(outlet), n_inputs))
    factors = X @ np.linalg.qr(rng.normal(size=(n_inputs, 3)))[0]
    response = rng.normal([0.7, 0.0, 0.0], [0.3, 0.4, 0.25], (n_outlets, 3))
    demand = np.sum(factors * response[outlet], axis=1) + rng.normal(size=len(outlet))
    table = pd.DataFrame(X).add_prefix("input").assign(task=outlet)
    return table, pd.Series(rng.lognormal(4, 0.7, n_outlets)[outlet] * (1 + 0.15 * demand))


def one_run(X, y, task, units, rng):
    """Return the test error for each number of units and each estimate."""
    labels = X[task].unique()
    learning = X[task].isin(rng.permutation(labels)[: len(labels) // 2])
    turn = pd.Series(rng.random(len(X))).groupby(X[task]).rank() % 4
    given = ~learning & (turn == 1)
    # Errors are relative to each task's variance, so that large outlets do not drown small ones.
    variance = y.groupby(X[task]).transform("var")
    test = ~learning & ~given & (variance > 0)
    errors = np.empty((len(units), len(ESTIMATES)))
    for row, n_hidden in enumerate(units):
        model = MultitaskRegressor(n_hidden, mean="units", standardize=True)
        model.fit(X[learning], y[learning], task=task).partial_fit(X[given], y[given])
        for column, estimate in enumerate(ESTIMATES):
            squares = (model.predict(X[test], estimate=estimate) - y[test]) ** 2
            errors[row, column] = (squares / variance[test]).mean()
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a CSV file; by default, simulated outlets")
    parser.add_argument("--task", default="task", help="the file's column of task labels")
    parser.add_argument("--target", default="log_sales", help="the file's column to predict")
    parser.add_argument("--ignore", nargs="*", default=["week"], help="columns that are no inputs")
    parser.add_argument("--output", type=Path, default=Path(), metavar="FOLDER")
    parser.add_argument("--quick", action="store_true", help="3 runs instead of 20")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    if arguments.data is None:
        (X, y), task = simulate_outlets(rng), "task"
    else:
        X, task = pd.read_csv(arguments.data), arguments.task
        if absent := {task, arguments.target} - set(X):
            parser.error(f"No column {sorted(absent)} in {list(X)}: set --task and --target.")
        y = X.pop(arguments.target)
        X = X.drop(columns=arguments.ignore, errors="ignore")

    units = range(1, min(X.shape[1] - 1, 10) + 1)
    n_runs = 3 if arguments.quick else 20
    errors = np.array([one_run(X, y, task, units, rng) for _ in range(n_runs)])
    mean, sd = errors.mean(axis=0), errors.std(axis=0, ddof=1)
    print(pd.DataFrame(mean, pd.Index(units, name="units"), list(ESTIMATES.values())).round(3))

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for column, label in enumerate(ESTIMATES.values()):
        axes.errorbar(units, mean[:, column], sd[:, column], marker="o", capsize=3, label=label)
    axes.set(xlabel="Hidden units", ylabel="Test MSE / variance of the task", xticks=units)
    axes.set_title(f"New tasks: mean and sd over {n_runs} runs")
    axes.legend()
    arguments.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := arguments.output / "multitask_outlets.png", dpi=150)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
