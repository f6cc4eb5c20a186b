"""Speed, growth, convergence and accuracy of MultitaskRegressor.

    python -m bench.multitask statsmodels
    python -m bench.multitask scaling
    python -m bench.multitask optima
    python -m bench.multitask juice --data FOLDER

Times are the CPU time of a whole fit on one thread, input checks included. The first two studies
and the last exit with status 1 if they miss their target.
"""

import argparse
import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bench.timing import against_target, best_time
from leapnet import MultitaskRegressor

LEAST_SPEEDUP = 50
MOST_START_SPREAD = 0.01
MOST_GROWTH_EXPONENT = 1.15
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


def against_statsmodels(arguments):
    """Correlated random slopes by maximum likelihood, the same model in both libraries."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    def peer(X, y, task, method):
        design = np.column_stack([np.ones(len(y)), X])
        with warnings.catch_warnings(action="ignore"):
            return MixedLM(y, design, task, design).fit(reml=False, method=method)

    print("tasks rows slopes  leapnet s  statsmodels s  ratio  log-lik lead  spread of 5 starts")
    ratios, spreads = [], []
    for n_tasks, n_rows, n_inputs in [(100, 20, 1), (100, 50, 3), (300, 30, 5), (1000, 20, 3)]:
        data = simulate(np.full(n_tasks, n_rows), n_inputs, n_inputs, np.random.default_rng(0))
        ours, model = best_time(partial(fit, *data, n_hidden=n_inputs), 5 * arguments.repeats)
        # statsmodels gets the faster of its default optimiser and L-BFGS.
        runs = [best_time(partial(peer, *data, m), arguments.repeats) for m in (None, "lbfgs")]
        theirs, result = min(runs, key=lambda run: run[0])
        spread = np.ptp(fit(*data, n_hidden=n_inputs, n_init=5).start_log_likelihoods_)
        print(
            f"{n_tasks:5} {n_rows:4} {n_inputs:6} {ours:10.4f} {theirs:14.3f} {theirs / ours:6.0f} "
            f"{model.log_marginal_likelihood_ - result.llf:13.1e} {spread:19.1e}"
        )
        ratios.append(theirs / ours)
        spreads.append(spread)
    fast = against_target("Least speed-up", min(ratios), least=LEAST_SPEEDUP, style=".0f")
    return fast & against_target("Widest spread", max(spreads), most=MOST_START_SPREAD, style=".0e")


def scaling(arguments):
    """Tasks of 50 rows and 6 inputs, on 3 units. Memory is the peak allocated beyond the data."""
    print("  tasks  seconds  steps  peak MB  whitened seconds")
    seconds, peaks = [], []
    for n_tasks in arguments.tasks:
        data = simulate(np.full(n_tasks, 50), 6, 3, np.random.default_rng(0))
        elapsed, model = best_time(partial(fit, *data, n_hidden=3), arguments.repeats)
        whitened, _ = best_time(partial(fit, *data, n_hidden=3, whiten=True), arguments.repeats)
        tracemalloc.start()
        fit(*data, n_hidden=3)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        seconds.append(elapsed)
        print(f"{n_tasks:7} {elapsed:8.2f} {model.n_iter_:6} {peaks[-1]:8.0f} {whitened:17.2f}")
    exponents = [np.polyfit(np.log(arguments.tasks), np.log(v), 1)[0] for v in (seconds, peaks)]
    print("Time grows as tasks^{:.2f}, memory as tasks^{:.2f}.".format(*exponents))
    return against_target("Larger exponent", max(exponents), most=MOST_GROWTH_EXPONENT)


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

    command("statsmodels", against_statsmodels).add_argument("--repeats", type=int, default=2)
    growth = command("scaling", scaling)
    growth.add_argument("--tasks", type=int, nargs="+", default=[10_000, 30_000, 100_000])
    growth.add_argument("--repeats", type=int, default=1)
    command("optima", optima).add_argument("--problems", type=int, default=200)
    command("juice", juice).add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if not arguments.study(arguments):
            sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
