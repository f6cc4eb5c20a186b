"""A small trial with a column for every kind of term, and a twin of any model of it."""

import numpy as np
import pandas as pd

from leapnet import SurvivalNetwork
from leapnet._survival.reading import read_problem

EXACT = {"time": "time", "event": "event"}
VISITS = {"time": "lower", "time_upper": "upper"}
CAUSES = {"time": "time", "event": "outcome", "causes": ["relapse", "death"]}
EVERYTHING = (
    "arm * sex + s(age) + tv(arm) + net(age, dose) + offset(known) + strata(site) + (1 | centre)"
    " + (0 + dose | centre)"
)


def trial(n_rows=150, seed=0, n_centres=8):
    """Return a table with each kind of outcome, and with delayed entry and weights."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "arm": rng.choice(["control", "high", "low"], n_rows),
            "sex": rng.integers(0, 2, n_rows),
            "age": rng.normal(60, 10, n_rows),
            "dose": rng.gamma(3, 1, n_rows),
            "known": rng.normal(0, 0.3, n_rows),
            "site": rng.choice(["north", "south", "west"], n_rows),
            "centre": rng.permutation(n_rows) % n_centres,
            "count": rng.integers(1, 4, n_rows),
        }
    )
    log_risk = 0.03 * (table.age - 60) - 0.6 * (table.arm == "high") + 0.3 * table.sex
    log_risk += table.known + rng.normal(0, 0.5, n_centres)[table.centre]
    death = 10 * (rng.exponential(size=n_rows) * np.exp(-log_risk.to_numpy())) ** 0.8
    time = np.minimum(death, rng.uniform(8, 30, n_rows))
    event, entry = time == death, time * rng.random(n_rows) * (rng.random(n_rows) < 0.4)
    at_visit = event & (rng.random(n_rows) < 0.8)
    return table.assign(
        time=time,
        event=event,
        entry=entry,
        outcome=np.where(event, rng.choice(CAUSES["causes"], n_rows), "alive"),
        lower=np.where(at_visit, np.maximum(3 * np.floor(time / 3), entry), time),
        upper=np.where(at_visit, 3 * np.ceil(time / 3), np.where(event, time, np.inf)),
    )


def problem_of(table, outcome, **options):
    """Return what a fit would be given to solve."""
    given = dict.fromkeys(["time", "event", "entry", "subject", "time_upper", "sample_weight"])
    options = SurvivalNetwork(**options).get_params(deep=False) | {"trust": ()}
    return read_problem(table, None, options, **given | outcome)


def terms_of(model, rows):
    """Return some of a model's rows as the twin's terms."""
    terms = {"varying": rows.varying, "time_basis": model.time_basis, "n_strata": model.n_strata}
    sizes = [effect.size for effect in model.terms.of_kind("groups")]
    terms |= {"groups": rows.groups + np.cumsum([0, *sizes])[:-1], "slopes": rows.slopes}
    optional = {"offset": rows.offset, "stratum": rows.stratum}
    return terms | {name: value for name, value in optional.items() if value is not None}
