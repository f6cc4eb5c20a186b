"""Measure the survival samplers under ARD (S3), with two units (S4), and on wide data.

    python -m bench.survival_samplers

Gradients include set-up and warm-up. Seconds are CPU seconds of a whole fit on one thread. Each
wide case runs in a new process, whose peak memory covers the fit, its summary and 200 new curves.
"""

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from bench import workloads
from leapnet import SurvivalNetwork, survival_target
from leapnet._results.diagnostics import diagnose

WIDE_ROWS, WIDE_INPUTS = 200, (200, 20_000)


def timed(call, *arguments):
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def efficiency(name, seed):
    """Return the gradients for each of the smallest ESS, and that ESS per second."""
    workload = workloads.load(name)
    fitted, seconds = timed(workloads.fit, workload, seed)
    ess = diagnose(workload.quantities(fitted)).ess_bulk.min()
    return fitted.posterior_.n_gradients / ess, ess / seconds


def wide_case(n_inputs, formula):
    """Return the seconds of a default fit, a summary and predictions, the ESS, and the peak GB."""
    warnings.simplefilter("ignore", UserWarning)  # of aliased inputs, and of the prior's width
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * WIDE_ROWS, n_inputs))
    times = rng.exponential(size=WIDE_ROWS) * np.exp(-X[:WIDE_ROWS, :10].sum(axis=1) / 3)
    y = survival_target(np.minimum(times, 2), times < 2)
    network = SurvivalNetwork(formula=formula, random_state=0, n_threads=1, progress=False)
    seconds = [
        timed(network.fit, X[:WIDE_ROWS], y)[1],
        timed(network.summary)[1],
        timed(network.predict_survival, X[WIDE_ROWS:], [0.5, 1])[1],
    ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        *seconds,
        network.convergence_.ess_bulk,
        peak / (1e9 if sys.platform == "darwin" else 1e6),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    for name in ("S3", "S4") if seeds else ():
        gradients, speed = np.transpose([efficiency(name, seed) for seed in seeds])
        print(
            f"{name}: {np.median(gradients):.1f} gradients per ESS ({gradients.min():.1f} to "
            f"{gradients.max():.1f}), {np.median(speed):,.0f} ESS/s"
        )
    for formula in (None, "ridge(.)"):
        fits = []
        for n_inputs in WIDE_INPUTS:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                fit, summary, curves, ess, peak = pool.submit(wide_case, n_inputs, formula).result()
            fits.append(fit)
            print(
                f"{WIDE_ROWS} by {n_inputs:,}, formula={formula}: fit {fit:.1f} s "
                f"({fit / fits[0]:.1f} times), ESS {ess:,.0f}, summary {summary:.1f} s, "
                f"curves {curves:.1f} s, {peak:.2f} GB"
            )


if __name__ == "__main__":
    main()
