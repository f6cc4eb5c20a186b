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
    gram = np.zeros((width, width))
    for rows in row_blocks(n_rows, width, min_rows=512):
        gram += (inputs[rows] * weights[rows, None]).T @ inputs[rows]
    return gram
