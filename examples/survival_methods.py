"""The relative test error of maximum likelihood and the Bayesian methods, by training size."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from _support import STRONG_SHRINKAGE, TRAINING_SIZES, mean_and_error, read_options, save, splits

from leapnet.priors import SurvivalPrior

FITS = {
    "ML": ("ml", {}),
    "MCMC": ("mcmc", {}),
    "variational": ("variational", {}),
    "Laplace": ("laplace", {}),
    "MCMC, ridge": ("mcmc", {"prior": SurvivalPrior("ridge", STRONG_SHRINKAGE)}),
}

options = read_options(__doc__)
# On 120 patients maximum likelihood often has infinite coefficients. It is scored all the same.
warnings.filterwarnings("ignore", "The likelihood has no maximum")
all_splits = splits(options.quick)

figure, panels = plt.subplots(1, 3, figsize=(13, 4), layout="constrained", sharey=True)
for size, panel in zip(TRAINING_SIZES, panels, strict=True):
    errors = {
        name: np.array(
            [s.relative_error(s.fit(method, s.train[:size], **more)) for s in all_splits]
        )
        for name, (method, more) in FITS.items()
    }
    print(f"\n{size} patients     median{'mean':>20}{'minus MCMC, paired':>24}  beats ML")
    for name, values in errors.items():
        gap, wins = mean_and_error(values - errors["MCMC"]), np.sum(values < errors["ML"])
        print(f"{name:14}{np.median(values):9.3f}{mean_and_error(values):>20}{gap:>24}{wins:10}")
    panel.boxplot(list(errors.values()), tick_labels=list(errors))
    panel.axhline(1, color="grey", linestyle=":")
    panel.set(title=f"{size} training patients", yscale="log", ylim=(0.3, 100))
panels[0].set_ylabel("relative error (1 = ML on 600 patients)")
save(figure, options.output, "survival_methods.png")
