"""Independent draws from an approximation, laid out like chains."""

from collections.abc import Callable

import numpy as np

from leapnet._memory import check_draws_fit
from leapnet._results.draws import Draws
from leapnet._typing import Floats

# Draws come in blocks with a seed each, so that a longer table begins with the shorter one.
_BLOCK = 125
# Sets these streams apart from those that a fit spawns from the same entropy.
_STREAM = 0xD4A35


def independent_draws(
    draw: Callable[[np.random.Generator, int], tuple[Floats, ...]],
    entropy: int,
    n_chains: int,
    n_draws: int,
) -> Draws:
    """Fill a table from ``draw(rng, n) -> (weights, precisions[, noise])``."""

    def block(first: int) -> Draws:
        rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(_STREAM, first)))
        n = n_chains * _BLOCK
        weights, precisions, *noise = draw(rng, n)
        n_targets = noise[0].shape[-1] if noise else 0
        columns = [weights, np.broadcast_to(precisions, (n, precisions.shape[-1]))]
        if n_targets:
            columns.append(np.broadcast_to(noise[0], (n, n_targets, n_targets)).reshape(n, -1))
        values = np.hstack(columns).reshape(n_chains, _BLOCK, -1)
        return Draws(values, weights.shape[1], precisions.shape[-1], n_targets)

    head = block(0)
    width = head.values.shape[2]
    check_draws_fit(n_chains, n_draws, width, can_stream=False)
    values = np.empty((n_chains, n_draws, width))
    for first in range(0, n_draws, _BLOCK):
        part = block(first) if first else head
        values[:, first : first + _BLOCK] = part.values[:, : n_draws - first]
    return Draws(values, head.n_weights, head.n_precisions, head.n_targets)
