"""The pictures of a clinical report: effects, curves, calibration and the choice of inputs."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from leapnet import SurvivalNetwork, plots
from leapnet.datasets import load_support

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use 1,500 of the patients")
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
options = parser.parse_args()

support = load_support(1500 if options.quick else None)
split = 2 * len(support.time) // 3  # the rows are in random order
train = {name: column[:split] for name, column in support.columns.items()}
test = {name: column[split:] for name, column in support.columns.items()}

model = SurvivalNetwork(random_state=0).fit(train, time="time", event="event")
curved = SurvivalNetwork(formula=". + s(meanbp) + tv(dz_coma)", method="laplace", random_state=0)
curved.fit(train, time="time", event="event")
path = SurvivalNetwork(method="laplace").fit(train, time="time", event="event").eliminate()
risk = model.predict(test)
third = 1 + np.digitize(risk, np.quantile(risk, [1 / 3, 2 / 3]))

layout = [["ratios", "path", "curves", "smooth"], ["ratios", "path", "calibration", "varying"]]
figure, axes = plt.subplot_mosaic(layout, figsize=(20, 9), layout="constrained")
plots.hazard_ratios(model, per_sd=True, ax=axes["ratios"])
plots.elimination_path(path, ax=axes["path"])
plots.survival_curves(model, test, by=[f"risk group {k}" for k in third], ax=axes["curves"])
plots.calibration(model, test, time=180, n_bins=8, ax=axes["calibration"])
plots.effect(curved, "meanbp", ax=axes["smooth"])
plots.effect(curved, "dz_coma", ax=axes["varying"])
axes["curves"].set(title="Held-out patients", xlabel="days")

options.output.mkdir(parents=True, exist_ok=True)
figure.savefig(picture := options.output / "survival_report.png", dpi=110)
print(f"Held-out concordance {model.score(test):.3f}. Wrote {picture}")
