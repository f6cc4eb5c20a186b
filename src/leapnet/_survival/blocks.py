"""Passes over the rows in blocks, so that temporary arrays stay small and in cache."""

from collections.abc import Iterator

import numpy as np

from leapnet._typing import Floats

_BLOCK_ELEMENTS = 1 << 16


def row_blocks(n_rows: int, width: int, min_rows: int = 1) -> Iterator[slice]:
    """Yield slices of the rows, for a pass that holds ``width`` numbers per row."""
    size = max(_BLOCK_ELEMENTS // max(width, 1), min_rows)
    return (slice(first, first + size) for first in range(0, n_rows, size))


def weighted_gram(inputs: Floats, weights: Floats) -> Floats:
    """Return ``inputs.T @ diag(weights) @ inputs``."""
    n_rows, width = inputs.shape
    if (weights < 0).any():
        above, below = np.maximum(weights, 0), np.maximum(-weights, 0)
        return weighted_gram(inputs, above) - weighted_gram(inputs, below)
    gram, roots = np.zeros((width, width)), np.sqrt(weights)
    for rows in row_blocks(n_rows, 2 * width, min_rows=512):
        block = inputs[rows] * roots[rows, None]
        gram += block.T @ block  # BLAS computes only half of this product
    return gram
