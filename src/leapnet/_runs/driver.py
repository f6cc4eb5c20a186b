"""Driving chains to a number of draws, a time limit or a target ESS."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Literal

from leapnet._contracts import Problem, Settings, estimator_record, layout_record
from leapnet._data.messages import warn
from leapnet._io.archive import Content
from leapnet._memory import check_draws_fit, draws_that_fit
from leapnet._progress import Progress
from leapnet._results.convergence import smallest_ess
from leapnet._results.draws import Draws
from leapnet._results.paging import thinned
from leapnet._results.posterior import Posterior
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.patience import finished_by
from leapnet._runs.run import Position, Run
from leapnet._runs.tables import MemoryTable
from leapnet._runs.workers import LocalChains, RemoteChains, uses_workers
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ResumeWarning

Ending = Literal["done", "time", "memory", "interrupt"]

# The ESS is checked at fixed numbers of draws, so that the stop does not depend on the clock.
_FIRST_CHECK = 100
_CHECK_GROWTH = 1.25
# R-hat and ESS are computed from at most this many evenly spaced draws of each chain.
_DIAGNOSED_DRAWS = 10_000
# Set-up that is cut short is lost, so it always has this long. With few weights it is never cut.
_LEAST_SETUP_SECONDS, _MANY_WEIGHTS = 2.0, 500


def diagnosed(problem: Problem, draws: Draws, settings: Settings) -> Posterior:
    """Return the draws from which R-hat and ESS are computed."""
    # Thinning must leave room to measure the ESS that was asked for.
    most = max(_DIAGNOSED_DRAWS, math.ceil(4 * (settings.target_ess or 0) / len(draws.values)))
    return Posterior(thinned(draws, most), problem.readout)


def setup_content(problem: Problem, run: Run, settings: Settings) -> Content:
    """Return what a checkpoint needs besides its draws and states."""
    start = replace(run, draws=run.draws.select(slice(0)), position=Position())
    durable, resume = start.content()
    record = estimator_record(settings.estimator, settings.options) | problem.record()
    return Content(record | layout_record(problem) | {"fit": {"run": durable}}, resume)


class Driver:
    """Takes a run on until it has ``settings.n_draws``, or meets another of the settings' ends."""

    def __init__(
        self, problem: Problem, run: Run, settings: Settings, checkpoint: Checkpoint | None
    ) -> None:
        self._problem, self._run, self._settings = problem, run, settings
        self._checkpoint = checkpoint
        self._deadline = time.monotonic() + (settings.max_time or math.inf)
        self._chains: LocalChains | RemoteChains | None = None
        # An interrupt can come between any two lines. This is replaced in one step, after the
        # draws that it counts are in the table, so it is always a point to return to.
        self._position = run.position
        self._most = settings.n_draws
        self._table = checkpoint or self._memory_table()

    def drive(self) -> tuple[Run, int, Ending]:
        """Return the run, how many of its draws were asked for, and why it ended."""
        ending: Ending
        try:
            n_draws, ending = self._reach_goal()
        except KeyboardInterrupt:
            n_draws, ending = self._most, "interrupt"
        position = self._position
        if self._checkpoint is not None:
            self._checkpoint.commit(self._run, position, finished=ending == "done")
        run = replace(self._run, draws=self._draws(position.n_draws), position=position)
        return run, min(n_draws, position.n_draws), ending

    def _reach_goal(self) -> tuple[int, Ending]:
        settings = self._settings
        with Progress(
            settings.progress,
            self._run.sweeps_for(self._most),
            self._position.iteration,
            time_limit=settings.max_time,
        ) as progress:
            for n_draws in self._stops():
                if not self._advance(n_draws, progress):
                    return n_draws, "time"
                if n_draws == settings.n_draws:
                    return n_draws, "done"
                share = self._ess_share(n_draws)
                if share >= 1:
                    return n_draws, "done"
                if share > 0:
                    expected = math.ceil(n_draws * max(1 / share, _CHECK_GROWTH))
                    progress.total = self._run.sweeps_for(min(expected, self._most))
        return self._most, "memory"

    def _stops(self) -> Iterator[int]:
        n_draws = _FIRST_CHECK
        while self._settings.target_ess is not None and n_draws < self._most:
            yield n_draws
            n_draws = math.ceil(n_draws * _CHECK_GROWTH)
        yield self._most

    def _ess_share(self, n_draws: int) -> float:
        settings = self._settings
        if settings.target_ess is None:
            return 0.0
        posterior = diagnosed(self._problem, self._draws(n_draws), settings)
        return (
            smallest_ess(self._problem.monitored(posterior, settings.n_threads))
            / settings.target_ess
        )

    def _advance(self, n_draws: int, progress: Progress) -> bool:
        """Bring the chains to so many draws; return False if the time ran out first."""
        if self._position.n_draws >= n_draws:
            return True
        # Each call does at least one round, so that even a tiny limit gets a run further.
        if self._chains is None:
            if self._run.plan is None and not self._plan():
                return False
            self._chains = self._start_chains()
            progress.total = self._run.sweeps_for(self._most)
        elif time.monotonic() >= self._deadline:
            return False
        with closing(self._chains.rounds(self._run.sweeps_for(n_draws))) as rounds:
            for values, position in rounds:
                self._table.write(self._position.n_draws, values)
                self._position = position
                if self._checkpoint is not None and self._checkpoint.is_due():
                    self._checkpoint.commit(self._run, position, finished=False)
                warming = position.iteration < self._run.n_warmup
                progress.update(position.iteration, "warm-up" if warming else "sampling")
                if time.monotonic() >= self._deadline:
                    break
        return self._position.n_draws >= n_draws

    def _start_chains(self) -> LocalChains | RemoteChains:
        settings = self._settings
        if uses_workers(settings.n_jobs):
            n_threads = settings.options["n_threads"]
            return RemoteChains(self._run, n_threads, settings.n_jobs, self._deadline)
        return LocalChains(self._run, settings.n_threads)

    def _plan(self) -> bool:
        """Give the run its plan; return False if the time ran out first."""
        if self._position.n_gradients:
            warn(
                "This run was stored by a version of leapnet whose sampler differs. Its model and "
                f"its {self._position.n_draws:,} draws per chain are kept, and the chains warm up "
                "again from where they were before they add more.",
                ResumeWarning,
            )

        @one_blas_thread()
        def planned() -> Run:
            return self._run.planned(self._problem, self._settings.n_threads)

        deadline = max(self._deadline, time.monotonic() + _LEAST_SETUP_SECONDS)
        is_large = self._problem.parameters.n_weights > _MANY_WEIGHTS
        if (run := finished_by(deadline, planned) if is_large else planned()) is None:
            return False
        if self._checkpoint is not None:
            self._checkpoint.write_setup(setup_content(self._problem, run, self._settings))
        self._run = run
        return True

    def _memory_table(self) -> MemoryTable:
        run = self._run
        if self._settings.target_ess is None and self._settings.max_time is None:
            check_draws_fit(run.n_chains, self._most, run.width, can_stream=True)
            return MemoryTable(run.draws.values, capacity=self._most, most=self._most)
        # Here n_draws is only a ceiling, so the table grows as needed, while there is room.
        room = draws_that_fit(run.n_chains, self._most, run.width)
        self._most = max(room, min(run.position.n_draws, self._most))
        return MemoryTable(run.draws.values, capacity=0, most=self._most)

    def _draws(self, n_draws: int) -> Draws:
        return replace(self._run.draws, values=self._table.read(n_draws))
