"""Test score against CPU time on A1, beside bde, gradient boosting and a Gaussian process.

All are scored as bde's paper scores them: by a Gaussian with the predictive mean and sd.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.automatic import fits
from bench.automatic.tables import table

SECONDS = (1, 3, 10, 30, 100)
BDE_STEPS = (1000, 3000, 8000, 20_000)
TREES = (100, 400, 1600)


def curves(arguments):
    """Yield each method's name, and its (score, RMSE, CPU seconds) at each budget."""
    data = X, y, X_test, y_test = table(arguments.data, "A1")
    points = []
    for seconds in SECONDS:
        model = fits.estimator("A1", 0, n_draws=1000, max_time=seconds)
        spent = fits.fitted(model, X, y)
        points.append((*fits.gaussian_scores(y_test, *model.predict(X_test, True)), spent))
    yield "leapnet", points
    yield "gradient boosting", [fits.boosting(*data, max_iter=n) for n in TREES]
    yield "Gaussian process", [fits.gaussian_process(*data)]
    if arguments.bde:
        yield "bde", list(_bde(arguments.bde, *data))


def _bde(python, X, y, X_test, y_test):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "table.npz"), X=X, y=y, new=X_test)
        command = [
            python,
            "-I",
            Path(__file__).with_name("bde_peer.py"),
            path,
            *map(str, BDE_STEPS),
        ]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    for run in (json.loads(line) for line in lines.splitlines() if line.startswith("{")):
        yield *fits.gaussian_scores(y_test, run["mean"], run["sd"]), run["seconds"]


def budgets(arguments):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = figure.subplots(1, 2)
    for name, points in curves(arguments):
        for score, error, seconds in points:
            print(f"{name:18}{seconds:7.1f} s{score:8.3f}{error:8.3f}", flush=True)
        *measures, seconds = np.transpose(points)
        for panel, values in zip(panels, measures, strict=True):
            panel.semilogx(seconds, values, "o-", label=name)
    for panel, title in zip(panels, ("Test log-likelihood", "Test RMSE"), strict=True):
        panel.set(xlabel="CPU seconds", ylabel=title)
    panels[1].legend()
    figure.savefig(arguments.plot, dpi=90)
