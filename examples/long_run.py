"""A chain that is cut short, picked up from its checkpoint, saved and extended."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import leapnet
from leapnet import SurvivalNetwork
from leapnet.datasets import load_support

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="run at a small size")
parser.add_argument("--output", help="unused: this example draws no picture")
n_draws = 10_000 if parser.parse_args().quick else 50_000
support = load_support(600)


def fit(**options):
    model = SurvivalNetwork(n_draws=n_draws, random_state=0, **options)
    return model.fit(support.data, support.target)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    # A time limit stands in for the job being killed.
    fit(checkpoint=folder, max_time=0.2)
    print("In the folder:", leapnet.load(folder).posterior_)

    resumed = fit(checkpoint=folder)
    print("Resumed:      ", resumed.posterior_)
    same = np.array_equal(resumed.posterior_["coef"], fit().posterior_["coef"])
    print("Equal to an uninterrupted run, bit for bit:", same)

    resumed.save(folder / "model.leapnet", data=True)
    extended = leapnet.load(folder / "model.leapnet").extend(1000)
    print("Extended:     ", extended.posterior_)
    print(extended.convergence_)
