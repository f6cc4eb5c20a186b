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
from typing import Self

import numpy as np

from leapnet._contracts import Problem
from leapnet._io.archive import (
    Content,
    UnreadableFileError,
    read_archive,
    refusing_damage,
    write_archive,
)
from leapnet._io.disk import for_owner, sync_folder
from leapnet._io.tree import Record, pick
from leapnet._results.paging import blocks
from leapnet._runs.background import Background
from leapnet._runs.identity import SETUP, find_folder
from leapnet._runs.run import Position, Run
from leapnet._runs.tables import FileTable
from leapnet._typing import Floats

_STATES = ("state-0.leapnet", "state-1.leapnet")
_DRAWS = "draws.f64"
_LOCK = "lock"
_INTERVAL_VARIABLE = "LEAPNET_CHECKPOINT_SECONDS"


@dataclass(frozen=True)
class Commit:
    """A position on disk, with the CRC-32 of the draws before it; ``sequence`` counts them."""

    position: Position
    checksum: int = 0
    finished: bool = False
    sequence: int = -1


class Checkpoint:
    """The one writer of a run's subfolder; a context that holds its lock.

    ``write`` and ``commit`` only queue their work. ``read`` waits for it, and raises its errors.
    """

    def __init__(self, root: str | os.PathLike[str], problem: Problem, run: Run) -> None:
        self._interval = _interval()
        root = Path(root).expanduser().absolute()
        if root.exists() and not root.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {root} is a file.")
        self.folder = find_folder(root, problem, run)
        self._table = FileTable(self.folder / _DRAWS, run.n_chains, run.width)
        self._last, self._committed_at = Commit(Position()), time.monotonic()
        # The CRC-32 after each write since the last state, so that no draw is read back for it.
        self._checksums: dict[int, int] = {}

    def __enter__(self) -> Self:
        import fcntl  # Only checkpoints need a POSIX system.

        with self._writing():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = open(self.folder / _LOCK, "ab", opener=for_owner)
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

    def stored_setup(self) -> Content | None:
        """Return the set-up of the folder's run, or None if it has not begun."""
        has_begun = any((self.folder / name).exists() for name in (SETUP, *_STATES))
        return read_setup(self.folder) if has_begun else None

    def resume(self, problem: Problem, setup: Content) -> Run:
        """Return the run at its last whole checkpoint."""
        run, self._last = read_run(self.folder, problem, setup)
        self._table = FileTable(self.folder / _DRAWS, run.n_chains, run.width)
        return run

    def write_setup(self, setup: Content) -> None:
        """Write the estimator without its draws, and its plan."""
        with self._writing():
            write_archive(self.folder / SETUP, "checkpoint_setup", setup)
        sync_folder(self.folder.parent)

    def is_ahead_of(self, stored: Run, run: Run) -> bool:
        """Say whether the folder's run is as far on as one in memory, which must be the same."""
        shared = min(stored.position.n_draws, run.position.n_draws)
        last = slice(max(shared - 1, 0), shared)
        theirs, ours = stored.draws.values[:, last], run.draws.values[:, last]
        if stored.entropy != run.entropy or not np.array_equal(theirs, ours, equal_nan=True):
            raise ValueError(
                f"The checkpoint {self.folder} holds other draws of this model than the "
                "estimator does. Load that folder and extend it, or choose another with "
                "set_params(checkpoint=...)."
            )
        there, here = stored.position, run.position
        return (there.n_draws, there.iteration) >= (here.n_draws, here.iteration)

    def catch_up(self, run: Run) -> None:
        """Add the draws and the position of a run that is ahead of the folder."""
        first = self._last.position.n_draws
        for block in blocks(run.draws.select(slice(first, None))):
            self.write(first, block.values)
            first += block.values.shape[1]
        self.commit(run, run.position, finished=False)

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

    def commit(self, run: Run, position: Position, *, finished: bool) -> None:
        """Make a position, and the draws before it, the one from which to resume."""
        self._background.submit(self._commit, run.n_earlier, position, finished)
        self._committed_at = time.monotonic()

    def _write(self, first: int, values: Floats) -> None:
        with self._writing():
            checksum = self._table.write(first, values, self._checksum(first))
        self._checksums = {count: crc for count, crc in self._checksums.items() if count <= first}
        self._checksums[first + values.shape[1]] = checksum

    def _checksum(self, n_draws: int) -> int:
        known = {0: 0, self._last.position.n_draws: self._last.checksum} | self._checksums
        first = max(count for count in known if count <= n_draws)
        if (checksum := self._table.checksum(first, n_draws, known[first])) is None:
            raise OSError(errno.EIO, "its draws were removed or cut short during the run")
        return checksum

    def _commit(self, n_earlier: int, position: Position, finished: bool) -> None:
        last = self._last
        before, now = ((p.n_draws, p.iteration) for p in (last.position, position))
        if now == before and (last.finished or not finished):
            return
        with self._writing():
            self._table.sync()
            commit = Commit(position, self._checksum(position.n_draws), finished, last.sequence + 1)
            durable = pick(commit, "sequence", "checksum", "finished")
            durable |= pick(position, "n_draws", "n_gradients")
            resume = {"n_earlier": n_earlier, "position": position.resume_record()}
            content = Content(durable, resume if position.states else None)
            write_archive(self.folder / _STATES[commit.sequence % 2], "checkpoint_state", content)
        self._last, self._checksums = commit, {}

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


def only_run(path: Path) -> Path:
    """Return the subfolder of the one run in a checkpoint folder, or that is the path itself."""
    folders = [file.parent for file in sorted(path.glob(f"run-*/{SETUP}"))]
    if (path / SETUP).exists():
        folders = [path]
    if not folders:
        raise UnreadableFileError(f"Cannot load {path}: the folder holds no checkpoint yet.")
    if len(folders) > 1:
        names = ", ".join(folder.name for folder in folders[:10])
        raise ValueError(f"{path} holds {len(folders)} runs. Load one of its subfolders: {names}.")
    return folders[0].absolute()


def read_setup(folder: Path) -> Content:
    """Read a run's estimator without its draws."""
    try:
        return read_archive(folder / SETUP, "checkpoint_setup")
    except (UnreadableFileError, FileNotFoundError) as error:
        message = f"The checkpoint cannot be used. {error} {_remedy(folder)}"
        raise UnreadableFileError(message) from error


def read_run(folder: Path, problem: Problem, setup: Content) -> tuple[Run, Commit]:
    """Read a run, live or not, at its last whole checkpoint."""
    with refusing_damage(folder):
        run = Run.from_content(problem, Content(setup.durable["fit"]["run"], setup.resume))
        table = FileTable(folder / _DRAWS, run.n_chains, run.width)
        durable, resume = _last_state(folder, table)
        position = Position(durable["n_draws"], durable["n_gradients"])
        # A state carries on only under the plan that it was made with.
        if run.plan and resume and resume["n_earlier"] == run.n_earlier:
            position = replace(position, **resume["position"])
        elif position.n_gradients or run.n_earlier:
            run = replace(run, plan=None, n_earlier=0)
        draws = replace(run.draws, values=table.read(position.n_draws))
        commit = Commit(position, durable["checksum"], durable["finished"], durable["sequence"])
    return replace(run, draws=draws, position=position), commit


def _last_state(folder: Path, table: FileTable) -> Content:
    files = [folder / name for name in _STATES if (folder / name).exists()]
    if not files:
        start: Record = {"n_draws": 0, "n_gradients": 0, "checksum": 0, "finished": False}
        return Content(start | {"sequence": -1})
    states, faults = [], []
    for file in files:
        try:
            states.append(read_archive(file, "checkpoint_state"))
        except UnreadableFileError as error:
            faults.append(str(error))
    for state in sorted(states, key=lambda state: state.durable["sequence"], reverse=True):
        n_draws = state.durable["n_draws"]
        if table.checksum(0, n_draws, 0) == state.durable["checksum"]:
            return state
        faults.append(f"The first {n_draws:,} draws are truncated or altered.")
    raise UnreadableFileError(f"No whole checkpoint is left. {faults[-1]} {_remedy(folder)}")


def _remedy(folder: Path) -> str:
    return f"Restore {folder} from a copy, or delete it to start that run afresh."


def _interval() -> float:
    setting = os.environ.get(_INTERVAL_VARIABLE) or "5"
    try:
        seconds = float(setting)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{_INTERVAL_VARIABLE} must be a number of seconds, not {setting!r}.")
    return seconds
