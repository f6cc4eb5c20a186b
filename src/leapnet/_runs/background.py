"""Doing a checkpoint's disk work while the chains run on."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from leapnet._openmp import unpinned
from leapnet._threads import start_thread

# Each waiting task holds a round's draws, so a slow disk must in the end hold the chains back.
_MOST_WAITING = 4


class Background:
    """One thread that does tasks in order, and none after the first that fails."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Any] = SimpleQueue()
        self._waiting: deque[threading.Event] = deque()
        self._error: BaseException | None = None
        with unpinned():
            self._thread = start_thread(self._work, daemon=True)

    def submit(self, task: Callable[..., None], *arguments: Any) -> None:
        """Queue a task, or raise the error of an earlier one."""
        self.wait(_MOST_WAITING)
        self._tasks.put((task, arguments, done := threading.Event()))
        self._waiting.append(done)

    def wait(self, most: int = 0) -> None:
        """Wait until at most so many tasks are left, and raise the error of any that failed."""
        while len(self._waiting) > most:
            self._waiting.popleft().wait()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Finish the tasks and end the thread."""
        self._tasks.put(None)
        self._thread.join()

    def _work(self) -> None:
        for task, arguments, done in iter(self._tasks.get, None):
            try:
                if self._error is None:
                    task(*arguments)
            except BaseException as error:
                self._error = error
            done.set()
