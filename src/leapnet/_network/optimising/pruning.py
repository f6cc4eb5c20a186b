"""Pruning by Optimal Brain Damage (Le Cun et al.) and Optimal Brain Surgeon (Hassibi and Stork).

With A the Gauss-Newton matrix, the first removes the weights u of least A_kk u_k^2. The second goes
by u_k^2 / [A^-1]_kk, and moves the rest to compensate. The network is retrained after each removal.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leapnet._network.layers import split_layers
from leapnet._network.optimising.training import NetworkCost
from leapnet._typing import Booleans, Floats

PRUNERS = ("obd", "obs")
# Large networks lose this share of their weights between retrainings, small ones a single weight.
_SHARE = 0.03
_RETRAINING_EFFORT = 0.03


def prune(cost: NetworkCost, weights: Floats, rule: str, count: int) -> tuple[NetworkCost, Floats]:
    """Remove the ``count`` least salient weights from a minimum. Output biases always stay."""
    free = np.flatnonzero(np.isfinite(cost.precisions))
    is_kept = _is_kept(cost)[free]
    point = weights[free]
    if rule == "obd":
        saliency = np.where(is_kept, np.nan, cost.diagonal(point) * point**2)
        removed = np.argsort(saliency, kind="stable")[:count]
        candidates = [point]
    else:
        inverse = cost.gaussian(weights).curvature.inverse
        removed, adjusted = _surgeon(point, inverse, is_kept, count)
        # Along a nearly flat direction the step can leave the range of the quadratic model.
        candidates = [adjusted, point]
    precisions = cost.precisions.copy()
    precisions[free[removed]] = np.inf
    smaller = replace(cost, precisions=precisions)
    points = [np.delete(candidate, removed) for candidate in candidates]
    best = min(points, key=lambda kept: np.nan_to_num(smaller.evaluate(kept)[0], nan=np.inf))
    return smaller, smaller.embed(best)


def pruning_path(
    cost: NetworkCost, weights: Floats, rule: str, tolerance: float
) -> Iterator[tuple[NetworkCost, Floats]]:
    """Yield a trained network, then ever smaller retrained ones, down to the output biases."""
    yield cost, weights
    n_prunable = np.count_nonzero(~_is_kept(cost))
    minimum = None
    while n_prunable:
        count = max(int(_SHARE * n_prunable), 1)
        cost, weights = prune(cost, weights, rule, count)
        minimum = cost.minimise(weights, tolerance, _RETRAINING_EFFORT, after=minimum)
        weights, n_prunable = minimum.point, n_prunable - count
        yield cost, weights


def _is_kept(cost: NetworkCost) -> Booleans:
    layout, is_kept = cost.trainer.model.layout, np.zeros(len(cost.precisions), dtype=bool)
    split_layers(is_kept, layout.sizes)[-1][-1] = layout.constants(is_kept)[:] = True
    return is_kept


def _surgeon(
    point: Floats, inverse: Floats, is_kept: Booleans, count: int
) -> tuple[np.ndarray, Floats]:
    """Remove weights one by one, each time moving the rest to the quadratic model's minimum."""
    removed: list[int] = []
    for _ in range(count):
        variances = np.maximum(inverse.diagonal(), np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            saliency = np.where(is_kept, np.nan, point**2 / variances)
        saliency[removed] = np.nan
        least = int(np.nanargmin(saliency))
        response = inverse[least] / variances[least]
        point = point - point[least] * response
        inverse = inverse - np.outer(response, inverse[least])
        removed.append(least)
    return np.array(removed), point
