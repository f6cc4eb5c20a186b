"""The Gaussian at a model's mode, found again as its rows change, and its adjustment."""

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.model import AdditiveModel
from leapnet._additive.uncertainty.adjustment import Adjustment, whole_root
from leapnet._additive.uncertainty.clusters import RowTerms, sandwich
from leapnet._approx.gaussian import Gaussian
from leapnet._typing import Floats, Integers

_MOST_ROUNDS = 50


def mode_of(model: AdditiveModel, near: Gaussian | None = None) -> Gaussian:
    """Return Laplace's Gaussian. One that is ``near`` saves most of the search."""
    cost = Cost(model)
    if near is None:
        fit = cost.find_mode(LOOSE)
    else:
        fit = cost.climb(cost.coordinates.locate(near.mean), near.precisions, LOOSE, _MOST_ROUNDS)
    return cost.gaussian(fit.mode.weights, fit.mode.curvature, fit.precisions)


def adjustment(
    model: AdditiveModel,
    terms: RowTerms,
    cluster: Integers | None,
    mode: Gaussian,
    modes: Floats | None,
) -> Adjustment:
    """Return the adjustment for any clusters, and for the ``modes`` of any completed tables."""
    if cluster is None:
        return Adjustment.of(mode, None, modes)
    return Adjustment.of(mode, sandwich(model, terms, cluster, mode.mean, whole_root(mode)), modes)
