"""How far the prior has moved the linear coefficients of a fit."""

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._approx.curvature import factorised, with_prior
from leapnet._contracts import Fit
from leapnet._model.arrow import Arrow
from leapnet._survival.model import SurvivalModel
from leapnet._survival.problem import SurvivalProblem
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

_MOST_COEFFICIENTS = 2000
# The share of the prior that stays, so that aliased inputs keep the curvature positive.
_REMNANT = 1e-6
_STEPS = 2


def unshrunk_coefficients(fit: Fit[SurvivalProblem]) -> tuple[Floats, Floats, Floats] | None:
    """Return the coefficients, their shift if their prior were flat, and their errors then.

    All are per unit of each input, cause after cause. None means that the events are too few to
    determine them, or that they are too many to factorise.
    """
    problem, draws = fit.problem, fit.draws()
    n_parts, outcome = len(problem.parts), problem.model.outcome.at_midpoints()
    if problem.model.n_linear > min(float(outcome.weight @ outcome.event) / 2, _MOST_COEFFICIENTS):
        return None
    weights = np.split(fit.mean_weights(), n_parts)
    precisions = np.split(np.exp(np.log(draws.precisions).mean(axis=(0, 1))), n_parts)
    trend = problem.readout.trend
    with one_blas_thread():
        parts = [
            _release(*own, trend) for own in zip(problem.parts, weights, precisions, strict=True)
        ]
    shift, error = (
        np.ravel(part / problem.design.linear.scale) for part in np.swapaxes(parts, 0, 1)
    )
    return problem.readout.coef(fit.mean_weights()).ravel(), shift, error


def _release(
    model: SurvivalModel, weights: Floats, precisions: Floats, trend: Floats | None
) -> tuple[Floats, Floats]:
    """Take Newton's steps from the fit with the coefficients' prior taken away."""
    cost = Cost(model)
    coordinates, parameters = cost.coordinates, cost.coordinates.parameters
    start = point = coordinates.locate(weights)
    removed, coef = np.zeros(len(point)), parameters["coef"].index
    removed[coef] = (1 - _REMNANT) * parameters.weight_precisions(precisions)[coef]
    for _ in range(_STEPS):
        matrix = with_prior(cost.curvature(point), parameters, precisions)
        is_arrow = isinstance(matrix, Arrow)
        gaussian = factorised(
            matrix.plus_diagonal(-removed) if is_arrow else matrix - np.diag(removed)
        )
        gradient = cost.evaluate(point)[1] + parameters.cost(point, precisions)[1] - removed * point
        trial = point - gaussian.solve(gradient)
        if not cost.evaluate(trial)[0] < cost.evaluate(point)[0] + len(point):
            break
        point = trial
    changes = coordinates.push_forward(np.vstack([point - start, gaussian.inverse_root]))
    changes = (
        changes[:, : model.n_linear] if trend is None else changes[:, : model.n_inputs] @ trend.T
    )
    return changes[0], np.linalg.norm(changes[1:], axis=0)
