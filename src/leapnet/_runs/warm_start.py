"""Chains that begin where those of an earlier fit ended."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from leapnet._contracts import Plan
from leapnet._io.tree import Record, pick
from leapnet._mcmc.sampler import ChainView
from leapnet._mcmc.sweep import State, Sweep, at_iteration
from leapnet._mcmc.target import Target
from leapnet._results.draws import Draws

# The early shares of a warm-up find the posterior. What follows is the last window in which the
# mass is learnt, and the tuning of the step.
_ENTRY = 0.4
_LEAST_SHARE, _FEWEST_SWEEPS = 0.1, 30
# The numbers in a StepTuner of `_mcmc/tuning.pxd`, of which the first is the step.
_TUNER_SIZE = 5


def first_sweep(n_warmup: int) -> int:
    """Return the sweep of a warm-up at which a warm start enters it."""
    return int(_ENTRY * n_warmup)


def tuning_of(state: State) -> State:
    """Return what a chain's warm-up has learnt."""
    return {
        name: values
        for name, values in state.items()
        if name.endswith((".step", ".steps", ".curvature"))
    }


@dataclass(frozen=True)
class WarmStart:
    """A point and a tuning for each chain, and the share of the rows that have changed."""

    points: Draws
    tunings: list[State]
    novelty: float

    def shortened(self, n_warmup: int) -> int:
        """Return the length of the warm-up that is entered at :func:`first_sweep`."""
        n_sweeps = max(_FEWEST_SWEEPS, max(self.novelty, _LEAST_SHARE) * n_warmup)
        return min(n_warmup, math.ceil(n_sweeps / (1 - _ENTRY)))

    def place(self, sweep: Sweep, plan: Plan, chains: slice) -> None:
        """Move and tune a new sweep over some of the chains."""
        for chain, number in zip(sweep.chains, range(len(self.tunings))[chains], strict=True):
            self._move(chain, number, plan, sweep._target)
        states = at_iteration(sweep.get_state(), first_sweep(sweep._n_warmup))
        for state, tuning in zip(states, self.tunings[chains], strict=True):
            for name, values in tuning.items():
                if name not in state or state[name].shape != values.shape:
                    continue
                if not name.endswith(".curvature"):
                    state[name][::_TUNER_SIZE] = values[::_TUNER_SIZE]
                elif sweep._target.report is None:  # Otherwise the coordinates are new.
                    state[name][:] = values
        sweep.set_state(states)

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        return {"points": self.points._record()} | pick(self, "tunings", "novelty")

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return a stored start."""
        return cls(Draws._from_record(record["points"]), record["tunings"], record["novelty"])

    def _move(self, chain: ChainView, number: int, plan: Plan, target: Target) -> None:
        # A plan that starts from an approximation to the new posterior may do better than the old
        # chain. They are compared at the same noise, and chance alone seldom makes this gap.
        fresh, least = chain.weights.copy(), chain.log_likelihood() - len(chain.weights)
        chain.weights[:] = plan.locate(self.points.weights[number, 0])
        if not chain.log_likelihood() >= least:
            chain.weights[:] = fresh
            return
        # What the prior fixes can depend on the data's scale, so it keeps its new value.
        prior = target.prior
        np.copyto(
            chain.precisions, self.points.precisions[number, 0], where=prior.hyperprior.is_learnt
        )
        is_learnt = np.isfinite(prior.noise.shape)
        np.copyto(chain.noise, self.points.noise[number, 0], where=np.outer(is_learnt, is_learnt))
