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
    """Return the hint for a sparse matrix, with nothing yet for the precisions' moves."""
    entries, is_rest = matrix.tocoo(), np.ones(len(slope), dtype=bool)
    is_rest[dense] = False
    kept = is_rest[entries.row] & is_rest[entries.col]
    return ArrowHint(
        dense=dense,
        border=matrix[dense].toarray(),
        places=np.array([entries.row[kept], entries.col[kept]], dtype=np.intp),
        values=entries.data[kept],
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
            root = np.sqrt(parameters.penalty[own])
            scaled = gaussian.inverse_root[:, own] * root
            variances, axes = np.linalg.eigh(scaled.T @ scaled)
            variances = np.maximum(variances, 1e-14 * variances[-1])
            total[own], slope[own] = (
                root**2 / variances,
                root * (mode[own] * root @ axes) / variances,
            )
    return np.maximum(total - prior, 0.0), slope
