"""A symmetric matrix in which most weights meet only a few others and a dense corner."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from leapnet._typing import Floats, Integers

_LEAST_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Arrow:
    """A dense corner, and small blocks that do not meet each other.

    Attributes
    ----------
    dense, local : (d,) and (blocks, b) int
        The weights in the corner, and in each block.
    corner : (d, d) float
    cross : (blocks, b, d) float
    blocks : (blocks, b, b) float
    """

    dense: Integers
    local: Integers
    corner: Floats
    cross: Floats
    blocks: Floats

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            corner=self.corner + other.corner,
            cross=self.cross + other.cross,
            blocks=self.blocks + other.blocks,
        )

    def __mul__(self, factor: float) -> Self:
        return replace(
            self,
            corner=self.corner * factor,
            cross=self.cross * factor,
            blocks=self.blocks * factor,
        )

    def __matmul__(self, vector: Floats) -> Floats:
        dense, local, result = vector[self.dense], vector[self.local], np.zeros(len(vector))
        result[self.dense] = self.corner @ dense + np.tensordot(local, self.cross, 2)
        result[self.local] = self.cross @ dense + np.einsum("gij,gj->gi", self.blocks, local)
        return result

    def plus_diagonal(self, diagonal: Floats) -> Self:
        """Return the matrix with a number for each weight added to its diagonal."""
        blocks = self.blocks + diagonal[self.local, None] * np.eye(self.local.shape[1])
        return replace(self, corner=self.corner + np.diag(diagonal[self.dense]), blocks=blocks)

    def plus_within(self, index: Integers, block: Floats) -> Self:
        """Return the matrix with a (k, k) block added among each of some (sets, k) weights."""
        corner, blocks = self.corner.copy(), self.blocks.copy()
        if index[0, 0] in self.dense:
            own = np.searchsorted(self.dense, index)
            corner[own[:, :, None], own[:, None]] += block
        else:
            own = np.searchsorted(self.local[0], index[0])
            blocks[:, own[:, None], own] += block
        return replace(self, corner=corner, blocks=blocks)

    def sparse(self) -> Any:
        """Return the matrix in the order of the weights."""
        side = self.cross.reshape(self.local.size, len(self.dense))
        own = np.arange(self.local.size).reshape(self.local.shape)
        rows, columns = np.broadcast_arrays(own[:, :, None], own[:, None])
        blocks = self.blocks.ravel(), (rows.ravel(), columns.ravel())
        matrix = bordered(self.corner, side, sparse.coo_array(blocks, shape=(len(side),) * 2))
        matrix.coords = tuple(np.append(self.dense, self.local)[each] for each in matrix.coords)
        return matrix

    def without_negative_curvature(self) -> Self:
        """Return a nearby matrix that any positive diagonal makes positive definite."""
        values, axes = np.linalg.eigh(self.blocks)
        values = np.maximum(values, _LEAST_SHARE * values.max(initial=np.finfo(float).tiny))
        roots = (axes.mT @ self.cross / np.sqrt(values[..., None])).reshape(
            self.local.size, len(self.dense)
        )
        explained = roots.T @ roots
        rest, directions = np.linalg.eigh(self.corner - explained)
        corner = explained + directions * np.maximum(rest, 0) @ directions.T
        return replace(self, corner=corner, blocks=axes * values[:, None] @ axes.mT)


def bordered(corner: Any, side: Any, rest: Any) -> Any:
    """Return a symmetric matrix by coordinates, from its three parts, each dense or sparse."""
    d, size = corner.shape[0], corner.shape[0] + side.shape[0]
    (a, b, first), (c, e, second), (f, g, third) = map(_entries, (corner, side, rest))
    places = np.concatenate([a, c + d, e, f + d]), np.concatenate([b, e, c + d, g + d])
    return sparse.coo_array((np.concatenate([first, second, second, third]), places), (size, size))


def _entries(matrix: Any) -> tuple[Integers, Integers, Floats]:
    if sparse.issparse(matrix):
        matrix = matrix.tocoo()
        return matrix.row, matrix.col, matrix.data
    rows, columns = np.nonzero(matrix)
    return rows, columns, matrix[rows, columns]
