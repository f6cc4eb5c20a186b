"""Time the fits without a Markov chain against Cox regression in lifelines and scikit-survival.

    python -m bench.cox_speed

Each time is the best of several whole fits to all of SUPPORT on one thread, input checks
included; the Laplace and variational fits also make their 4,000 draws.
"""

import argparse

import numpy as np
from lifelines import CoxPHFitter
from sksurv.linear_model import CoxPHSurvivalAnalysis

from bench.timing import against_target, best_time, use_one_core
from leapnet import SurvivalNetwork
from leapnet.datasets import load_support

PEERS = ("lifelines", "scikit-survival")
TARGETS = {"ml (Cox)": 20, "laplace": 5, "variational": 5}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    support = load_support(as_frame=True)
    X, y = support.data.to_numpy(), support.target

    def ours(**options):
        return lambda: SurvivalNetwork(n_threads=1, random_state=0, **options).fit(X, y)

    fits = {
        "lifelines": lambda: CoxPHFitter().fit(support.frame, "time", "event"),
        "scikit-survival": lambda: CoxPHSurvivalAnalysis().fit(X, y),
        "ml (Cox)": ours(method="ml", intervals="observed"),
        "laplace": ours(method="laplace"),
        "variational": ours(method="variational"),
        "variational, block": ours(method="variational", covariance="block"),
    }
    use_one_core()
    results = {name: best_time(fit, repeats) for name, fit in fits.items()}
    faster_peer = min(results[name][0] for name in PEERS)
    print(f"{'fit':20}{'CPU ms':>10}{'speed over the faster peer':>30}")
    for name, (seconds, _) in results.items():
        print(f"{name:20}{1000 * seconds:10.1f}{faster_peer / seconds:30.1f}")
    gap = np.abs(results["ml (Cox)"][1].coef_ - results["scikit-survival"][1].coef_).max()
    print(f"Largest difference from scikit-survival's coefficients: {gap:.1e}")
    for name, least in TARGETS.items():
        ratio = faster_peer / results[name][0]
        against_target(f"{name}, times the faster peer", ratio, least=least)


if __name__ == "__main__":
    main()
