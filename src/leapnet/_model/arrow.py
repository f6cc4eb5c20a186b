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
        places = np.arange(len(self.blocks) + 1)
        blocks = sparse.bsr_array((self.blocks, places[:-1], places), shape=(len(side),) * 2)
        order = np.argsort(np.append(self.dense, self.local))
        return bordered(self.corner, side, blocks)[order][:, order]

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


def bordered(corner: Floats, side: Floats, rest: Any) -> Any:
    """Return a sparse symmetric matrix, from its dense first columns and the rest."""
    first, rest = np.vstack([corner, side]), sparse.coo_array(rest)
    rows, columns = np.nonzero(first)
    values, below, d = first[rows, columns], rows >= len(corner), len(corner)
    places = (
        np.concatenate([rows, columns[below], rest.row + d]),
        np.concatenate([columns, rows[below], rest.col + d]),
    )
    values = np.concatenate([values, values[below], rest.data])
    return sparse.csr_array((values, places), shape=(len(first),) * 2)
