"""The time of the whole posterior, against that of other packages' point estimates."""

import subprocess
import tempfile
from importlib.metadata import version

import numpy as np
import pandas as pd

from bench import workloads
from bench.performance import results, samplers
from bench.performance.results import figure, median
from leapnet.datasets import load_support

# The label, the workload and R's package.
CASES = {
    "C2-coxph": (*samplers.CASES["C2"], "C2", "survival"),
    "T1-mgcv": (*samplers.CASES["T1"], "T1", "mgcv"),
    **{f"{name}-lme4": (*samplers.CASES[name], name, "lme4") for name in ("M1", "M2", "M3", "M4")},
    "M5-lme4": ("Gaussian, 73,421 rows", "M5", "lme4"),
}
HEADER = "Model", "leapnet", "R", "R over leapnet", "Python"
_SCRIPT = """
suppressMessages(library({package}))
rows <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
cat(format(packageVersion("{package}")), "")
for (i in 1:{repeats}) cat(sum(system.time(suppressWarnings({call}))[1:2]), "")
"""


def measure(name, plan):
    _, key, package = CASES[name]
    workload = workloads.load(key, plan.data)
    if package == "survival":
        table = load_support(as_frame=True).frame.astype(float)
        call, others = "coxph(Surv(time, event) ~ ., rows)", _cox_peers(workload, table)
    elif package == "mgcv":
        table, others = workload.X, {}
        call = f"gam(time ~ {workload.formula}, cox.ph, rows, weights = event, method = 'REML')"
    else:
        if plan.is_quick:
            workload = workloads.MixedWorkload(workload.formula, workload.family, workload.X[:4000])
        table, formula, others = (
            workload.X,
            workload.formula.replace("C(", "factor("),
            _glmm(workload),
        )
        call = f"glmer({formula}, rows, {workload.family})"
        call = f"lmer({formula}, rows, REML = FALSE)" if workload.family == "gaussian" else call
    release, *theirs = _in_r(package, call, table, len(plan.seeds))
    workloads.fit(workload, n_warmup=2, n_draws=8)  # Leaves out imports.
    return {
        "ours": plan.seconds(lambda seed: workloads.fit(workload, seed)),
        "theirs": list(map(float, theirs)),
        "peer": "coxph" if package == "survival" else package,
        "python": {peer: plan.seconds(work) for peer, work in others.items()},
        "versions": {package: release} | {peer: version(peer) for peer in others},
    }


def _in_r(package, call, table, repeats):
    """Return the package's version, then the CPU seconds of each call."""
    script = _SCRIPT.format(package=package, call=call, repeats=repeats)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        command = ["Rscript", "-", file.name]
        done = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.split()


def _cox_peers(workload, table):
    from lifelines import CoxPHFitter
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    return {
        "lifelines": lambda _: CoxPHFitter().fit(table, "time", "event"),
        "scikit-survival": lambda _: CoxPHSurvivalAnalysis().fit(workload.X, workload.y),
    }


def _glmm(workload):
    """PyPI's glmm takes only plain columns, and a binary target as numbers."""
    import glmm

    table, target = workload.X.copy(), workload.formula.split()[0]
    if workload.family == "binomial":
        table[target] = pd.factorize(table[target], sort=True)[0]
    if "C(YEAR)" in workload.formula:
        table["year"] = table["YEAR"].astype(str)
    if "I(age^2)" in workload.formula:
        table["square"] = table["age"] ** 2
    formula = workload.formula.replace("C(YEAR)", "year").replace("I(age^2)", "square")
    return {"glmm": lambda _: glmm.fit(table, formula, workload.family)}


def ratio(record):
    return results.ratio(record["theirs"], record["ours"])


def cells(record):
    others = sorted((np.median(seconds), peer) for peer, seconds in record["python"].items())
    return [
        median(record["ours"]),
        f"{median(record['theirs'])}, {record['peer']}",
        f"**{figure(ratio(record))}**",
        "; ".join(f"{figure(seconds)}, {peer}" for seconds, peer in others),
    ]
