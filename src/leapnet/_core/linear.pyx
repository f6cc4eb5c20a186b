"""Affine changes of coordinates, computed without BLAS so that their bits are fixed."""

import numpy as np

from libc.string cimport memcpy

from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport aligned_bytes, primitives

from leapnet._core.likelihood import checked


cdef Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return aligned_bytes(count * sizeof(double)) // sizeof(double)


cdef Buffer as_tile(matrix):
    rows, width = matrix.shape[0], padded(matrix.shape[1])
    cdef Buffer tile = Buffer(rows * width * sizeof(double))
    tile.bytes.view(np.float64).reshape(rows, width)[:, :matrix.shape[1]] = matrix
    return tile


cdef class UnitMap:
    """The same map for each unit: `n_kept` values pass, and the rest x give matrix @ x + offset."""

    def __cinit__(self, matrix, offset, Py_ssize_t n_units, Py_ssize_t n_kept=0):
        if n_units < 1 or n_kept < 0:
            raise ValueError("n_units must be positive and n_kept not negative.")
        matrix = np.asarray(matrix, dtype=float)
        self.rows, self.columns = matrix.shape
        self.offset = checked(offset, (self.rows,), "offset")
        self.n_units, self.n_kept = n_units, n_kept
        self.n_in, self.n_out = n_units * (n_kept + self.columns), n_units * (n_kept + self.rows)
        self.matrix, self.transposed = as_tile(matrix), as_tile(matrix.T)
        self.simd = primitives(sizeof(double))

    cdef Py_ssize_t scratch_bytes(self) noexcept nogil:
        return 2 * padded(max(self.rows, self.columns) + 1) * sizeof(double)

    cdef void apply(self, double* out, const double* values, char* scratch) noexcept nogil:
        cdef Py_ssize_t _
        for _ in range(self.n_units):
            multiply(self, out, self.transposed, values, self.columns, self.rows, scratch)
            self.simd.add_scaled(out + self.n_kept, out + self.n_kept, 1, &self.offset[0],
                                 self.rows)
            out += self.n_kept + self.rows
            values += self.n_kept + self.columns

    cdef void pull_back(self, double* out, const double* gradient, char* scratch) noexcept nogil:
        cdef Py_ssize_t _
        for _ in range(self.n_units):
            multiply(self, out, self.matrix, gradient, self.rows, self.columns, scratch)
            out += self.n_kept + self.columns
            gradient += self.n_kept + self.rows


cdef inline void multiply(UnitMap linear, double* out, Buffer tile, const double* values,
                          Py_ssize_t n_in, Py_ssize_t n_out, char* scratch) noexcept nogil:
    """Copy the kept values, and weight the tile's rows by the others."""
    cdef double* result = <double*>scratch
    cdef double* factors = result + padded(n_out)
    memcpy(out, values, linear.n_kept * sizeof(double))
    memcpy(factors, values + linear.n_kept, n_in * sizeof(double))
    factors[n_in] = 0
    linear.simd.affine(result, tile.data, factors, n_in, 1, padded(n_out))
    memcpy(out + linear.n_kept, result, n_out * sizeof(double))


cdef class MappedLikelihood(Likelihood):
    """A likelihood as a function of the coordinates that `linear` maps to its weights."""

    cdef Likelihood inner
    cdef UnitMap linear

    def __cinit__(self, Likelihood inner not None, UnitMap linear not None):
        if linear.n_out != inner.n_weights:
            raise ValueError(f"The map gives {linear.n_out} weights, not {inner.n_weights}.")
        self.inner, self.linear = inner, linear
        self.n_weights, self.n_targets = linear.n_in, inner.n_targets
        self.total_weight, self.n_blocks = inner.total_weight, inner.n_blocks
        self.cost = inner.cost + 2.0 * linear.n_units * linear.rows * linear.columns

    def split(self, n_batches):
        return [MappedLikelihood(batch, self.linear) for batch in self.inner.split(n_batches)]

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        return (2 * padded(self.linear.n_out) * sizeof(double)
                + max(self.linear.scratch_bytes(), self.inner.scratch_bytes(n_threads)))

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Evaluation mapped = at[0]
        cdef double* weights = <double*>at.scratch
        mapped.weights = weights
        mapped.gradient = weights + padded(self.linear.n_out)
        mapped.scratch = <char*>(mapped.gradient + padded(self.linear.n_out))
        self.linear.apply(weights, at.weights, mapped.scratch)
        cdef double value = self.inner.compute(&mapped)
        self.linear.pull_back(at.gradient, mapped.gradient, mapped.scratch)
        return value
