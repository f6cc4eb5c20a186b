"""The test error along the path of backward elimination, for 600 training patients."""

import matplotlib.pyplot as plt
import numpy as np
from _support import mean_and_error, read_options, save, splits, standard_error

options = read_options(__doc__)
all_splits = splits(options.quick)

figure, panel = plt.subplots(figsize=(7, 4), layout="constrained")
for method in ("ml", "variational", "laplace"):
    paths = [split.fit(method, n_draws=250).eliminate() for split in all_splits]
    errors = np.array(
        [
            [s.relative_error(model) for model in path]
            for s, path in zip(all_splits, paths, strict=True)
        ]
    )
    selected = errors[np.arange(len(paths)), [path.n_dropped for path in paths]]
    n_kept = np.mean([len(path.inputs) for path in paths])
    print(
        f"{method}: all inputs {mean_and_error(errors[:, 0])}, selected {mean_and_error(selected)} "
        f"with {n_kept:.1f} inputs; paired difference {mean_and_error(selected - errors[:, 0])}"
    )
    n_inputs, mean, margin = (
        np.arange(errors.shape[1])[::-1],
        errors.mean(0),
        standard_error(errors),
    )
    (line,) = panel.plot(n_inputs, mean, label=method)
    panel.fill_between(n_inputs, mean - margin, mean + margin, alpha=0.2)
    panel.plot(n_kept, selected.mean(), "o", color=line.get_color())
panel.set(xlabel="inputs left", ylabel="relative error", title="Dots mark the selected models")
panel.invert_xaxis()
panel.legend()
save(figure, options.output, "survival_elimination.png")
