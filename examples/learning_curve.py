"""Test error against training size on Neal's regression problem, for five ways to fit a network.

    python examples/learning_curve.py [--quick] [--output FOLDER]

After F. Å. Nielsen's comparison of Bayesian and maximum likelihood networks. Every fit is a 1-8-1
network. The error is the mean squared error on test rows with |x| < 2, where the noise alone gives
0.01; the table and the picture show its median over independent training sets.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from leapnet import NetworkRegressor
from leapnet.datasets import make_neal_regression
from leapnet.exceptions import ConvergenceWarning

PRUNED = {"method": "map", "prior": "lyngby", "selection": "gpe"}
METHODS = {
    "MCMC": {"prior": "neal", "n_chains": 2, "n_draws": 200},
    "evidence framework": {"prior": "neal", "method": "laplace"},
    "pruned, decay 0.01": {**PRUNED, "weight_decay": 0.01},
    "pruned, decay 1e-5": {**PRUNED, "weight_decay": 1e-5},
    "pruned, decay 1": {**PRUNED, "weight_decay": 1.0},
}


def learning_curves(sizes, n_repeats):
    """Return test errors of shape (method, size, repeat)."""
    X_test, y_test = make_neal_regression(2000, random_state=0)
    central = np.abs(X_test[:, 0]) < 2
    errors = np.empty((len(METHODS), len(sizes), n_repeats))
    for method, size, repeat in np.ndindex(errors.shape):
        X, y = make_neal_regression(sizes[size], random_state=1 + repeat)
        options = list(METHODS.values())[method]
        model = NetworkRegressor(8, random_state=repeat, progress=False, **options).fit(X, y)
        errors[method, size, repeat] = np.mean((model.predict(X_test) - y_test)[central] ** 2)
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two sizes and one training set")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
    arguments = parser.parse_args()
    sizes, n_repeats = ([15, 60], 1) if arguments.quick else ([10, 20, 40, 80, 160, 320], 11)
    # The chains are kept short, which is enough for a mean but not for the diagnostics.
    warnings.simplefilter("ignore", ConvergenceWarning)
    errors = learning_curves(sizes, n_repeats)

    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    print(f"{'training rows':20}", *(f"{size:7d}" for size in sizes))
    for name, curves in zip(METHODS, errors, strict=True):
        lower, median, upper = np.quantile(curves, [0.25, 0.5, 0.75], axis=1)
        print(f"{name:20}", *(f"{error:7.4f}" for error in median))
        axes.loglog(sizes, median, marker="o", label=name)
        axes.fill_between(sizes, lower, upper, alpha=0.12)
    axes.axhline(0.01, color="grey", linestyle=":", label="noise")
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="training rows", ylabel="test mean squared error (median, quartiles)")
    axes.legend()
    arguments.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.output / "learning_curve.png", dpi=120)


if __name__ == "__main__":
    main()
