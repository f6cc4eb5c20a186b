"""What the split sampler needs of a quadratic likelihood that is an arrow."""

from dataclasses import replace

import numpy as np

from leapnet._approx.curvature import ArrowCurvature
from leapnet._mcmc.split_hmc import ArrowHint
from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats


def arrow_hint(
    arrow: Arrow, diagonal: Floats, slope: Floats, parameters: Parameters, precisions: Floats
) -> ArrowHint:
    """Return the hint under which every precision walks, tuned for values near these."""
    curvature, walk_slope = _marginals(arrow, diagonal, slope, parameters, precisions)
    total = np.maximum(curvature + parameters.weight_precisions(precisions), 1e-300)
    return ArrowHint(
        arrow=arrow,
        diagonal=diagonal,
        slope=slope,
        walk_curvature=curvature,
        walk_slope=walk_slope,
        shares=curvature / total,
        held_precisions=[],
    )


def _marginals(
    arrow: Arrow, diagonal: Floats, linear: Floats, parameters: Parameters, precisions: Floats
) -> tuple[Floats, Floats]:
    """Return each precision's likelihood with the other weights integrated out, as a diagonal."""
    prior = parameters.weight_precisions(precisions)
    inside = np.sort(np.append(arrow.dense, arrow.local))
    renumbered = replace(
        arrow,
        dense=np.searchsorted(inside, arrow.dense),
        local=np.searchsorted(inside, arrow.local),
    )
    gaussian = ArrowCurvature(renumbered.plus_diagonal(prior[inside]))
    # Outside the corner, the correlations between a precision's weights are ignored.
    total = diagonal + prior
    mode = np.divide(linear, total, out=np.zeros_like(total), where=total > 0)
    total[inside], mode[inside] = 1 / gaussian.variances, gaussian.solve(linear[inside])
    slope = total * mode
    for node in range(parameters.n_precisions):
        own = np.flatnonzero((parameters.group == node) & (parameters.penalty > 0))
        if len(own) > 1 and np.isin(own, arrow.dense).all():
            root = np.sqrt(parameters.penalty[own])
            scaled = gaussian.inverse_root[:, np.searchsorted(inside, own)] * root
            variances, axes = np.linalg.eigh(scaled.T @ scaled)
            variances = np.maximum(variances, 1e-14 * variances[-1])
            total[own], slope[own] = (
                root**2 / variances,
                root * (mode[own] * root @ axes) / variances,
            )
    return np.maximum(total - prior, 0.0), slope
