"""Gradients per effective sample, which no machine's load can change, with the answer right.

Another CPU gives other draws, so each ceiling leaves room for the spread between sets of seeds.
Lower a ceiling when a sampler improves.
"""

from pathlib import Path

import numpy as np

from bench.mixing import bulk_ess
from bench.timing import against_target
from bench.workloads import fit, load, simulated_network, true_mean

SURVIVAL_CEILING = 7.0
NETWORK_CEILING = 330.0
_REFERENCE = Path(__file__).parents[2] / "tests" / "reference" / "support600_posterior.csv"


def cost_and_draws(workload, n_seeds):
    """Return the median over seeds of gradients per effective sample, and all the draws."""
    costs, draws = [], []
    for seed in range(n_seeds):
        fitted = fit(workload, seed)
        draws.append(workload.quantities(fitted))
        costs.append(fitted.posterior_.n_gradients / workload.typical(bulk_ess(draws[-1])))
    return costs, np.concatenate(draws)


def _check_cost(name, costs, ceiling):
    label, spread = (
        f"{name}: gradients per effective sample",
        f"{min(costs):.1f} to {max(costs):.1f}",
    )
    return against_target(label, np.median(costs), most=ceiling, style=".1f", detail=spread)


def survival():
    costs, draws = cost_and_draws(load("S1"), n_seeds=9)
    mean, sd = np.loadtxt(_REFERENCE, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    mean_error = np.abs((draws.mean(axis=(0, 1)) - mean) / sd).max()
    sd_error = np.abs(draws.std(axis=(0, 1)) / sd - 1).max()
    checks = [
        _check_cost("S1", costs, SURVIVAL_CEILING),
        against_target("S1: worst mean, in sds from Stan's", mean_error, most=0.1, style=".3f"),
        against_target("S1: worst sd, relative to Stan's", sd_error, most=0.1, style=".3f"),
    ]
    return all(checks)


def network():
    workload = simulated_network(60, 4, 8)
    costs, draws = cost_and_draws(workload, n_seeds=9)
    errors = draws.mean(axis=(0, 1)) - true_mean(workload.X_test)
    # The first fails a posterior that is vague or misplaced, the second one that is too narrow.
    typical, standardised = (np.sqrt(np.mean(e**2)) for e in (errors, errors / draws.std((0, 1))))
    checks = [
        _check_cost("Network", costs, NETWORK_CEILING),
        against_target("Network: rms error of the mean function", typical, most=0.4, style=".3f"),
        against_target("Network: rms error in posterior sds", standardised, most=1.5),
    ]
    return all(checks)


COUNTS = (survival, network)
