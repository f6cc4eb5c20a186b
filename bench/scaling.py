"""How whole fits scale with cores, rows, hidden units and draws, in time and in memory.

    python -m bench.scaling
    python -m bench.scaling --studies cores --models survival    # the quick part

A fit's serial share is the CPU time of the calling thread on two threads, which hands all parallel
work to others, over that of the whole fit on one. The share that the measured speed-up implies
also counts waiting, and threads that compete for memory or for Python's lock.

All data are simulated. Memory is the rise of the peak resident size during a fit in a fresh
process, which only Linux reports; the data are already in memory. A rise of less than 1 MB is
lost in what the allocator had spare, and is shown as 1 MB.
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bench.timing import against_target, best_time, pin, processor, timed, usable_cores
from bench.workloads import fit, simulated_network, simulated_survival
from leapnet.samplers import HMC

_MOST_GROWTH = 12
_PROJECTED_CORES = 16
# A set number of short steps, so that a comparison of sizes is not one of posteriors.
_FIXED_WORK = {"sampler": HMC(20, 0.01), "n_warmup": 0}


def survival(rows, units=1, draws=1000, **options):
    return simulated_survival(rows), {"n_hidden": units, "n_draws": draws, **options}


def network(rows, units=50, draws=1000, **options):
    return simulated_network(rows, 8, units), {"n_draws": draws, **_FIXED_WORK, **options}


def cores(arguments):
    if len(usable_cores()) < 2:
        print("\nTwo cores against one: this process has only one.")
        return
    print("\nTwo cores against one: times as fast, by the best wall time of each")
    cases = [
        ("survival, 4 chains, {:,} rows", 1.85, survival, 10_000, {}),
        ("network, 4 chains, {:,} rows", 1.8, network, 1000, {"draws": 300}),
        ("survival, 1 chain, {:,} rows", 1.7, survival, 100_000, {"n_chains": 1}),
        ("network, 1 chain, {:,} rows", 1.6, network, 100_000, {"n_chains": 1, "draws": 30}),
    ]
    for label, least, case, rows, options in cases:
        if case.__name__ not in arguments.models:
            continue
        rows //= arguments.shrink
        workload, options = case(rows, **options)
        times = [[_clocks(workload, n, options) for n in (1, 2)] for _ in range(arguments.repeats)]
        (one, whole, _), (two, _, serial) = np.min(times, axis=0)
        detail = f"{one:.2f} s, {two:.2f} s"
        against_target(label.format(rows), one / two, least=least, detail=detail)
        shares = {"by CPU time": serial / whole, "that this implies": 2 * two / one - 1}
        for kind, share in shares.items():
            share = np.clip(share, 0, 1)
            projected = 1 / (share + (1 - share) / _PROJECTED_CORES)
            print(
                f"    serial share {kind}: {share:.1%}. PROJECTION by Amdahl's law, not measured: "
                f"at most {projected:.1f} times on {_PROJECTED_CORES} cores"
            )


def _clocks(workload, n_threads, options):
    """Return a fit's wall time, its CPU time, and that of the calling thread."""
    clocks = (time.perf_counter, time.process_time, time.thread_time)
    starts = [clock() for clock in clocks]
    fit(workload, n_threads=n_threads, **options)
    return [clock() - start for clock, start in zip(clocks, starts, strict=True)]


def growth(arguments):
    print("\nTen times the size on one core: multiples of CPU time and of peak memory")
    cases = [
        (survival, "rows", {"rows": 10_000, "draws": 200}),
        (survival, "rows", {"rows": 100_000, "draws": 25}),
        (survival, "units", {"rows": 10_000, "units": 2, "draws": 25, **_FIXED_WORK}),
        (survival, "draws", {"rows": 1000, "draws": 2000}),
        (network, "rows", {"rows": 5000, "draws": 15}),
        (network, "units", {"rows": 1000, "units": 20, "draws": 100}),
        (network, "draws", {"rows": 100, "draws": 500}),
    ]
    for case, axis, small in cases:
        if case.__name__ not in arguments.models:
            continue
        small["rows"] = max(small["rows"] // arguments.shrink, 100)
        large = small | {axis: 10 * small[axis]}
        before, after = (_in_new_process(case, size, arguments.repeats) for size in (small, large))
        label = f"{case.__name__}, {small[axis]:,} to {large[axis]:,} {axis}"
        for kind, unit, a, b in zip(("time", "memory"), ("s", "MB"), before, after, strict=True):
            detail = f"{a:.2f} {unit}, {b:.2f} {unit}"
            against_target(f"{label}: {kind}", b / a, most=_MOST_GROWTH, detail=detail)


def memory(arguments):
    rows = 1_000_000 // arguments.shrink
    print(f"\nPeak memory beyond X of a survival fit on {rows:,} x 31: multiples of X")
    # The draws are a few megabytes at most, so the shortened run has the default's peak.
    seconds, megabytes = _in_new_process(survival, {"rows": rows, "draws": 50}, repeats=1)
    size = rows * 31 * 8 / 1e6
    detail = f"{megabytes:.0f} MB against {size:.0f} MB, in {seconds:.1f} s"
    against_target("4 chains of 50 draws", megabytes / size, most=3, detail=detail)


def _in_new_process(*arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, *arguments, **options).result()


def _cost(case, size, repeats):
    """Return a fit's CPU seconds and the megabytes that it adds to the peak."""
    pin(usable_cores()[-1:])
    tiny, options = case(100, draws=8, n_warmup=0)
    fit(tiny, **options)  # Leaves out imports.
    workload, options = case(**size)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    resident = _peak_megabytes()
    seconds, _ = timed(lambda: fit(workload, **options), time.process_time)
    megabytes = _peak_megabytes() - resident
    if seconds < 2 and repeats > 1:
        seconds = min(seconds, best_time(lambda: fit(workload, **options), repeats - 1)[0])
    return seconds, max(megabytes, 1.0)


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def main():
    studies = {study.__name__: study for study in (cores, growth, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    models = ["survival", "network"]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows, for a trial")
    arguments = parser.parse_args()
    pin(usable_cores()[-2:])
    print(f"{len(usable_cores())} cores of {processor()}")
    for name in arguments.studies:
        studies[name](arguments)


if __name__ == "__main__":
    main()
