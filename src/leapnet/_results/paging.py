"""Reading draws that are mapped from a file without keeping the file in memory."""

import mmap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leapnet._results.draws import Draws, mapped_file

_BLOCK_BYTES = 1 << 22


def blocks(draws: Draws, step: int = 1) -> Iterator[Draws]:
    """Yield every ``step``-th draw in consecutive blocks, letting go of each block's pages."""
    n_chains, n_draws, width = draws.values.shape
    length = step * max(1, _BLOCK_BYTES // (8 * n_chains * width * step))
    for first in range(0, n_draws, length):
        yield draws.select(slice(first, first + length, step))
        # Pages of a read-only map can always be read again.
        if (file := mapped_file(draws.values)) is not None and hasattr(mmap, "MADV_DONTNEED"):
            file.madvise(mmap.MADV_DONTNEED)


def thinned(draws: Draws, most: int) -> Draws:
    """Return at most ``most`` evenly spaced draws of each chain."""
    n_draws = draws.values.shape[1]
    if n_draws <= most:
        return draws
    parts = [np.array(block.values) for block in blocks(draws, step=-(-n_draws // most))]
    return replace(draws, values=np.concatenate(parts, axis=1))
