"""The tables, each as (X, y, X_test, y_test) for a numbered split."""

import numpy as np
import pandas as pd
from sklearn import datasets

from bench.network_methods import split

CLASSES = ("wine", "breast_cancer", "digits", "moons")
_BUNDLED = ("diabetes", "wine", "breast_cancer", "digits")
_SIMULATED = {
    "linear": lambda n, seed: datasets.make_regression(
        n, 40, n_informative=25, noise=100, random_state=seed
    ),
    "friedman": lambda n, seed: datasets.make_friedman1(n, noise=1, random_state=seed),
    "moons": lambda n, seed: datasets.make_moons(n, noise=0.25, random_state=seed),
}


def table(folder, name, index=0):
    """Return a table. A simulated one is named with its training rows, as in "linear 200"."""
    kind, _, n_rows = name.partition(" ")
    if kind in ("concrete", "yacht"):
        return split(folder, kind, None, index)
    if kind in _SIMULATED:
        X, y = _SIMULATED[kind](int(n_rows) + 1000, index)
        is_test = np.arange(len(y)) >= int(n_rows)
    elif kind in _BUNDLED:
        X, y = getattr(datasets, f"load_{kind}")(return_X_y=True)
        is_test = np.random.default_rng(index).permutation(len(y)) < len(y) // 4
    elif kind == "J1":
        frame = pd.read_csv(folder / "orange_juice.csv.gz").drop(columns=["task", "week"])
        frame = frame.sample(25_000, random_state=0)
        y, X = frame.pop("log_sales").to_numpy(), frame.to_numpy(float)
        is_test = np.arange(len(y)) >= 20_000
    else:
        frame = pd.read_csv(folder / {"A1": "airfoil.csv", "kin8nm": "kin8nm.csv.gz"}[kind])
        is_test, y = frame.pop("test").to_numpy() == 1, frame.pop("y").to_numpy()
        X = frame.to_numpy(float)
        if kind == "A1":
            X, y = ((v - v[~is_test].mean(axis=0)) / v[~is_test].std(axis=0) for v in (X, y))
    return X[~is_test], y[~is_test], X[is_test], y[is_test]
