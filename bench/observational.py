"""Measure bias, coverage and cost under sampling weights, clusters and missing inputs.

    python -m bench.observational [--only weights gaps cost mice] [--replicates 200]

Bias is in sds of the estimate over the replicates, and coverage is that of 95% intervals. ``mice``
needs R with that package.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, log_ndtr, logit

from bench.timing import against_target, best_time, use_one_core
from bench.workloads import CLINICAL
from leapnet import Regression, SurvivalNetwork

OUTCOME = {"time": "time", "event": "event"}
EFFECT, CONFOUNDING, HORIZON = -0.5, 0.8, 0.7
PBC = "log(copper) + log(bili) + age + edema + albumin + log(protime) + log(ast) + log(chol)"
# White and Royston's model for the gaps has the event and the Nelson-Aalen estimate.
_MICE = """
suppressMessages({library(mice); library(survival)})
given <- commandArgs(TRUE)
for (file in given[-(1:2)]) {
  rows <- read.csv(file)
  spent <- system.time({
    rows$hazard <- nelsonaalen(rows, time, event)
    uses <- make.predictorMatrix(rows); uses[, "time"] <- 0
    tables <- mice(rows, m = as.integer(given[2]), predictorMatrix = uses, print = FALSE, seed = 1)
    fits <- lapply(complete(tables, "all"), function(d) coxph(as.formula(given[1]), d))
    pooled <- summary(pool(fits))
  })
  cat(sum(spent[1:2]), pooled$estimate[1:2], pooled$std.error[1:2], "\n")
}
"""


def survival(formula, table, arguments=(), **options):
    model = SurvivalNetwork(formula=formula, n_threads=1, progress=False, **options)
    return model.fit(table, **OUTCOME, **dict(arguments))


def judged(draws, truth):
    """Return an estimate's error, whether its interval covers, and that interval's width."""
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return draws.mean() - truth, lower < truth < upper, upper - lower


def marginal(rng, n_rows, n_each=1):
    """Return rows whose hazards are proportional in the population, and z, which drives them."""
    z = rng.normal(size=n_rows // n_each).repeat(n_each)
    chance = expit(z if n_each == 1 else 0 * z)
    x = 1 * (rng.random(n_rows // n_each).repeat(n_each) < chance)
    # Whatever its correlation with z, this is a unit exponential.
    unit = -log_ndtr(0.7 * z + np.sqrt(0.51) * rng.normal(size=n_rows))
    death, end = unit / np.exp(EFFECT * x), rng.uniform(0, 3, n_rows)
    table = pd.DataFrame({"x": x, "time": np.minimum(death, end), "event": death < end})
    table["alive"] = death > HORIZON
    return table.assign(w=np.where(x, 1 / chance, 1 / (1 - chance)), g=table.index // n_each)


def case_cohort(rng):
    table = marginal(rng, 4000, 2)[::2]
    is_case = table.event & (table.time < 0.15)
    table = table.assign(w=np.where(is_case, 1, 1 / 0.15))
    return table[is_case | (rng.random(len(table)) < 0.15)]


def robust(draw, arguments, rng):
    """Judge a hazard ratio, a contrast of survival, and an odds ratio."""
    table, alive = draw(rng), np.exp(-HORIZON * np.exp([0, EFFECT]))
    model = survival("x", table, arguments, random_state=rng)
    curves = model.predict_draws({"x": [0, 1]}, HORIZON)
    odds = Regression("alive ~ x", family="binomial", n_threads=1, random_state=rng)
    return [
        judged(model.posterior_["coef"], EFFECT),
        judged(np.diff(curves, axis=2), np.diff(alive)[0]),
        judged(odds.fit(table, **arguments).posterior_["coef"], np.diff(logit(alive))[0]),
    ]


def confounded(kind, rng, n_rows=500, share=0.4):
    """The treatment x has no effect. The confounder z is missing as x and the outcomes say."""
    z = rng.normal(size=n_rows)
    z = 1.0 * (z > 0) if kind == "binary" else z
    x = 1 * (rng.random(n_rows) < expit(1.5 * (z - z.mean())))
    death, end = rng.exponential(np.exp(-CONFOUNDING * z)), rng.uniform(0, 2, n_rows)
    table = pd.DataFrame({"x": x, "time": np.minimum(death, end), "event": death < end})
    table["y"] = CONFOUNDING * z + rng.normal(size=n_rows)
    worse = table.y > table.y.median() if kind == "regression" else table.event
    is_gap = rng.random(n_rows) < share * (0.5 + 0.7 * worse + 0.3 * x)
    return table.assign(z=np.where(is_gap, np.nan, np.exp(z) if kind == "skewed" else z))


def imputed(kind, rng):
    """Judge the treatment's effect, and the confounder's."""
    table, options = confounded(kind, rng), {"missing": "impute", "random_state": rng}
    if kind == "regression":
        model = Regression("y ~ x + z", n_threads=1, **options).fit(table)
    else:
        model = survival("x + log(z)" if kind == "skewed" else "x + z", table, **options)
    draws = model.posterior_["coef"].reshape(-1, 2)
    return [judged(draws[:, 0], 0), judged(draws[:, 1], CONFOUNDING)]


def report(name, labels, replicate, n_replicates):
    rngs = (np.random.default_rng([0, number]) for number in range(n_replicates))
    results = np.array([replicate(rng) for rng in rngs], float).transpose(1, 2, 0)
    cells = [
        f"{label} {errors.mean() / errors.std():+.2f}, {covers.mean():.1%}"
        for label, (errors, covers, _) in zip(labels, results, strict=True)
    ]
    print(f"{name:12}", "; ".join(cells), flush=True)


def weights(n_replicates):
    for name, (draw, arguments) in {
        "propensity": (partial(marginal, n_rows=600), {"sample_weight": "w"}),
        "case-cohort": (case_cohort, {"sample_weight": "w"}),
        "pairs": (partial(marginal, n_rows=300, n_each=2), {"cluster": "g"}),
        "30 clusters": (partial(marginal, n_rows=600, n_each=20), {"cluster": "g"}),
    }.items():
        labels = "hazard ratio", "contrast", "odds ratio"
        report(name, labels, partial(robust, draw, arguments), n_replicates)


def gaps(n_replicates):
    for kind in "number", "binary", "skewed", "regression":
        report(kind, ("treatment", "confounder"), partial(imputed, kind), n_replicates)


def cost(_):
    def seconds(*arguments, **options):
        return best_time(lambda: survival(*arguments, random_state=0, **options), 3)[0]

    table = pd.read_csv(CLINICAL / "rotterdam_weights.csv")
    table = table.rename(columns={"dtime": "time", "death": "event"})
    ratio = seconds("hormon", table, {"sample_weight": "sw"}) / seconds("hormon", table)
    against_target("rotterdam: weighted over plain", ratio, most=2)
    for n_rows in 500, 5000, 50_000:
        tables = (confounded("number", np.random.default_rng(0), n_rows, s) for s in (0.4, 0))
        gappy, whole = (seconds("x + z", table, missing="impute") for table in tables)
        label = f"{n_rows:,} rows: with gaps over complete"
        against_target(label, gappy / whole, most=10, detail=f"{gappy:.2f} s")


def by_mice(formula, tables, n_tables):
    """Return for each table the seconds, and two coefficients with their standard errors."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{k}.csv" for k in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            table.astype(float).to_csv(file, index=False)
        command = ["Rscript", "-", f"Surv(time, event) ~ {formula}", str(n_tables), *files]
        output = subprocess.run(command, input=_MICE, stdout=subprocess.PIPE, text=True, check=True)
    return np.array(output.stdout.split(), float).reshape(-1, 5)


def mice(n_replicates):
    table = pd.read_csv(CLINICAL / "pbc.csv").rename(columns={"dead": "event"})
    logged = ["copper", "bili", "protime", "ast", "chol"]
    plain = table[["time", "event", "age", "edema", "albumin"]].join(np.log(table[logged]))
    theirs = by_mice(PBC.replace("log", ""), [plain] * 2, 30)[1]  # The first call warms up.
    own, model = best_time(lambda: survival(PBC, table, missing="impute", random_state=0), 3)
    against_target("pbc: time over mice's", own / theirs[0], most=1, detail=f"{own:.2f} s")
    gap = np.abs(model.coef_[:2] - theirs[1:3]) / theirs[3:]
    against_target("pbc: distance from mice, in its errors", gap.max(), most=0.5)
    tables = [confounded("number", np.random.default_rng([0, k])) for k in range(n_replicates // 5)]
    theirs = by_mice("x + z", [table.drop(columns="y") for table in tables], 20)
    own = [survival("x + z", table, missing="impute", random_state=0).coef_se_ for table in tables]
    ratios = np.mean(own, axis=0) / theirs[:, 3:].mean(axis=0)
    for label, ratio in zip(("treatment", "confounder"), ratios, strict=True):
        against_target(f"The {label}'s error over mice's", ratio, most=1)


def main():
    parts = {part.__name__: part for part in (weights, gaps, cost, mice)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    use_one_core()
    for name in options.only:
        parts[name](options.replicates)


if __name__ == "__main__":
    main()
