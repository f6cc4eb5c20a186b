"""How well a network's draws predict its test rows."""

import numpy as np
from scipy.special import logsumexp


def held_out_scores(quantities, y_test):
    """Return the mean log predictive density and the RMSE, from a network workload's quantities."""
    draws = np.concatenate(quantities)
    means, sd = draws[:, :-2], draws[:, -2, None]
    each = -(((y_test - means) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
    return {
        "log_density": np.mean(logsumexp(each, axis=0) - np.log(len(draws))),
        "rmse": np.sqrt(np.mean((means.mean(axis=0) - y_test) ** 2)),
    }
