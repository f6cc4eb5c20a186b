"""What the priors do: a smoother baseline hazard, and a narrower spread of risks."""

import matplotlib.pyplot as plt
import numpy as np
from _support import PUBLISHED_PRIOR, SUPPORT, read_options, save

from leapnet import SurvivalNetwork, plots

options = read_options(__doc__)
X, y, X_test = SUPPORT.data[:200], SUPPORT.target[:200], SUPPORT.data[600:]
models = {
    "maximum likelihood": SurvivalNetwork(method="ml", intervals=30).fit(X, y),
    "priors (MCMC)": SurvivalNetwork(prior=PUBLISHED_PRIOR, intervals=30, random_state=0).fit(X, y),
}
edges, average = models["priors (MCMC)"].edges_, X.mean(axis=0, keepdims=True)

figure, (hazard, risks) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, model in models.items():
    rates, scores = model.predict_hazard(average, edges[1:])[0], model.predict(X_test)
    plots.baseline_hazard(model, label=name, ax=hazard)
    risks.hist(scores, np.linspace(-4, 4, 41), alpha=0.6, label=name)
    print(
        f"{name}: {np.sum(rates == 0)} of {len(rates)} rates are zero; "
        f"the sd of new patients' log risks is {scores.std():.2f}"
    )
hazard.set(xlabel="days", title="Baseline from 200 patients; gaps are rates of zero")
risks.set(xlabel="log hazard ratio", ylabel="new patients", title="Spread of risks")
risks.legend()
save(figure, options.output, "survival_priors.png")
