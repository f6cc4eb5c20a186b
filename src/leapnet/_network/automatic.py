"""The network that ``n_hidden="auto"`` stands for, how it reads ties, and what it may cost.

Depth pays once there are rows enough to pin down its features, and is cheaper than width.
``bench/automatic`` and ``bench/tables.py`` have the comparisons.
"""

import math

import numpy as np

from leapnet._network.layers import Sizes
from leapnet._typing import Booleans, Floats

_DEEP, _LARGE = (24,) * 5, (32,) * 4
_DEEP_ROWS, _DEEP_ROWS_PER_INPUT, _LARGE_ROWS = 600, 20, 5000
# A single layer is as wide as so many weights allow, within limits. The methods other than MCMC get
# the least, since they pay the square of the weights, or cannot follow a deep posterior.
_SHALLOW_WEIGHTS, _FEWEST_UNITS, _MOST_UNITS = 1000, 16, 48
# The operations that a chain may spend on up to so many rows. A core does about 4e10 in a second.
_BUDGETS = ((500, 3e10), (2000, 1.25e11))
_OPERATIONS_PER_ROOT_ROW = 4e9
# More draws than these would enlarge the model and slow its predictions, but not improve them.
_MOST_KEPT, _MOST_KEPT_NUMBERS, _FEWEST_KEPT = 75, 250_000, 10

# A noise that is free to vary would vanish on copied rows, and on a target's commonest value. So it
# may vary only 20-fold if there are a few copies, and is constant if there are many copies or ties.
_FEW_COPIES, MANY_COPIES, _MANY_TIES = 0.01, 0.1, 0.2


def automatic_layers(n_rows: int, n_inputs: int, method: str) -> Sizes:
    """Return the hidden layers."""
    if method != "mcmc":
        return (_FEWEST_UNITS,)
    if n_rows < max(_DEEP_ROWS, _DEEP_ROWS_PER_INPUT * n_inputs):
        return (min(max(_SHALLOW_WEIGHTS // max(n_inputs, 1), _FEWEST_UNITS), _MOST_UNITS),)
    return _DEEP if n_rows < _LARGE_ROWS else _LARGE


def distinct_share(inputs: Floats, targets: Floats, weight: Floats) -> float:
    """Return the share of the rows' weight that is no mere copy, or 1 if copies are rare.

    Rows are copies if repeated inputs mostly come with the same targets too. They seem to have no
    noise, so a network would pass through every one.
    """
    rng, counted = np.random.default_rng(0), weight > 0
    cell, target = (
        np.einsum("rk,k->r", columns, rng.uniform(1, 2, columns.shape[1]))[counted]
        for columns in (inputs, targets)
    )
    _, first, cell = np.unique(cell, return_index=True, return_inverse=True)
    surplus = np.maximum(np.bincount(cell, weight[counted]) - 1, 0)
    is_copied = (surplus > 0) & (np.bincount(cell, target != target[first][cell]) == 0)
    share = float(surplus[is_copied].sum() / weight.sum())
    return 1 - share if share > _FEW_COPIES and is_copied.sum() > np.sum(surplus > 0) / 2 else 1.0


def point_mass(target: Floats, weight: Floats) -> Booleans:
    """Mark the rows of a value, such as zero, that makes up much of a target."""
    codes = np.unique(target, return_inverse=True)[1]
    totals = np.bincount(codes, weight)
    return (codes == totals.argmax()) & (totals.max() > _MANY_TIES * weight.sum())


def chain_budget(n_rows: int) -> float:
    """Return the operations for a chain. Unlike seconds, they leave a seeded fit repeatable."""
    budgets = (operations for most, operations in _BUDGETS if n_rows <= most)
    return next(budgets, _OPERATIONS_PER_ROOT_ROW * math.sqrt(n_rows))


def draws_to_keep(width: int) -> int:
    """Return how many of a chain's draws to keep, if each has ``width`` numbers."""
    return min(max(_MOST_KEPT_NUMBERS // width, _FEWEST_KEPT), _MOST_KEPT)
