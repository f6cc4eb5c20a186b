"""What long runs cost: memory and time with a checkpoint folder, and the wait after Ctrl-C.

Run as ``python -m bench.long_runs {memory,overhead,interrupt}``. All three use the survival model
on the bundled SUPPORT data; ``interrupt`` also uses a network on simulated data.
"""

import argparse
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from bench.timing import against_target, timed
from leapnet import NetworkRegressor, SurvivalNetwork
from leapnet._mcmc.sweep import Sweep
from leapnet.datasets import load_support
from leapnet.samplers import HMC

N_CHAINS = 4


def fit_support(n_patients=600, **options):
    support = load_support(n_patients)
    model = SurvivalNetwork(intervals=30, n_chains=N_CHAINS, random_state=0, progress=False)
    return model.set_params(**options).fit(support.data, support.target)


def draws_size(**options):
    return fit_support(**options).posterior_.draws.values.nbytes


def peak_memory(n_draws, parent):
    """Return the peak resident bytes of a fit in this process, and the bytes of its draws."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        size = draws_size(n_draws=n_draws // N_CHAINS, checkpoint=folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024), size


def memory(arguments):
    """Compare the peak resident memory of two fits, diagnostics included, in fresh processes."""
    results = []
    for n_draws in (arguments.draws // 10, arguments.draws):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak, size = pool.submit(peak_memory, n_draws, arguments.folder).result()
        print(f"{n_draws:>10,} draws: {size / 1e6:7.1f} MB of draws, peak {peak / 1e6:6.1f} MB")
        results.append((peak, size))
    grown, added = np.subtract(results[1], results[0])
    against_target("Memory growth over added draws", grown / added, most=0.1, style=".1%")


def overhead(arguments):
    """Time pairs of equal runs with and without a checkpoint, in alternating order."""
    run, n_trial = partial(draws_size, n_patients=arguments.patients), 20_000
    run(n_draws=1000)  # Leaves out imports.
    n_draws = round(n_trial * arguments.seconds / timed(partial(run, n_draws=n_trial))[0])
    costs = []
    for pair in range(arguments.repeats):
        seconds = {}
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            runs = [("in memory", None), ("checkpointed", folder)]
            for name, checkpoint in runs[:: -1 if pair % 2 else 1]:
                cpu = time.process_time()
                took, size = timed(partial(run, n_draws=n_draws, checkpoint=checkpoint))
                cpu = time.process_time() - cpu
                print(f"{name:13}{took:6.1f} s, {cpu:6.1f} s of CPU, {size / 1e6:,.0f} MB of draws")
                seconds[name] = took
        costs.append(seconds["checkpointed"] / seconds["in memory"] - 1)
    spread = f"{min(costs):.1%} to {max(costs):.1%}"
    against_target("Cost, median of pairs", np.median(costs), most=0.05, style=".1%", detail=spread)


def wait_after_ctrl_c(fit):
    """Send SIGINT two seconds into a fit's sweeps, and return the seconds until it has ended."""
    sent, rounds = [], Sweep._rounds

    def send():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    def rounds_with_timer(self, *arguments, **options):
        timer = threading.Timer(2.0, send)
        timer.start()
        try:
            yield from rounds(self, *arguments, **options)
        finally:
            timer.cancel()

    Sweep._rounds = rounds_with_timer
    try:
        fit()
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    finally:
        Sweep._rounds = rounds
    raise RuntimeError("The fit ended before the interrupt.")


def interrupt(arguments):
    """Measure the wait after Ctrl-C, with many draws and inside one long trajectory."""
    X = np.random.default_rng(0).normal(size=(arguments.rows, 10))
    sampler = HMC(n_steps=100_000, step_size=1e-6)
    network = NetworkRegressor(n_hidden=50, sampler=sampler, n_warmup=0, progress=False)
    cases = {
        "survival, 600 rows": lambda: fit_support(n_draws=10**6),
        f"one trajectory on {arguments.rows:,} rows": lambda: network.fit(X, np.sin(X[:, 0])),
    }
    for name, fit in cases.items():
        against_target(f"Seconds after Ctrl-C, {name}", wait_after_ctrl_c(fit), most=1, style=".3f")


def main():
    studies = {study.__name__: study for study in (memory, overhead, interrupt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--draws", type=int, default=10**6, help="memory: draws over all chains")
    parser.add_argument("--seconds", type=float, default=60, help="overhead: length of a run")
    parser.add_argument("--patients", type=int, default=600, help="overhead: up to 9105")
    parser.add_argument("--repeats", type=int, default=3, help="overhead: pairs of runs")
    parser.add_argument("--rows", type=int, default=10**6, help="interrupt: rows of the network")
    parser.add_argument("--folder", help="where to put checkpoints; use a real disk")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
