"""What R's survival, lme4, MASS and ordinal say of each design's first study, where they are right.

The figures are stored, so R is needed only to compute them again.
"""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from bench.audit.designs import FAMILIES, SURVIVAL
from bench.audit.histories import GRAPHS, STATES

_FILE = Path(__file__).with_name("r_figures.json")
_ROW = "arm=treated"
# In R's standard errors, and as the log of a ratio of errors. A posterior is skewed, and shrunk.
_TOLERANCES = {"ml": (1e-3, 1e-3), "posterior": (0.5, 0.3)}
_SCRIPT = """
suppressMessages({library(survival); library(lme4); library(MASS); library(ordinal)})
for (line in readLines(commandArgs(TRUE))) {
  parts <- strsplit(line, "\t")[[1]]
  d <- read.csv(parts[1], stringsAsFactors = TRUE)
  for (name in intersect(c("g", "h"), names(d))) d[[name]] <- factor(d[[name]])
  fit <- suppressMessages(suppressWarnings(eval(parse(text = parts[2]))))
  estimates <- if (inherits(fit, "merMod")) fixef(fit) else coef(fit)
  cat(format(c(estimates["armtreated"], sqrt(vcov(fit)["armtreated", "armtreated"])), digits = 8))
  cat("\n")
}
"""
_CALLS = {  # without groups, and with them
    "gaussian": ("lm({})", "lmer({})"),
    "binomial": ("glm({}, family = binomial)", "glmer({}, family = binomial)"),
    "poisson": ("glm({}, family = poisson)", "glmer({}, family = poisson)"),
    "negative_binomial": ("glm.nb({})", None),
    "ordinal": ("clm({})", "clmm({})"),
}


def call_of(study):
    """Return R's call for a study's table ``d``, or None if it has none that is right."""
    design, table, formula = study.design, study.table, study.population.formula
    if design.gaps != "none" or design.term in ("smooth", "by", "tv", "wide"):
        return None
    inputs = " + ".join(name for name in study.probes if name not in ("g", "h", "site"))
    formula = formula.replace(".", inputs)
    if design.outcome in FAMILIES:
        call = _CALLS.get(design.outcome, [None] * 2)[design.groups != "none"]
        # With few groups it ignores the doubt about their sd, and with small ones it approximates.
        is_right = design.weights == "none" and design.groups in ("none", "few", "many", "crossed")
        left = "factor(y)" if design.outcome == "ordinal" else "y"
        return call.format(f"{left} ~ {formula}, data = d") if call and is_right else None
    if design.outcome not in SURVIVAL or design.outcome == "interval" or design.groups != "none":
        return None
    source, target, _ = GRAPHS[design.outcome][0]
    event = "event == 'True'" if "event" in table else f"to == '{STATES[target]}'"
    rows = f"d[d$from == '{STATES[source]}', ]" if "from" in table else "d"
    more = ", weights = w" * ("w" in table)
    if design.weights == "clusters":
        more += ", cluster = family"
    elif design.weights == "sampling" or design.outcome in ("recurrent", "recovery"):
        # Left to itself R takes matched rows as independent, and its errors are then too small.
        unit = "site" if design.strata == "pairs" else "id" if "id" in table else None
        more += f", cluster = {unit}" if unit else ", robust = TRUE"
    return f"coxph(Surv({'start, ' * ('start' in table)}stop, {event}) ~ {formula}, {rows}{more})"


def compute(studies):
    """Run R, and store its figures."""
    calls = {study: call for study in studies if (call := call_of(study))}
    with tempfile.TemporaryDirectory() as folder:
        for k, study in enumerate(calls):
            study.table.to_csv(Path(folder, f"{k}.csv"), index=False)
        lines = [f"{Path(folder, f'{k}.csv')}\t{call}\n" for k, call in enumerate(calls.values())]
        (path := Path(folder, "calls")).write_text("".join(lines))
        command = ["Rscript", "-", path]
        output = subprocess.run(
            command, input=_SCRIPT, stdout=subprocess.PIPE, text=True, check=True
        )
    figures = np.array(output.stdout.split(), float).reshape(-1, 2).tolist()
    entries = [
        f"{json.dumps(study.design.name)}: {json.dumps([call, _mark(study), *own])}"
        for (study, call), own in zip(calls.items(), figures, strict=True)
    ]
    _FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n")
    stored.cache_clear()


@cache
def stored():
    """Return by design: R's call, a mark of the table, the treatment's effect and its error."""
    return json.loads(_FILE.read_text())


def disagreements(study, model):
    """Say so if the treatment's effect or its error is not R's."""
    if (entry := stored().get(study.design.name)) is None:
        return []
    _, mark, coef, error = entry
    if not np.isclose(mark, _mark(study)):
        return ["R's figures are for another table: compute them again"]
    table = model.summary()
    row = next(label for label in table.index if label.endswith(_ROW))
    gaps = (table[row, "coef"] - coef) / error, np.log(table[row, "sd"] / error)
    if (np.abs(gaps) < _TOLERANCES["ml" if study.design.method == "ml" else "posterior"]).all():
        return []
    return [f"R: {coef:.3f} ({error:.3f}), not {table[row, 'coef']:.3f} ({table[row, 'sd']:.3f})"]


def _mark(study):
    return round(float(study.table[["z", "stop" if "stop" in study.table else "y"]].sum().sum()), 4)
