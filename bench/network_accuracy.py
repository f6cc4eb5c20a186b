"""How well networks sampled on the defaults predict, and how the default prior was chosen.

    python -m bench.network_accuracy {neal,uci,seeds,priors} --data FOLDER

Every fit runs on one thread, and seconds are CPU seconds.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn import datasets

from bench.network_methods import PROBLEMS, measure, split
from leapnet import NetworkClassifier, NetworkRegressor
from leapnet.priors import NetworkPrior

NEAL_OPTIONS = {
    "neal_regression": {"prior": "neal", "standardize": False},
    "neal_binary": {},
    "neal_three_class": {"prior": "rasmussen"},
}
# RMSE and mean test log-likelihood of MC dropout, as corrected by Gal in 2018.
DROPOUT = {"concrete": (4.82, -2.93), "yacht": (0.67, -1.25)}
CANDIDATE_PRIORS = {
    "neal": "neal",
    "rasmussen": "rasmussen",
    "no ARD": NetworkPrior(input_weights="x1:1"),
    "ARD, alpha 2": NetworkPrior(input_weights="x1:1:2"),
    "ARD, alpha 1": NetworkPrior(input_weights="1:1:1"),
}


def neal(arguments):
    for name, options in NEAL_OPTIONS.items():
        kind, n_hidden, n_train = PROBLEMS[name]
        # The regression's score swings with the time spent in a rare mode, so it gets more seeds.
        for seed in range(12 if name == "neal_regression" else 3):
            model = kind(n_hidden, n_threads=1, random_state=seed, **options)
            score, error, *_, seconds, warned = measure(
                model, *split(arguments.data, name, n_train)
            )
            print(
                f"{name:17} log prob {score:.3f}, error {error:.3f}, {seconds:.1f} s, "
                f"warned {warned}, relevance {model.relevance_.round(2)}",
                flush=True,
            )


def uci(arguments):
    for name in arguments.sets:
        rows = []
        for index in range(arguments.splits):
            model = NetworkRegressor(50, n_threads=1, random_state=index, progress=False)
            row = measure(model, *split(arguments.data, name, None, index))
            rows.append([*row, model.convergence_.r_hat])
            print(name, index, np.round(rows[-1], 3), flush=True)
        score, rmse, coverage, _, seconds, warned, r_hat = np.transpose(rows)
        errors = np.std([rmse, score], axis=1) / np.sqrt(len(rows))
        print(
            f"{name}: RMSE {rmse.mean():.3f} +- {errors[0]:.3f}, log-likelihood {score.mean():.3f} "
            f"+- {errors[1]:.3f} (dropout: {DROPOUT[name]}); 90% intervals cover "
            f"{coverage.mean():.1%}; {seconds.mean():.0f} s a split; {warned.sum():.0f} warned, "
            f"median of the largest R-hat {np.median(r_hat):.2f}"
        )


def seeds(_):
    """Sixty points of a sine with noise of sd 0.02, drawn afresh for each seed."""
    n_warned = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-2, 2, (260, 1))
        y = rng.normal(np.sin(2 * X[:, 0]), 0.02)
        model = NetworkRegressor(16, n_threads=1, random_state=seed, progress=False)
        _, rmse, *_, seconds, warned = measure(model, X[:60], y[:60], X[60:], y[60:])
        n_warned += warned
        print(f"seed {seed}: RMSE {rmse:.3f}, {seconds:.1f} s. {model.convergence_}", flush=True)
    print(f"{20 - n_warned} of 20 converged with no warning")


def varied_problems(folder):
    """Yield each problem's name, estimator and splits. Small test sets get several splits."""
    for name, (kind, _, n_train) in PROBLEMS.items():
        yield name, kind, [split(folder, name, n_train, k) for k in range(1 if n_train else 4)]
    tables = {
        "diabetes": (NetworkRegressor, datasets.load_diabetes(return_X_y=True)),
        "friedman1": (NetworkRegressor, datasets.make_friedman1(500, noise=1, random_state=0)),
        "friedman3": (NetworkRegressor, datasets.make_friedman3(400, noise=0.1, random_state=0)),
        "breast_cancer": (NetworkClassifier, datasets.load_breast_cancer(return_X_y=True)),
        "wine": (NetworkClassifier, datasets.load_wine(return_X_y=True)),
    }
    for name, (kind, (X, y)) in tables.items():
        yield name, kind, [(X[::2], y[::2], X[1::2], y[1::2])]


def priors(arguments):
    print(f"{'':17}", *(f"{name:>13}" for name in CANDIDATE_PRIORS))
    table = []
    options = {"n_chains": 2, "n_draws": 300, "n_threads": 1, "random_state": 0, "progress": False}
    for name, kind, splits in varied_problems(arguments.data):
        models = [kind(16, prior=prior, **options) for prior in CANDIDATE_PRIORS.values()]
        table.append([np.mean([measure(m, *data)[0] for data in splits]) for m in models])
        print(f"{name:17}", *(f"{score:13.3f}" for score in table[-1]), flush=True)
    shortfall = np.max(table, axis=1, keepdims=True) - table
    print(f"{'mean shortfall':17}", *(f"{value:13.3f}" for value in shortfall.mean(axis=0)))


def main():
    studies = {study.__name__: study for study in (neal, uci, seeds, priors)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, help="the folder with the CSV files")
    parser.add_argument("--sets", nargs="+", choices=DROPOUT, default=list(DROPOUT))
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.data is None and arguments.study != "seeds":
        parser.error("this study needs --data FOLDER")
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
