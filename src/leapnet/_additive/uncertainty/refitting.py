"""The Gaussian at a model's mode, found again as its rows change, and its adjustment."""

from dataclasses import replace

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.fitting.scales import find_peak
from leapnet._additive.model import AdditiveModel
from leapnet._additive.uncertainty.adjustment import Adjustment, whole_root
from leapnet._additive.uncertainty.clusters import RowTerms, sandwich
from leapnet._approx.gaussian import Gaussian
from leapnet._typing import Floats, Integers

_MOST_ROUNDS = 50


def mode_of(model: AdditiveModel, near: Gaussian | None = None) -> Gaussian:
    """Return Laplace's Gaussian. One that is ``near`` saves most of the search."""
    cost = Cost(model)
    start = None if near is None else (cost.coordinates.locate(near.mean), near.precisions)
    # Beside many groups, the joint mode's noise is too small.
    if start and not (model.scale_cells and model.rows.groups.size):
        fit = cost.climb(*start, LOOSE, _MOST_ROUNDS)
        return cost.gaussian(fit.mode.weights, fit.mode.curvature, fit.precisions)
    peak = find_peak(cost, LOOSE, start)
    gaussian = cost.gaussian(peak.fit.mode.weights, peak.fit.mode.curvature, peak.fit.precisions)
    # That search holds the family's scales, which leaves them the spread of their priors.
    root = gaussian.require_root().copy()
    if scales := [model.layout.baseline.start + cell for cell in model.scale_cells]:
        spread = np.linalg.qr(peak.root[:, len(peak.nodes) :], mode="r")
        root[:, scales] = root[:, scales] / np.linalg.norm(root[:, scales], axis=0) @ spread
    return replace(gaussian, root=root)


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
