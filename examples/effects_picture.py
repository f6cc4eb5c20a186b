"""The picture of effects in docs/formulas.md. `--output docs` replaces the committed one."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

from leapnet import SurvivalNetwork, plots
from leapnet.datasets import load_support

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use 300 of the patients")
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
options = parser.parse_args()

patients = load_support(300 if options.quick else 2000).columns
model = SurvivalNetwork(formula="age + s(meanbp) + tv(dz_coma)", random_state=0)
model.fit(patients, time="time", event="event")

plt.rcParams["font.size"] = 9
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.5), layout="constrained")
plots.effect(model, "meanbp", ax=left).set(xlabel="mean blood pressure", ylabel="hazard ratio")
plots.effect(model, "dz_coma", ax=right).set(xlabel="days", ylabel="hazard ratio", xlim=(0, 365))

options.output.mkdir(parents=True, exist_ok=True)
figure.savefig(picture := options.output / "effects.png", dpi=90)
print(f"Wrote {picture}")
