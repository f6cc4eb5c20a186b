"""Which weights of groups and strata go in an arrow's corner, and which in its sparse parts."""

from typing import Any

import numpy as np

from leapnet._additive.model import AdditiveModel
from leapnet._mcmc.arrow_factor import filled
from leapnet._typing import Integers

# A factorisation may cost so many multiplications for each row, or so many in all. Past that, a
# factor gets a part of its own, and the parts take turns (Papaspiliopoulos et al. 2020).
_WORK_PER_ROW, _LEAST_WORK = 20, 2e5
_DENSE_SPEED = 8


def partition(model: AdditiveModel, matrix: Any) -> tuple[Integers, list[Integers]]:
    """Return the corner and the parts, for a sparse Hessian in the model's coordinates."""
    parameters = model.coordinates.parameters
    factors = [blocks.T.ravel() for blocks in model.factors(parameters) if blocks.size]
    inside = np.concatenate([np.zeros(0, np.intp), *factors])
    dense = np.setdiff1d(np.arange(parameters.n_weights), inside)
    budget = max(_WORK_PER_ROW * len(model.rows), _LEAST_WORK)
    parts: list[Integers] = []

    def work(local: Integers, d: int) -> float:
        place = np.full(parameters.n_weights, -1)
        place[local] = np.arange(len(local))
        places = place[np.array(matrix.coords)]
        pattern, within = filled(places[:, (places >= 0).all(axis=0)], len(local), 4 * budget)
        if pattern is None:
            return np.inf
        return within + d * len(pattern) + d**2 * (len(local) / 2 + d / 6) / _DENSE_SPEED

    # The finest factor is eliminated first, so that those which it lies within get no fill-in.
    for factor in sorted(factors, key=len, reverse=True):
        if not parts:
            parts.append(factor)
            continue
        now = [work(part, len(dense)) for part in parts]
        joined = [work(np.append(part, factor), len(dense)) for part in parts]
        in_corner = sum(work(part, len(dense) + len(factor)) for part in parts) - sum(now)
        best = int(np.argmin(extra := np.subtract(joined, now)))
        if not min(extra[best], in_corner) <= budget:
            parts.append(factor)
        elif extra[best] <= in_corner and (len(parts) == 1 or in_corner > budget):
            parts[best] = np.append(parts[best], factor)
        else:
            dense = np.append(dense, factor)
    return dense, parts or [inside]
