"""Two ways to find the inputs and weights that matter: relevance, and pruning."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from leapnet import NetworkRegressor, plots

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use smaller networks")
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
options = parser.parse_args()

rng = np.random.default_rng(0)
X = {name: rng.normal(size=200) for name in ("curved", "straight", "idle 1", "idle 2", "idle 3")}
y = np.sin(1.5 * X["curved"]) + 0.5 * X["straight"] + rng.normal(0, 0.2, 200)

n_hidden = 4 if options.quick else 8
bayesian = NetworkRegressor(n_hidden, prior="rasmussen", method="laplace", random_state=0)
pruned = NetworkRegressor(n_hidden, method="map", weight_decay=0.01, pruning="obs", random_state=0)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plots.relevance(bayesian.fit(X, y), ax=left).set_title("A precision for each input")
plots.pruning_path(pruned.fit(X, y), ax=right).set_title("Optimal Brain Surgeon")

options.output.mkdir(parents=True, exist_ok=True)
figure.savefig(picture := options.output / "network_inputs.png", dpi=120)
print(f"Wrote {picture}")
