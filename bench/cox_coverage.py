"""Measure the bias and coverage of the default survival model, where Cox's model is right.

    python -m bench.cox_coverage [--designs pairs ties] [--replicates 200] [--baseline smooth]

Each design has an effect of the input ``x``, beside a confounder ``z``. Bias is in sds of the
estimate over the replicates. Coverage is that of 95% intervals: on the effect, and on the curve of
a treated row at the 1%, 10%, 50% and 90% points of the event times, and late on a plateau.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from leapnet import SurvivalNetwork

EFFECT, N_ROWS = np.log(2), 400
POINTS = [0.01, 0.1, 0.5, 0.9]
TREATED = {"x": [1.0], "z": [0.0]}


class Study(NamedTuple):
    """A table, how to fit it, and the true curve of `TREATED`, if it has one."""

    table: pd.DataFrame
    curve: Callable | None = None
    formula: str = "x + z"
    arguments: tuple = ()
    effect: float = EFFECT
    late: tuple = ()


def inputs(rng, n_rows=N_ROWS):
    """Return a confounded treatment, and each row's relative risk."""
    z = rng.normal(size=n_rows)
    x = 1.0 * (rng.random(n_rows) < expit(z))
    return pd.DataFrame({"x": x, "z": z}), np.exp(EFFECT * x + 0.5 * z)


def censored(table, time, end):
    return table.assign(time=np.minimum(time, end), event=time <= end)


def weibull(shape, rng):
    table, risk = inputs(rng)
    time = (rng.exponential(size=N_ROWS) / risk) ** (1 / shape)
    end = rng.uniform(0, 3, N_ROWS) ** (1 / shape)
    return Study(censored(table, time, end), lambda t: np.exp(-2 * t**shape))


def plateau(rng):
    """The cumulative hazard levels off at a half, so many are cured."""
    table, risk = inputs(rng)
    with np.errstate(invalid="ignore"):
        time = np.nan_to_num(-np.log1p(-2 * rng.exponential(size=N_ROWS) / risk), nan=np.inf)
    table = censored(table, time, rng.uniform(5, 15, N_ROWS))
    return Study(table, lambda t: np.exp(np.expm1(-t)), late=(12.0,))


def matched(size, rng):
    """Each set has a hazard of its own, which goes with its members' treatment."""
    group = np.arange(N_ROWS * 2) // size
    shared, z = rng.normal(size=N_ROWS * 2)[group], rng.normal(size=len(group))
    x = 1.0 * (rng.random(len(group)) < expit(z + shared))
    time = rng.exponential(size=len(group)) / np.exp(EFFECT * x + 0.5 * z + 1.5 * shared)
    table = pd.DataFrame({"x": x, "z": z, "set": group})
    if size == 2:
        table = censored(table, time, rng.uniform(0, 3, len(group)))
    else:  # a case and its controls
        table = table.assign(time=1.0, event=time == time.reshape(-1, size).min(axis=1)[group])
    return Study(table, formula="x + z + strata(set)")


def ties(rng):
    """Times in whole years, of which there are six."""
    table, risk = inputs(rng)
    time = np.ceil(rng.exponential(5, N_ROWS) / risk)
    return Study(censored(table, time, rng.integers(2, 7, N_ROWS)), lambda t: np.exp(-0.4 * t))


def growing(rng):
    """A cumulative dose on yearly rows, without an effect, under a hazard that rises with it."""
    table, _ = inputs(rng)
    time = 8 * (rng.exponential(size=N_ROWS) / np.exp(0.5 * table["z"])) ** (1 / 3)
    table = censored(table, time, rng.uniform(5, 12, N_ROWS))
    table = table.assign(id=table.index, rate=rng.uniform(0.8, 1.2, N_ROWS))
    table = table.loc[table.index.repeat(np.ceil(table["time"]).astype(int))]
    start = table.groupby("id").cumcount().to_numpy()
    table = table.assign(x=table["rate"] * start, start=start)
    table = censored(table, np.where(table["event"], table["time"], np.inf), start + 1.0).assign(
        time=np.minimum(table["time"], start + 1.0)
    )
    return Study(table, arguments=(("entry", "start"), ("subject", "id")), effect=0.0)


def late_entry(rng):
    table, risk = inputs(rng, 2 * N_ROWS)
    time = np.sqrt(rng.exponential(size=len(table)) / risk)
    start = np.maximum(rng.uniform(-0.3, 1.2, len(table)), 0)
    table = censored(table.assign(start=start), time, start + rng.uniform(0.2, 1.5, len(table)))
    return Study(table[time > start], lambda t: np.exp(-2 * t**2), arguments=(("entry", "start"),))


def causes(rng):
    """The curve is one less the incidence of the first cause. The second ignores the treatment."""
    table, risk = inputs(rng)
    ends = [rng.exponential(size=N_ROWS) / risk, rng.exponential(size=N_ROWS)]
    ends = np.array([rng.uniform(0, 2, N_ROWS), *ends])
    table = table.assign(time=ends.min(axis=0), event=ends.argmin(axis=0))
    return Study(table, lambda t: 1 + np.expm1(-3 * t) * 2 / 3, arguments=(("causes", [1, 2]),))


DESIGNS = {
    "falling": partial(weibull, 0.5),
    "flat": partial(weibull, 1.0),
    "rising": partial(weibull, 5.0),
    "plateau": plateau,
    "pairs": partial(matched, 2),
    "sets": partial(matched, 5),
    "ties": ties,
    "growing": growing,
    "entry": late_entry,
    "causes": causes,
}


def judged_times(design):
    """Return the points of the event times, from many studies that are not fitted."""
    studies = [design(np.random.default_rng([1, number])) for number in range(30)]
    times = np.concatenate([s.table["time"][s.table["event"] == 1] for s in studies])
    return np.append(np.quantile(times, POINTS, method="lower"), studies[0].late)


def replicate(design, times, rng, **options):
    """Return the estimate's error, and whether each interval covers: the effect's first."""
    study = design(rng)
    model = SurvivalNetwork(formula=study.formula, random_state=rng, n_threads=1, **options)
    model.fit(study.table, time="time", event="event", **dict(study.arguments))
    draws = model.posterior_["coef"].reshape(-1, model.coef_.size)[:, 0]
    lower, upper = np.quantile(draws, [0.025, 0.975])
    covered = [lower < study.effect < upper]
    if study.curve:
        if hasattr(model, "causes_"):
            upper, lower = 1 - np.array(model.incidence_interval(TREATED, times, 1, 0.95))
        else:
            lower, upper = model.survival_interval(TREATED, times, 0.95)
        covered += list((lower[0] < study.curve(times)) & (study.curve(times) < upper[0]))
    return draws.mean() - study.effect, *covered


def measure(name, n_replicates, seed=0, **options):
    """Return the bias, and each interval's coverage."""
    design, times = DESIGNS[name], judged_times(DESIGNS[name])
    rngs = (np.random.default_rng([0, seed, number]) for number in range(n_replicates))
    errors, *covered = np.transpose([replicate(design, times, rng, **options) for rng in rngs])
    return errors.mean() / errors.std(), np.mean(covered, axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--baseline", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Design | Bias | Effect | Curve at 1%, 10%, 50%, 90% and late | Warnings |")
    print("|---|---|---|---|---|")
    for name in given.designs:
        with warnings.catch_warnings(record=True, action="always") as caught:
            options = {"baseline": given.baseline, "progress": False}
            bias, (effect, *curve) = measure(name, given.replicates, given.seed, **options)
        shares = ", ".join(f"{share:.1%}" for share in curve)
        print(f"| {name} | {bias:+.2f} | {effect:.1%} | {shares} | {len(caught)} |", flush=True)


if __name__ == "__main__":
    main()
