"""Sequential Monte Carlo against MCMC on Neal's regression problem, at once and in batches."""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from bench.timing import against_target, timed
from leapnet import NetworkRegressor
from leapnet.datasets import make_neal_regression
from leapnet.exceptions import ConvergenceWarning

N_TRAIN = 100
WAYS = {
    "MCMC": ({"method": "mcmc"}, None),
    "SMC, all rows at once": ({"method": "smc"}, None),
    "SMC, batches of 10": ({"method": "smc"}, 10),
    "SMC, row by row": ({"method": "smc"}, 1),
    "SMC, at once, thin=5": ({"method": "smc", "thin": 5}, None),
}


def read_data(folder):
    if folder is None:
        return make_neal_regression(N_TRAIN + 1000, random_state=0)
    table = np.loadtxt(folder / "neal_regression.csv", delimiter=",", skiprows=1)
    return table[:, :1], table[:, 1]


def train(model, X, y, batch):
    """Fit, and return whether any call warned of poor convergence."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        if batch is None:
            model.fit(X, y)
        else:
            for first in range(0, len(X), batch):
                model.partial_fit(X[first : first + batch], y[first : first + batch])
    return any(issubclass(warning.category, ConvergenceWarning) for warning in caught)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with neal_regression.csv; else simulate"
    )
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    X, y = read_data(options.data)
    shared = {"prior": "neal", "standardize": False, "n_threads": 1, "progress": False}
    scores = {}
    for name, (own, batch) in WAYS.items():
        scores[name] = []
        for seed in range(options.seeds):
            model = NetworkRegressor(8, random_state=seed, **shared, **own)
            work = partial(train, model, X[:N_TRAIN], y[:N_TRAIN], batch)
            seconds, warned = timed(work, time.process_time)
            scores[name].append(model.log_predictive(X[N_TRAIN:], y[N_TRAIN:]).mean())
            line = f"{name:22} seed {seed}: test log probability {scores[name][-1]:.3f}"
            line += f", {model.posterior_.n_gradients / 1e6:.1f}M gradients, {seconds:.1f} CPU s"
            if model.method == "smc":
                line += f", log evidence {model.log_evidence_:.1f} +- {model.log_evidence_se_:.1f}"
            print(line + ", warned" * warned, flush=True)
    reference = np.mean(scores.pop("MCMC"))
    gap = np.abs(np.subtract(list(scores.values()), reference)).max()
    is_met = against_target("Largest gap from MCMC's mean", gap, most=0.1, style=".3f")
    raise SystemExit(not is_met)


if __name__ == "__main__":
    main()
