"""A survival model's allowance for sampling weights, clusters and gaps."""

from dataclasses import replace
from functools import partial

import numpy as np

from leapnet._additive.uncertainty.adjustment import Adjustment, whole_root
from leapnet._additive.uncertainty.clusters import RowTerms, sandwich
from leapnet._additive.uncertainty.refitting import mode_of
from leapnet._approx.gaussian import Gaussian
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._results.draws import Draws
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.fitting.maximum_likelihood import ProfileCost, estimate_by_likelihood
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.predictor import Predictor
from leapnet._typing import Floats, Integers


def recurs_unmodelled(outcome: SurvivalOutcome, groups: Integers, slopes: Floats) -> bool:
    """Tell whether subjects have several events, and no frailty of their own."""
    if (subject := outcome.subject) is None:
        return False
    # One event of each cause, as a relapse and then a death, is no recurrence.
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


def refit(model: SurvivalModel, near: Gaussian | None = None) -> Gaussian:
    """Return one cause's Gaussian at its mode."""
    return estimate_by_likelihood(model).gaussian if model.prior is None else mode_of(model, near)


def adjustment(model: SurvivalModel, mode: Gaussian, modes: Floats | None = None) -> Adjustment:
    """Return one cause's adjustment, given its ``modes`` in other completed tables."""
    variance, cluster = None, model.outcome.cluster
    if cluster is not None:
        variance = sandwich(model, _row_terms(model), cluster, mode.mean, whole_root(mode))
    return Adjustment.of(mode, variance, modes)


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
