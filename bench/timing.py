"""Clocks, pinning and reporting that the benchmarks share."""

import os
import time
from pathlib import Path

from threadpoolctl import threadpool_limits


def usable_cores():
    """Return the numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count()))


def pin(cores):
    """Keep this process, its threads and its children on these cores. Only Linux can."""
    if hasattr(os, "sched_setaffinity"):
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)


def use_one_core(core=None):
    """Pin to one core, by default the last, and give every numerical library one thread.

    Call it before importing JAX, Numba or nutpie, which size their pools once.
    """
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    threadpool_limits(1)
    pin([usable_cores()[-1] if core is None else core])


def timed(work, clock=time.perf_counter):
    """Return the seconds that ``work()`` takes, and its result."""
    started = clock()
    result = work()
    return clock() - started, result


def best_time(work, repeats, clock=time.process_time):
    """Return the least seconds of several calls, by default of CPU time, and the last result."""
    least = float("inf")
    for _ in range(repeats):
        seconds, result = timed(work, clock)
        least = min(least, seconds)
    return least, result


def cache_folder(*parts):
    """Return a folder, outside the repository, for builds that later runs can use again."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = root.joinpath("leapnet-bench", *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def processor():
    """Return the name of the CPU."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, os.uname().machine)


def against_target(label, value, *, least=None, most=None, style=".2f", detail=""):
    """Print a measured figure beside its target, and return whether it meets it."""
    is_met = value >= least if most is None else value <= most
    target = f"at least {least:{style}}" if most is None else f"at most {most:{style}}"
    line = f"{label:52}{value:9{style}}  {target:17}{'met' if is_met else 'MISSED':8}{detail}"
    print(line.rstrip(), flush=True)
    return is_met
