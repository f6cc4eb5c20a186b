"""Mixed models on the defaults: time against lme4, mixing, and cost on a million rows.

    python -m bench.mixed DATA {workloads,suite,large,samplers} [NAME ...]

DATA holds the folders ``mixed`` and ``mixedbench``. Times are CPU seconds on one core.
``workloads`` needs R with lme4, and ``samplers`` NumPyro.
"""

import argparse
import json
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from bench.timing import against_target, best_time, timed, use_one_core
from leapnet import Regression
from leapnet._results.diagnostics import diagnose

WORKLOADS = {
    "M1": ("verbagg", "binomial", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"),
    "M2": (
        "grouseticks",
        "poisson",
        "TICKS ~ C(YEAR) + cHEIGHT + (1 | LOCATION) + (1 | BROOD) + (1 | INDEX)",
    ),
    "M3": ("toenail", "binomial", "outcome ~ treatment * time + (1 | patientID)"),
    "M4": (
        "contraception",
        "binomial",
        "use ~ age + I(age^2) + urban + livch + (1 + urban | district)",
    ),
    "M5": ("insteval", "gaussian", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
}
PEER_TARGETS = {"M1": 50, "M2": 50, "M3": 20, "M4": 20}
PEER_FORMS = [(form, "diagonal", 0.8) for form in ("centred", "non-centred", "partial")]
PEER_DRAWS, PILOT_SECONDS = 3000, 8
cpu_timed = partial(timed, clock=time.process_time)


def fitted(formula, family, table, seed=0, **options):
    """Return the seconds, the model, its summary's table and the warnings."""
    model = Regression(
        formula, family=family, random_state=seed, n_threads=1, progress=False, **options
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, _ = cpu_timed(lambda: model.fit(table))
    return seconds, model, model.summary().to_frame(), caught


def described(seconds, model, summary, caught):
    """Return whether a fit meets the bar, and a line about it."""
    posterior = model.posterior_
    ess, r_hat = summary.ess_bulk.min(), summary.r_hat.max()
    divergences = int(posterior.draws.statistics["diverging"].sum())
    line = (
        f"{seconds:6.2f} s, {posterior.draws.values.shape[1]:5} draws, ESS {ess:5.0f}, "
        f"R-hat {r_hat:.3f}, {posterior.n_gradients / ess:5.1f} passes per ESS, "
        f"{divergences} divergences, {len(caught)} warnings"
    )
    return ess >= 400 and r_hat < 1.01 and not divergences, line


def workload(data, name):
    file, family, formula = WORKLOADS[name]
    path = next((data / "mixed").glob(f"{file}.csv*"))
    return path, formula, family, pd.read_csv(path)


def lme4_seconds(path, formula, family):
    formula = formula.replace("C(", "factor(")
    call = f"glmer({formula}, d, {family})"
    call = f"lmer({formula}, d, REML=FALSE)" if family == "gaussian" else call
    script = (
        f"suppressMessages(library(lme4)); d <- read.csv('{path}', stringsAsFactors=TRUE);"
        f"cat(sum(system.time(suppressWarnings({call}))[1:2]))"
    )
    return float(subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout)


def glmm_seconds(formula, family, table):
    """Word the time of PyPI's glmm, which gives a point estimate, if it is installed."""
    if not find_spec("glmm"):
        return ""
    import glmm

    target = formula.split()[0]
    if family == "binomial":
        table = table.assign(**{target: pd.factorize(table[target], sort=True)[0]})
    formula = formula.replace("C(YEAR)", "year").replace("I(age^2)", "square")
    table = table.assign(
        year=table["YEAR"].astype(str) if "YEAR" in table else "", square=table.get("age", 0) ** 2
    )
    return f"glmm {best_time(lambda: glmm.fit(table, formula, family), 2)[0]:.2f} s; "


def workloads(data, names):
    for name in names or WORKLOADS:
        path, *problem = workload(data, name)
        runs = sorted((fitted(*problem, seed) for seed in range(3)), key=lambda run: run[0])
        peer, most = lme4_seconds(path, *problem[:2]), 0.25 if name == "M1" else 1.0
        detail = f"lme4 {peer:.2f} s; {glmm_seconds(*problem)}{described(*runs[1])[1]}"
        against_target(f"{name}: time over lme4's", runs[1][0] / peer, most=most, detail=detail)


def samplers(data, names):
    """Time NumPyro in the form that a pilot finds best, and compare its posterior with ours."""
    from bench.peers.mixed import Mixed
    from bench.peers.samplers import Peer, Settings

    for name in names or PEER_TARGETS:
        name, *chosen = name.split(":")  # as in M3:partial:diagonal:0.9, which skips the pilots
        problem = workload(data, name)[1:]
        runs = [fitted(*problem, seed) for seed in range(5)]
        ours = np.median([summary.ess_bulk.min() / seconds for seconds, _, summary, _ in runs])
        model, rates = Mixed(runs[0][1]), {}
        for form, metric, acceptance in [chosen] if chosen else PEER_FORMS:
            settings = Settings("numpyro", form, metric, acceptance=float(acceptance))
            peer = Peer(model, settings, PEER_DRAWS)
            rates[peer] = (
                0 if chosen else ess_per_second(peer.run(peer.chains(0, PILOT_SECONDS, 1)))
            )
        peer = max(rates, key=rates.get)
        run = peer.run(peer.chains(1))
        rate = ess_per_second(run)
        detail = f"{ours:.0f} against {rate:.1f} by {peer.settings}, in {run.seconds:.0f} s"
        against_target(
            f"{name}: ESS/s over NumPyro's", ours / rate, least=PEER_TARGETS[name], detail=detail
        )
        summary, ess = fitted(*problem, n_draws=5000)[2], diagnose(run.draws).ess_bulk
        gap = (summary.coef - run.draws.mean(axis=(0, 1))) / summary.sd
        errors = (gap / np.sqrt(1 / ess + 1 / summary.ess_bulk)).abs().max()
        ratios = summary.sd / run.draws.std(axis=(0, 1))
        print(
            f"    means within {gap.abs().max():.3f} sds and {errors:.1f} Monte Carlo errors; "
            f"sds {ratios.min():.2f} to {ratios.max():.2f} of NumPyro's, whose ESS is "
            f"{ess.min():.0f} with {run.n_divergences} divergences"
        )


def ess_per_second(run):
    return np.nan_to_num(diagnose(run.draws).ess_bulk.min()) / run.seconds


def against_stored(summary, peer):
    """Word the largest gap from the stored coefficients, and count the sds outside our intervals.

    A stored sd under a hundredth of its interval's top is a singular fit, and is not counted.
    """
    if not peer:
        return ""
    coef = pd.Series(peer["coef"], dtype=float)
    gap = ((summary.coef - coef) / summary.sd)[coef.index].abs().max()
    stored = {f"sd({group})": sds[0] for group, sds in peer["sd"].items()}
    rows = summary.loc[list(stored)].assign(peer=stored.values()).query("peer > upper / 100")
    n_outside = (~rows.peer.between(rows.lower, rows.upper)).sum()
    return f"; gap {np.nan_to_num(gap):.2f} sds, {n_outside} sds outside"


def suite(data, names):
    folder, results = data / "mixedbench", []
    for problem in json.loads((folder / "problems.json").read_text()):
        if names and not any(name in problem["name"] for name in names):
            continue
        table = pd.read_csv(folder / f"{problem['name']}.csv.gz")
        run = fitted(problem["formula"], problem["family"], table)
        is_met, line = described(*run)
        results.append((is_met, run[0]))
        line += against_stored(run[2], problem.get("peer") or {}) + "  MISSED" * (not is_met)
        print(f"{problem['name']:34}{problem['family']:9}{line}", flush=True)
    against_target("Problems that meet the bar", sum(r[0] for r in results), least=82, style="d")
    against_target("Median seconds", np.median([r[1] for r in results]), most=0.3)


def large(_, ways):
    """Count all that is allocated, of which the draws of the groups' effects are the most."""
    for way in ways or ("laplace", "mcmc", "checkpoint"):
        for n_rows in 100_000, 1_000_000:
            rng = np.random.default_rng(0)
            table = pd.DataFrame(rng.standard_normal((n_rows, 4)), columns=list("abcd"))
            table["g"] = rng.integers(n_rows // 10, size=n_rows)
            predictor = table.a / 2 + rng.standard_normal(n_rows // 10)[table.g]
            table["y"] = 1 * (rng.logistic(size=n_rows) < predictor)
            tracemalloc.start()
            with tempfile.TemporaryDirectory() as folder:
                options = {"checkpoint": folder} if way == "checkpoint" else {"method": way}
                run = fitted("y ~ a + b + c + d + (1 | g)", "binomial", table, **options)
            share = tracemalloc.get_traced_memory()[1] / table.memory_usage().sum()
            tracemalloc.stop()
            coef = run[2].coef
            detail = f"{run[0]:.1f} s" if way == "laplace" else described(*run)[1]
            detail += f"; a {coef['a']:.3f}, sd {coef['sd(g)']:.3f}"
            label = f"{way}, {n_rows:,} rows: memory over the table's"
            against_target(label, share, most=4, detail=detail)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workloads, suite, large, samplers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    use_one_core()
    parts[arguments.part](arguments.data, arguments.names)
