"""The Gaussian at a model's mode, found again as its rows change."""

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.fitting.scales import find_peak
from leapnet._additive.model import AdditiveModel
from leapnet._approx.gaussian import Gaussian

_MOST_ROUNDS = 50


def mode_of(model: AdditiveModel, near: Gaussian | None = None) -> Gaussian:
    """Return Laplace's Gaussian. One that is ``near`` saves most of the search."""
    cost = Cost(model)
    if near is None:
        fit = find_peak(cost, LOOSE).fit
    else:
        fit = cost.climb(cost.coordinates.locate(near.mean), near.precisions, LOOSE, _MOST_ROUNDS)
    return cost.gaussian(fit.mode.weights, fit.mode.curvature, fit.precisions)
