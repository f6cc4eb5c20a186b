"""Effective samples per second, against the fastest general sampler of each posterior."""

from importlib.metadata import version

import numpy as np

from bench.peers import comparison, stan
from bench.performance import results
from bench.performance.results import figure, median

CASES = {
    "C1": ("Cox, 600 rows",),
    "C2": ("Cox, 9,105 rows",),
    "S1": ("Smooth baseline, 600 rows",),
    "S2": ("Smooth baseline, 9,105 rows",),
    "S3": ("Relevance (ARD) prior",),
    "S4": ("Two hidden units",),
    "T1": ("Five smooth effects",),
    "T2": ("197 frailties",),
    "I1-bcdeter": ("Interval censoring, 95 rows",),
    "I1-visits": ("Interval censoring, 1,000 rows",),
    "M1": ("Binary, crossed groups",),
    "M2": ("Counts, nested groups",),
    "M3": ("Binary, small groups",),
    "M4": ("Binary, correlated slopes",),
}
HEADER = "Model", "Seconds", "ESS/s", "Fastest peer's", "Times as fast (range)"
PEER_NAMES = {"cmdstan": "Stan", "numpyro": "NumPyro", "nutpie": "nutpie"}


def measure(name, plan):
    n_draws = comparison.N_DRAWS // (4 if plan.is_quick else 1)
    record = comparison.compare(name, plan.data, plan.seeds, n_draws)
    peer = record["peer"]
    release = stan.version() if peer == "cmdstan" else version(peer)
    return record | {"versions": {PEER_NAMES[peer]: release}}


def rates(record):
    return [np.divide(record[who]["ess"], record[who]["seconds"]) for who in ("ours", "theirs")]


def ratio(record):
    return results.ratio(*rates(record))


def diverged(record):
    return bool(np.median(record["theirs"]["divergences"]))


def cells(record):
    ours, theirs = rates(record)
    extremes = f"{figure(ours.min() / theirs.max())}\N{EN DASH}{figure(ours.max() / theirs.min())}"
    mark = "\N{DAGGER}" * diverged(record)
    return [
        median(record["ours"]["seconds"]),
        median(ours),
        f"{median(theirs)}, {PEER_NAMES[record['peer']]}{mark}",
        record["objection"] or f"**{figure(ratio(record))}** ({extremes})",
    ]
