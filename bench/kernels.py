"""The compiled kernels against JAX and against the limits of one core.

    python -m bench.kernels --data FOLDER

Times are the best of several, in CPU time. The targets apply at the SIMD level in use; slower
levels are listed for comparison.
"""

import argparse
import ctypes
import functools
import itertools
import os
import shlex
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import workloads
from bench.peers.network import Network
from bench.timing import against_target, best_time, processor, use_one_core
from leapnet import NetworkRegressor
from leapnet._core import simd
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet.samplers import HMC
from leapnet.sweep import Sweep, model_target

DTYPES = ("float64", "float32")
LEAPFROG_TARGETS = {"R1": 3, "R2": 2}
TANH_OPERATIONS = 20
# Each level's bytes per vector and its flags, as in csrc/meson.build.
_LEVELS = {
    "baseline": (16, []),
    "avx2": (32, ["-mavx2", "-mfma"]),
    "avx512": (64, ["-mavx512f", "-mavx512dq", "-mfma"]),
}


@functools.cache
def probes(level, dtype):
    """Compile and load probes.c."""
    width, flags = _LEVELS[level]
    real = "double" if dtype == "float64" else "float"
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "probes.so")
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O3", "-ffp-contract=fast", *flags]
        command += ["-shared", "-fPIC", f"-DVECTOR_BYTES={width}", f"-DREAL={real}"]
        subprocess.run([*command, Path(__file__).with_name("probes.c"), "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    library.multiply_add.argtypes = [ctypes.c_size_t, ctypes.c_double, ctypes.c_double]
    library.read_streams.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
    library.multiply_add.restype = library.read_streams.restype = ctypes.c_double
    return library


def best_rate(work, repeats):
    seconds, amount = best_time(work, repeats)
    return amount / seconds


def peak_operations(level, dtype, repeats):
    library = probes(level, dtype)
    return best_rate(lambda: library.multiply_add(5_000_000, 0.999, 0.001), repeats)


def read_bandwidth(n_bytes, repeats):
    """Return the most bytes per second that any tried way reads from a buffer of this size."""
    read = probes(simd.supported_levels()[-1], "float64").read_streams
    buffer = np.ones(n_bytes // 8 + 8)
    address = buffer.ctypes.data + -buffer.ctypes.data % 64
    ways = [functools.partial(read, address, n_bytes, n_streams) for n_streams in (1, 2, 4, 8)]
    return max(best_rate(way, repeats) for way in ways)


def step_seconds(target, repeats):
    """Return the time per leapfrog step of fixed-length HMC, with all the sweep's overhead."""
    n_steps, n_sweeps = 250, max(1, int(2e6 / target.likelihood.cost))
    sweep = Sweep(target, [HMC(n_steps, 0.001)], n_chains=1, random_state=0, n_threads=1)
    seconds, draws = best_time(lambda: sweep.run(n_sweeps), repeats)
    if draws.statistics["diverging"].any():
        raise RuntimeError("A trajectory was cut short, so its time means nothing.")
    return seconds / (n_steps * n_sweeps)


def at_each_level(levels, measure):
    """Return {level: measure()}. A kernel keeps the level at which it was built."""
    in_use, results = simd.current_level(), {}
    for level in levels:
        simd.set_level(level)
        results[level] = measure()
    simd.set_level(in_use)
    return results


def show(label, level, value, least, detail, style=".2f"):
    label = f"{label}, {level}"
    if level == simd.current_level() and least:
        against_target(label, value, least=least, style=style, detail=detail)
    else:
        print(f"{label:52}{value:9{style}}{'':27}{detail}", flush=True)


def leapfrog(arguments):
    from bench.peers.jax_steps import fastest_variant

    def compare(name, workload, dtype):
        peer, _ = fastest_variant(Network(workload), dtype, arguments.repeats)

        def row(label, level, seconds, least):
            detail = f"{1e6 * seconds:.2f} us against {1e6 * peer:.2f}"
            show(f"{name} {label}", level, peer / seconds, least, detail)

        def unguided():
            return step_seconds(replace(workload.target(dtype), guide=None), arguments.repeats)

        for level, seconds in at_each_level(arguments.levels, unguided).items():
            row(dtype, level, seconds, LEAPFROG_TARGETS[name])
        if (target := workload.target(dtype)).guide is not None:
            seconds = step_seconds(target, arguments.repeats)
            row(f"{dtype} with the default float32 force", simd.current_level(), seconds, None)

    print("\nA leapfrog step: times as fast as JAX's best variant")
    for name in LEAPFROG_TARGETS:
        for dtype in DTYPES:
            compare(name, workloads.load(name, arguments.data), dtype)


def arithmetic(arguments):
    workload = workloads.load("R2", arguments.data)

    def measure(dtype):
        target = workload.target(dtype)
        weights = target.start(np.random.default_rng(0)).weights
        # A whole leapfrog step, as the sampler pays it. A call from Python would add the log
        # likelihood and the allocation of a workspace.
        seconds = step_seconds(replace(target, guide=None), arguments.repeats)
        # Per row: a multiply-add forward and one back for each weight, and for each hidden unit
        # its tanh and v e (1 - h h).
        per_row = 4 * len(weights) + (TANH_OPERATIONS + 4) * workload.n_hidden
        peak = peak_operations(simd.current_level(), dtype, arguments.repeats)
        return seconds, len(workload.X) * per_row / seconds, peak

    print("\nR2's gradient: share of the measured multiply-add peak at the same level")
    for dtype in DTYPES:
        results = at_each_level(arguments.levels, functools.partial(measure, dtype))
        for level, (seconds, rate, peak) in results.items():
            detail = f"{1e6 * seconds:.1f} us, {rate / 1e9:.1f} of {peak / 1e9:.1f} GFLOP/s"
            show(dtype, level, rate / peak, 0.7, detail, ".0%")


def layers(arguments):
    def measure(hidden, n_rows):
        X = np.random.default_rng(0).normal(size=(n_rows, 10))
        target = model_target(NetworkRegressor(hidden, dtype="float32"), X, np.sin(X[:, 0]))
        seconds = step_seconds(replace(target, guide=None), arguments.repeats)
        # As for R2, with one more multiply-add for each weight between two hidden layers.
        per_row = 4 * target.likelihood.n_weights + (TANH_OPERATIONS + 4) * sum(hidden)
        per_row += 2 * sum(below * above for below, above in itertools.pairwise(hidden))
        peak = peak_operations(simd.current_level(), "float32", arguments.repeats)
        return seconds, n_rows * per_row / seconds / peak

    print("\nA leapfrog step of deep float32 networks on 10 inputs: share of the peak")
    for hidden, n_rows in [((32, 32), 400), ((64, 64), 2500)]:
        results = at_each_level(arguments.levels, functools.partial(measure, hidden, n_rows))
        for level, (seconds, share) in results.items():
            show(f"{hidden} on {n_rows} rows", level, share, None, f"{1e6 * seconds:.0f} us", ".0%")


def bandwidth(arguments):
    workload = workloads.simulated_survival(arguments.rows)
    X, time, event = workload.X, workload.y["time"], workload.y["event"]
    edges = np.linspace(0, time.max(), workload.n_intervals + 1)
    weights = np.full(X.shape[1] + workload.n_intervals, 0.01)

    def measure(dtype):
        kernel = SurvivalLikelihood(X, None, time, event, None, edges, dtype=dtype)
        return best_time(lambda: kernel.evaluate(weights), arguments.repeats)[0]

    print(f"\nThe survival gradient on {len(X):,} rows: share of the measured read bandwidth")
    for dtype in DTYPES:
        # A gradient must read each row's inputs and its exposure.
        n_bytes = len(X) * (X.shape[1] + 1) * np.dtype(dtype).itemsize
        limit = read_bandwidth(n_bytes, arguments.repeats)
        results = at_each_level(arguments.levels, functools.partial(measure, dtype))
        for level, seconds in results.items():
            rate = n_bytes / seconds
            detail = f"{1e3 * seconds:.2f} ms, {rate / 1e9:.1f} of {limit / 1e9:.1f} GB/s"
            show(dtype, level, rate / limit, 0.7, detail, ".0%")


def main():
    studies = {study.__name__: study for study in (leapfrog, arithmetic, layers, bandwidth)}
    levels = simd.supported_levels()[::-1]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder with the data of R1 and R2")
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--levels", nargs="+", choices=levels, default=levels)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the survival gradient")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--core", type=int, help="the core to run on; default: the last")
    arguments = parser.parse_args()
    use_one_core(arguments.core)
    print(f"One core of {processor()}, with {simd.current_level()} in use")
    for name in arguments.studies:
        studies[name](arguments)


if __name__ == "__main__":
    main()
