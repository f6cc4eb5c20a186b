"""A run on disk: a set-up written once, a growing file of draws, and two states in turn.

A state is written only after the draws that it counts are on the disk, and replaces the older of
the two. So a run that dies at any moment leaves a whole checkpoint, and usually a spare.
"""

import errno
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from leapnet._io.archive import (
    UnreadableFileError,
    read_archive,
    sync_folder,
    write_archive,
)
from leapnet._records import stored
from leapnet._results.paging import blocks
from leapnet._runs.background import Background
from leapnet._runs.identity import find_folder
from leapnet._runs.records import Job, Position, Run
from leapnet._runs.tables import FileTable
from leapnet._typing import Floats

_SETUP = "setup.leapnet"
_STATES = ("state-0.leapnet", "state-1.leapnet")
_DRAWS = "draws.f64"
_LOCK = "lock"
_INTERVAL_VARIABLE = "LEAPNET_CHECKPOINT_SECONDS"


@stored("checkpoint_setup")
@dataclass(frozen=True)
class Setup:
    """The estimator without its draws, and its run before the first sweep."""

    estimator: Any
    run: Run


@stored("checkpoint_state")
@dataclass(frozen=True)
class State:
    """A position, with the CRC-32 of the draws before it; ``sequence`` counts the states."""

    position: Position
    checksum: int = 0
    finished: bool = False
    sequence: int = -1


class Checkpoint:
    """The one writer of a job's subfolder; a context that holds its lock.

    ``write`` and ``commit`` only queue their work. ``read`` waits for it, and raises its errors.
    """

    _state: State

    def __init__(self, root: str | os.PathLike[str], job: Job, entropy: int | None) -> None:
        self._interval = _interval()
        root = Path(root).expanduser().absolute()
        if root.exists() and not root.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {root} is a file.")
        self.folder = find_folder(root, job, entropy, _read_job)

    def __enter__(self) -> Self:
        import fcntl  # Only checkpoints need a POSIX system.

        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = open(self.folder / _LOCK, "ab")
        try:
            # The system lifts this lock when its holder dies, however it dies.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self._lock.close()
            if isinstance(error, BlockingIOError):
                raise RuntimeError(
                    f"Another fit is running in the checkpoint {self.folder}, and holds its lock. "
                    "Wait for it or stop it, give this fit another folder, or read the draws so "
                    "far with leapnet.load."
                ) from None
            raise OSError(
                error.errno,
                f"Cannot lock the checkpoint {self.folder}: {error.strerror}. Use a folder on a "
                "file system with working locks.",
            ) from error
        for leftover in self.folder.glob(".leapnet-*.tmp"):
            leftover.unlink(missing_ok=True)
        self._background = Background()
        return self

    def __exit__(self, *error: object) -> None:
        import fcntl

        self._background.close()
        # Closing alone would leave the lock with any child that was forked meanwhile.
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        self._lock.close()

    def resume(self) -> Run | None:
        """Return the run at its last whole checkpoint, or None if it has not begun."""
        if not any((self.folder / name).exists() for name in (_SETUP, *_STATES)):
            return None
        setup, run, state = _read(self.folder)
        self._attach(setup.run, state)
        return run

    def begin(self, estimator: Any, run: Run) -> None:
        """Write the set-up of a run that the folder does not hold yet."""
        start = replace(run, draws=run.draws.select(slice(0)), position=Position())
        with self._writing():
            write_archive(self.folder / _SETUP, "checkpoint_setup", Setup(estimator, start))
        sync_folder(self.folder.parent)
        self._attach(start, State(Position()))

    def catch_up(self, estimator: Any, run: Run) -> Run:
        """Return the further of a run in memory and the folder's, and leave the folder there."""
        found = self.resume()
        if found is None:
            self.begin(estimator, run)
        else:
            shared = min(found.position.n_draws, run.position.n_draws)
            last = slice(max(shared - 1, 0), shared)
            theirs, ours = found.draws.values[:, last], run.draws.values[:, last]
            if found.entropy != run.entropy or not np.array_equal(theirs, ours, equal_nan=True):
                raise ValueError(
                    f"The checkpoint {self.folder} holds other draws of this model than the "
                    "estimator does. Load that folder and extend it, or choose another with "
                    "set_params(checkpoint=...)."
                )
            if found.position.iteration >= run.position.iteration:
                return found
        first = self._state.position.n_draws
        for block in blocks(run.draws.select(slice(first, None))):
            self.write(first, block.values)
            first += block.values.shape[1]
        self.commit(run.position, finished=False)
        return run

    def write(self, first: int, values: Floats) -> None:
        """Put (chain, draw, column) values after the first ``first`` draws."""
        self._background.submit(self._write, first, values)

    def read(self, n_draws: int) -> Floats:
        """Return the first draws of each chain."""
        self._background.wait()
        return self._table.read(n_draws)

    def is_due(self) -> bool:
        """Say whether it is time for the next state."""
        return time.monotonic() - self._committed_at >= self._interval

    def commit(self, position: Position, *, finished: bool) -> None:
        """Make a position, and the draws before it, the one from which to resume."""
        self._background.submit(self._commit, position, finished)
        self._committed_at = time.monotonic()

    def _write(self, first: int, values: Floats) -> None:
        with self._writing():
            self._table.write(first, values)

    def _commit(self, position: Position, finished: bool) -> None:
        last = self._state
        if position.iteration == last.position.iteration and (last.finished or not finished):
            return
        with self._writing():
            self._table.sync()
            checksum = self._table.checksum(last.position.n_draws, position.n_draws, last.checksum)
            if checksum is None:
                raise OSError(errno.EIO, "its draws were removed or cut short during the run")
            state = State(position, checksum, finished, last.sequence + 1)
            write_archive(self.folder / _STATES[state.sequence % 2], "checkpoint_state", state)
        self._state = state

    def _attach(self, run: Run, state: State) -> None:
        self._table = FileTable(self.folder / _DRAWS, run.n_chains, run.width)
        self._state, self._committed_at = state, time.monotonic()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cause = f"the disk is full ({error.strerror})" if full else error.strerror
            raise OSError(
                error.errno,
                f"Cannot write the checkpoint {self.folder}: {cause}. The last checkpoint, if "
                f"there is one, is whole. {'Free some space' if full else 'Mend that'} or move "
                "the folder, and run the same fit again to carry on from it.",
            ) from error


def read_checkpoint(path: Path) -> tuple[Path, Any, Run, bool]:
    """Read a run, live or not: its subfolder, its estimator, itself and whether it finished."""
    folders = [file.parent for file in sorted(path.glob(f"run-*/{_SETUP}"))]
    if (path / _SETUP).exists():
        folders = [path]
    if not folders:
        raise UnreadableFileError(f"Cannot load {path}: the folder holds no checkpoint yet.")
    if len(folders) > 1:
        names = ", ".join(folder.name for folder in folders[:10])
        raise ValueError(f"{path} holds {len(folders)} runs. Load one of its subfolders: {names}.")
    setup, run, state = _read(folders[0])
    return folders[0].absolute(), setup.estimator, run, state.finished


def _read(folder: Path) -> tuple[Setup, Run, State]:
    remedy = f"Restore {folder} from a copy, or delete it to start that run afresh."
    try:
        setup = read_archive(folder / _SETUP, "checkpoint_setup")
    except (UnreadableFileError, FileNotFoundError) as error:
        raise UnreadableFileError(f"The checkpoint cannot be used. {error} {remedy}") from error
    files = [folder / name for name in _STATES if (folder / name).exists()]
    if not files:
        return setup, setup.run, State(Position())

    states, faults = [], []
    for file in files:
        try:
            states.append(read_archive(file, "checkpoint_state"))
        except UnreadableFileError as error:
            faults.append(str(error))
    table = FileTable(folder / _DRAWS, setup.run.n_chains, setup.run.width)
    for state in sorted(states, key=lambda state: state.sequence, reverse=True):
        position = state.position
        if table.checksum(0, position.n_draws, 0) == state.checksum:
            draws = replace(setup.run.draws, values=table.read(position.n_draws))
            return setup, replace(setup.run, draws=draws, position=position), state
        faults.append(f"The first {position.n_draws:,} draws are truncated or altered.")
    raise UnreadableFileError(f"No whole checkpoint is left. {faults[-1]} {remedy}")


def _read_job(folder: Path) -> Job | None:
    try:
        return read_archive(folder / _SETUP, "checkpoint_setup").run.job
    except (UnreadableFileError, OSError):
        return None


def _interval() -> float:
    setting = os.environ.get(_INTERVAL_VARIABLE) or "5"
    try:
        seconds = float(setting)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{_INTERVAL_VARIABLE} must be a number of seconds, not {setting!r}.")
    return seconds
