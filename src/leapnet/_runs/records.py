"""The plain records from which a run of chains can be carried on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._records import stored
from leapnet._results.draws import STATISTICS, Draws
from leapnet._results.posterior import Readout


@stored("job")
@dataclass(frozen=True)
class Job:
    """All that decides the draws, apart from the seed.

    Attributes
    ----------
    options : dict
        The estimator's class, and those of its options that may not change on resume.
    model, readout
        The data and the prior, and their translation to the user's units.
    """

    options: dict[str, Any]
    model: Any
    readout: Readout


@stored("position")
@dataclass(frozen=True)
class Position:
    """Where the chains stand, all after the same number of sweeps.

    Attributes
    ----------
    states : list of dict, or None
        Each chain's whole state; None before the first sweep.
    iteration : int
        Sweeps done by each chain, warm-up included.
    n_draws : int
        Draws kept by each chain.
    n_gradients : int
        Gradients spent by all chains, without the plan's.
    """

    states: list[dict[str, Any]] | None = None
    iteration: int = 0
    n_draws: int = 0
    n_gradients: int = 0

    def unrecorded_gradients(self) -> int:
        """Return the gradients of the sweeps since the last draw, which thinning leaves."""
        # A chain's counters end with the statistics of the draw that it is making.
        column = STATISTICS.index("n_gradients") - len(STATISTICS)
        return int(sum(state["counters"][column] for state in self.states or []))


@stored("run")
@dataclass(frozen=True)
class Run:
    """A job with its plan and seed, the draws so far and the position after them.

    ``seeded`` says whether the entropy came from the user's ``random_state``.
    """

    job: Job
    plan: Any
    entropy: int
    seeded: bool
    n_warmup: int
    thin: int
    draws: Draws
    position: Position

    @property
    def n_chains(self) -> int:
        """The number of chains."""
        return self.draws.values.shape[0]

    @property
    def width(self) -> int:
        """The numbers in one draw."""
        return self.draws.values.shape[2]

    def sweeps_for(self, n_draws: int) -> int:
        """Return the iteration at which each chain has kept ``n_draws``."""
        return self.n_warmup + self.thin * n_draws

    def chain_seeds(self) -> list[np.random.SeedSequence]:
        """Return each chain's seed, which depends on no other chain."""
        return [
            np.random.SeedSequence(self.entropy, spawn_key=(1, chain))
            for chain in range(self.n_chains)
        ]


def plan_seed(entropy: int) -> np.random.SeedSequence:
    """Return the seed for making the plan, apart from every chain's."""
    return np.random.SeedSequence(entropy, spawn_key=(0,))
