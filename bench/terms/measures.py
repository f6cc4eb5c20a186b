"""The comparisons. Each prints its figures, and returns whether they meet their targets."""

import shutil
from importlib.util import find_spec

import numpy as np

from bench.mixing import bulk_ess, per_quantity
from bench.terms import runs
from bench.terms.density import CHOICES, Settings
from bench.terms.workloads import LINEAR, Workload, load, quantity_names, simulated_causes
from bench.timing import against_target

# The fastest settings of those tried; `--search` looks for better.
PEERS = {
    "T1": {"numpyro": Settings("partial", "whitened", "lookup", 200, 0.8)},
    "T2": {
        "numpyro": Settings("partial", "diagonal", "lookup", 200, 0.8),
        "nutpie": Settings("partial", "diagonal", "lookup", 200, 0.8),
    },
    "I1-bcdeter": {"numpyro": Settings("partial", "diagonal", "matrix", 200, 0.8)},
    "I1-visits": {"numpyro": Settings("partial", "whitened", "matrix", 200, 0.8)},
}
_LEAST_RATIO = {"T1": 10, "T2": 5, "I1-bcdeter": 5, "I1-visits": 5}
_N_DRAWS = 1000
_CAUSE_ROWS = 3000
# Short steps keep a reference run from diverging in the tails of the precisions.
_REFERENCE_ACCEPTANCE = 0.95


def speed(name, n_seeds):
    """Compare the least bulk ESS per second with the best peer's, taking turns seed by seed."""
    workload = load(name)
    samplers = {"leapnet": runs.leapnet(workload)}
    for peer, settings in _installed_peers(name).items():
        samplers[peer] = getattr(runs, peer)(workload, settings, _N_DRAWS)
    found = [[sample(seed) for sample in samplers.values()] for seed in range(n_seeds)]
    names = _names(workload)
    own, *peers = (
        _describe(f"{name} {sampler}", each, names)
        for sampler, each in zip(samplers, zip(*found, strict=True), strict=True)
    )
    best = max(peers, key=lambda rates: np.median(rates[:, 0]))
    is_met = _ratio(f"{name}: ESS/s over the best peer's", own, best, least=_LEAST_RATIO[name])
    if name == "T1":
        costs = [run.n_gradients / bulk_ess(run.draws).min() for run, *_ in found]
        is_met &= against_target("T1: gradients per effective sample", np.median(costs), most=15)
    return is_met


def search(name, n_seeds):
    """Change each peer's settings one at a time, and keep each change that makes it faster."""
    workload = load(name)
    names = _names(workload)

    def rate(peer, settings):
        sample = getattr(runs, peer)(workload, settings, _N_DRAWS)
        label = f"{name} {peer} {' '.join(map(str, settings))}"
        return np.median(_describe(label, list(map(sample, range(n_seeds))), names)[:, 0])

    for peer, best in _installed_peers(name).items():
        rates = {}
        for field, values in CHOICES.items():
            if (peer, field) == ("nutpie", "acceptance"):  # It runs at its own default.
                continue
            for settings in (best._replace(**{field: value}) for value in values):
                if settings not in rates:
                    rates[settings] = rate(peer, settings)
            best = max(rates, key=rates.get)
        print(f"{name}: the best for {peer} is {best}")
    return True


def agreement(name, n_draws):
    """Compare the means and sds of two long runs, over every weight and log precision."""
    workload = load(name)
    settings = PEERS[name]["numpyro"]._replace(n_warmup=500, acceptance=_REFERENCE_ACCEPTANCE)
    own = runs.leapnet(workload, n_draws=2 * n_draws)(0)
    peer = runs.numpyro(workload, settings, n_draws)(0)
    names = _names(workload)
    _describe(f"{name} leapnet", [own], names)
    _describe(f"{name} numpyro", [peer], names)
    sd, checks = peer.draws.std(axis=(0, 1)), []
    for method, moment, words in [("mean", np.mean, "in sds"), ("sd", np.std, "relative")]:
        ours, theirs = (moment(run.draws, axis=(0, 1)) for run in (own, peer))
        error = np.hypot(*(per_quantity("mcse", run.draws, method=method) for run in (own, peer)))
        gap = np.abs(ours - theirs)
        k, surest = np.argmax(gap / sd), np.argmax(gap / error)
        detail = (
            f"{names[k]}: {ours[k]:.4g} against {theirs[k]:.4g}; most Monte Carlo errors: "
            f"{gap[surest] / error[surest]:.1f}, {names[surest]}"
        )
        label = f"{name}: largest difference of {method}s, {words}"
        checks.append(against_target(label, gap[k] / sd[k], most=0.1, style=".3f", detail=detail))
    return all(checks)


def mgcv(n_seeds):
    """Compare the time of T1's whole fit with that of mgcv's point fit."""
    if shutil.which("Rscript") is None:
        print("mgcv is left out: Rscript is not installed.")
        return True
    own, theirs = _seconds(load("T1"), n_seeds), runs.mgcv_seconds(n_seeds)
    print(f"T1: leapnet {np.median(own[:, 0]):.2f} CPU s, mgcv {np.median(theirs[:, 0]):.2f}")
    return _ratio("T1: time over mgcv's", own, theirs, most=1)


def causes(n_seeds):
    """Compare the time of three causes with that of the first alone, on the same rows."""
    table, outcome, checks = simulated_causes(_CAUSE_ROWS), {"time": "time", "event": "cause"}, []
    for label, formula in {"linear": LINEAR, "smooth": LINEAR.replace("x0", "s(x0)")}.items():
        one, three = (
            _seconds(Workload(formula, table, outcome | events), n_seeds)
            for events in ({"event_value": 1}, {"causes": [1, 2, 3]})
        )
        print(f"One cause {np.median(one[:, 0]):.2f} CPU s, three {np.median(three[:, 0]):.2f}")
        checks.append(_ratio(f"Three causes' time over one's, {label}", three, one, most=4))
    return all(checks)


def _installed_peers(name):
    peers = dict(PEERS[name])
    if "nutpie" in peers and not (find_spec("nutpie") and find_spec("pymc")):
        print(f"{name}: nutpie is left out, since it or PyMC is not installed.")
        del peers["nutpie"]
    return peers


def _names(workload):
    return quantity_names(workload.fit(0, method="map"))


def _seconds(workload, n_seeds):
    sample = runs.leapnet(workload)
    return np.array([sample(seed).seconds for seed in range(n_seeds)])


def _describe(label, found, names):
    """Print the medians of some runs, and return each one's ESS per CPU and wall second."""
    ess = np.array([bulk_ess(run.draws) for run in found])
    least, seconds = ess.min(axis=1), np.array([run.seconds for run in found])
    rates, (cpu, wall) = least[:, None] / seconds, np.median(seconds, axis=0)
    cost = np.median([run.n_gradients for run in found] / least)
    rhat = max(per_quantity("rhat", run.draws).max() for run in found)
    print(
        f"{label:20} {np.median(rates[:, 0]):7,.0f} ESS/CPU s; {cpu:.2f} CPU s, {wall:.2f} wall; "
        f"ESS {np.median(least):,.0f} ({names[np.median(ess, axis=0).argmin()]}); "
        f"{cost:.1f} gradients each; R-hat {rhat:.3f}; "
        f"{sum(run.n_divergences for run in found)} divergent",
        flush=True,
    )
    return rates


def _ratio(label, top, bottom, **target):
    """Judge the ratio of the medians of (runs, 2) figures by CPU time, and show the wall's too."""
    cpu, wall = np.median(top, axis=0) / np.median(bottom, axis=0)
    low, high = top[:, 0].min() / bottom[:, 0].max(), top[:, 0].max() / bottom[:, 0].min()
    detail = f"{low:.2f} to {high:.2f}; by wall time {wall:.2f}"
    return against_target(label, cpu, **target, detail=detail)
