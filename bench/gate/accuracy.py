"""The samplers against known answers, so that no case gets cheaper by being wrong."""

from pathlib import Path

import numpy as np

from bench.timing import against_target
from bench.workloads import fit, load, simulated_network, true_mean

_REFERENCE = Path(__file__).parents[2] / "tests" / "reference" / "support600_posterior.csv"


def _pooled(workload, n_seeds, read):
    return np.concatenate([read(fit(workload, seed)) for seed in range(n_seeds)])


def _as_in_reference(fitted):
    posterior = fitted.posterior_
    weights = [posterior[name][:, :, 0] for name in ("coef", "log_hazard")]
    logs = [np.log(posterior[name]) for name in ("coef_precision", "smoothness")]
    return np.dstack([*weights, *logs])


def survival():
    draws = _pooled(load("S1"), 5, _as_in_reference)
    mean, sd = np.loadtxt(_REFERENCE, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    mean_error = np.abs((draws.mean(axis=(0, 1)) - mean) / sd).max()
    sd_error = np.abs(draws.std(axis=(0, 1)) / sd - 1).max()
    checks = [
        against_target("S1: worst mean, in sds from Stan's", mean_error, most=0.1, style=".3f"),
        against_target("S1: worst sd, relative to Stan's", sd_error, most=0.1, style=".3f"),
    ]
    return all(checks)


def network():
    workload = simulated_network(60, 4, 8)
    draws = _pooled(workload, 3, lambda fitted: fitted.predict_draws(workload.X_test))
    errors = draws.mean(axis=(0, 1)) - true_mean(workload.X_test)
    # The first fails a posterior that is vague or misplaced, the second one that is too narrow.
    typical, standardised = (np.sqrt(np.mean(e**2)) for e in (errors, errors / draws.std((0, 1))))
    checks = [
        against_target("Network: rms error of the mean function", typical, most=0.4, style=".3f"),
        against_target("Network: rms error in posterior sds", standardised, most=1.5),
    ]
    return all(checks)


CHECKS = (survival, network)
