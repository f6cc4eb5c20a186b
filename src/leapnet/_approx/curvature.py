"""A factorisation of a cost's curvature that survives singular and indefinite matrices."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats

# Curvature this far below the diagonal's cannot be told from rounding error.
_RESOLUTION = 1e-13
# LAPACK is quickest when called directly, but holds Python's lock: no Ctrl-C, and no other thread.
_SMALL = 1500


class Curvature:
    """A symmetric matrix A, made positive definite if need be, and held as its Cholesky factor.

    A matrix that is not clearly positive definite is scaled to a unit diagonal. Its negative
    eigenvalues are then mirrored, so that Newton steps leave a saddle, and those lost in rounding
    are raised to a floor, so that steps along aliased directions stay small and variances finite.

    Attributes
    ----------
    lower : (size, size) float
        L, with A = L L'.
    singular, indefinite : bool
        Whether an eigenvalue was raised to the floor, and whether one was mirrored.
    """

    def __init__(self, matrix: Floats) -> None:
        self.singular = self.indefinite = False
        self.lower, failed = _cholesky(matrix)
        if failed or not (self.lower.diagonal() ** 2 > _RESOLUTION * matrix.diagonal()).all():
            self._repair(matrix)

    def _repair(self, matrix: Floats) -> None:
        if not np.isfinite(matrix).all():
            raise FloatingPointError("The curvature of the cost is not finite.")
        scale = np.sqrt(np.abs(matrix.diagonal()))
        scale[scale == 0] = 1.0
        values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
        floor = 100 * _RESOLUTION * max(np.abs(values).max(), 1.0)
        self.singular = bool((np.abs(values) < floor).any())
        self.indefinite = bool(values[0] <= -floor)
        root = vectors * np.sqrt(np.maximum(np.abs(values), floor))
        upper = np.asarray(np.linalg.qr(root.T, mode="r"))
        self.lower = scale[:, None] * upper.T * np.sign(upper.diagonal())

    def solve(self, right: Floats) -> Floats:
        """Return the inverse of A times a vector or matrix."""
        return lapack.dpotrs(self.lower, right, lower=True)[0] if len(right) else right

    @cached_property
    def inverse_root(self) -> Floats:
        """The lower triangular R = inv(L), so that inv(A) = R'R."""
        return _triangular_inverse(self.lower)

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of A: the covariance of the Gaussian approximation."""
        return self.inverse_root.T @ self.inverse_root

    @property
    def variances(self) -> Floats:
        """The diagonal of the inverse of A."""
        return np.einsum("ij,ij->j", self.inverse_root, self.inverse_root)

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of A."""
        return 2 * float(np.log(self.lower.diagonal()).sum())


class ArrowCurvature:
    """An :class:`Arrow` with its blocks eliminated, so that its cost is linear in their number.

    The covariance is ``inverse_root.T @ inverse_root`` plus, within each block, the same of its
    ``local_root``.
    """

    def __init__(self, arrow: Arrow) -> None:
        self.arrow = arrow
        values, vectors = np.linalg.eigh(arrow.blocks)
        self._values = np.maximum(np.abs(values), np.finfo(float).tiny)
        self.local_root = vectors.mT / np.sqrt(self._values)[..., None]
        self._cross = self.local_root @ arrow.cross
        flat = self._cross.reshape(arrow.local.size, len(arrow.dense))
        self._corner = Curvature(arrow.corner - flat.T @ flat)
        self.indefinite = self._corner.indefinite or bool((values < 0).any())

    def solve(self, right: Floats) -> Floats:
        """Return the inverse of the matrix times a vector."""
        arrow, result = self.arrow, np.zeros(len(right))
        local = np.einsum("gij,gj->gi", self.local_root, right[arrow.local])
        dense = self._corner.solve(right[arrow.dense] - np.tensordot(local, self._cross, 2))
        result[arrow.dense] = dense
        result[arrow.local] = np.einsum("gji,gj->gi", self.local_root, local - self._cross @ dense)
        return result

    @cached_property
    def inverse_root(self) -> Floats:
        """The (corner, weights) root of the covariance that the corner brings."""
        arrow, corner = self.arrow, self._corner.inverse_root
        if not arrow.local.size:
            return corner
        root = np.zeros((len(corner), len(corner) + arrow.local.size))
        root[:, arrow.dense] = corner
        root[:, arrow.local] = -np.tensordot(corner, self.local_root.mT @ self._cross, (1, 2))
        return root

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of the inverse."""
        variances = np.einsum("ij,ij->j", self.inverse_root, self.inverse_root)
        variances[self.arrow.local] += np.square(self.local_root).sum(axis=1)
        return variances

    def sparse_local_root(self) -> Any:
        """Return the local roots as one sparse (local, weights) matrix."""
        local = self.arrow.local
        columns = np.broadcast_to(local[:, None], self.local_root.shape).ravel()
        starts = np.arange(local.size + 1) * local.shape[1]
        shape = (local.size, self.inverse_root.shape[1])
        return sparse.csr_array((self.local_root.ravel(), columns, starts), shape=shape)

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant."""
        return self._corner.log_determinant + float(np.log(self._values).sum())


Matrix = Floats | Arrow
Factorised = Curvature | ArrowCurvature


def factorised(matrix: Matrix) -> Factorised:
    """Factorise a curvature in either form."""
    return ArrowCurvature(matrix) if isinstance(matrix, Arrow) else Curvature(matrix)


def with_prior(matrix: Matrix, parameters: Parameters, precisions: Floats) -> Any:
    """Add the prior's precision to a likelihood's curvature."""
    own = parameters.weight_precisions(precisions)
    total = matrix.plus_diagonal(own) if isinstance(matrix, Arrow) else matrix + np.diag(own)
    for tie, index in parameters.tied:
        if isinstance(total, Arrow):
            total = total.plus_within(index, tie.excess(precisions))
        else:
            total[index[:, :, None], index[:, None]] += tie.excess(precisions)
    return total


def _cholesky(matrix: Floats) -> tuple[Floats, bool]:
    """Return the lower factor, and whether there is none."""
    if len(matrix) <= _SMALL:
        return lapack.dpotrf(matrix, lower=True)
    try:
        return np.linalg.cholesky(matrix.T, upper=True).T, False
    except np.linalg.LinAlgError:
        return matrix, True


def _triangular_inverse(lower: Floats) -> Floats:
    if len(lower) <= _SMALL:
        return lapack.dtrtri(lower, lower=True)[0] if len(lower) else lower
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    first = inverse[:half, :half] = _triangular_inverse(lower[:half, :half])
    second = inverse[half:, half:] = _triangular_inverse(lower[half:, half:])
    inverse[half:, :half] = -second @ lower[half:, :half] @ first
    return inverse
