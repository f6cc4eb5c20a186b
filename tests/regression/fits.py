"""The real tables, and fits of them that several tests share."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from leapnet import Regression
from leapnet.datasets import load_sleepstudy

MODELS = {
    "sleepstudy": ("Reaction ~ Days + (1 + Days | Subject)", "gaussian"),
    "pastes": ("strength ~ (1 | batch/cask)", "gaussian"),
    "penicillin": ("diameter ~ (1 | plate) + (1 | sample)", "gaussian"),
    "cbpp": ("cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial"),
    "contraception": ("use ~ age + I(age^2) + urban + livch + (1 + urban | district)", "binomial"),
    "toenail": ("severe ~ treatment * time + (1 | patientID)", "binomial"),
    "grouseticks": (
        "TICKS ~ C(YEAR) + cHEIGHT + (1 | LOCATION) + (1 | BROOD) + (1 | INDEX)",
        "poisson",
    ),
    "owls": (
        "SiblingNegotiation ~ FoodTreatment + SexParent + offset(log(BroodSize)) + (1 | Nest)",
        "negative_binomial",
    ),
    "wine": ("rating ~ temp + contact + (1 | judge)", "ordinal"),
}


def table(name):
    if name == "sleepstudy":
        return load_sleepstudy(as_frame=True).frame
    frame = pd.read_csv(Path(__file__).parents[1] / "mixed" / f"{name}.csv")
    return frame.assign(severe=frame.outcome.str.startswith("mod")) if name == "toenail" else frame


@cache
def fitted(name):
    formula, family = MODELS[name]
    return Regression(formula, family=family, random_state=0).fit(table(name))


def simulated(family, n_groups=12, size=15, seed=0):
    """Rows with a slope of 0.5 on x, an effect of 0.8 for arm b, and a group sd of 0.7."""
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(n_groups), size), rng.normal(size=n_groups * size)
    arm = rng.choice(["a", "b"], len(g))
    eta = 0.5 * x + 0.8 * (arm == "b") + 0.7 * rng.normal(size=n_groups)[g]
    y = {
        "gaussian": 50 + 10 * rng.normal(eta),
        "student": 50 + 10 * (eta + rng.standard_t(4, len(g))),
        "binomial": 1 * (rng.logistic(eta) > 0),
        "poisson": rng.poisson(np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(g))),
        "ordinal": np.array([1, 2, 4, 7])[np.searchsorted([-1, 0.5, 2], rng.logistic(eta))],
    }[family]
    return pd.DataFrame({"y": y, "x": x + 3, "arm": arm, "g": g})


def quick(formula, family="gaussian", **options):
    """A Laplace fit, for tests of what does not depend on the method."""
    options = {"method": "laplace", "n_draws": 250, "random_state": 0} | options
    return Regression(formula, family=family, **options)
