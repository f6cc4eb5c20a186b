"""A cost's Hessian in the model's coordinates, from the curvature of its rows.

Weights of columns are *dense*. Those of strata and groups are *indexed*: each row touches only a
few, so their part stays sparse.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from leapnet._additive.fitting.products import Products
from leapnet._additive.likelihood import CellCurvature, RowCurvature
from leapnet._additive.model import AdditiveModel
from leapnet._approx.curvature import ArrowCurvature
from leapnet._data.moments import weighted_gram
from leapnet._memory import row_blocks
from leapnet._model.arrow import Arrow, bordered
from leapnet._model.coordinates import as_dense
from leapnet._typing import Floats, Integers


class Hessian(NamedTuple):
    """A symmetric matrix as its dense part, the (indexed, dense) part, and the rest."""

    dense: Floats
    cross: Floats
    indexed: Any

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        return np.append(self.dense.diagonal(), self.indexed.diagonal())

    def form(self, vectors: Floats) -> float:
        """Return the sum of ``v @ matrix @ v`` over some rows."""
        a, b = np.split(vectors, [len(self.dense)], axis=1)
        return float(np.vdot(a @ self.dense + 2 * b @ self.cross, a) + np.vdot(b @ self.indexed, b))

    def whole(self) -> Floats:
        """Return the matrix as one array."""
        return _joined(self.dense, self.cross, self.indexed)

    def sparse(self) -> Any:
        """Return it as one sparse matrix."""
        return bordered(*self)

    def arrow(self, local: Integers) -> Arrow:
        """Return the matrix with these blocks."""
        n_dense = len(self.dense)
        blocks = local - n_dense
        shared = np.setdiff1d(np.arange(len(self.cross)), blocks)
        indexed = self.indexed[:, shared]
        corner = _joined(self.dense, self.cross[shared], indexed[shared])
        cross = np.hstack([self.cross[blocks.ravel()], as_dense(indexed[blocks.ravel()])])
        rows, columns = np.broadcast_arrays(blocks[:, :, None], blocks[:, None])
        within = self.indexed[rows.ravel(), columns.ravel()] if local.size else []
        return Arrow(
            np.append(np.arange(n_dense), n_dense + shared),
            local,
            corner,
            cross.reshape(*local.shape, len(corner)),
            np.reshape(within, rows.shape),
        )


class Jacobian:
    """The linear map from one unit's coordinates to its rows' predictors.

    ``baseline`` has the (cells, coordinates) basis of each stratum's baseline.
    """

    def __init__(self, model: AdditiveModel, n_threads: int) -> None:
        self._model, self._n_threads, rows = model, n_threads, model.rows
        vectors = model.coordinates.vectors
        self._coef = vectors["coef"]
        has_basis = model.baseline.name in vectors
        self.baseline = (
            model.baseline_basis.vectors if has_basis else np.eye(model.baseline_shape[1])
        )
        self._stratum = rows.stratum_codes
        self._groups = None
        self._products: Products | None = None
        if n_terms := rows.groups.shape[1]:
            places = (rows.groups + model.first_effects()).ravel()
            entries = rows.slopes.ravel(), places, np.arange(len(rows) + 1) * n_terms
            n_effects = model.layout.groups.stop - model.layout.groups.start
            self._groups = sparse.csr_array(entries, (len(rows), n_effects))

    def hessian(self, curvature: Any) -> Hessian:
        """Return the rows' curvature, taken back to the coordinates."""
        if self._model.is_sum_over_rows:
            dense, cross, indexed = self._summed(curvature)
        else:
            self._products = self._products or Products(
                self._model, self._groups, curvature.order, self._n_threads
            )
            dense, cross, indexed = self._products.hessian(curvature)
        return Hessian(self._narrow(self._narrow(dense).T), self._narrow(cross), indexed)

    def _summed(self, curvature: RowCurvature) -> tuple[Floats, Floats, Any]:
        model, vectors, by_row = self._model, self.baseline, curvature.by_row
        inputs, varying, functions = model.inputs, model.rows.varying, model.time_basis
        dense, cross = weighted_gram(inputs, by_row, self._n_threads), curvature.by_cell(inputs)
        timed = varying
        if varying.size:
            assert isinstance(curvature, CellCurvature)
            timed = self._timed(curvature.cells, varying)
            among = np.zeros((varying.shape[1], len(functions)) * 2)
            for a, b in zip(*np.tril_indices(len(functions)), strict=True):
                block = varying.T * (curvature.cells @ (functions[a] * functions[b])) @ varying
                among[:, a, :, b] = among[:, b, :, a] = block
            dense = _joined(dense, timed.T @ inputs, among.reshape(timed.shape[1], -1))
            by_function = curvature.by_cell(varying)[..., None] * functions.T[:, None]
            cross = np.concatenate([cross, by_function.reshape(*cross.shape[:2], -1)], axis=2)
        cross = (vectors.T @ cross).reshape(math.prod(model.baseline_shape), len(dense))
        blocks = vectors.T @ (curvature.by_cell(np.ones((len(by_row), 1))) * vectors)
        indexed: Any = blocks[0]
        if isinstance(curvature, CellCurvature) and curvature.among is not None:
            indexed = vectors.T @ curvature.among @ vectors
        if len(blocks) > 1:
            places = np.arange(len(blocks) + 1)
            indexed = sparse.bsr_array((blocks, places[:-1], places)).tocsr()
        if self._groups is not None:
            assert isinstance(curvature, CellCurvature)
            groups = self._members
            entries = groups.data * by_row[groups.indices], groups.indices, groups.indptr
            weighted = sparse.csr_array(entries, groups.shape)
            cross = np.vstack([cross, np.hstack([weighted @ inputs, groups @ timed])])
            mixed = groups @ self._in_strata(curvature.cells, slice(None))
            indexed = bordered(indexed, mixed, weighted @ self._groups).tocsr()
        if isinstance(curvature, CellCurvature) and curvature.outer is not None:
            assert curvature.coupled is not None
            own_dense, own_indexed = self._gradients(curvature.outer, curvature.coupled)
            dense, cross = dense + own_dense.T @ own_dense, cross + own_indexed.T @ own_dense
            indexed = indexed + own_indexed.T @ own_indexed
        return dense, cross, indexed

    def variances(self, root: Floats) -> Floats:
        """Return the (rows, cells) variances of the predictors, under a covariance's root.

        Each call uses the same memory, which is quicker than to touch new pages.
        """
        model, layout = self._model, self._model.layout
        inputs, varying = model.inputs, model.rows.varying
        rank = self._coef.shape[1]
        root = np.hstack([root[:, :rank] @ self._coef.T, root[:, rank:]])
        # In a triangular root, the columns' weights fill only the first rows.
        root, n_used = np.asarray(np.linalg.qr(root, mode="r")), len(root)
        n_used = min(layout.varying.stop, n_used) if self._groups is None else n_used
        coef, effects = root[:n_used, layout.inputs].T, root[:, layout.groups].T.copy()
        shape = n_used, varying.shape[1], len(model.time_basis)
        timed = root[:n_used, layout.varying].reshape(shape).T
        baseline = root[:, layout.baseline].reshape(len(root), -1, model.n_cells) @ self.baseline.T
        functions = np.vstack([np.ones(model.n_cells), model.time_basis])
        products = (functions[:, None] * functions).reshape(-1, model.n_cells)
        variances, everyone = self._buffer, np.arange(len(inputs))
        members: Any
        for members, own in zip(model.members, baseline.transpose(1, 0, 2), strict=True):
            for part in row_blocks(
                len(everyone[members]), len(functions) * n_used, at_least=256, size=1 << 13
            ):
                rows = part if isinstance(members, slice) else members[part]
                # Each row's root along each function: the constant one, then the varying ones.
                steady = inputs[rows] @ coef
                if self._groups is not None:
                    steady += self._groups[rows] @ effects
                roots = np.stack([steady, *(varying[rows] @ timed)]) if timed.size else steady[None]
                total = roots[0] @ (2 * own[:n_used])
                for function, along in zip(functions[1:], roots[1:], strict=True):
                    total += along @ (2 * own[:n_used] * function)
                total += np.square(own).sum(axis=0)
                total += np.dot(
                    np.vecdot(roots[:, None], roots).reshape(-1, len(total)).T, products
                )
                variances[rows] = total
        return variances

    def local_variances(self, gaussian: ArrowCurvature) -> Floats:
        """Return what an arrow's blocks add to those variances."""
        if self.are_strata(gaussian.arrow.local):
            own = np.square(gaussian.local_root @ self.baseline.T).sum(axis=1)
            return own[self._stratum]
        assert self._groups is not None
        roots = gaussian.sparse_local_root()[:, -self._groups.shape[1] :]
        return (self._groups @ roots.T).power(2).sum(axis=1)[:, None]

    def are_strata(self, local: Integers) -> bool:
        """Tell whether an arrow's blocks are the baselines, and not groups."""
        baseline = self._model.coordinates.parameters[self._model.baseline.name]
        return bool(local.size and local[0, 0] == baseline.index[0, 0])

    @cached_property
    def _members(self) -> Any:
        assert self._groups is not None
        return self._groups.T.tocsr()

    @cached_property
    def _buffer(self) -> Floats:
        return np.empty((len(self._model.rows), self._model.n_cells))

    def _narrow(self, matrix: Floats) -> Floats:
        """Take the last axis from the linear coefficients to their coordinates."""
        n_linear = self._model.n_linear
        return np.hstack([matrix[:, :n_linear] @ self._coef, matrix[:, n_linear:]])

    def _timed(self, values: Floats, varying: Floats) -> Floats:
        """Return each row's sum over its cells of the values times the varying weights' columns."""
        product = varying[:, :, None] * (values @ self._model.time_basis.T)[:, None]
        return product.reshape(len(values), -1)

    def _gradients(self, values: Floats, rows: Integers) -> tuple[Floats, Any]:
        """Return that sum for every weight, in some rows: its dense part and its indexed part."""
        model, by_row = self._model, values.sum(axis=1)[:, None]
        timed = self._timed(values, model.rows.varying[rows])
        indexed = self._in_strata(values, rows)
        if self._groups is not None:
            parts = [sparse.csr_array(indexed), self._groups[rows].multiply(by_row)]
            indexed = sparse.hstack(parts, format="csr")
        return np.hstack([model.inputs[rows] * by_row, timed]), indexed

    def _in_strata(self, values: Floats, rows: Integers | slice) -> Any:
        """Return (rows, cells) values against the baseline's basis, in each row's own stratum."""
        (n_rows, n), n_strata, values = values.shape, self._model.n_strata, values @ self.baseline
        if n_strata == 1:
            return values
        columns = (self._stratum[rows, None] * n + np.arange(n)).ravel()
        entries = values.ravel(), columns, np.arange(n_rows + 1) * n
        return sparse.csr_array(entries, shape=(n_rows, n_strata * n))


def _joined(corner: Floats, side: Floats, rest: Any) -> Floats:
    return np.vstack([np.hstack([corner, side.T]), np.hstack([side, as_dense(rest)])])
