"""The Hessian of a likelihood whose rows meet, from products of its curvature with columns."""

from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.likelihood import CoupledCurvature
from leapnet._additive.model import FEW_WEIGHTS, AdditiveModel
from leapnet._memory import row_blocks
from leapnet._typing import Floats

_BLOCK_VALUES = 1 << 18


def by_products(
    model: AdditiveModel, groups: Any, curvature: CoupledCurvature
) -> tuple[Floats, Floats, Any]:
    """Return its dense, cross and indexed parts. ``groups`` maps the effects to the rows.

    All groups meet one another too. Among the large terms that is left out, as in the sparse
    frailties of R's ``coxph``: it changes few directions, and would fill the matrix.
    """
    order, layout, functions = curvature.order, model.layout, model.time_basis
    inputs, varying = model.inputs[order], model.rows.varying[order]
    # The products ignore a constant, which would only cost them digits.
    inputs -= inputs[:: len(order) // 9 + 1].mean(axis=0)
    groups = None if groups is None else groups[order]
    n_cells, n_dense = model.n_cells if varying.size else 1, layout.varying.stop

    def products(columns: Any, along: Floats | None = None) -> Floats:
        result = np.zeros((columns.shape[1], layout.groups.stop))
        for some in row_blocks(len(result), n_cells * len(order), at_least=8, size=_BLOCK_VALUES):
            own = columns[:, some]
            cells = curvature.times(own.toarray() if sparse.issparse(own) else own, along)
            rows = cells.sum(axis=1) if varying.size else cells[:, 0]
            result[some, layout.inputs] = rows @ inputs
            if varying.size:
                timed = (functions @ cells @ varying).mT
                result[some, layout.varying] = timed.reshape(len(rows), -1)
            if groups is not None:
                result[some, layout.groups] = rows @ groups
        return result

    top = np.empty((n_dense, layout.groups.stop))
    top[layout.inputs] = products(inputs)
    for k, function in enumerate(functions):
        top[layout.varying][k :: len(functions)] = products(varying, function)
    dense, cross = (top[:, :n_dense] + top[:, :n_dense].T) / 2, top[:, n_dense:].T
    indexed: Any = np.zeros((layout.baseline.stop - n_dense,) * 2)
    if groups is not None:
        sizes = np.array([block.size for block in model.terms.of_kind("groups")])
        is_few = np.repeat(sizes < FEW_WEIGHTS, sizes)
        exact = products(groups[:, is_few].tocsc())[:, layout.groups]
        exact[:, is_few] /= 2
        half = sparse.eye_array(len(is_few), format="csc")[:, is_few] @ sparse.csr_array(exact)
        many = groups @ sparse.diags_array(1.0 * ~is_few)
        among = many.T.multiply(curvature.by_row) @ many + half + half.T
        indexed = sparse.block_diag([indexed, among], format="csr")
    return dense, cross, sparse.csr_array(indexed) if groups is not None else indexed
