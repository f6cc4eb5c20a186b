"""A joint-distribution test (Geweke 2004) with independent replicates.

Parameters drawn from the prior are a posterior draw for the data that they generate. A right
sampler keeps them one, so every function of parameters and data changes by zero on average.
"""

import numpy as np

# Two-sided 7e-6 for each function, and no test has more than about thirty.
LIMIT = 4.5


def largest_drift(replicate, n_replicates, seed):
    """Return the largest z-score of the mean change; `replicate(rng)` gives (before, after)."""
    rng = np.random.default_rng(seed)
    before, after = np.transpose([replicate(rng) for _ in range(n_replicates)], (1, 0, 2))
    change = after - before
    assert (np.mean(change != 0, axis=0) > 0.8).all(), "the sampler must move everything"
    return np.abs(change.mean(axis=0) / change.std(axis=0)).max() * np.sqrt(n_replicates)


def draw_precisions(prior, rng):
    precisions = prior.mean.copy()
    for node, (shape, parent) in enumerate(zip(prior.shape, prior.parent, strict=True)):
        if np.isfinite(shape):
            scale = prior.mean[node] * (precisions[parent] if parent >= 0 else 1)
            precisions[node] = rng.gamma(shape) / shape * scale
    return precisions
