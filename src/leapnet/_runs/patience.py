"""Waiting for long set-up work, but no longer than a deadline or until Ctrl-C."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.1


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

    thread = threading.Thread(target=copy_context().run, args=[run], name="leapnet set-up")
    thread.start()
    try:
        while not result.done() and time.monotonic() < deadline:
            wait([result], _POLL_SECONDS)
    finally:
        if not (is_done := result.done()):
            identity = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(SystemExit))
    return result.result() if is_done else None
