"""A sum of many rows' curves, from those of a few risk scores, where one baseline serves them all.

Under one draw, survival, its area and the log hazard are smooth functions of a row's log risk. So
Chebyshev's interpolation between a few nodes stands for any number of rows whose risks are close.
Survival is bounded within pi / 2 of the real line, which bounds the error (Trefethen 2013,
Approximation Theory and Approximation Practice, theorem 8.2).
"""

import math

import numpy as np

from leapnet._memory import row_blocks
from leapnet._typing import Floats

# The bound on the error, as a share of the quantity's whole range.
ERROR = 1e-8
# Powers cost half of what Chebyshev's polynomials do, and keep digits enough for so many nodes.
_MOST_NODES = 24


def stand_ins(log_risk: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Return fewer (rows, draws) log risks if that can be, with weights that give the same sums."""
    low, high = log_risk.min(axis=0), log_risk.max(axis=0)
    middle, half = (high + low) / 2, np.maximum((high - low) / 2, 1e-3)
    rate = math.asinh(math.pi / 2 / half.max())
    degree = math.log(4 / ERROR / math.expm1(rate)) / rate if rate > ERROR else math.inf
    if degree + 1 > min(_MOST_NODES, len(log_risk) // 2):
        return log_risk, weight[:, None]
    nodes = np.polynomial.chebyshev.chebpts2(1 + math.ceil(degree))
    moments = np.empty((len(nodes), len(middle)))
    for some in row_blocks(len(middle), len(log_risk), at_least=64, size=1 << 15):
        scaled = (log_risk[:, some] - middle[some]) / half[some]
        power = np.ones(scaled.shape)
        for moment in moments:
            moment[some] = weight @ power
            power *= scaled
    weights = np.linalg.solve(np.vander(nodes, increasing=True).T, moments)
    return middle + half * nodes[:, None], weights
