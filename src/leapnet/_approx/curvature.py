"""A factorisation of a cost's curvature that survives singular and indefinite matrices."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from leapnet._typing import Floats, Integers

# Curvature this far below the diagonal's cannot be told from rounding error.
_RESOLUTION = 1e-13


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
        # LAPACK is called directly: on small matrices SciPy's checks cost more than the algebra.
        self.lower, failed = lapack.dpotrf(matrix, lower=True)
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
        (upper,) = qr(root.T, mode="r")
        self.lower = scale[:, None] * upper.T * np.sign(upper.diagonal())

    def solve(self, right: Floats) -> Floats:
        """Return the inverse of A times a vector or matrix."""
        return lapack.dpotrs(self.lower, right, lower=True)[0]

    @cached_property
    def inverse_root(self) -> Floats:
        """The lower triangular R = inv(L), so that inv(A) = R'R."""
        return lapack.dtrtri(self.lower, lower=True)[0]

    @cached_property
    def inverse(self) -> Floats:
        """The inverse of A: the covariance of the Gaussian approximation."""
        return self.inverse_root.T @ self.inverse_root

    @property
    def variances(self) -> Floats:
        """The diagonal of the inverse of A."""
        return np.einsum("ij,ij->j", self.inverse_root, self.inverse_root)

    def covariance_of(self, index: Integers) -> Floats:
        """Return some rows and the same columns of the inverse of A."""
        columns = self.inverse_root[:, index]
        return columns.T @ columns

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of A."""
        return 2 * float(np.log(self.lower.diagonal()).sum())
