"""The Hessian of a likelihood whose rows meet, from products of its curvature with columns."""

from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.likelihood import CoupledCurvature
from leapnet._additive.model import AdditiveModel
from leapnet._memory import row_blocks
from leapnet._model.arrow import bordered
from leapnet._model.coordinates import as_dense
from leapnet._threads import map_on_threads
from leapnet._typing import Floats, Integers

_VALUES_PER_INPUT, _MOST_VALUES = 1 << 11, 1 << 20


class Products:
    """A model's columns in its curvatures' order. ``groups`` maps the effects to the rows.

    All groups meet one another too. Among the large terms that is left out, as in the sparse
    frailties of R's ``coxph``: it changes few directions, and would fill the matrix.
    """

    def __init__(
        self, model: AdditiveModel, groups: Any, order: Integers, n_threads: int = 1
    ) -> None:
        self._model, self._n_threads, self._varying = model, n_threads, model.rows.varying[order]
        self._groups = None if groups is None else groups[order]
        # The products ignore a constant, which would only cost them digits.
        centre = model.inputs[order[:: len(order) // 9 + 1]].mean(axis=0)
        self._inputs = np.empty(model.inputs.shape, order="F")

        def store(rows: slice) -> None:
            self._inputs[rows] = model.inputs.take(order[rows], axis=0) - centre

        map_on_threads(store, row_blocks(len(order), len(centre)), n_threads)

    def hessian(self, curvature: CoupledCurvature) -> tuple[Floats, Floats, Any]:
        """Return its dense, cross and indexed parts."""
        model, groups, layout = self._model, self._groups, self._model.layout
        n_dense, functions = layout.varying.stop, model.time_basis
        top = np.empty((n_dense, layout.groups.stop))
        top[layout.inputs] = self._times(curvature, self._inputs, None)
        for k, function in enumerate(functions):
            own = self._times(curvature, self._varying, function)
            top[layout.varying][k :: len(functions)] = own
        dense, cross = (top[:, :n_dense] + top[:, :n_dense].T) / 2, top[:, n_dense:].T
        among_cells = np.zeros((layout.baseline.stop - n_dense,) * 2)
        if groups is None:
            return dense, cross, among_cells
        sizes = np.array([block.size for block in model.terms.of_kind("groups")])
        is_few = np.repeat(sizes < model.few_weights, sizes)
        many = groups.copy()
        many.data *= ~is_few[many.indices] * np.sqrt(curvature.by_row).repeat(len(sizes))
        among = many.T @ many
        if is_few.any():
            exact = self._times(curvature, groups[:, is_few].tocsc(), None)
            exact = exact[:, layout.groups] / (1 + is_few)
            half = sparse.eye_array(len(is_few), format="csc")[:, is_few] @ sparse.csr_array(exact)
            among = among + half + half.T
        side = np.zeros((len(is_few), len(among_cells)))
        return dense, cross, bordered(among_cells, side, among).tocsr()

    def _times(self, curvature: CoupledCurvature, columns: Any, along: Floats | None) -> Floats:
        model, varying, layout = self._model, self._varying, self._model.layout
        result = np.zeros((columns.shape[1], layout.groups.stop))

        def store(some: slice) -> None:
            cells = curvature.times(as_dense(columns[:, some]), along)
            rows = cells.sum(axis=1) if varying.size else cells[:, 0]
            result[some, layout.inputs] = rows @ self._inputs
            if varying.size:
                timed = (model.time_basis @ cells @ varying).mT
                result[some, layout.varying] = timed.reshape(len(rows), -1)
            if self._groups is not None:
                result[some, layout.groups] = rows @ self._groups

        width = len(varying) * (model.n_cells if varying.size else 1)
        # Each block reads all the inputs, so many of those need large blocks.
        size = min(_VALUES_PER_INPUT * max(len(result), 1), _MOST_VALUES)
        blocks = row_blocks(len(result), width, at_least=8, size=size)
        map_on_threads(np.errstate(over="ignore", invalid="ignore")(store), blocks, self._n_threads)
        return result
