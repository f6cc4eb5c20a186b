"""A survival gradient on a million rows, against the speed at which one core can read memory."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench import workloads
from bench.performance.results import figure
from bench.timing import best_time
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood

CASES = {"float64": ("float64",), "float32": ("float32",)}
HEADER = "Precision", "Milliseconds", "Memory's GB/s", "Share reached"
_REPEATS = 15


def measure(dtype, plan):
    workload = workloads.simulated_survival(plan.rows(1_000_000))
    X, time, event = workload.X, workload.y["time"], workload.y["event"]
    edges = np.linspace(0, time.max(), workload.n_intervals + 1)
    kernel = SurvivalLikelihood(X, None, time, event, None, edges, dtype=dtype)
    weights = np.full(X.shape[1] + workload.n_intervals, 0.01)
    # A gradient must read each row's inputs and its exposure.
    n_bytes = len(X) * (X.shape[1] + 1) * np.dtype(dtype).itemsize
    seconds, _ = best_time(lambda: kernel.evaluate(weights), _REPEATS)
    return {"seconds": seconds, "bytes": n_bytes, "bandwidth": _read_bandwidth(n_bytes)}


def _read_bandwidth(n_bytes):
    """Return the most bytes per second that any tried way reads from a buffer of this size."""
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "read.so"), Path(__file__).with_name("read.c")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run([*compiler, *flags, source, "-o", built], check=True)
        read = ctypes.CDLL(str(built)).read_streams
    read.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
    read.restype = ctypes.c_double
    buffer = np.ones(n_bytes // 8 + 8)
    address = buffer.ctypes.data + -buffer.ctypes.data % 64
    timings = (best_time(partial(read, address, n_bytes, n), _REPEATS) for n in (1, 2, 4, 8))
    return max(n_read / seconds for seconds, n_read in timings)


def cells(record):
    share = record["bytes"] / record["seconds"] / record["bandwidth"]
    return [figure(1e3 * record["seconds"]), figure(record["bandwidth"] / 1e9), f"{share:.0%}"]
