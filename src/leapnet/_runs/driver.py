"""Driving chains to a number of draws, a time limit or a target ESS."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from leapnet._memory import check_draws_fit, draws_that_fit
from leapnet._progress import Progress
from leapnet._results.draws import Draws
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.records import Job, Position, Run, plan_seed
from leapnet._runs.tables import MemoryTable
from leapnet._runs.workers import LocalChains, RemoteChains, uses_workers
from leapnet._threads import one_blas_thread

Ending = Literal["done", "time", "memory", "interrupt"]

# The ESS is checked at fixed numbers of draws, so that the stop does not depend on the clock.
_FIRST_CHECK = 100
_CHECK_GROWTH = 1.25


@dataclass(frozen=True)
class Controls:
    """The settings that may differ between the stretches of one run.

    Attributes
    ----------
    n_draws : int
        The draws of each chain to end with, at most.
    deadline : float
        A reading of ``time.monotonic``, or infinity.
    ess_share : callable or None
        Returns the ESS of the given draws over the target, if there is one.
    shell : callable
        Returns the estimator without its draws, for a checkpoint to store.
    """

    n_draws: int
    deadline: float
    ess_share: Callable[[Draws], float] | None
    n_threads: int | None
    n_jobs: int | None
    progress: bool | str
    checkpoint: str | os.PathLike[str] | None
    shell: Callable[[], Any]


@dataclass(frozen=True)
class Recipe:
    """How to begin a run. ``make_plan`` takes a seed; ``n_warmup=None`` leaves it to the plan."""

    job: Job
    make_plan: Callable[[np.random.SeedSequence], Any]
    entropy: int
    seeded: bool
    n_chains: int
    n_warmup: int | None
    thin: int


@dataclass(frozen=True)
class Outcome:
    """A run, and how many of its draws to show: a checkpoint may hold more than were asked for."""

    run: Run
    n_draws: int
    ending: Ending


def sample(recipe: Recipe, controls: Controls) -> Outcome:
    """Begin a run, or carry on with the one that the checkpoint holds."""
    if controls.checkpoint is None:
        run, target = _begin(recipe)
        return _Driver(run, controls, None, target).drive()
    entropy = recipe.entropy if recipe.seeded else None
    with Checkpoint(controls.checkpoint, recipe.job, entropy) as checkpoint:
        if (found := checkpoint.resume()) is not None:
            return _Driver(found, controls, checkpoint).drive()
        run, target = _begin(recipe)
        checkpoint.begin(controls.shell(), run)
        return _Driver(run, controls, checkpoint, target).drive()


def carry_on(run: Run, controls: Controls) -> Outcome:
    """Add draws to a run."""
    if controls.checkpoint is None:
        return _Driver(run, controls, None).drive()
    entropy = run.entropy if run.seeded else None
    with Checkpoint(controls.checkpoint, run.job, entropy) as checkpoint:
        return _Driver(checkpoint.catch_up(controls.shell(), run), controls, checkpoint).drive()


def _begin(recipe: Recipe) -> tuple[Run, Any]:
    with one_blas_thread():
        plan = recipe.make_plan(plan_seed(recipe.entropy))
        target = plan.target()
    values = np.empty((recipe.n_chains, 0, target.record_width))
    draws = Draws(values, target.n_weights, target.n_precisions, target.n_targets)
    n_warmup = plan.n_warmup if recipe.n_warmup is None else recipe.n_warmup
    run = Run(
        recipe.job, plan, recipe.entropy, recipe.seeded, n_warmup, recipe.thin, draws, Position()
    )
    return run, target


class _Driver:
    def __init__(
        self, run: Run, controls: Controls, checkpoint: Checkpoint | None, target: Any = None
    ) -> None:
        self._run, self._controls, self._checkpoint = run, controls, checkpoint
        self._target = target
        self._chains: LocalChains | RemoteChains | None = None
        # An interrupt can come between any two lines. This is replaced in one step, after the
        # draws that it counts are in the table, so it is always a point to return to.
        self._position = run.position
        self._most = controls.n_draws
        self._table = checkpoint or self._memory_table()

    def drive(self) -> Outcome:
        ending: Ending
        try:
            n_draws, ending = self._reach_goal()
        except KeyboardInterrupt:
            n_draws, ending = self._most, "interrupt"
        position = self._position
        if self._checkpoint is not None:
            self._checkpoint.commit(position, finished=ending == "done")
        run = replace(self._run, draws=self._draws(position.n_draws), position=position)
        return Outcome(run, min(n_draws, position.n_draws), ending)

    def _reach_goal(self) -> tuple[int, Ending]:
        controls = self._controls
        time_limit = controls.deadline - time.monotonic()
        with Progress(
            controls.progress,
            self._run.sweeps_for(self._most),
            self._position.iteration,
            time_limit=time_limit if math.isfinite(time_limit) else None,
        ) as progress:
            for n_draws in self._stops():
                if not self._advance(self._run.sweeps_for(n_draws), progress):
                    return n_draws, "time"
                if n_draws == controls.n_draws:
                    return n_draws, "done"
                share = controls.ess_share(self._draws(n_draws)) if controls.ess_share else 0
                if share >= 1:
                    return n_draws, "done"
                if share > 0:
                    expected = math.ceil(n_draws * max(1 / share, _CHECK_GROWTH))
                    progress.total = self._run.sweeps_for(min(expected, self._most))
        return self._most, "memory"

    def _stops(self) -> Iterator[int]:
        n_draws = _FIRST_CHECK
        while self._controls.ess_share is not None and n_draws < self._most:
            yield n_draws
            n_draws = math.ceil(n_draws * _CHECK_GROWTH)
        yield self._most

    def _advance(self, iteration: int, progress: Progress) -> bool:
        """Bring the chains to an iteration; return False if the time ran out first."""
        if self._position.iteration >= iteration:
            return True
        # Each call does at least one round, so that even a tiny limit gets a run further.
        if self._chains is None:
            self._chains = self._start_chains()
        elif time.monotonic() >= self._controls.deadline:
            return False
        with closing(self._chains.rounds(iteration)) as rounds:
            for values, position in rounds:
                self._table.write(self._position.n_draws, values)
                self._position = position
                if self._checkpoint is not None and self._checkpoint.is_due():
                    self._checkpoint.commit(position, finished=False)
                warming = position.iteration < self._run.n_warmup
                progress.update(position.iteration, "warm-up" if warming else "sampling")
                if time.monotonic() >= self._controls.deadline:
                    break
        return self._position.iteration >= iteration

    def _start_chains(self) -> LocalChains | RemoteChains:
        controls = self._controls
        if uses_workers(controls.n_jobs):
            return RemoteChains(self._run, controls.n_threads, controls.n_jobs, controls.deadline)
        return LocalChains(self._run, controls.n_threads, self._target)

    def _memory_table(self) -> MemoryTable:
        run, controls = self._run, self._controls
        if controls.ess_share is None and controls.deadline == math.inf:
            check_draws_fit(run.n_chains, self._most, run.width, can_stream=True)
            return MemoryTable(run.draws.values, capacity=self._most, most=self._most)
        # Here n_draws is only a ceiling, so the table grows as needed, while there is room.
        room = draws_that_fit(run.n_chains, self._most, run.width)
        self._most = max(room, min(run.position.n_draws, self._most))
        return MemoryTable(run.draws.values, capacity=0, most=self._most)

    def _draws(self, n_draws: int) -> Draws:
        return replace(self._run.draws, values=self._table.read(n_draws))
