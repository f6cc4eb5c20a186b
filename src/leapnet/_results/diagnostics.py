"""R-hat and effective sample size of arrays of draws."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from leapnet._memory import row_blocks
from leapnet._results.ranks import rank_diagnostics
from leapnet._threads import map_on_threads
from leapnet._typing import Floats

FEWEST_DRAWS = 4

# Quantities are sorted in blocks of about this many values, which stay in the cache.
_BLOCK_VALUES = 32_768


class Diagnostics(NamedTuple):
    """Rank-normalised split R-hat, and effective sample sizes for the bulk and the tails."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats


def diagnose(draws: Floats, n_threads: int = 1) -> Diagnostics:
    """Diagnose every quantity in an array of shape (chain, draw, ...).

    The results have shape (...). They are NaN for a quantity that is constant or not finite, and
    for chains of fewer than four draws. The middle draw of an odd number is left out.
    """
    draws = np.asarray(draws, dtype=float)
    (n_chains, n_draws), shape = draws.shape[:2], draws.shape[2:]
    results = np.full((3, int(np.prod(shape))), np.nan)
    if n_draws >= FEWEST_DRAWS and draws.size:
        if n_draws % 2:
            draws = np.delete(draws, n_draws // 2, axis=1)
        size = n_chains * draws.shape[1]
        quantities = draws.reshape(n_chains, draws.shape[1], -1).transpose(2, 0, 1)
        scores = _normal_scores(size)

        def diagnose_some(some: slice) -> None:
            block = np.ascontiguousarray(quantities[some]).reshape(-1, size)
            results[:, some] = rank_diagnostics(block, 2 * n_chains, scores)

        map_on_threads(
            diagnose_some, row_blocks(len(quantities), size, size=_BLOCK_VALUES), n_threads
        )
    return Diagnostics(*results.reshape(3, *shape))


@lru_cache(maxsize=1)
def _normal_scores(size: int) -> Floats:
    """Return Blom's scores for the ranks 1, 1.5, 2, ..., size."""
    ranks = 1 + np.arange(2 * size - 1) / 2
    return ndtri((ranks - 3 / 8) / (size + 1 / 4))
