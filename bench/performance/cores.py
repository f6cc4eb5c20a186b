"""Whole fits on two cores against one, by the wall clock."""

from functools import partial

import numpy as np

from bench import workloads
from bench.performance import simulated
from bench.performance.results import figure, median
from bench.timing import timed, usable_cores
from leapnet.samplers import HMC


def _network(n_rows):
    """A set number of short steps, since a default run on this many rows is long."""
    options = {"sampler": HMC(20, 0.01), "n_warmup": 0, "n_draws": 10}
    return partial(workloads.fit, workloads.simulated_network(n_rows, 8, 50), **options)


CASES = {
    "cores-cox": ("Cox", simulated.cox),
    "cores-smooth": ("Smooth baseline", simulated.smooth_baseline),
    "cores-logistic": ("Logistic regression", simulated.logistic),
    "cores-mixed": ("Binary mixed model", simulated.mixed),
    "cores-network": ("Network, a short run", _network),
}
_CHAINS_AND_ROWS = (4, 10_000), (1, 100_000)
HEADER = "Model", "Four chains, 10,000 rows", "One chain, 100,000 rows"


def measure(name, plan):
    if len(usable_cores()) < 2:
        raise RuntimeError("This process may use only one core.")
    runs = []
    for n_chains, n_rows in _CHAINS_AND_ROWS:
        fit = partial(CASES[name][1](plan.rows(n_rows)), n_chains=n_chains)
        fit(0, n_threads=2, n_warmup=0, n_draws=4)  # Leaves out imports.
        # One thread and two take turns, and make the same draws.
        runs.append([[timed(partial(fit, seed, n))[0] for n in (1, 2)] for seed in plan.seeds])
    return {"seconds": runs}


def cells(record):
    pairs = map(np.transpose, record["seconds"])
    return [f"**{figure(np.median(one / two), 3)}** ({median(one)} s)" for one, two in pairs]
