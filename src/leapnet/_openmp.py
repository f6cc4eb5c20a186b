"""Loading the OpenMP runtime, and undoing what binding and forks do to threads.

Under ``OMP_PROC_BIND`` or ``OMP_PLACES``, GNU OpenMP pins the thread that loads it to one core.
New threads and processes inherit that pin, and a second runtime (scikit-learn carries its own)
takes that core for the whole machine. So this module must be imported before any extension.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from threadpoolctl import LibController, ThreadpoolController

_HAS_AFFINITY = hasattr(os, "sched_setaffinity")
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _runtimes() -> list[LibController]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


def _places(runtimes: list[LibController]) -> set[int]:
    """Return the cores to which some runtime binds its threads."""
    cores: set[int] = set()
    for library in (runtime.dynlib for runtime in runtimes):
        if hasattr(library, "omp_get_num_places") and library.omp_get_proc_bind():
            for place in range(library.omp_get_num_places()):
                numbers = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                library.omp_get_place_proc_ids(place, numbers)
                cores.update(numbers)
    return cores


def _unpin() -> None:
    with suppress(OSError):  # The job may have lost those cores since.
        os.sched_setaffinity(0, _bound_cores)


@contextmanager
def unpinned() -> Iterator[None]:
    """Lift OpenMP's pin from this thread for a while, and so from whatever it starts."""
    if not _HAS_AFFINITY:
        yield
        return
    before = os.sched_getaffinity(0)
    if _bound_cores:
        _unpin()
    try:
        yield
    finally:
        if os.sched_getaffinity(0) != before:
            os.sched_setaffinity(0, before)


def unpin_team(n_threads: int) -> None:
    """Free this thread and its team for good, since all teams are bound to the same first cores."""
    if _bound_cores and _HAS_AFFINITY:
        openmp.on_team(_unpin, n_threads)


def would_hang() -> bool:
    """Say whether the runtime may be waiting for threads that did not survive a fork."""
    return HAS_OPENMP and (_inherited or os.getpid() != _loaded_by)


def _is_a_fork() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


_earlier = _runtimes()
_bound_cores = _places(_earlier)
with unpinned():
    from leapnet._core import openmp

    _loaded = _runtimes()
    _bound_cores = _places(_loaded)

HAS_OPENMP = openmp.HAS_OPENMP
_loaded_by = os.getpid()
# A runtime that was there before this import may have run in a parent.
_inherited = len(_loaded) == len(_earlier) and _is_a_fork()
