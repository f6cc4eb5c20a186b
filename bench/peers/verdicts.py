"""From draws to records, and whether two samplers' records are of one posterior."""

import numpy as np

from bench.mixing import bulk_ess, per_quantity

# Among some 500 comparisons, exact normal errors pass this with probability 0.997.
_MOST_ERRORS = 4.5
# Beyond this R-hat, neither the ESS nor the Monte Carlo error of a run can be trusted.
_MOST_RHAT = 1.05


def summarise(run):
    """Return a run's cost, its least ESS, and each quantity's moments with their errors."""
    mean, sd = run.draws.mean(axis=(0, 1)), run.draws.std(axis=(0, 1))
    return {
        "seconds": run.seconds,
        "gradients": int(run.n_gradients),
        "divergences": int(run.n_divergences),
        "ess": bulk_ess(run.draws).min(),
        "rhat": per_quantity("rhat", run.draws),
        "mean": mean,
        "sd": sd,
        "mean_error": per_quantity("mcse", run.draws, method="mean"),
        "sd_error": per_quantity("mcse", (run.draws - mean) ** 2, method="mean") / (2 * sd),
    }


def column(runs, key):
    return np.array([record[key] for record in runs])


def gaps(ours, theirs):
    """Return each quantity's larger gap, in mean or in sd, in Monte Carlo errors."""

    def pooled(runs, moment):
        values, errors = column(runs, moment), column(runs, f"{moment}_error")
        variance = (errors**2).mean(axis=0)
        if len(values) > 1:
            # The seeds can differ by more than each admits, when modes are rarely visited.
            variance = np.maximum(variance, values.var(axis=0, ddof=1))
        return values.mean(axis=0), variance / len(values)

    by_moment = []
    for moment in ("mean", "sd"):
        (a, variance_a), (b, variance_b) = pooled(ours, moment), pooled(theirs, moment)
        by_moment.append(np.abs(a - b) / np.sqrt(variance_a + variance_b))
    return np.max(by_moment, axis=0)


def objection(ours, theirs):
    """Return why the two samplers' speeds cannot be compared, or None if they can."""
    for whose, runs in {"leapnet": ours, "the peer": theirs}.items():
        if not np.median(column(runs, "rhat").max(axis=1)) <= _MOST_RHAT:
            return f"{whose} did not converge"
    return None if gaps(ours, theirs).max() <= _MOST_ERRORS else "the posteriors differ"
