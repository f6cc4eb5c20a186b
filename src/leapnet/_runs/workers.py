"""Advancing chains here, or through joblib on other processes and machines.

A remote task takes the chains' states and returns their draws and new states. Workers keep
nothing and write no file, so a task that is lost can simply be run again.
"""

import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, CancelledError
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from leapnet._mcmc.sweep import Sweep, at_iteration
from leapnet._mcmc.target import Start
from leapnet._openmp import unpinned
from leapnet._runs.run import Position, Run
from leapnet._threads import in_joblib_worker, one_blas_thread
from leapnet._typing import Floats

# A batch of tasks is made long enough to dwarf the cost of sending it, but short enough for
# progress and checkpoints to keep up.
_BATCH_SECONDS = (1.0, 5.0)
_BATCH_OVER_OVERHEAD = 25
_BATCH_BYTES = 1 << 25
_FIRST_BATCH = 4
_GROWTH = 8
_ATTEMPTS = 3


class LocalChains:
    """Some or all of a run's chains, in this process."""

    # The largest share of a timed warm-up in one round, since its phases can differ in cost.
    warmup_stride = 0.01

    def __init__(self, run: Run, n_threads: int | None, chains: slice = slice(None)) -> None:
        assert run.plan is not None
        seeds, self._run = run.chain_seeds()[chains], run
        with one_blas_thread():
            target = run.plan.target()
        self._sweep = Sweep(
            target,
            run.plan.steps,
            n_chains=len(seeds),
            n_warmup=run.n_warmup,
            random_state=seeds,
            n_threads=n_threads,
        )
        self._n_counted = 0
        if run.position.states is not None:
            self._sweep.set_state(run.position.states[chains])
            self._n_counted = self._sweep.n_gradients
        elif run.n_earlier:
            draws = run.draws.select(slice(-1, None))
            last = (part[chains, -1] for part in (draws.weights, draws.precisions, draws.noise))
            points = zip(*last, strict=True)
            self._sweep._move_to([Start(run.plan.locate(w), *rest) for w, *rest in points])
        elif run.warm_start is not None:
            run.warm_start.place(self._sweep, run.plan, chains)

    def limit(self, n_sweeps: int, cutoff: float) -> None:
        """Bound the next round, and undo it if it is still going at ``cutoff``."""
        self._sweep._round_length = min(self._sweep._round_length, n_sweeps)
        self._sweep._cutoff = cutoff

    def skip_to(self, iteration: int) -> None:
        """Leave out the warm-up's sweeps before an iteration."""
        self._sweep.set_state(at_iteration(self._sweep.get_state(), iteration))

    def rounds(self, iteration: int) -> Generator[tuple[Floats, Position], None, None]:
        """Advance to an iteration, yielding each round's draws and the position after them."""
        sweep, run = self._sweep, self._run
        try:
            for draws in sweep._rounds(iteration - sweep.iteration, thin=run.thin):
                yield draws._laid_out_like(run.draws).values, self._position()
        except TimeoutError:
            if time.monotonic() <= sweep._cutoff:  # It came from an update of the user's.
                raise
            yield np.empty((len(sweep.chains), 0, run.width)), self._position()

    def _position(self) -> Position:
        sweep, run = self._sweep, self._run
        n_draws = run.n_earlier + max(sweep.iteration - run.n_warmup, 0) // run.thin
        return Position(
            n_draws=n_draws,
            n_gradients=run.position.n_gradients + sweep.n_gradients - self._n_counted,
            iteration=sweep.iteration,
            states=sweep.get_state(),
            n_unrecorded=sum(chain.n_unrecorded_gradients for chain in sweep._chains),
            snapshot=None if n_draws else sweep._snapshot()._laid_out_like(run.draws).values,
        )


class RemoteChains:
    """A run's chains, shared out among joblib's workers batch by batch."""

    warmup_stride = 0.1

    def __init__(
        self, run: Run, n_threads: int | None, n_jobs: int | None, deadline: float
    ) -> None:
        # Workers need at most the last draws, to warm up from.
        self._run = replace(run, draws=run.draws.select(slice(-1, None)))
        self._n_threads, self._deadline = n_threads, deadline
        with unpinned():
            self._n_tasks = max(1, min(run.n_chains, effective_n_jobs(n_jobs)))
        self._batch = _FIRST_BATCH
        self._overhead = np.inf

    def limit(self, n_sweeps: int, cutoff: float) -> None:
        """Bound the next batch. One that has been sent cannot be called back."""
        self._batch = min(self._batch, n_sweeps)

    def skip_to(self, iteration: int) -> None:
        """Leave out the warm-up's sweeps before an iteration."""
        position = self._run.position
        states = at_iteration(position.states or [], iteration)
        self._run = replace(
            self._run, position=replace(position, iteration=iteration, states=states)
        )

    def rounds(self, iteration: int) -> Generator[tuple[Floats, Position], None, None]:
        """Advance to an iteration, yielding each batch's draws and the position after them."""
        while (done := self._run.iteration) < iteration:
            n_sweeps = min(self._batch, iteration - done)
            started = time.monotonic()
            values, positions, seconds = zip(*self._submit(done + n_sweeps), strict=True)
            self._size_next_batch(n_sweeps, max(seconds), time.monotonic() - started)
            before = self._run.position.n_gradients
            snapshots = [part.snapshot for part in positions if part.snapshot is not None]
            position = replace(
                positions[0],
                states=[state for part in positions for state in part.states],
                n_gradients=before + sum(part.n_gradients - before for part in positions),
                n_unrecorded=sum(part.n_unrecorded for part in positions),
                snapshot=np.concatenate(snapshots) if snapshots else None,
            )
            self._run = replace(self._run, position=position)
            yield np.concatenate(values), position

    def _submit(self, iteration: int, attempts: int = _ATTEMPTS) -> list[Any]:
        n_chains, n_tasks = self._run.n_chains, self._n_tasks
        shares = [
            slice(n_chains * task // n_tasks, n_chains * (task + 1) // n_tasks)
            for task in range(n_tasks)
        ]
        # One job would run in this process, even if the backend is a cluster of one worker.
        parallel = Parallel(n_jobs=max(n_tasks, 2), batch_size=1, mmap_mode="c")
        try:
            with unpinned():
                return parallel(
                    delayed(_advance)(self._run, chains, iteration, self._n_threads)
                    for chains in shares
                )
        except (BrokenExecutor, CancelledError):
            # A worker died, or took its copy of the arguments with it.
            if attempts == 1:
                raise
        return self._submit(iteration, attempts - 1)

    def _size_next_batch(self, n_sweeps: int, worked: float, waited: float) -> None:
        self._overhead = min(self._overhead, waited - worked)
        seconds = float(np.clip(_BATCH_OVER_OVERHEAD * self._overhead, *_BATCH_SECONDS))
        seconds = min(seconds, self._deadline - time.monotonic())
        by_time = n_sweeps * seconds / max(worked, 1e-6)
        by_size = self._run.thin * _BATCH_BYTES // (8 * self._run.n_chains * self._run.width)
        self._batch = max(1, int(min(by_time, by_size, _GROWTH * self._batch)))


def _advance(
    run: Run, chains: slice, iteration: int, n_threads: int | None
) -> tuple[Floats, Position, float]:
    local = LocalChains(run, n_threads, chains=chains)
    started = time.monotonic()
    values, positions = zip(*local.rounds(iteration), strict=True)
    return np.concatenate(values, axis=1), positions[-1], time.monotonic() - started


def uses_workers(n_jobs: int | None) -> bool:
    """Say whether chains go through joblib. None follows ``joblib.parallel_config``."""
    if n_jobs is None:
        return not in_joblib_worker() and effective_n_jobs(None) > 1
    return n_jobs != 1
