"""A survival model's allowance for sampling weights, clusters and gaps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.clusters import (
    RowTerms,
    check_clusters,
    design_effect,
    fewest_clusters,
)
from leapnet._additive.uncertainty.imputation import Context, RowLikelihood, check_imputable, impute
from leapnet._additive.uncertainty.refitting import adjustment, mode_of
from leapnet._approx.gaussian import Gaussian
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._results.draws import Draws
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.fitting.maximum_likelihood import ProfileCost, estimate_by_likelihood
from leapnet._survival.model import SMALL_STRATUM, SurvivalModel
from leapnet._survival.predicting.predictor import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Booleans, Floats, Integers


def recurs_unmodelled(outcome: SurvivalOutcome, groups: Integers, slopes: Floats) -> bool:
    """Tell whether subjects have several events, and no frailty of their own."""
    if (subject := outcome.subject) is None:
        return False
    # One event of each cause or transition, as a relapse and then a death, is no recurrence.
    kind = 0 * subject if outcome.cause is None else outcome.cause
    has_event = (outcome.event | outcome.bracketed) & (outcome.weight > 0)
    if np.unique([subject[has_event], kind[has_event]], axis=1).shape[1] == has_event.sum():
        return False
    n_subjects = len(np.unique(subject))
    return not any(
        (own == 1).all()
        and np.unique([codes, subject], axis=1).shape[1] == len(np.unique(codes)) == n_subjects
        for codes, own in zip(groups.T, slopes.T, strict=True)
    )


def adjusted(problem: SurvivalProblem, seed: Any) -> SurvivalProblem:
    """Return the problem with its gaps imputed, and with an adjustment if it needs one."""
    model, design, n_causes = problem.model, problem.design, len(problem.causes)
    if model.outcome.cluster is None and design.gaps is None:
        return problem
    model = replace(model, outcome=(outcome := _with_whole_sets(model)))

    def refit(rows: Rows, near: list[Gaussian] | None = None) -> list[Gaussian]:
        parts = replace(model, rows=rows).by_cause(n_causes)
        if model.prior is None:
            return [estimate_by_likelihood(part).gaussian for part in parts]
        return [mode_of(part, near[k] if near else None) for k, part in enumerate(parts)]

    def likelihoods(rows: Rows, draw: Draws, rng: np.random.Generator) -> RowLikelihood:
        if isinstance(whole := replace(model, rows=rows), CoxModel):
            parts = whole.by_cause(n_causes)
            points = np.split(draw.weights[0, 0], len(parts))
            each = [part.row_likelihood(w, rng) for part, w in zip(parts, points, strict=True)]
            return partial(_over_causes, each, [*map(whole.at_risk, range(len(parts)))])
        predictor = Predictor(whole, draw)
        return lambda tried, own: predictor.log_predictive(tried, outcome.take(own))

    modes: Sequence[Floats | None] = [None] * max(n_causes, 1)
    if outcome.cluster is not None:
        check_clusters(model, outcome.cluster)
        gaussians = refit(model.rows)
        pairs = zip(model.by_cause(n_causes), gaussians, strict=True)
        if (effect := max(_design_effect(part, own.mean) for part, own in pairs)) > 1:
            model = replace(model, outcome=replace(outcome, weight=outcome.weight / effect))
            gaussians = refit(model.rows)
    if design.gaps is not None:
        check_imputable(model, outcome.cluster)
        context = Context(
            [outcome.subject, outcome.cluster],
            outcome.cluster is not None,
            outcome.entry,
            outcome.is_first,
        )
        design, rows, gaussians, modes = impute(design, context, refit, likelihoods, seed)
        model = replace(model, rows=rows)
    adjustments = tuple(
        adjustment(part, _row_terms(part), part.outcome.cluster, gaussian, own)
        for part, gaussian, own in zip(model.by_cause(n_causes), gaussians, modes, strict=True)
    )
    if n_causes and model.prior is not None:
        each = zip(adjustments, model.by_cause(n_causes), strict=True)
        adjustments = tuple(a.never_narrower() if part.has_few_clusters else a for a, part in each)
    return replace(problem, model=replace(model, adjustments=adjustments), design=design)


def _with_whole_sets(model: SurvivalModel) -> SurvivalOutcome:
    """Join the clusters of each small stratum, if that leaves enough.

    Their scores are shares of one comparison. As independent ones, a pair's have half its variance.
    """
    outcome, stratum = model.outcome, model.rows.stratum
    if outcome.cluster is None or stratum is None:
        return outcome
    members = sparse.csr_array((np.ones(len(stratum)), (stratum, outcome.cluster)))
    small = members[np.diff(members.indptr) < SMALL_STRATUM]
    joined = connected_components(small.T @ small)[1][outcome.cluster].astype(np.intp)
    is_enough = fewest_clusters(model) <= len(np.unique(joined)) < len(np.unique(outcome.cluster))
    return replace(outcome, cluster=joined) if is_enough else outcome


def _over_causes(
    each: list[RowLikelihood], at_risk: list[Booleans], tried: Rows, own: Integers
) -> Floats:
    total = np.zeros(len(own))
    for likelihood, is_in in zip(each, at_risk, strict=True):
        total[is_in[own]] += likelihood(
            tried.take(is_in[own]), (is_in.cumsum() - 1)[own[is_in[own]]]
        )
    return total


def _design_effect(model: SurvivalModel, mode: Floats) -> float:
    assert model.outcome.cluster is not None
    if model.has_few_clusters:  # Their scores are too noisy to tell.
        return 1.0
    return design_effect(model, _row_terms(model), model.outcome.cluster, mode)


def _row_terms(model: SurvivalModel) -> RowTerms:
    if isinstance(model, CoxModel):
        return partial(model.row_terms, model.kernel_maker()("float64"))
    profile = ProfileCost(model, np.eye(model.n_inputs)) if model.prior is None else None

    def terms(points: Floats) -> Floats:
        if profile is not None:  # Its rates follow the coefficients.
            points = np.array([profile.weights(point[: model.n_inputs]) for point in points])
        predictor = Predictor(model, Draws(points[None], points.shape[1], 0))
        return predictor.pointwise(model.rows, replace(model.outcome, subject=None))

    return terms
