"""Mixed models on the defaults: time against lme4, mixing, and cost on a million rows.

    python -m bench.mixed DATA {workloads,suite,large,samplers} [NAME ...]

DATA holds the folders ``mixed`` and ``mixedbench``. Times are CPU seconds on one core.
"""

import argparse
import json
import subprocess
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.timing import against_target, timed, use_one_core
from leapnet import Regression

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
cpu_timed = partial(timed, clock=time.process_time)


def fitted(formula, family, table, seed=0, **options):
    """Return the seconds, the model, its summary's table and the warnings."""
    model = Regression(formula, family=family, random_state=seed, n_threads=1, **options)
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


def workloads(data, names):
    for name in names or WORKLOADS:
        path, *problem = workload(data, name)
        runs = sorted((fitted(*problem, seed) for seed in range(3)), key=lambda run: run[0])
        peer, most = lme4_seconds(path, *problem[:2]), 0.25 if name == "M1" else 1.0
        detail = f"lme4 {peer:.2f} s; {described(*runs[1])[1]}"
        against_target(f"{name}: time over lme4's", runs[1][0] / peer, most=most, detail=detail)


def suite(data, names):
    folder, results = data / "mixedbench", []
    for problem in json.loads((folder / "problems.json").read_text()):
        if names and not any(name in problem["name"] for name in names):
            continue
        table = pd.read_csv(folder / f"{problem['name']}.csv.gz")
        run = fitted(problem["formula"], problem["family"], table)
        is_met, line = described(*run)
        results.append((is_met, run[0]))
        print(
            f"{problem['name']:32}{problem['family']:9}{line}{'' if is_met else '  MISSED'}",
            flush=True,
        )
    against_target("Problems that meet the bar", sum(r[0] for r in results), least=82, style="d")
    against_target("Median seconds", np.median([r[1] for r in results]), most=0.3)


def large(_, methods):
    for method in methods or ("laplace", "mcmc"):
        for n_rows in 100_000, 1_000_000:
            rng = np.random.default_rng(0)
            table = pd.DataFrame(rng.standard_normal((n_rows, 4)), columns=list("abcd"))
            table["g"] = rng.integers(n_rows // 10, size=n_rows)
            predictor = table.a / 2 + rng.standard_normal(n_rows // 10)[table.g]
            table["y"] = 1 * (rng.logistic(size=n_rows) < predictor)
            tracemalloc.start()
            seconds, _, summary, _ = fitted(
                "y ~ a + b + c + d + (1 | g)", "binomial", table, method=method
            )
            share = tracemalloc.get_traced_memory()[1] / table.memory_usage().sum()
            tracemalloc.stop()
            detail = f"{seconds:.1f} s; a {summary.coef['a']:.3f}, sd {summary.coef['sd(g)']:.3f}"
            label = f"{method}, {n_rows:,} rows: memory over the table's"
            against_target(label, share, most=4, detail=detail)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workloads, suite, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    use_one_core()
    parts[arguments.part](arguments.data, arguments.names)
