"""The check that counts vary no more than their family allows."""

import numpy as np
from scipy.special import chdtrc

from leapnet._contracts import Fit
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._regression.problem import RegressionProblem

# Past this ratio of the variances, intervals are a fifth too narrow.
_LARGEST_RATIO, _CHANCE = 1.6, 1e-4
# Added to each variance, so that one count where next to none was expected decides nothing.
_LEAST_VARIANCE = 0.25


def overdispersion(fit: Fit[RegressionProblem]) -> str | None:
    """Say so if Pearson's residuals belie a Poisson or a binomial family."""
    problem = fit.problem
    targets, (values, trials), weight = problem.targets, problem.observed, problem.model.weight
    if problem.cluster is not None or (targets.family != "poisson" and trials.max() <= 1):
        return None
    predictor, new = (
        Predictor(problem.readout, fit.draws().centre()),
        NewRows.complete(problem.model.rows),
    )
    variances = trials * predictor.sd(new) ** 2
    squares = (values - trials * predictor.mean(new)) ** 2 / (variances + _LEAST_VARIANCE)
    expected = float(weight @ (variances / (variances + _LEAST_VARIANCE)))
    total = float(weight @ squares)
    if not (total > _LARGEST_RATIO * expected and chdtrc(max(expected, 1), total) < _CHANCE):
        return None
    remedy = "Add a column that numbers the rows, and (1 | that column) to the formula."
    if targets.family == "poisson":
        remedy = "Use family='negative_binomial'."
    return (
        f"The counts vary {total / expected:.3g} times as much as family={targets.family!r} "
        f"allows, so the intervals are about {np.sqrt(total / expected):.2g} times too narrow. "
        f"{remedy}"
    )
