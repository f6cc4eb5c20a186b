"""A regression's allowance for sampling weights, clusters and gaps."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.clusters import check_clusters, design_effect
from leapnet._additive.uncertainty.imputation import Context, RowLikelihood, check_imputable, impute
from leapnet._additive.uncertainty.refitting import adjustment, mode_of
from leapnet._approx.gaussian import Gaussian
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._regression.problem import RegressionProblem
from leapnet._results.draws import Draws
from leapnet._typing import Floats, Integers


def adjusted(problem: RegressionProblem, seed: Any) -> RegressionProblem:
    """Return the problem with its gaps imputed, and with an adjustment if it needs one."""
    model, design, cluster, modes = problem.model, problem.design, problem.cluster, None
    if cluster is None and design.gaps is None:
        return problem

    def scaled(rows: Rows) -> Rows:
        offset = None if rows.offset is None else rows.offset / problem.targets.scale
        return replace(rows, offset=offset)

    def refit(rows: Rows, near: list[Gaussian] | None = None) -> list[Gaussian]:
        rows = replace(rows, offset=model.rows.offset)
        return [mode_of(replace(model, rows=rows), near[0] if near else None)]

    def densities(draws: Draws, rows: Rows, own: Integers) -> Floats:
        new, (values, trials) = NewRows.complete(rows), problem.observed
        return Predictor(problem.readout, draws).log_likelihood(new, values[own], trials[own])[0]

    def likelihoods(rows: Rows, draw: Draws, rng: np.random.Generator) -> RowLikelihood:
        return lambda tried, own: densities(draw, scaled(tried), own)[0]

    def terms(points: Floats) -> Floats:
        values = np.hstack([points, np.tile(mode.precisions, (len(points), 1))])
        draws = Draws(values[None], points.shape[1], len(mode.precisions))
        return model.weight * densities(draws, model.rows, np.arange(len(model.rows)))

    if cluster is not None:
        check_clusters(model, cluster)
        (mode,) = refit(model.rows)
        if (effect := design_effect(model, terms, cluster, mode.mean)) > 1:
            model = replace(model, row_weight=model.weight / effect)
            (mode,) = refit(model.rows)
    if design.gaps is not None:
        check_imputable(model, cluster)
        context = Context([cluster], cluster is not None, scale=problem.targets.scale)
        design, rows, (mode,), (modes,) = impute(design, context, refit, likelihoods, seed)
        model = replace(model, rows=replace(rows, offset=model.rows.offset))
    own = adjustment(model, terms, cluster, mode, modes)
    return replace(problem, model=model, design=design, adjustments=(own,))
