"""Radford Neal's regression study, with his sampling schedule written as a sweep.

A 1-8-1 network learns 100 noisy points. Ten short trajectories with the weights' standard
deviations held at 0.5 find the data; then 100 trajectories of 1000 steps alternate with Gibbs
draws of all precisions. The steps are adapted in the first half of those, where Neal set them by
hand, and the second half is kept.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from leapnet import NetworkRegressor, plots
from leapnet.datasets import make_neal_regression
from leapnet.samplers import HMC, During, Gibbs
from leapnet.sweep import Sweep, model_target

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="Neal's data as a CSV file of x,y; else simulate")
parser.add_argument("--quick", action="store_true", help="two chains instead of four")
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the picture")
options = parser.parse_args()

if options.data is None:
    X, y = make_neal_regression(200, random_state=0)
else:
    table = np.loadtxt(options.data, delimiter=",", skiprows=1)
    X, y = table[:, :1], table[:, 1]
train, test = slice(100), slice(100, 200)

target = model_target(NetworkRegressor(8, prior="neal", standardize=False), X[train], y[train])
BLOCKS = ("input_weights", "hidden_biases", "output_weights")


def hold_widths(chain):
    for block in BLOCKS:
        chain.precisions[target.precision_index[f"{block}_precision"]] = 0.5**-2


schedule = [
    During([hold_widths, Gibbs(precisions=False), HMC(100, window=10)], stop=10),
    During([Gibbs(), HMC(1000, window=10)], start=10),
]
sweep = Sweep(target, schedule, n_chains=2 if options.quick else 4, n_warmup=60, random_state=0)
model = target.fitted(sweep.run(50))

# The posterior has two modes that differ in the tails, so the error there varies from run to run.
squared_errors, is_central = (model.predict(X[test]) - y[test]) ** 2, np.abs(X[test, 0]) < 2
print(model.summary())
print(f"{sweep.n_gradients:,} gradients")
print(f"Test MSE {squared_errors.mean():.4f}; on |x| < 2, {squared_errors[is_central].mean():.4f}")
print(f"Mean test log probability {model.log_predictive(X[test], y[test]).mean():.3f}")

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
fit, traces, correlations, widths = axes.flat
fit.plot(X[train], y[train], ".", color="0.2", markersize=4, label="training cases")
plots.predictive_bands(model, np.linspace(-3, 3, 200)[:, None], ax=fit)
fit.set(xlabel="x", title="The posterior's predictions")

# Units trade places and signs between chains, so single weights need not agree; predictions must.
plots.trace(model, "output_weights[0]", ax=traces)
plots.autocorrelation(model, model.predict_draws([[0.0]])[..., 0], max_lag=20, ax=correlations)
correlations.set(ylabel="autocorrelation of the prediction at x = 0")

for block in BLOCKS:
    weights = model.posterior_[block]
    size = np.sqrt(np.mean(weights**2, axis=tuple(range(2, weights.ndim))))
    widths.scatter(size, model.posterior_[f"{block}_precision"], s=8, label=block)
sizes = np.array(widths.dataLim.intervalx)
widths.plot(sizes, sizes**-2, ":", color="grey", label="1 / size²")
widths.set(xscale="log", yscale="log", xlabel="root mean square of the weights", ylabel="precision")
widths.set(title="Each precision follows the size of its weights")
widths.legend()

options.output.mkdir(parents=True, exist_ok=True)
figure.savefig(options.output / "neal_regression.png", dpi=120)
print(f"Wrote {options.output / 'neal_regression.png'}")
