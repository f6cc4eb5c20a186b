"""Doing a checkpoint's disk work while the chains run on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# Each waiting task holds a round's draws, so a slow disk must in the end hold the chains back.
_MOST_WAITING = 4


class Background:
    """One thread that does tasks in order, and none after the first that fails."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "leapnet-checkpoint")
        self._waiting: deque[Future[None]] = deque()
        self._error: BaseException | None = None
        # Starting the thread now keeps an interrupt from falling into its start later.
        self.submit(lambda: None)

    def submit(self, task: Callable[..., None], *arguments: Any) -> None:
        """Queue a task, or raise the error of an earlier one."""
        self.wait(_MOST_WAITING)
        self._waiting.append(self._pool.submit(self._attempt, task, arguments))

    def wait(self, most: int = 0) -> None:
        """Wait until at most so many tasks are left, and raise the error of any that failed."""
        while len(self._waiting) > most:
            self._waiting[0].result()
            self._waiting.popleft()
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Finish the tasks and end the thread."""
        self._pool.shutdown()

    def _attempt(self, task: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        if self._error is None:
            try:
                task(*arguments)
            except BaseException as error:
                self._error = error
