"""Weighted statistics of columns, in which a weight of 2 equals a repeated row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from leapnet._memory import row_blocks
from leapnet._typing import Booleans, Floats

# The share of a column's variance that earlier columns must leave unexplained.
_ALIAS_TOLERANCE = 1e-10


def weighted_gram(inputs: Floats, weights: Floats) -> Floats:
    """Return ``inputs.T @ diag(weights) @ inputs``."""
    n_rows, width = inputs.shape
    if (weights < 0).any():
        above, below = np.maximum(weights, 0), np.maximum(-weights, 0)
        return weighted_gram(inputs, above) - weighted_gram(inputs, below)
    gram, roots = np.zeros((width, width)), np.sqrt(weights)
    for rows in row_blocks(n_rows, 2 * width, at_least=512):
        block = inputs[rows] * roots[rows, None]
        gram += block.T @ block  # BLAS computes only half of this product
    return gram


def weighted_quantiles(values: Floats, weight: Floats, probabilities: Any) -> Floats:
    """Return the smallest values at which the cumulative weight reaches each probability."""
    order = np.argsort(values)
    cumulative = np.cumsum(weight[order])
    # The slack keeps an exact hit from depending on how the weights were rounded.
    targets = np.asarray(probabilities) * cumulative[-1] * (1 - 1e-12)
    return values[order[np.searchsorted(cumulative, targets)]]


def column_range(matrix: Floats, weight: Floats | None) -> tuple[Floats, Floats]:
    """Return each column's smallest and largest value in the rows that count."""
    low = np.full(matrix.shape[1], np.inf)
    high = -low
    for block, _ in _weighted_blocks(matrix, weight):
        low = np.minimum(low, block.min(axis=0, initial=np.inf))
        high = np.maximum(high, block.max(axis=0, initial=-np.inf))
    return low, high


def center_and_scale(
    matrix: Floats, weight: Floats | None = None
) -> tuple[Floats, Floats, Booleans]:
    """Return each column's mean and sd (divisor: the total weight), and whether it is constant.

    A constant column has scale 1. No BLAS is used, so the bits do not depend on threads.
    """
    low, high = column_range(matrix, weight)
    size = np.maximum(np.abs(low), np.abs(high))
    if size.max(initial=0) > 1e300:
        raise ValueError(f"Values as large as {size.max():.3g} would overflow; rescale them.")
    constant = high - low <= np.maximum(4 * np.finfo(np.float64).eps * size, 1e-300)
    # Working relative to the range survives both large shifts and extreme scales.
    span = np.where(constant, 1.0, high - low)
    blocks = _weighted_blocks(matrix, weight)
    offset = sum(np.einsum("i,ij->j", share, block - low) for block, share in blocks)
    center = np.where(constant, low, low + offset)
    variance = np.zeros_like(center)
    for block, share in _weighted_blocks(matrix, weight):
        deviation = block - center
        deviation /= span
        variance += np.einsum("i,ij->j", share, np.square(deviation, out=deviation))
    constant |= variance == 0
    return center, np.where(constant, 1.0, span * np.sqrt(variance)), constant


def aliased_columns(
    matrix: Floats, weight: Floats | None, center: Floats, scale: Floats, constant: Booleans
) -> Booleans:
    """Mark the varying columns that are linear in the columns before them and a constant."""
    aliased = np.zeros(len(constant), dtype=bool)
    varying = np.flatnonzero(~constant)
    if len(varying) < 2:
        return aliased
    blocks = (
        ((block - center) / scale * np.sqrt(share)[:, None])[:, varying]
        for block, share in _weighted_blocks(matrix, weight)
    )
    highest_rank = len(varying)
    if len(varying) >= len(matrix):
        root = np.concatenate(list(blocks))
        highest_rank = len(root) - 1  # Centring takes one dimension.
    else:
        correlation = sum(block.T @ block for block in blocks)
        if _has_full_rank(correlation):
            return aliased
        variances, directions = np.linalg.eigh(correlation)
        root = (directions * np.sqrt(np.maximum(variances, 0))).T
    basis = np.empty((min(root.shape), len(root)))
    rank = 0
    for position, column in zip(varying, root.T, strict=True):
        if rank == highest_rank:
            aliased[varying[varying >= position]] = True
            break
        for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal.
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if column @ column < _ALIAS_TOLERANCE:
            aliased[position] = True
        else:
            basis[rank] = column / np.linalg.norm(column)
            rank += 1
    return aliased


def _has_full_rank(correlation: Any) -> bool:
    try:
        return bool(np.linalg.cholesky(correlation).diagonal().min() ** 2 >= _ALIAS_TOLERANCE)
    except np.linalg.LinAlgError:
        return False


def _weighted_blocks(matrix: Floats, weight: Floats | None) -> Iterator[tuple[Floats, Floats]]:
    """Yield blocks of the rows that count, with each row's share of the total weight."""
    total = len(matrix) if weight is None else weight.sum()
    for rows in row_blocks(*matrix.shape, at_least=256):
        block = matrix[rows]
        share = np.full(len(block), 1 / total) if weight is None else weight[rows] / total
        yield (block, share) if share.all() else (block[share > 0], share[share > 0])
