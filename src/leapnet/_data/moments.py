"""Weighted statistics of columns, in which a weight of 2 equals a repeated row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from leapnet._data.passes import column_moment, column_range, standardise
from leapnet._memory import row_blocks
from leapnet._threads import map_on_threads
from leapnet._typing import Booleans, Floats, Integers

# The share of a column's variance that earlier columns must leave unexplained.
_ALIAS_TOLERANCE = 1e-10
# A thread's part of a sum over rows repays its hand-over, and is far larger than its result.
_PART_VALUES, _ROWS_PER_COLUMN = 1 << 18, 16
_ROWS_PER_POINT, FEWEST_POINTS, _LONGEST_SCALE = 5, 10, 20
_SPARSEST_GRID = np.pi  # steps for each value; irrational, so that no rounding decides


def weighted_gram(inputs: Floats, weights: Floats, n_threads: int = 1) -> Floats:
    """Return ``inputs.T @ diag(weights) @ inputs``, with the same bits on any number of threads."""
    n_rows, width = inputs.shape
    if (weights < 0).any():
        above, below = np.maximum(weights, 0), np.maximum(-weights, 0)
        return weighted_gram(inputs, above, n_threads) - weighted_gram(inputs, below, n_threads)

    def over(part: slice) -> Floats:
        gram, some, roots = np.zeros((width, width)), inputs[part], np.sqrt(weights[part])
        for rows in row_blocks(len(some), 2 * width, at_least=512):
            block = some[rows] * roots[rows, None]
            gram += block.T @ block  # BLAS computes only half of this product
        return gram

    parts = list(row_blocks(n_rows, width, at_least=_ROWS_PER_COLUMN * width, size=_PART_VALUES))
    if len(parts) < 2:
        return over(slice(None))
    return np.sum(map_on_threads(over, parts, n_threads), axis=0)


def weighted_quantiles(values: Floats, weight: Floats, probabilities: Any) -> Floats:
    """Return the smallest values at which the cumulative weight reaches each probability."""
    if (weight == weight[0]).all():  # Sorting is several times faster than finding the order.
        ordered, cumulative = np.sort(values), np.arange(1, len(values) + 1) * float(weight[0])
    else:
        order = np.argsort(values)
        ordered, cumulative = values[order], np.cumsum(weight[order])
    # The slack keeps an exact hit from depending on how the weights were rounded.
    targets = np.asarray(probabilities) * cumulative[-1] * (1 - 1e-12)
    return ordered[np.searchsorted(cumulative, targets)]


def coarsened(values: Floats, weight: Floats, most: int) -> tuple[Floats, Floats]:
    """Return up to ``most`` ascending points that stand for some values, and their shares.

    Each is the mean of about five rows or more, so that a model can store them without storing
    anyone's own value. A scale of few values keeps them all. Ties count as several rows only on a
    grid that the values nearly fill, such as whole years: elsewhere they are one weighted person.
    """
    distinct, codes = np.unique(values[weight > 0], return_inverse=True)
    shares = np.bincount(codes, weight[weight > 0]) / weight.sum()
    span, step = distinct[-1] - distinct[0], np.diff(distinct).min(initial=np.inf)
    fills_grid = len(distinct) <= _LONGEST_SCALE or span < _SPARSEST_GRID * len(distinct) * step
    size = weight.sum() if fills_grid else min(weight.sum(), len(distinct))
    n_bins = int(np.clip(size / _ROWS_PER_POINT + 1e-6, FEWEST_POINTS, most))
    if len(distinct) <= min(n_bins, _LONGEST_SCALE):
        return distinct, shares
    # The two outer bins stay small however many rows there are, so that the tails are covered.
    outer = min(_ROWS_PER_POINT / size, 1 / n_bins)
    edges = np.linspace(outer, 1 - outer, n_bins - 1) + 1e-9  # no tie is left to rounding
    firsts = np.flatnonzero(
        np.diff(np.searchsorted(edges, shares.cumsum() - shares / 2), prepend=-1)
    )
    totals, starts = np.add.reduceat(shares, firsts), distinct[firsts]
    offsets = distinct - np.repeat(starts, np.diff(firsts, append=len(distinct)))
    return starts + np.add.reduceat(shares * offsets, firsts) / totals, totals


def center_and_scale(
    matrix: Floats, weight: Floats | None = None
) -> tuple[Floats, Floats, Booleans]:
    """Return each column's mean and sd (divisor: the total weight), and whether it is constant.

    A constant column has scale 1.
    """
    matrix = np.ascontiguousarray(matrix, dtype=float)
    low, high = column_range(matrix, weight)
    size = np.maximum(np.abs(low), np.abs(high))
    if size.max(initial=0) > 1e300:
        raise ValueError(f"Values as large as {size.max():.3g} would overflow; rescale them.")
    constant = high - low <= np.maximum(4 * np.finfo(np.float64).eps * size, 1e-300)
    # Working relative to the range survives both large shifts and extreme scales.
    span = np.where(constant, 1.0, high - low)
    center = np.where(constant, low, low + column_moment(matrix, weight, 1, low))
    variance = column_moment(matrix, weight, 2, center, span)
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
    weight = np.broadcast_to(1.0, len(matrix)) if weight is None else weight
    counted, total = np.flatnonzero(weight), weight.sum()

    def scaled(block: Floats, rows: Integers, columns: Integers | slice) -> Floats:
        standardise(block, center[columns], scale[columns])
        block *= np.sqrt(weight[rows] / total)[:, None]
        return block

    if len(varying) >= len(counted):
        chunks = (varying[some] for some in row_blocks(len(varying), len(counted)))
        parts = (scaled(matrix.take(some, axis=1)[counted], counted, some) for some in chunks)
        # Centring takes one dimension.
        independent = _independent_columns(parts, len(counted), len(counted) - 1)
    else:
        chunks = (counted[some] for some in row_blocks(len(counted), len(center), at_least=256))
        used = varying if constant.any() else slice(None)
        parts = (scaled(np.ascontiguousarray(matrix[some][:, used]), some, used) for some in chunks)
        correlation = sum(part.T @ part for part in parts)
        if _has_full_rank(correlation):
            return aliased
        variances, directions = np.linalg.eigh(correlation)
        root = (directions * np.sqrt(np.maximum(variances, 0))).T
        independent = _independent_columns([root], len(root), len(root))
    aliased[np.delete(varying, independent)] = True
    return aliased


def _independent_columns(parts: Iterable[Floats], length: int, highest_rank: int) -> list[int]:
    """Return which columns of these matrices, side by side, are not linear in earlier ones."""
    basis, first = np.empty((highest_rank, length)), 0
    found: list[int] = []

    def unexplained(columns: Floats) -> Floats:
        known = basis[: len(found)]
        for _ in range(2):  # Gram-Schmidt needs a second pass to stay orthogonal.
            columns = columns - known.T @ (known @ columns)
        return columns

    for part in parts:
        for k in np.flatnonzero(np.sum(unexplained(part) ** 2, axis=0) >= _ALIAS_TOLERANCE):
            column = unexplained(part[:, k])
            if column @ column >= _ALIAS_TOLERANCE and len(found) < highest_rank:
                basis[len(found)] = column / np.linalg.norm(column)
                found.append(first + int(k))
        if len(found) == highest_rank:
            break
        first += part.shape[1]
    return found


def _has_full_rank(correlation: Any) -> bool:
    try:
        return bool(np.linalg.cholesky(correlation).diagonal().min() ** 2 >= _ALIAS_TOLERANCE)
    except np.linalg.LinAlgError:
        return False


def rounded(values: Floats) -> Floats:
    """Remove the errors that standardising left, so that a 0 or a 60 is one again."""
    size = np.abs(values).max(initial=1e-280)
    return values.round(13 - int(np.ceil(np.log10(size))))
