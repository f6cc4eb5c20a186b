"""How many threads a fit may use, running work on them, and keeping BLAS out of their way."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache, partial
from itertools import takewhile
from numbers import Integral
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the one scan below.
from joblib.parallel import get_active_backend
from threadpoolctl import LibController, ThreadpoolController

from leapnet._openmp import HAS_OPENMP, unpin_team, unpinned, would_hang

Item = TypeVar("Item")
Result = TypeVar("Result")

# OpenMP aborts the process when it cannot start a thread, so absurd requests are trimmed.
_MOST_THREADS = max(os.cpu_count() or 1, 16)
# With this many blocks of rows a gradient is dear enough for idle cores to be a real loss.
_BLOCKS_WORTH_A_WARNING = 32
# A thread that waits looks for Ctrl-C this often.
POLL_SECONDS = 0.05

_blas_lock = threading.Lock()
_blas_users = 0
_process_limits: dict[LibController, int] = {}


def resolve_threads(n_threads: int | None) -> int:
    """Return the number of threads to use; None and -1 mean all usable cores."""
    if n_threads is not None and (
        isinstance(n_threads, bool)
        or not isinstance(n_threads, Integral)
        or not (n_threads >= 1 or n_threads == -1)
    ):
        raise ValueError(
            f"n_threads must be a positive integer, or None for all cores, not {n_threads!r}."
        )
    if would_hang():
        return 1
    if n_threads is None or n_threads == -1:
        return _usable_cores()
    return min(int(n_threads), _MOST_THREADS)


def threads_for_rows(n_threads: int, n_chains: int, n_blocks: int) -> int:
    """Return the threads for each gradient's blocks of rows: what the chains leave over."""
    wanted = max(1, min(n_threads // n_chains, n_blocks))
    if HAS_OPENMP:
        return wanted
    if wanted > 1 and n_blocks >= _BLOCKS_WORTH_A_WARNING:
        warnings.warn(
            f"leapnet was built without OpenMP, so each chain has one thread, and only {n_chains} "
            f"of {n_threads} are used. Raise n_chains, or reinstall with a compiler that has "
            "OpenMP.",
            RuntimeWarning,
            stacklevel=2,
        )
    return 1


def map_on_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_threads: int,
    *,
    interrupt: Callable[[], object] | None = None,
    team: int = 1,
) -> list[Result]:
    """Return ``function`` of each item, from threads that take the items in turn.

    BLAS has one thread throughout. After an error or Ctrl-C no more items are begun, and those in
    hand are waited for. A function that may be long gives an ``interrupt`` that ends it early, and
    one that starts OpenMP teams gives their size.
    """
    tasks = list(items)
    n_threads = min(n_threads, len(tasks))
    # Only the calling thread sees Ctrl-C, so it leaves long work to others.
    if n_threads <= 1 and interrupt is None:
        with one_blas_thread():
            return list(map(function, tasks))
    results: list[Any] = [None] * len(tasks)
    errors: list[BaseException] = []
    turns, locks = enumerate(tasks), [threading.Lock() for _ in range(n_threads)]

    def work(busy: threading.Lock) -> None:
        with busy, one_blas_thread():
            try:
                unpin_team(team)
                for index, item in takewhile(lambda _: not errors, turns):
                    results[index] = function(item)
            except BaseException as error:
                errors.append(error)

    try:
        for thread in [start_thread(partial(work, busy)) for busy in locks]:
            while thread.is_alive():
                thread.join(POLL_SECONDS)
    except BaseException as error:
        errors.insert(0, error)
        if interrupt is not None:
            interrupt()
        # After an interrupted start or join, only the lock tells whether a thread is at work.
        for busy in locks:
            with busy:
                pass
    if errors:
        raise errors[0]
    return results


def start_thread(work: Callable[[], object], daemon: bool | None = None) -> threading.Thread:
    """Start a thread in the caller's context.

    An executor would refuse the work of a fit whose own thread outlives the main one.
    """
    thread = threading.Thread(target=copy_context().run, args=[work], name="leapnet", daemon=daemon)
    thread.start()
    return thread


def in_joblib_worker() -> bool:
    """Say whether this code runs as a task of ``joblib.Parallel``, on any backend."""
    backend, _ = get_active_backend()
    if backend.nesting_level:
        return True
    # Dask's backend does not count its nesting.
    if (distributed := sys.modules.get("distributed")) is not None:
        with suppress(AttributeError, ValueError):
            return distributed.get_worker() is not None
    return False


def _usable_cores() -> int:
    with unpinned():
        cores = joblib.cpu_count()  # Within the CPU affinity and the cgroup's quota.
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    allowed = int(setting) if setting.isdecimal() and int(setting) > 0 else None
    if in_joblib_worker():
        # A worker process has its share of the cores in the variable. A worker thread has no
        # share of its own, and its siblings are busy already.
        in_worker_thread = threading.current_thread() is not threading.main_thread()
        if in_worker_thread or allowed is None:
            return 1
    return min(cores, allowed or cores, _openmp_limit() or cores)


def _openmp_limit() -> int | None:
    """Return the limit from ``threadpoolctl``, which lowers every OpenMP library's alike."""
    libraries = _libraries().select(user_api="openmp").lib_controllers
    return max((library.num_threads or 1 for library in libraries), default=None)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS on one thread, so that results do not depend on the number of cores.

    A limit that belongs to the process is lifted only when its last user leaves.
    """
    global _blas_users
    own_limits: dict[LibController, int] = {}
    with _blas_lock:
        for library in _libraries().lib_controllers:
            if library.user_api == "blas" and (before := library.num_threads) != 1:
                limits = own_limits if _limits_each_thread(library) else _process_limits
                limits[library] = before
                _set_limit(library, 1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                own_limits |= _process_limits
                _process_limits.clear()
            for library, before in own_limits.items():
                _set_limit(library, before)


def _limits_each_thread(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return "MKL_Set_Num_Threads_Local" in getattr(library, "check_symbols", ())


def _set_limit(library: LibController, n_threads: int) -> None:
    # threadpoolctl 3.8 gives OpenBLAS to the first thread that limits it, and ignores all others.
    # A fit must neither take it from the user nor be ignored.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(n_threads)


def _after_fork() -> None:
    global _blas_lock
    _blas_lock = threading.Lock()  # Another thread may have held it at the fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
