"""Posing a survival model: in the span of its rows, if one prior covers more inputs than rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._data.features import Encoding
from leapnet._data.formula import Design, Rows
from leapnet._data.limits import check_n_wide_inputs
from leapnet._data.messages import warn
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._options import entropy_from
from leapnet._survival.model import SurvivalModel
from leapnet._survival.span import Span
from leapnet._survival.terms import Terms, checked_priors
from leapnet._typing import Booleans, Floats
from leapnet.priors import SurvivalPrior

_LARGEST_RISK_SD = 10.0


def make_model(
    encoding: Encoding | Design,
    rows: Rows,
    outcome: SurvivalOutcome,
    edges: Floats,
    prior: SurvivalPrior,
    options: Mapping[str, Any],
) -> SurvivalModel:
    """Return the model of some rows under the estimator's options."""
    has_prior, span = options["method"] != "ml", None
    is_alike = np.zeros(rows.inputs.shape[1], dtype=bool)
    if has_prior and len(encoding.names) > len(rows):
        is_alike[: len(encoding.names)] = _largest_alike(encoding, prior)
    wide = np.flatnonzero(is_alike[: len(encoding.names)] & ~encoding.constant)
    if len(wide) > len(rows):
        n_others = len(encoding.names) - int(is_alike.sum()) + rows.varying.shape[1]
        check_n_wide_inputs(n_others, len(rows))
        entropy = entropy_from(options["random_state"])
        span = Span.of(rows.inputs, wide, np.flatnonzero(~is_alike), entropy)
        rows = replace(rows, inputs=span.narrow(rows.inputs))
    else:
        check_n_wide_inputs(len(encoding.names), len(rows))
    terms = None
    if isinstance(encoding, Design):
        # A direction stands in for a column, and takes over that column's prior.
        standing = rows if span is None else replace(rows, inputs=span.inputs[:, span.kept])
        terms = Terms.of(narrow_design(encoding, span), standing, outcome, edges, prior)
    model = SurvivalModel(
        rows,
        outcome,
        edges,
        options["exposure"],
        int(options["n_hidden"]),
        prior=prior if has_prior else None,
        input_names=narrow_names(encoding.names, span),
        terms=terms,
        loosens_long_ties=outcome.cause is not None,
        span=span,
    )
    if span is not None and not model.drops_aliased:
        _warn_of_loose_prior(model, len(wide))
    return model


def unreduced(model: SurvivalModel, encoding: Encoding | Design) -> SurvivalModel:
    """Return the model with a weight for every input."""
    if model.span is None:
        return model
    assert model.prior is not None
    check_n_wide_inputs(len(encoding.names), len(model.rows))
    rows, terms = replace(model.rows, inputs=model.span.inputs), None
    if isinstance(encoding, Design):
        terms = Terms.of(encoding, rows, model.outcome, model.edges, model.prior)
    return replace(model, rows=rows, input_names=encoding.names, terms=terms, span=None)


def narrow_names(names: tuple[str, ...], span: Span | None) -> tuple[str, ...]:
    """Return the names of the linear inputs that the model sees."""
    if span is None:
        return names
    directions = {place: f"direction {k + 1}" for k, place in enumerate(span.places.tolist())}
    kept = span.kept[span.kept < len(names)]
    return tuple(directions.get(place, names[column]) for place, column in enumerate(kept))


def narrow_design(design: Design, span: Span | None) -> Design:
    """Return the design's terms at their places among the narrow inputs. It cannot read rows."""
    if span is None:
        return design
    moved = np.searchsorted(span.kept, np.arange(span.inputs.shape[1] + 1)).tolist()

    def narrow(columns: slice) -> slice:
        return slice(moved[columns.start], moved[columns.stop])

    linear = design.linear
    staying = [k for k, t in enumerate(linear) if moved[t.columns.stop] > moved[t.columns.start]]
    position = {old: new for new, old in enumerate(staying)}
    products = [design.products[k] for k in staying]
    kept = span.kept[span.kept < len(design.names)]
    return replace(
        design,
        names=narrow_names(design.names, span),
        scale=design.scale[kept],
        constant=design.constant[kept],
        linear=tuple(replace(linear[k], columns=narrow(linear[k].columns)) for k in staying),
        products=tuple(replace(p, margins=tuple(position[k] for k in p.margins)) for p in products),
        bases=tuple(replace(term, columns=narrow(term.columns)) for term in design.bases),
        trends=tuple((moved[own], narrow(smooth), slopes) for own, smooth, slopes in design.trends),
    )


def _warn_of_loose_prior(model: SurvivalModel, n_wide: int) -> None:
    """Say so if a prior that suits a few inputs adds up to absurd risks over so many."""
    node = model.span_precision
    risk_sd = np.sqrt(n_wide / model.parameters.hyperprior.mean[node])
    if risk_sd > _LARGEST_RISK_SD:
        gamma = f"Gamma(1, {1 / n_wide:.1g})"
        is_ridge = model.terms is not None and model.terms.effects[node].name == "ridge"
        option = f"terms={{'ridge': {gamma}}}" if is_ridge else f"coef_precision={gamma}"
        warn(
            f"Over {n_wide:,} inputs, the prior gives the log relative risk an sd of about "
            f"{risk_sd:.0f}, which {len(model.rows):,} rows cannot overrule: the fit will follow "
            f"noise, and predict poorly. For an sd of about 1, use prior=SurvivalPrior({option})."
        )


def _largest_alike(encoding: Encoding | Design, prior: SurvivalPrior) -> Booleans:
    """Mark the most linear columns that share one precision, and that no other term involves."""
    if isinstance(encoding, Encoding):
        return np.full(len(encoding.names), prior.coef != "ard")
    named = checked_priors(prior.terms or {}, encoding)
    margins = {k for product in encoding.products for k in product.margins}
    smoothed = {own for own, _, _ in encoding.trends}
    in_ridge, shared = np.zeros((2, len(encoding.names)), dtype=bool)
    for k, (term, product) in enumerate(zip(encoding.linear, encoding.products, strict=True)):
        column = term.columns.start
        is_tied = k in margins or product.margins or column in smoothed or term.label in named
        if term.columns.stop == column + 1 and not is_tied:
            in_ridge[column] = term.is_ridge
            shared[column] = not term.is_ridge and prior.coef != "ard"
    return max(in_ridge, shared, key=np.count_nonzero)
