"""The CPU time of whole fits of survival formulas: against mgcv, and three causes against one."""

import argparse
import shutil
import subprocess
import sys

import numpy as np

from bench import workloads
from bench.peers.samplers import leapnet
from bench.timing import against_target, processor, use_one_core
from bench.workloads import CLINICAL, LINEAR, T1_FORMULA, FormulaWorkload

_CAUSE_ROWS = 3000
_MGCV = """
suppressMessages(library(mgcv))
rows <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
model <- as.formula(paste("time ~", commandArgs(TRUE)[2]))
for (i in 0:as.integer(commandArgs(TRUE)[3])) {
  spent <- system.time(gam(model, family = cox.ph, data = rows, weights = event, method = "REML"))
  if (i > 0) cat(spent[["user.self"]] + spent[["sys.self"]], "\n")
}
"""


def mgcv(n_seeds):
    """Compare T1's whole fit with mgcv's point fit, after one call of that to warm up."""
    if shutil.which("Rscript") is None:
        print("mgcv is left out: Rscript is not installed.")
        return True
    command = ["Rscript", "-", CLINICAL / "rotterdam.csv", T1_FORMULA, str(n_seeds)]
    output = subprocess.run(command, input=_MGCV, stdout=subprocess.PIPE, text=True, check=True)
    own, theirs = _seconds(workloads.load("T1"), n_seeds), np.array(output.stdout.split(), float)
    return _ratio("T1: time over mgcv's", own, theirs, most=1)


def causes(n_seeds):
    """Compare three causes with the first alone, on the same rows."""
    table, checks = workloads.simulated_causes(_CAUSE_ROWS), []
    outcome = {"time": "time", "event": "cause"}
    for label, formula in {"linear": LINEAR, "smooth": LINEAR.replace("x0", "s(x0)")}.items():
        one, three = (
            _seconds(FormulaWorkload(formula, table, outcome | events), n_seeds)
            for events in ({"event_value": 1}, {"causes": [1, 2, 3]})
        )
        checks.append(_ratio(f"Three causes' time over one's, {label}", three, one, most=4))
    return all(checks)


def _seconds(workload, n_seeds):
    workloads.fit(workload, n_warmup=2, n_draws=8)  # Leaves out imports.
    return np.array([leapnet(workload, seed).seconds for seed in range(n_seeds)])


def _ratio(label, top, bottom, most):
    a, b = np.median(top), np.median(bottom)
    low, high = top.min() / bottom.max(), top.max() / bottom.min()
    detail = f"{low:.2f} to {high:.2f}; {a:.2f} s against {b:.2f}"
    return against_target(label, a / b, most=most, detail=detail)


def main():
    parts = {"mgcv": mgcv, "causes": causes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    use_one_core()
    print(f"One core of {processor()}", flush=True)
    checks = [parts[name](options.seeds) for name in options.only]
    if not all(checks):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
