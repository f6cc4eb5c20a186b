"""A design's rows and an outcome as a survival model, under the estimator's options."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.priors import PriorOptions, TermPriors, find_span
from leapnet._additive.rows import Rows
from leapnet._data.limits import check_n_wide_inputs
from leapnet._data.messages import warn
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._options import entropy_from, is_auto
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.follow_up import differ_within
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats
from leapnet.priors import SurvivalPrior

_LARGEST_RISK_SD = 10.0
_MOST_TIED = 0.01  # The share of pairs of events that have one time.
# An effect varies as a sum of cosines in time, whose sds fall with frequency as a random walk's do.
# Many such effects get fewer cosines each. `tv(.)` gets one: more made its predictions worse.
_MOST_COSINES, _FEWEST_COSINES, _VARYING_WEIGHTS = 8, 2, 40


def portions(outcome: SurvivalOutcome) -> Floats | float:
    """Return each row's share of its subject's time, so that splitting rows changes no term."""
    if outcome.subject is None or outcome.entry is None:
        return 1.0
    length = outcome.at_midpoints().exit - outcome.entry
    total = np.bincount(outcome.subject, length * (outcome.weight > 0))[outcome.subject]
    return length / np.maximum(total, length)


def make_model(
    design: Design,
    rows: Rows,
    outcome: SurvivalOutcome,
    edges: Floats,
    prior: SurvivalPrior,
    options: Mapping[str, Any],
) -> SurvivalModel:
    """Return the model: in the span of its rows, if one prior covers more inputs than rows."""
    has_prior, span = options["method"] != "ml", None
    arguments = design, rows.inputs, outcome.weight * portions(outcome), _options(prior, outcome)
    if has_prior and len(design.names) > len(rows):
        span = find_span(*arguments, entropy_from(options["random_state"]))
    else:
        check_n_wide_inputs(len(design.names), len(rows))
    model = _kind(rows, outcome, prior, options)(
        rows=rows if span is None else replace(rows, inputs=span.narrow(rows.inputs)),
        terms=TermPriors.of(*arguments, span),
        input_names=design.names if span is None else span.names(design.names),
        time_basis=_time_basis(design, rows, outcome.at_midpoints(), edges),
        n_strata=max(len(design.strata), 1),
        n_hidden=int(options["n_hidden"]),
        span=span,
        outcome=outcome,
        edges=edges,
        exposure=options["exposure"],
        prior=prior if has_prior else None,
        loosens_long_ties=outcome.cause is not None or is_auto(options["intervals"]),
    )
    if span is not None and model.coef_prior == "terms":
        block = model.terms.blocks[model.terms.nodes[span.places[0]]]
        _warn_of_loose_prior(block.name, block.shape / block.rate, len(span.wide), len(rows))
    return model


def unreduced(model: SurvivalModel, design: Design) -> SurvivalModel:
    """Return the model with a weight for every input."""
    if model.span is None:
        return model
    assert model.prior is not None
    check_n_wide_inputs(len(design.names), len(model.rows))
    rows, weight = replace(model.rows, inputs=model.span.inputs), model.outcome.weight
    terms = TermPriors.of(
        design,
        rows.inputs,
        weight * portions(model.outcome),
        _options(model.prior, model.outcome),
        None,
    )
    return replace(model, rows=rows, input_names=design.names, terms=terms, span=None)


def is_cox(
    rows: Rows, outcome: SurvivalOutcome, prior: SurvivalPrior, options: Mapping[str, Any]
) -> bool:
    """Tell whether the baseline is free. Refuse what only a smooth one has, if it was chosen."""
    is_variational = options["method"] == "variational"
    of_smooth = {
        "several hidden units": options["n_hidden"] > 1,
        "interval censoring": outcome.upper is not None,
        "exposure='interval'": options["exposure"] != "exact",
        "covariance='block'": is_variational and options["covariance"] == "block",
        "a prior on the baseline": not prior._has_default_baseline(),
    }
    asked = [name for name, is_asked in of_smooth.items() if is_asked]
    if options["baseline"] == "auto":
        is_for_prediction = is_auto(options["formula"]) and _suits_smooth(rows, outcome)
        return is_auto(options["intervals"]) and not (asked or is_for_prediction)
    if options["baseline"] == "cox" and asked:
        raise ValueError(f"baseline='cox' cannot have {asked[0]}. Use baseline='smooth'.")
    return bool(options["baseline"] == "cox")


def _suits_smooth(rows: Rows, outcome: SurvivalOutcome) -> bool:
    """Tell whether a smooth baseline is safe. It then predicts as well, and several times faster.

    Ties must be few, and no input may follow the time, as it can after late entry or in spells.
    """
    if outcome.entry is not None:
        subject = np.arange(len(rows)) if outcome.subject is None else outcome.subject
        if not np.isin(subject, subject[outcome.entry == 0]).all() or differ_within(rows, subject):
            return False
    which = np.unique(outcome.exit, return_inverse=True)[1]
    counts = np.bincount(which, outcome.weight * outcome.event)
    return bool(counts @ (counts - 1) <= _MOST_TIED * counts.sum() ** 2)


def _kind(
    rows: Rows, outcome: SurvivalOutcome, prior: SurvivalPrior, options: Mapping[str, Any]
) -> Callable[..., SurvivalModel]:
    if not is_cox(rows, outcome, prior, options):
        return SurvivalModel
    ties = "rows" if outcome.cluster is not None or (outcome.weight % 1).any() else "counts"
    is_observed = isinstance(options["intervals"], str) and options["intervals"] == "observed"
    return partial(CoxModel, ties="breslow" if is_observed else ties)


def _options(prior: SurvivalPrior, outcome: SurvivalOutcome) -> PriorOptions:
    options = PriorOptions(prior.coef_precision, prior.coef == "ard", prior.terms or {})
    if not prior._has_default_coef():
        return options
    events = outcome.weight * outcome.at_midpoints().event
    if outcome.cause is not None:  # A rare cause must not shrink the effects on a common one.
        causes = np.unique(outcome.cause)
        return options._replace(n_events=max(events[outcome.cause == k].sum() for k in causes))
    return options._replace(n_events=events.sum())


def _time_basis(design: Design, rows: Rows, outcome: SurvivalOutcome, edges: Floats) -> Floats:
    """Return cosines of the share of events so far, of mean zero and total variance one."""
    n_intervals = len(edges) - 1
    if not (labels := [term.label for term in design.terms if term.slot == "varying"]):
        return np.zeros((0, n_intervals))
    count = min(max(_VARYING_WEIGHTS // rows.varying.shape[1], _FEWEST_COSINES), _MOST_COSINES)
    count = 1 if labels == ["tv(.)"] else max(min(count, n_intervals - 1), 1)
    events = outcome.weight * outcome.event
    shares = np.bincount(interval_of(outcome.exit, edges), events / events.sum(), n_intervals)
    frequencies = np.arange(1, count + 1)[:, None]
    cosines = np.cos(np.pi * frequencies * (shares.cumsum() - shares / 2)) / frequencies
    cosines -= (cosines @ shares)[:, None]
    variance = np.sum(cosines**2 @ shares)
    return cosines / np.sqrt(variance) if variance > 1e-12 else 0 * cosines


def _warn_of_loose_prior(name: str, precision: float, n_wide: int, n_rows: int) -> None:
    """Say so if a prior that suits a few inputs adds up to absurd risks over so many."""
    if (risk_sd := np.sqrt(n_wide / precision)) > _LARGEST_RISK_SD:
        gamma = f"Gamma(1, {1 / n_wide:.1g})"
        option = f"terms={{'ridge': {gamma}}}" if name == "ridge" else f"coef_precision={gamma}"
        warn(
            f"Over {n_wide:,} inputs, the prior gives the log relative risk an sd of about "
            f"{risk_sd:.0f}, which {n_rows:,} rows cannot overrule: the fit will follow "
            f"noise, and predict poorly. For an sd of about 1, use prior=SurvivalPrior({option})."
        )
