"""How many threads a fit may use, and keeping BLAS out of their way."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Integral
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the one scan below.
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

# OpenMP aborts the process when it cannot start a thread, so absurd requests are trimmed.
_MOST_THREADS = max(os.cpu_count() or 1, 16)

_forked = False
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None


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
    if _forked:
        # GNU OpenMP's threads do not survive a fork, and a child that asks for them hangs.
        return 1
    if n_threads is None or n_threads == -1:
        return _usable_cores()
    return min(int(n_threads), _MOST_THREADS)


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

    The limit belongs to the process, so it is lifted only when its last user leaves.
    """
    global _blas_users, _blas_limit
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit = _libraries().select(user_api="blas").limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.restore_original_limits()


def _after_fork() -> None:
    global _forked, _blas_lock
    _forked = True
    _blas_lock = threading.Lock()  # Another thread may have held it at the fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
