"""How well n_hidden="auto" and the likelihoods predict, on one thread.

    python -m bench.automatic {scores,layers,families,budgets} --data FOLDER

Each line has the mean test log probability, the RMSE or share of wrong classes, and CPU seconds.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.discrete.discrete_model import NegativeBinomial

from bench.automatic import fits
from bench.automatic.budgets import budgets
from bench.automatic.tables import table
from bench.timing import use_one_core

# The splits, or for a table with one split the seeds, and the options of a longer run.
SCORED = {
    "A1": (3, {"n_draws": 1000}),
    "concrete": (20, {"n_draws": 1000, "max_time": 60}),
    "yacht": (20, {"n_draws": 1000}),
    "kin8nm": (3, {"n_draws": 1000, "max_time": 60}),
    "J1": (3, {"n_draws": 1000, "max_time": 60}),
}
VARIED = (
    "diabetes",
    "wine",
    "breast_cancer",
    "digits",
    "linear 200",
    "linear 1000",
    "friedman 300",
    "friedman 1000",
    "moons 300",
)


def report(label, rows):
    score, error, seconds = np.mean(rows, axis=0)
    spread = f"+- {stats.sem(rows)[0]:.3f}" if len(rows) > 1 else ""
    most = np.max(rows, axis=0)[2]
    print(
        f"{label:36}{score:8.3f} {spread:9}{error:9.4f}{seconds:7.1f} s (at most {most:.1f})",
        flush=True,
    )


def compare(arguments, name, candidates, n_splits):
    for label, options in candidates.items():
        rows = [
            fits.network(fits.estimator(name, k, **options), *table(arguments.data, name, k))
            for k in range(arguments.splits or n_splits)
        ]
        report(f"{name}, {label}", rows)


def scores(arguments):
    for name in arguments.sets or SCORED:
        n_splits, options = SCORED[name]
        compare(
            arguments,
            name,
            {"default": {}} | ({"longer": options} if arguments.longer else {}),
            n_splits,
        )
        if name == "J1":
            report("J1, gradient boosting", [fits.boosting(*table(arguments.data, name))])


def layers(arguments):
    """Set the automatic network against plain ones, on many kinds of data."""
    candidates = {str(n): {"n_hidden": n, "n_draws": "auto"} for n in ("auto", 0, 16, (24, 24))}
    for name in arguments.sets or VARIED:
        compare(arguments, name, candidates, 2)


def families(arguments):
    _outliers(arguments)
    _motorcycle(pd.read_csv(arguments.data / "mcycle.csv"))
    _absences(pd.read_csv(arguments.data / "quine.csv"))


def _outliers(arguments):
    rows = {"clean": [], "5% outliers, gaussian": [], "5% outliers, student": []}
    for seed in range(3):
        X, y, *test = table(arguments.data, "friedman 500", seed)
        rng = np.random.default_rng(seed)
        dirty = y + (rng.random(len(y)) < 0.05) * rng.normal(0, 20 * y.std(), len(y))
        for own, targets, kind in zip(
            rows.values(), (y, dirty, dirty), ("gaussian", "gaussian", "student"), strict=True
        ):
            model = fits.estimator("friedman", seed, likelihood=kind, n_draws="auto")
            own.append(fits.network(model, X, targets, *test))
    for label, own in rows.items():
        report(f"friedman 500, {label}", own)


def _motorcycle(frame):
    times = pd.DataFrame({"times": [*np.linspace(2.4, 13.9, 24), 30]})
    for seed in range(3):
        fits.fitted(model := fits.estimator("mcycle", seed), frame[["times"]], frame.accel)
        widths = np.ptp(model.predict_interval(times), axis=0)
        shares = widths[:-1] / widths[-1]
        print(
            f"mcycle, band before 14 ms over 30 ms: {shares.mean():.3f} (most {shares.max():.3f})"
        )


def _absences(frame):
    days, rows = frame.pop("Days").to_numpy(), {"network": [], "negative binomial GLM": []}
    design = np.column_stack([np.ones(len(days)), pd.get_dummies(frame, drop_first=True)])
    for fold in range(10):
        test = np.random.default_rng(0).permutation(len(days)) % 10 == fold
        model = fits.estimator(
            "quine", fold, likelihood="negative_binomial", noise="constant", n_draws="auto"
        )
        rows["network"].append(
            fits.network(model, frame[~test], days[~test], frame[test], days[test])
        )
        glm = NegativeBinomial(days[~test], design[~test]).fit(disp=0, maxiter=200)
        score = NegativeBinomial(days[test], design[test]).loglikeobs(glm.params).mean()
        error = fits.gaussian_scores(days[test], glm.predict(design[test]), 1.0)[1]
        rows["negative binomial GLM"].append((score, error, np.nan))
    for label, own in rows.items():
        report(f"quine, {label}", own)


def main():
    studies = {study.__name__: study for study in (scores, layers, families, budgets)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the CSV files")
    parser.add_argument("--sets", nargs="+", help="only these tables")
    parser.add_argument("--splits", type=int)
    parser.add_argument("--longer", action="store_true", help="also score longer runs")
    parser.add_argument("--core", type=int, help="the core to run on; by default the last")
    parser.add_argument("--bde", help="a Python that has sklearn-contrib-bde")
    parser.add_argument("--plot", default="budgets.png")
    arguments = parser.parse_args()
    use_one_core(arguments.core)
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
