"""The set-up shared by the scripts that redo Heskes, Bakker and Kappen's experiments.

They studied 929 ovarian cancer patients. That data is not available, so these scripts take the
first 929 patients of the SUPPORT study, and their findings need not agree with the paper's.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from leapnet import SurvivalNetwork
from leapnet.datasets import load_support
from leapnet.exceptions import DataWarning
from leapnet.metrics import relative_error
from leapnet.priors import Gamma, SurvivalPrior

SUPPORT = load_support(929)
TRAINING_SIZES = (120, 200, 600)
# These experiments score predictions, which gain from more shrinkage than the default gives.
STRONG_SHRINKAGE = Gamma(1, 0.01)
PUBLISHED_PRIOR = SurvivalPrior("covariance", STRONG_SHRINKAGE)

# In a small training set a rare diagnosis can be absent, which is part of the experiment.
warnings.simplefilter("ignore", DataWarning)


def read_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="two splits instead of 25")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
    return parser.parse_args()


class Split:
    """A random split into 600 training and 329 test patients, with one grid for all its fits."""

    def __init__(self, seed):
        self.seed = seed
        self.train, self.test = np.split(np.random.default_rng(seed).permutation(929), [600])
        time, died = SUPPORT.time, SUPPORT.target["event"]
        edges = np.quantile(time[died], np.linspace(0, 1, 11))
        edges[[0, -1]] = 0, time.max()
        # Maximum likelihood gives an interval without deaths a rate of zero, so merge those.
        for rows in (self.train[: min(TRAINING_SIZES)], self.test):
            used = np.unique(np.searchsorted(edges, time[rows][died[rows]]))
            edges = np.concatenate([[0], edges[used[:-1]], [time.max()]])
        self.edges = edges
        self._cox_error = self._error(self.fit("ml"))
        self._least_error = self._error(self.fit("ml", self.test))

    def fit(self, method, rows=None, **options):
        if method != "ml":
            options.setdefault("prior", PUBLISHED_PRIOR)
        rows = self.train if rows is None else rows
        model = SurvivalNetwork(
            method=method, intervals=self.edges, random_state=self.seed, progress=False, **options
        )
        return model.fit(SUPPORT.data[rows], SUPPORT.target[rows])

    def relative_error(self, model):
        """Return the test error: 1 for Cox on 600 patients, 0 for Cox fitted to the test set."""
        return relative_error(self._error(model), self._cox_error, self._least_error)

    def _error(self, model):
        return -model.log_predictive(SUPPORT.data[self.test], SUPPORT.target[self.test]).sum()


def splits(quick):
    return [Split(seed) for seed in range(2 if quick else 25)]


def standard_error(values):
    return np.std(values, axis=0, ddof=1) / np.sqrt(len(values))


def mean_and_error(values):
    return f"{np.mean(values):.3f} +- {standard_error(values):.3f}"


def save(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.suptitle("First 929 SUPPORT patients (not the paper's ovarian cancer data)", size=9)
    figure.savefig(folder / name, dpi=120)
    plt.close(figure)
    print(f"Wrote {folder / name}")
