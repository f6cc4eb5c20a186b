"""From a user's table and options to a regression problem, within the stated limits."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.design import Design, parse_formula
from leapnet._additive.limits import check_n_weights
from leapnet._additive.linear_prior import Steps
from leapnet._additive.priors import Prior, PriorOptions, TermPriors, find_span
from leapnet._additive.terms import Offset
from leapnet._additive.uncertainty.clusters import read_clusters
from leapnet._data.columns import named_columns
from leapnet._data.counts import check_offset
from leapnet._data.messages import is_trusted
from leapnet._data.plausibility import check_outcomes
from leapnet._data.targets import read_weights
from leapnet._options import entropy_from
from leapnet._regression.adjusting import adjusted
from leapnet._regression.model import RegressionModel
from leapnet._regression.problem import RegressionProblem
from leapnet._regression.reporting.notes import prior_note
from leapnet._regression.targets import Observed, Targets
from leapnet._typing import Floats
from leapnet.priors import Gamma, HalfT, Normal

_COEF_SD = 2.5
# A measurement may tell as much of a curve as so many events do.
_EVENTS_PER_NUMBER = 10


def check_prior(prior: Any) -> None:
    """Refuse anything but None, or priors by the names of terms."""
    if prior is None:
        return
    if not isinstance(prior, dict) or not all(
        isinstance(name, str) and isinstance(own, Prior) for name, own in prior.items()
    ):
        raise TypeError(
            "prior must be None or a dict from the names of terms to priors, such as "
            f"{{'x': Normal(0, 1), '(1 | g)': HalfT(3, 0.5)}}, not {prior!r}."
        )
    for name, own in prior.items():
        own._check(f"the prior of {name!r}")


def read_problem(
    X: Any,
    y: Any,
    sample_weight: Any,
    cluster: Any,
    options: Mapping[str, Any],
    trust: Collection[str],
) -> RegressionProblem:
    """Return the problem that the arguments of ``fit`` pose under the estimator's options."""
    formula, weight = parse_formula(options["formula"], True), read_weights(sample_weight, X)
    if not len(weight):
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    clusters, weight = read_clusters(X, cluster, options["robust"], weight, None)
    if options["family"] == "ordinal" and not formula.has_intercept:
        raise ValueError("An ordinal model has thresholds, and no intercept to remove. Drop the 0.")
    targets, observed = Targets.fit(options["family"], formula.left, X, y, weight, trust)
    n_events = _n_events(targets, observed, weight)
    design, rows = Design.fit(
        options["formula"],
        X,
        response=True,
        exclude=named_columns(y, sample_weight),
        unswept=named_columns(cluster),
        weight=weight,
        marker=observed.values,
        n_events=_EVENTS_PER_NUMBER * weight.sum() if targets.is_real else n_events,
        missing=options["missing"],
        unseen=options["unseen"],
        # A real target's offset is in its own units, so it may be of any size.
        trust=[*trust, *["offset"] * targets.is_real],
    )
    design.require_effects()
    # A column that the formula names is meant, so it draws only a warning.
    is_swept = any(node.kind == "." for node in formula.root.walk())
    linear, outcome = rows.inputs[:, : len(design.names)], {"y": observed.values}
    check_outcomes(design.linear, linear, outcome, weight, trust if is_swept or trust else None)  # type: ignore[arg-type]
    if not (counted := weight > 0).all():
        rows, weight = rows.take(counted), weight[counted]
        observed = Observed(*(part[counted] for part in observed))
    offsets = [term for term in design.terms if isinstance(term, Offset) and not term.is_log]
    names = ["offset", *(term.variables[0] for term in offsets)]
    if offsets and targets.levels is None and not (targets.is_real or is_trusted(names, trust)):
        assert rows.offset is not None
        check_offset(rows.offset, observed.values[:, None], rows.inputs, weight)
    targets = targets.scaled(observed.values, rows.offset, weight, design.has_intercept)
    if rows.offset is not None:
        rows = replace(rows, offset=rows.offset / targets.scale)

    given = options["prior"] or {}
    named = {name: _on_scale(prior, targets.scale) for name, prior in given.items()}
    # A Gaussian target's own sd bounds every effect per sd of its input.
    steps = None
    if targets.family != "gaussian":
        steps = Steps.of(design.linear, rows.inputs, weight, may_narrow=not targets.is_real)
    n_events = n_events if targets.levels is not None else min(n_events, weight.sum())
    priors = PriorOptions(Normal(0.0, _COEF_SD), False, named, n_events, steps)
    arguments, span = (design, rows.inputs, weight, priors), None
    if len(design.names) > len(rows):
        span = find_span(*arguments, entropy_from(options["random_state"]))
    terms = TermPriors.of(*arguments, span)
    # The intercept is the predictor at the mean input, which a long tail takes far from most rows.
    reach = 0.0
    if steps and span is None:
        reach = float(np.linalg.norm(steps.excess[:, None] * terms.basis))
    model = RegressionModel(
        rows=rows if span is None else replace(rows, inputs=span.narrow(rows.inputs)),
        terms=terms,
        input_names=design.names if span is None else span.names(design.names),
        span=span,
        family=targets.family,
        targets=targets.to_model(observed.values),
        trials=observed.trials if targets.has_trials else None,
        row_weight=weight,
        n_levels=len(targets.scores) if targets.family == "ordinal" else 0,
        has_intercept=design.has_intercept,
        level_sd=math.hypot(_COEF_SD, reach),
    )
    if not model.layout.groups.stop:
        raise ValueError("The formula leaves nothing to estimate. The model with no inputs is '1'.")
    check_n_weights(model, in_turn=True)
    note = prior_note(design, model, targets.scale, given, _COEF_SD, steps)
    column = sample_weight if isinstance(sample_weight, str) else None
    problem = RegressionProblem(model, design, targets, note, weight_column=column)
    clusters = None if clusters is None else clusters[counted]
    return adjusted(replace(problem, cluster=clusters), options["random_state"])


def _n_events(targets: Targets, observed: Observed, weight: Floats) -> float:
    """Return the size of the sample, as far as it informs the coefficients."""
    values, trials = observed
    if targets.family == "binomial":
        return float(min(weight @ values, weight @ (trials - values)))
    if targets.family == "ordinal":
        return float(weight.sum() - np.bincount(targets.to_model(values).astype(int), weight).max())
    return float(weight.sum() if targets.is_real else weight @ values)


def _on_scale(prior: Prior, scale: float) -> Prior:
    """Turn a prior in the target's units into one for the target over ``scale``."""
    if isinstance(prior, Normal):
        return Normal(prior.mean / scale, prior.sd / scale)
    if isinstance(prior, HalfT):
        return HalfT(prior.df, prior.scale / scale)
    return Gamma(prior.shape, prior.rate / scale**2)
