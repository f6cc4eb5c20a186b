"""Doing a checkpoint's disk work while the chains run on."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from leapnet._openmp import unpinned

# Each waiting task holds a round's draws, so a slow disk must in the end hold the chains back.
_MOST_WAITING = 4


class Background:
    """One thread that does tasks in order, and none after the first that fails.

    It is not an executor, since those refuse work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._waiting: deque[threading.Event] = deque()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, name="leapnet-checkpoint", daemon=True)
        with suppress(RuntimeError), unpinned():  # Without a thread, tasks are done at once.
            self._thread.start()

    def submit(self, task: Callable[..., None], *arguments: Any) -> None:
        """Queue a task, or raise the error of an earlier one."""
        self.wait(_MOST_WAITING)
        done = threading.Event()
        attempt = partial(self._attempt, task, arguments, done)
        if self._thread.ident is None:
            attempt()
        else:
            self._tasks.put(attempt)
            self._waiting.append(done)

    def wait(self, most: int = 0) -> None:
        """Wait until at most so many tasks are left, and raise the error of any that failed."""
        while len(self._waiting) > most:
            self._waiting[0].wait()
            self._waiting.popleft()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Finish the tasks and end the thread."""
        self._tasks.put(None)
        if self._thread.ident is not None:
            self._thread.join()

    def _work(self) -> None:
        while (attempt := self._tasks.get()) is not None:
            attempt()

    def _attempt(
        self, task: Callable[..., None], arguments: tuple[Any, ...], done: threading.Event
    ) -> None:
        try:
            if self._error is None:
                task(*arguments)
        except BaseException as error:
            self._error = error
        done.set()
