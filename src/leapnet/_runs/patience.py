"""Waiting for long set-up work, but no longer than a deadline or until Ctrl-C."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from leapnet._threads import POLL_SECONDS, start_thread

T = TypeVar("T")


def finished_by(deadline: float, work: Callable[[], T]) -> T | None:
    """Return the result of ``work``, or None if ``time.monotonic()`` reaches the deadline first.

    One large factorisation cannot be interrupted, so the work has a thread of its own. Once nobody
    waits for it, that thread ends as soon as the factorisation does.
    """
    result: Future[T] = Future()

    def run() -> None:
        with suppress(SystemExit):
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    thread = start_thread(run)
    try:
        while not result.done() and time.monotonic() < deadline:
            wait([result], POLL_SECONDS)
    finally:
        if not (is_done := result.done()):
            identity = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(SystemExit))
    return result.result() if is_done else None
