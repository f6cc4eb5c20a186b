"""Driving chains until they have enough draws, or the time is up."""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import Literal, NamedTuple

from leapnet._contracts import Problem, Settings, SlowToPlan, estimator_record, layout_record
from leapnet._data.messages import warn
from leapnet._io.archive import Content
from leapnet._memory import check_draws_fit, draws_that_fit
from leapnet._progress import Progress
from leapnet._results.convergence import smallest_ess
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.paging import thinned
from leapnet._results.posterior import Posterior
from leapnet._runs import stopping
from leapnet._runs.budget import Budget, WarmupPacer
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.patience import finished_by
from leapnet._runs.provisional import Provisional
from leapnet._runs.run import Position, Run
from leapnet._runs.tables import MemoryTable
from leapnet._runs.workers import LocalChains, RemoteChains, uses_workers
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ResumeWarning

Ending = Literal["done", "time", "memory", "interrupt"]

# R-hat and ESS are computed from at most this many evenly spaced draws of each chain.
_DIAGNOSED_DRAWS = 10_000
# Set-up that is cut short is lost, so it always has these seconds, and this share of the limit.
_LEAST_SETUP_SECONDS, _SETUP_SHARE = 2.0, 0.8
# The chains that then stand in always have these seconds.
_LEAST_PROVISIONAL_SECONDS = 0.25
# With more weights than this, Ctrl-C would have to wait for a long factorisation.
_MANY_WEIGHTS = 500
# The diagnostics are timed on this share of the draws that they will have.
_TIMED_SHARE = 0.1


def monitored(problem: Problem, draws: Draws, settings: Settings) -> Monitored:
    """Return what draws are judged by; long chains are thinned for it."""
    # Thinning must leave room to measure the ESS that was asked for.
    most = max(_DIAGNOSED_DRAWS, math.ceil(4 * (settings.target_ess or 0) / len(draws.values)))
    return problem.monitored(Posterior(thinned(draws, most), problem.readout), settings.n_threads)


def setup_content(problem: Problem, run: Run, settings: Settings) -> Content:
    """Return what a checkpoint needs besides its draws and states."""
    start = replace(run, draws=run.draws.select(slice(0)), position=Position())
    durable, resume = start.content()
    record = estimator_record(settings.estimator, settings.options) | problem.record()
    return Content(record | layout_record(problem) | {"fit": {"run": durable}}, resume)


class CallResult(NamedTuple):
    """A run after a call, how many of its draws were asked for, and why it ended.

    ``provisional`` stands in if the time ran out before the first draw.
    """

    run: Run
    n_draws: int
    ending: Ending
    provisional: Draws | None
    sweep_seconds: float


class Driver:
    """Takes a run on until it meets one of the settings' ends.

    A call that ``is_slice`` is one of several that must add up to the same draws as one long run.
    It never shortens the warm-up, and always gets the run further.
    """

    def __init__(
        self,
        problem: Problem,
        run: Run,
        settings: Settings,
        checkpoint: Checkpoint | None,
        *,
        is_slice: bool,
    ) -> None:
        self._problem, self._run, self._settings = problem, run, settings
        self._checkpoint, self._is_slice = checkpoint, is_slice
        self._budget, self._provisional = Budget(settings), Provisional()
        self._chains: LocalChains | RemoteChains | None = None
        self._pacer: WarmupPacer | None = None
        # An interrupt can come between any two lines. This is replaced in one step, after the
        # draws that it counts are in the table, so it is always a point to return to.
        self._position = run.position
        self._most = stopping.most_draws(settings)
        self._table = checkpoint or self._memory_table()
        self._expected = next(stopping.stops(settings, self._most, self._run.width))

    def drive(self) -> CallResult:
        """Run the chains."""
        ending: Ending
        try:
            n_draws, ending = self._reach_goal()
        except KeyboardInterrupt:
            n_draws, ending = self._most, "interrupt"
        position = self._position
        if self._checkpoint is not None:
            self._checkpoint.commit(self._run, position, finished=ending == "done")
        run = replace(self._run, draws=self._draws(position.n_draws), position=position)
        states = self._provisional.values() if ending == "time" else None
        provisional = None if states is None else replace(run.draws, values=states)
        n_draws = min(n_draws, position.n_draws)
        return CallResult(run, n_draws, ending, provisional, self._budget.sweep_seconds)

    def _reach_goal(self) -> tuple[int, Ending]:
        settings = self._settings
        total = self._run.sweeps_for(self._expected)
        with Progress(settings.progress, total, self._position.iteration) as progress:
            for n_draws in stopping.stops(settings, self._most, self._run.width):
                self._expected = max(self._expected, n_draws)
                if not self._advance(n_draws, progress):
                    return n_draws, "time"
                if n_draws == stopping.most_draws(settings):
                    return n_draws, "done"
                if stopping.is_open_ended(settings):
                    judged = monitored(self._problem, self._draws(n_draws), settings)
                    needed = stopping.draws_needed(judged, n_draws, settings)
                    if needed == n_draws:
                        progress.finish()
                        return n_draws, "done"
                    self._expected = min(needed, self._most)
        return self._most, "memory"

    def _advance(self, n_draws: int, progress: Progress) -> bool:
        """Bring the chains to so many draws; return False if the time ran out first."""
        if self._position.n_draws >= n_draws:
            return True
        budget, iteration = self._budget, self._position.iteration
        if self._chains is None:
            if self._run.plan is None and not self._plan():
                return False
            self._chains, iteration = self._start_chains(), self._run.iteration
            if not self._is_slice:
                # The first sweep gets its chance even after a set-up that took all the time.
                cutoff = max(budget.cutoff, time.monotonic() + _LEAST_SETUP_SECONDS)
                self._chains.limit(self._run.sweeps_for(n_draws), cutoff)
            self._pacer = self._start_pacer()
        elif budget.affordable() < 1:
            return False
        with closing(self._chains.rounds(self._run.sweeps_for(n_draws))) as rounds:
            began = time.monotonic()
            for values, position in rounds:
                seconds = time.monotonic() - began
                self._table.write(self._position.n_draws, values)
                self._position = position
                if self._checkpoint is not None and self._checkpoint.is_due():
                    self._checkpoint.commit(self._run, position, finished=False)
                budget.count(iteration, position.iteration, self._run.n_warmup, seconds)
                self._report(progress, n_draws)
                if self._settings.max_time is None:
                    iteration = position.iteration
                elif (following := self._keep_time(position.iteration - iteration)) is None:
                    break
                else:
                    iteration = following
                began = time.monotonic()
        return self._position.n_draws >= n_draws

    def _start_pacer(self) -> WarmupPacer | None:
        run = self._run
        if self._is_slice or self._settings.max_time is None or "n_warmup" in run.options:
            return None
        n_sweeps = run.sweeps_for(self._expected)
        return WarmupPacer(run.iteration, run.n_warmup, n_sweeps, self._budget.left())

    def _keep_time(self, n_just_done: int) -> int | None:
        """Fit the next round to the time left; return its first sweep, or None if there is none."""
        assert self._chains is not None
        run, budget, iteration = self._run, self._budget, self._position.iteration
        self._provisional.add(self._position.snapshot)
        if budget.wants_reserve() and self._position.n_draws:
            budget.reserve(self._diagnostics_seconds())
        if (most := budget.affordable()) < 1:
            return None
        if iteration < run.n_warmup:
            most = min(most, max(1, self._chains.warmup_stride * run.n_warmup))
        self._chains.limit(int(min(most, run.sweeps_for(self._most))), budget.cutoff)
        due = self._pacer.next_sweep(iteration, n_just_done) if self._pacer else iteration
        if due > iteration:
            self._chains.skip_to(due)
            self._run = replace(run, n_skipped=run.n_skipped + due - iteration)
        return due

    def _diagnostics_seconds(self) -> float:
        """Estimate what the verdict will cost, from a trial on a few of the draws."""
        n_draws = self._position.n_draws
        n_final = min(
            n_draws + self._budget.affordable() / self._run.thin, self._most, _DIAGNOSED_DRAWS
        )
        some = self._draws(min(n_draws, math.ceil(_TIMED_SHARE * n_final)))
        began = time.monotonic()
        smallest_ess(monitored(self._problem, some, self._settings).quantities)
        return (time.monotonic() - began) * n_final / some.values.shape[1]

    def _report(self, progress: Progress, n_next: int) -> None:
        """Show the sweeps and the seconds to come, as the limits and the stopping rule stand."""
        run, budget, done = self._run, self._budget, self._position.iteration
        n_warming = max(run.n_warmup - done, 0)
        warming = n_warming * budget.sweep_seconds
        if self._pacer is not None:
            warming = min(warming, max(self._pacer.end - time.monotonic(), 0))
        n_sampling = run.sweeps_for(self._expected) - done - n_warming
        left = warming + n_sampling * budget.sweep_seconds
        # The early sweeps of a warm-up need not cost what the later ones will.
        hedge = "roughly" if n_warming else ""
        if left > budget.left():
            left, hedge = budget.left(), ""
            n_sampling = int(max(left - warming, 0) / budget.sweep_seconds)
        elif n_next < self._most:
            hedge = "at least" if self._expected == n_next else "roughly"
        progress.total = max(done + n_warming + n_sampling, 1)
        progress.update(done, "warm-up" if n_warming else "sampling", left, hedge)

    def _start_chains(self) -> LocalChains | RemoteChains:
        settings = self._settings
        if uses_workers(settings.n_jobs):
            n_threads = settings.options["n_threads"]
            return RemoteChains(self._run, n_threads, settings.n_jobs, self._budget.deadline)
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
            return self._run.planned(self._problem, self._settings)

        problem, budget, settings = self._problem, self._budget, self._settings
        is_large = problem.parameters.n_weights > _MANY_WEIGHTS
        if isinstance(problem, SlowToPlan) and (is_large or settings.max_time):
            deadline = budget.after(1 if self._is_slice else _SETUP_SHARE)
            if self._is_slice or not is_large:  # A large model's would overrun a single call.
                deadline = max(deadline, time.monotonic() + _LEAST_SETUP_SECONDS)
            run = finished_by(deadline, planned) if deadline > time.monotonic() else None
            if run is None:
                if not self._position.n_draws:
                    end = max(budget.deadline, time.monotonic() + _LEAST_PROVISIONAL_SECONDS)
                    target = problem.provisional_target()
                    self._provisional.add_stand_ins(target, self._run, settings.n_threads, end)
                return False
        else:
            run = planned()
        if self._checkpoint is not None:
            self._checkpoint.write_setup(setup_content(self._problem, run, self._settings))
        self._run = run
        return True

    def _memory_table(self) -> MemoryTable:
        run = self._run
        if not stopping.is_open_ended(self._settings) and self._settings.max_time is None:
            check_draws_fit(run.n_chains, self._most, run.width, can_stream=True)
            return MemoryTable(run.draws.values, capacity=self._most, most=self._most)
        # Here n_draws is only a ceiling, so the table grows as needed, while there is room.
        room = draws_that_fit(run.n_chains, self._most, run.width)
        self._most = max(room, min(run.position.n_draws, self._most))
        return MemoryTable(run.draws.values, capacity=0, most=self._most)

    def _draws(self, n_draws: int) -> Draws:
        return replace(self._run.draws, values=self._table.read(n_draws))
