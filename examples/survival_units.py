"""One hidden unit against two: does it pay to let go of proportional hazards?"""

import matplotlib.pyplot as plt
import numpy as np
from _support import SUPPORT, mean_and_error, read_options, save, splits

options = read_options(__doc__)
all_splits = splits(options.quick)

figure, (scatter, curves) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for method in ("laplace", "variational", "mcmc"):
    errors = []
    for split in all_splits:
        models = [split.fit(method, n_hidden=n_hidden) for n_hidden in (1, 2)]
        errors.append([split.relative_error(model) for model in models])
    one, two = np.transpose(errors)
    print(
        f"{method}: one unit {mean_and_error(one)}, two {mean_and_error(two)}; paired difference "
        f"{mean_and_error(two - one)}; two are better in {np.sum(two < one)} of {len(one)} splits"
    )
    scatter.scatter(one, two, s=14, label=method)
scatter.axline((1, 1), slope=1, color="grey", linestyle=":")
scatter.set(xlabel="one unit", ylabel="two units", title="Relative test error in each split")
scatter.legend()

days = np.geomspace(3, 2000, 100)
for colour, diagnosis in [("C3", "dz_coma"), ("C4", "dz_lung_cancer")]:
    group = SUPPORT.data[SUPPORT.columns[diagnosis] == 1]
    for model, style in zip(models, ("--", "-"), strict=True):
        survival = model.predict_survival(group, days).mean(axis=0)
        curves.plot(days, survival, colour + style, label=f"{diagnosis}, n_hidden={model.n_hidden}")
curves.set(xlabel="days", ylabel="survival", xscale="log", title="Two diagnoses, by MCMC")
curves.legend()
save(figure, options.output, "survival_units.png")
