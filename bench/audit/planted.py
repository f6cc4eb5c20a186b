"""Faults that the product once had, put back into its code to show that the audit finds them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np

from bench.audit.designs import Design
from bench.audit.judge import LOOKS, audit, failures
from leapnet._additive.uncertainty import imputation
from leapnet._survival.predicting import contrast
from leapnet.metrics import _risk_sets


class Fault(NamedTuple):
    """The design that shows it, the start of what then fails, and replacements by their paths."""

    design: str
    finding: str
    patches: dict[str, Callable | float]


def _smooth(*_):
    return False


def _every_row(problem, X, sides, sample_weight, population=contrast.population):
    is_first, weight = population(problem, X, sides, sample_weight)
    return np.ones_like(is_first), weight


def _blind_to_the_outcome(model, given, units, judge, rng, values=imputation._values):
    return values(model, given, units, lambda tried, _: np.zeros(tried.shape[:2]), rng)


def _from_the_right(outcome, times, just_after=False, chance=_risk_sets.observation_probability):
    return chance(outcome, times, True)


def _against_the_first(term, *_, **__):
    own = list(range(term.columns.start, term.columns.stop))
    return own, 0.2 ** (len(own) > 1) * np.eye(len(own))


_SMOOTH = {
    f"_survival.{n}": _smooth for n in ("posing.is_cox", "reading.is_cox", "reading.check_strata")
}
FAULTS = {
    "Small strata are not conditioned on": Fault(
        "right,method=laplace,strata=pairs", "coefficients", _SMOOTH
    ),
    "Heavy ties are taken as exact": Fault("right,size=large,ties=heavy", "curves", _SMOOTH),
    "An unseen group's survivors keep everyone's frailty": Fault(
        "right,groups=many",
        "identity: conditioning",
        {"_survival.predicting.hazard_draws.HazardDraws.survivors_shift": lambda *_: np.zeros(1)},
    ),
    "Spells are averaged as if subjects": Fault(
        "recurrent",
        "identity: a contrast counts subjects",
        {"_survival.predictions.population": _every_row},
    ),
    "Splitting spells changes an effect": Fault(
        "right,term=interaction,method=laplace",
        "identity: splitting",
        {f"_survival.{name}.portions": lambda _: 1.0 for name in ("reading", "posing", "problem")},
    ),
    "Recurrent events are taken as independent": Fault(
        "recurrent,method=laplace",
        "coefficients",
        {"_survival.reading.recurs_unmodelled": lambda *_: False},
    ),
    "Sampling weights are taken as counts": Fault(
        "binomial,method=laplace,weights=sampling",
        "coefficients",
        {"_regression.reading.read_clusters": lambda *given: (None, given[3])},
    ),
    "Gaps are filled without the outcome": Fault(
        "gaussian,method=laplace,size=large,gaps=number",
        "coefficients",
        {"_additive.uncertainty.imputation._values": _blind_to_the_outcome},
    ),
    "A prior for prediction is shown as effects": Fault(
        "right,term=wide,method=laplace",
        "coefficients",
        {"_additive.priors._ENOUGH_EVENTS": 200.0, "_additive.priors._TOO_FEW_EVENTS": 100.0},
    ),
    "The first level of a category is special": Fault(
        "right,method=laplace,size=small,levels=rare",
        "identity: labels",
        {"_additive.priors.term_basis": _against_the_first},
    ),
    "Slopes pivot at zero": Fault(
        "gaussian,groups=slopes,size=small",
        "identity: units",
        {"_additive.terms.groups._standardising": lambda _, width, __: np.eye(width)},
    ),
    "Metrics weigh tied events wrongly": Fault(
        "right,method=ml,size=large,ties=heavy",
        "metrics",
        {"metrics._risk_sets.observation_probability": _from_the_right},
    ),
}


def caught(name, seed=0):
    """Audit a fault's design with the fault in place, and return the failure that tells of it."""
    fault = FAULTS[name]
    with ExitStack() as stack:
        for path, replacement in fault.patches.items():
            stack.enter_context(mock.patch(f"leapnet.{path}", replacement))
        looks = () if fault.finding.startswith("identity") else LOOKS
        found = failures(audit(Design.named(fault.design), seed, looks))
    return next((failure for failure in found if failure.startswith(fault.finding)), None)
