"""What the split sampler needs of a quadratic likelihood that is an arrow."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._approx.curvature import ArrowCurvature
from leapnet._mcmc.split_hmc import ArrowHint
from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats, Integers

# So many precisions crowd the others out of the walk. Below this shape they need it themselves.
_MANY_PRECISIONS, _LEAST_SHAPE_FOR_GIBBS = 10, 0.3


def bare_hint(matrix: Any, slope: Floats, dense: Integers, parts: list[Integers]) -> ArrowHint:
    """Return the hint for a matrix by coordinates, with nothing yet for the precisions' moves."""
    places, place = np.array(matrix.coords, dtype=np.intp), np.full(len(slope), -1)
    place[dense] = np.arange(len(dense))
    border, is_dense = np.zeros((len(dense), len(slope))), place[places] >= 0
    border[place[places[0, is_dense[0]]], places[1, is_dense[0]]] = matrix.data[is_dense[0]]
    is_rest = ~is_dense.any(axis=0)
    return ArrowHint(
        dense=dense,
        border=border,
        places=places[:, is_rest],
        values=matrix.data[is_rest],
        parts=parts,
        diagonal=np.maximum(matrix.diagonal(), 0),
        slope=slope,
        walk_curvature=0 * slope,
        walk_slope=0 * slope,
    )


def arrow_hint(
    arrow: Arrow, slope: Floats, parameters: Parameters, precisions: Floats
) -> ArrowHint:
    """Return the hint under which every precision walks, tuned for values near these."""
    curvature, walk_slope = _marginals(arrow, slope, parameters, precisions)
    hint = bare_hint(arrow.sparse(), slope, arrow.dense, [arrow.local.T.ravel()])
    return replace(hint, walk_curvature=curvature, walk_slope=walk_slope)


def left_to_gibbs(parameters: Parameters) -> list[int]:
    """Return the precisions of one weight each, if they are many and Gibbs draws mix them well."""
    lone = (parameters.ranks == 1) & (parameters.hyperprior.shape >= _LEAST_SHAPE_FOR_GIBBS)
    return np.flatnonzero(lone).tolist() if lone.sum() >= _MANY_PRECISIONS else []


def _marginals(
    arrow: Arrow, linear: Floats, parameters: Parameters, precisions: Floats
) -> tuple[Floats, Floats]:
    """Return each precision's likelihood with the other weights integrated out, as a diagonal."""
    prior = parameters.weight_precisions(precisions)
    gaussian = ArrowCurvature(arrow.plus_diagonal(prior))
    # Outside the corner, the correlations between a precision's weights are ignored.
    total, mode = 1 / gaussian.variances, gaussian.solve(linear)
    slope = total * mode
    for node in range(parameters.n_precisions):
        own = np.flatnonzero((parameters.group == node) & (parameters.penalty > 0))
        if len(own) > 1 and np.isin(own, arrow.dense).all():
            root = gaussian.inverse_root[:, own]
            total[own], slope[own] = along_axes(root.T @ root, mode[own], parameters.penalty[own])
    return np.maximum(total - prior, 0.0), slope


def along_axes(covariance: Floats, mean: Floats, penalty: Floats) -> tuple[Floats, Floats]:
    """Return a Gaussian's precisions and slopes, on axes that keep a penalty diagonal too."""
    root = np.sqrt(penalty)
    variances, axes = np.linalg.eigh(covariance * np.outer(root, root))
    variances = np.maximum(variances, 1e-14 * variances[-1])
    return penalty / variances, root * (mean * root @ axes) / variances
