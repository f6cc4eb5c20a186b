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


cdef class BlockMap:
    """A block-diagonal matrix, plus `offset`. Each part is a matrix, or the size of an identity."""

    def __cinit__(self, parts, offset):
        self.parts, self.tiles = list(parts), {}
        self.n_parts = len(self.parts)
        self.part_memory = Buffer(self.n_parts * sizeof(Part))
        cdef Part* part = <Part*>self.part_memory.data
        for block in self.parts:
            if np.ndim(block):
                if id(block) not in self.tiles:  # a matrix that repeats is laid out once
                    self.tiles[id(block)] = as_tile(block), as_tile(block.T)
                tile, transposed = self.tiles[id(block)]
                part[0] = Part(block.shape[0], block.shape[1], (<Buffer>tile).data,
                               (<Buffer>transposed).data)
                self.cost += block.size
                self.longest = max(self.longest, part.rows, part.columns)
            else:
                part[0] = Part(max(block, 0), max(block, 0), NULL, NULL)
            self.n_in += part.columns
            self.n_out += part.rows
            part += 1
        self.shift = self.offset = checked(offset, (self.n_out,), "offset")
        self.simd = primitives(sizeof(double))

    cdef Py_ssize_t scratch_bytes(self) noexcept nogil:
        return 2 * padded(self.longest + 1) * sizeof(double)

    cdef void apply(self, double* out, const double* values, char* scratch) noexcept nogil:
        cdef const Part* parts = <Part*>self.part_memory.data
        cdef Py_ssize_t k, done = 0
        for k in range(self.n_parts):
            multiply(self.simd, out + done, parts[k].transposed, values, parts[k].columns,
                     parts[k].rows, scratch)
            done += parts[k].rows
            values += parts[k].columns
        self.simd.add_scaled(out, out, 1, &self.shift[0], self.n_out)

    cdef void pull_back(self, double* out, const double* gradient, char* scratch) noexcept nogil:
        cdef const Part* parts = <Part*>self.part_memory.data
        cdef Py_ssize_t k
        for k in range(self.n_parts):
            multiply(self.simd, out, parts[k].matrix, gradient, parts[k].rows, parts[k].columns,
                     scratch)
            out += parts[k].columns
            gradient += parts[k].rows


cdef inline void multiply(const Primitives* simd, double* out, const char* tile,
                          const double* values, Py_ssize_t n_in, Py_ssize_t n_out,
                          char* scratch) noexcept nogil:
    """Weight the tile's rows by the values, or without a tile copy them."""
    cdef double* result = <double*>scratch
    cdef double* factors = result + padded(n_out)
    if tile == NULL:
        memcpy(out, values, n_out * sizeof(double))
        return
    memcpy(factors, values, n_in * sizeof(double))
    factors[n_in] = 0
    simd.affine(result, tile, factors, n_in, 1, padded(n_out))
    memcpy(out, result, n_out * sizeof(double))


cdef class MappedLikelihood(Likelihood):
    """A likelihood as a function of the coordinates that `linear` maps to its weights."""

    cdef Likelihood inner
    cdef BlockMap linear

    def __cinit__(self, Likelihood inner not None, BlockMap linear not None):
        if linear.n_out != inner.n_weights:
            raise ValueError(f"The map gives {linear.n_out} weights, not {inner.n_weights}.")
        self.inner, self.linear = inner, linear
        self.n_weights, self.n_targets = linear.n_in, inner.n_targets
        self.total_weight, self.n_blocks = inner.total_weight, inner.n_blocks
        self.cost = inner.cost + 2.0 * linear.cost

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
