"""A symmetric matrix in which most weights meet only a few others and a dense corner."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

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
