"""Gradients per effective sample, which no machine's load can change, with the answer right.

Another CPU gives other draws, so each ceiling leaves room for the spread between sets of seeds.
Lower a ceiling when a sampler improves.
"""

from pathlib import Path

import numpy as np

from bench.mixing import bulk_ess
from bench.timing import against_target
from bench.workloads import fit, load, simulated_network, small_terms, true_mean

SURVIVAL_CEILING = 7.0
NETWORK_CEILING = 330.0
TERM_CEILINGS = {"smooth": 4.5, "tv": 4.5, "frailty": 50.0, "ard": 4.5, "two_units": 250.0}
_TERM_DRAWS = 300
_REFERENCE = Path(__file__).parents[2] / "tests" / "reference" / "support600_posterior.csv"


def cost_and_draws(workload, n_seeds, judged, **options):
    """Return each seed's gradients per effective sample of ``judged(fitted)``, and all of those."""
    costs, draws = [], []
    for seed in range(n_seeds):
        fitted = fit(workload, seed, **options)
        draws.append(judged(fitted))
        costs.append(fitted.posterior_.n_gradients / workload.typical(bulk_ess(draws[-1])))
    return costs, np.concatenate(draws)


def _check_cost(name, costs, ceiling):
    label, spread = (
        f"{name}: gradients per effective sample",
        f"{min(costs):.1f} to {max(costs):.1f}",
    )
    return against_target(label, np.median(costs), most=ceiling, style=".1f", detail=spread)


def _as_in_reference(fitted):
    posterior = fitted.posterior_
    weights = [posterior[name][:, :, 0] for name in ("coef", "log_hazard")]
    logs = [np.log(posterior[name]) for name in ("coef_precision", "smoothness")]
    return np.dstack([*weights, *logs])


def survival():
    costs, draws = cost_and_draws(load("S1"), 5, _as_in_reference)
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
    costs, draws = cost_and_draws(workload, 3, lambda fitted: fitted.predict_draws(workload.X_test))
    errors = draws.mean(axis=(0, 1)) - true_mean(workload.X_test)
    # The first fails a posterior that is vague or misplaced, the second one that is too narrow.
    typical, standardised = (np.sqrt(np.mean(e**2)) for e in (errors, errors / draws.std((0, 1))))
    checks = [
        _check_cost("Network", costs, NETWORK_CEILING),
        against_target("Network: rms error of the mean function", typical, most=0.4, style=".3f"),
        against_target("Network: rms error in posterior sds", standardised, most=1.5),
    ]
    return all(checks)


def terms():
    """Judge cost alone: the tests hold these posteriors to their references."""
    checks = []
    for name, workload in small_terms().items():
        costs, _ = cost_and_draws(workload, 3, workload.quantities, n_draws=_TERM_DRAWS)
        checks.append(_check_cost(name, costs, TERM_CEILINGS[name]))
    return all(checks)


COUNTS = (survival, terms, network)
