"""States from the warm-up, which stand in for the draws of a run that has none."""

import time
from collections import deque

import numpy as np

from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Target
from leapnet._runs.run import Run
from leapnet._typing import Floats
from leapnet.samplers import HMC

_MOST_STATES, _MOST_BYTES = 200, 1 << 26
_STAND_IN_SWEEPS, _STAND_IN_STEPS = 200, 8


class Provisional:
    """Keeps the latest half of the states that it is given, as far as they fit."""

    def __init__(self) -> None:
        self._states: deque[Floats] = deque()
        self._n_seen = 0

    def add(self, snapshot: Floats | None) -> None:
        """Take in (chain, 1, column) values; None means that real draws have come."""
        if snapshot is None:
            self._states.clear()
            return
        self._states.append(snapshot)
        self._n_seen += 1
        most = min((self._n_seen + 1) // 2, _MOST_STATES, 1 + _MOST_BYTES // snapshot.nbytes)
        if len(self._states) > most:
            self._states.popleft()

    def add_stand_ins(self, target: Target, run: Run, n_threads: int, deadline: float) -> None:
        """Warm up on a stand-in for the run's posterior, for one sweep or until the deadline."""
        sweep = Sweep(
            target,
            [HMC(max_steps=_STAND_IN_STEPS)],
            n_chains=run.n_chains,
            n_warmup=_STAND_IN_SWEEPS,
            random_state=run.chain_seeds(),
            n_threads=n_threads,
        )
        for _ in range(_STAND_IN_SWEEPS):
            sweep.step()
            self.add(sweep._snapshot().values)
            if time.monotonic() >= deadline:
                break

    def values(self) -> Floats | None:
        """Return them as (chain, draw, column) values, if there are any."""
        return np.concatenate(self._states, axis=1) if self._states else None
