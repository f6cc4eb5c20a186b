"""Score ``formula="auto"`` on the neutral benchmark of Burk et al. (arXiv 2406.04098).

    python -m bench.neutral FOLDER [--method mcmc] [--forest]

FOLDER has a ``NAME.csv.gz`` for each data set, with the columns ``time``, ``status`` and ``fold``,
and ``published_scores.csv`` with the published learners' scores on those folds. ``--forest`` also
times and scores scikit-survival's forest of 200 trees. Times include the predictions.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bench.timing import use_one_core
from leapnet import SurvivalNetwork, survival_target
from leapnet.exceptions import DataWarning
from leapnet.metrics import concordance

OUTCOME = ["time", "status", "fold"]


def brier_times(test):
    """Return the distinct test times, up to the first at which over 80% of the rows have left."""
    times, counts = np.unique(test.time, return_counts=True)
    return times[: np.argmax(counts.cumsum() > 0.8 * len(test)) + 1]


def integrated_brier(train, test, times, curves):
    """Return the benchmark's score, with censoring weights from the training rows."""
    steps, leaving = np.unique(train.time, return_counts=True)
    censored = np.bincount(np.searchsorted(steps, train.time), train.status == 0)
    observed = np.append(1, np.cumprod(1 - censored / leaving[::-1].cumsum()[::-1]))

    def weight(at):
        return 1 / np.maximum(observed[np.searchsorted(steps, at, "right")], 0.001)

    exit, event = test.time.to_numpy()[:, None], test.status.to_numpy()[:, None]
    losses = np.where(
        exit > times, (1 - curves) ** 2 * weight(times), event * curves**2 * weight(exit)
    )
    return np.trapezoid(losses.mean(axis=0), times) / np.ptp(times)


def by_leapnet(train, test, times, **options):
    options = {"formula": "auto", "random_state": 0, "progress": False} | options
    model = SurvivalNetwork(unseen="average", n_threads=1, **options)
    model.fit(train.drop(columns="fold"), time="time", event="status")
    return model.predict(test), model.predict_survival(test, times)


def by_forest(train, test, times):
    from sksurv.ensemble import RandomSurvivalForest

    X = pd.get_dummies(pd.concat([train, test]).drop(columns=OUTCOME), dtype=float).to_numpy()
    forest = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0)
    forest.fit(X[: len(train)], survival_target(train.time, train.status))
    curves = forest.predict_survival_function(X[len(train) :], return_array=True)
    curves = np.column_stack([np.ones(len(test)), curves])
    return forest.predict(X[len(train) :]), curves[
        :, np.searchsorted(forest.unique_times_, times, "right")
    ]


def cross_validate(table, learner, **options):
    """Return the mean concordance and Brier score over the folds, and the total CPU seconds."""
    scores, seconds = [], 0.0
    for fold, test in table.groupby("fold"):
        train, times = table[table.fold != fold], brier_times(test)
        started = time.process_time()
        risk, curves = learner(train, test, times, **options)
        seconds += time.process_time() - started
        y = survival_target(test.time, test.status)
        scores.append([concordance(y, risk), integrated_brier(train, test, times, curves)])
    return *np.mean(scores, axis=0), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="laplace")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--forest", action="store_true")
    arguments = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore", DataWarning)
    rows = {}
    for path in sorted(arguments.folder.glob("*.csv.gz")):
        table, name = pd.read_csv(path), path.name.removesuffix(".csv.gz")
        rows[name] = cross_validate(
            table, by_leapnet, method=arguments.method, random_state=arguments.seed
        )
        rows[name] += cross_validate(table, by_forest) if arguments.forest else ()
        print(f"{name:10}", *(f"{value:8.4f}" for value in rows[name]), flush=True)
    print(f"{'mean':10}", *(f"{value:8.4f}" for value in np.mean(list(rows.values()), axis=0)))
    published = pd.read_csv(arguments.folder / "published_scores.csv")
    means = published[published.data.isin(rows)].groupby("learner")[["harrell_c", "isbs"]].mean()
    print(f"Best published: {means.harrell_c.max():.4f} ({means.harrell_c.idxmax()}) and", end=" ")
    print(f"{means.isbs.min():.4f} ({means.isbs.idxmin()})")


if __name__ == "__main__":
    main()
