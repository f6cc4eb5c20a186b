"""A picture of the report's figures."""

import numpy as np
from matplotlib.figure import Figure

from bench.peers import report


def draw(results, path):
    """Draw each sampler's median as a bar, and each seed's figure as a dot."""
    figure = Figure(figsize=(9, 0.2 + 1.7 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False)[:, 0]
    for axes, (name, samplers) in zip(panels, results.items(), strict=True):
        is_scored = report.is_scored(samplers)
        for row, (sampler, runs) in enumerate(samplers.items()):
            values = report.column(runs, "log_density") if is_scored else report.rates(runs)
            axes.barh(row, np.median(values), color="C0" if sampler == "leapnet" else "silver")
            axes.plot(values, [row] * len(values), "k.", markersize=3)
        measure = "test log density at equal time" if is_scored else "effective samples per second"
        axes.set_title(f"{name}: {measure}", loc="left", fontsize=10)
        axes.set_yticks(range(len(samplers)), list(samplers), fontsize=8)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
