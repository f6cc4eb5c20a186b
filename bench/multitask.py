"""Convergence and accuracy of MultitaskRegressor.

    python -m bench.multitask optima
    python -m bench.multitask juice --data FOLDER

Times are the CPU time of a whole fit on one thread, input checks included. The last study exits
with status 1 if it misses its target.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bench.timing import against_target, best_time
from leapnet import MultitaskRegressor

MOST_START_SPREAD = 0.01
MOST_JUICE_ERROR = 0.4726


def simulate(sizes, n_inputs, rank, rng, spread=0.5, noise=1.0):
    """Return X, y and task, with correlated task weights on `rank` directions and a constant."""
    task = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(task), n_inputs))
    hidden = X @ np.linalg.qr(rng.normal(size=(n_inputs, rank)))[0]
    root = np.linalg.cholesky(0.7 * np.eye(rank + 1) + 0.3)
    weights = rng.normal(size=rank + 1) + spread * rng.normal(size=(len(sizes), rank + 1)) @ root.T
    y = weights[task, 0] + np.sum(hidden * weights[task, 1:], axis=1)
    return X, y + noise * rng.normal(size=len(task)), task


def fit(X, y, task, occasion=None, **options):
    options = {"method": "empirical_bayes"} | options
    model = MultitaskRegressor(n_threads=1, random_state=0, progress=False, **options)
    return model.fit(X, y, task=task, occasion=occasion)


def optima(arguments):
    """How often each solver misses the best optimum found, with fewer units than inputs."""
    rng, gaps = np.random.default_rng(0), []
    for _ in range(arguments.problems):
        n_inputs = rng.integers(3, 10)
        sizes = rng.integers(1, 2 * rng.choice([2, 5, 20]), rng.choice([20, 100, 300, 1000]))
        rank, n_hidden = rng.integers(1, n_inputs + 1), rng.integers(1, n_inputs)
        data = simulate(
            sizes, n_inputs, rank, rng, rng.choice([0, 0.2, 1]), rng.choice([0.3, 1, 3])
        )
        with warnings.catch_warnings(action="ignore"):
            auto = fit(*data, n_hidden=n_hidden).log_marginal_likelihood_
            direct = fit(
                *data, n_hidden=n_hidden, solver="direct", n_init=10
            ).start_log_likelihoods_
        gaps.append(max(auto, direct.max()) - np.array([auto, direct[0]]))
    for name, gap in zip(("auto", "direct"), np.transpose(gaps), strict=True):
        misses = np.sum(gap > MOST_START_SPREAD)
        print(f"{name}: short by over 0.01 in {misses} of {len(gap)}, at worst by {gap.max():.2f}")
    return True


def juice(arguments):
    """Train on every fourth row of each task. Errors are in units of the task's training sd."""
    table = pd.read_csv(arguments.data / "orange_juice.csv.gz")
    inputs = table.columns.drop(["task", "week", "log_sales"])
    position = table.groupby("task").cumcount()
    train, test = table[position % 4 == 0], table[position % 4 > 0]
    sd = test.task.map(train.groupby("task").log_sales.std())
    data = (train[inputs], train.log_sales, train.task)

    settings = [{"n_hidden": n} for n in (1, 2, 3, 5, 9)]
    settings += [{"n_hidden": 3, **extra} for extra in ({"activation": "tanh"}, {"whiten": True})]
    settings += [{"n_hidden": 3, "mean": "units"}]
    runs = [(options, False) for options in settings] + [({"n_hidden": 3}, True)]
    print(f"{'':52}seconds    MSE  ML MSE  90% covers")
    errors = {}
    for options, by_week in runs:
        occasion = train.week if by_week else None
        seconds, model = best_time(partial(fit, *data, occasion, standardize=True, **options), 1)
        labels = {"task": test.task, "occasion": test.week if by_week else None}
        error, ml_error = (
            np.mean(((model.predict(test, estimate=estimate, **labels) - test.log_sales) / sd) ** 2)
            for estimate in ("posterior", "ml")
        )
        covered = test.log_sales.between(*model.predict_interval(test, **labels)).mean()
        name = f"{options}" + f", weeks: rho {model.rho_:.3f}" * by_week
        errors[name] = error
        print(f"{name:52}{seconds:7.2f} {error:6.4f} {ml_error:7.4f} {covered:11.3f}")

    for name, model_data, options in [
        ("3 units", data, {"n_hidden": 3, "standardize": True}),
        (
            "full random slopes on the first 46 rows",
            tuple(table[position < 46][column] for column in (inputs, "log_sales", "task")),
            {"n_hidden": len(inputs)},
        ),
    ]:
        seconds, _ = best_time(partial(fit, *model_data, **options), 3)
        spread = np.ptp(fit(*model_data, n_init=5, **options).start_log_likelihoods_)
        print(f"{name}: {seconds:.2f} s, five starts within {spread:.1e}")
    error = errors[str({"n_hidden": 3})]
    return against_target("Test MSE with 3 units", error, most=MOST_JUICE_ERROR, style=".4f")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)

    def command(name, study):
        subparser = commands.add_parser(name, help=study.__doc__.replace("%", "%%"))
        subparser.set_defaults(study=study)
        return subparser

    command("optima", optima).add_argument("--problems", type=int, default=200)
    command("juice", juice).add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if not arguments.study(arguments):
            sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
