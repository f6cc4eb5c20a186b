"""Poisson and negative binomial log-likelihoods, on one tile of a network's outputs."""

import numpy as np
from scipy import special

from libc.math cimport exp, lgamma

from leapnet._core.simd cimport Primitives, primitives
from leapnet._families.family_tiles cimport (
    MOST_CASES,
    OutputTile,
    TileFamily,
    digamma,
    read_row,
    write_row,
)

# The log of the negative binomial's size is a constant output plus the first of these, and is held
# within the second. Beyond that the distribution is Poisson's, and its terms would cancel badly.
LOG_SIZE = (1.0, 14.0)
cdef double SIZE_CENTRE = LOG_SIZE[0], SIZE_LIMIT = LOG_SIZE[1]


cdef class CountTiles(TileFamily):
    """Counts whose log means are the outputs. The last column of the targets is an offset."""

    # The terms that need no outputs are summed over each target's distinct counts.
    cdef const double[::1] counts, totals
    cdef const Py_ssize_t[::1] owner
    cdef double log_factorials

    def __cinit__(self, Py_ssize_t n_targets, bint is_dispersed):
        self.n_outputs = max(n_targets, 1)
        self.n_columns, self.n_constants = self.n_outputs + 1, self.n_outputs * is_dispersed

    def on(self, targets, weight):
        cdef CountTiles bound = CountTiles(self.n_outputs, self.n_constants > 0)
        tables = [np.unique(column, return_inverse=True) for column in targets.T[:self.n_outputs]]
        bound.counts = np.concatenate([counts for counts, _ in tables], dtype=float)
        bound.totals = np.concatenate([np.bincount(at, weight) for _, at in tables], dtype=float)
        bound.owner = np.repeat(np.arange(self.n_outputs), [len(counts) for counts, _ in tables])
        bound.log_factorials = np.dot(bound.totals, special.gammaln(np.add(bound.counts, 1)))
        return bound

    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil:
        cdef double log_size, size = 1, base = 0, base_slope = 0, value = -self.log_factorials
        cdef Py_ssize_t i, target = -1
        for i in range(self.counts.shape[0] if self.n_constants else 0):
            if self.owner[i] != target:
                target = self.owner[i]
                log_size = held_log_size(constants[target])
                size = exp(log_size)
                base, base_slope = lgamma(size), digamma(size)
            value += self.totals[i] * (lgamma(self.counts[i] + size) - base)
            slopes[target] += self.totals[i] * size * (digamma(self.counts[i] + size) - base_slope)
        for target in range(self.n_constants):
            if abs(held_log_size(constants[target])) == SIZE_LIMIT:
                slopes[target] = 0
        return value

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        cdef const Primitives* simd = primitives(sizeof(double))
        cdef double[MOST_CASES] weight, offset, count, log_mean, mean, logs, slope
        cdef double log_size = 0, size, value = 0
        cdef Py_ssize_t r, target, width = tile.width
        read_row(weight, tile, tile.weight, 0)
        read_row(offset, tile, tile.targets, self.n_outputs)
        for target in range(self.n_outputs):
            read_row(count, tile, tile.targets, target)
            read_row(log_mean, tile, tile.outputs, target)
            if self.n_constants:
                log_size = held_log_size(tile.constants[target])
            for r in range(width):
                # Padding must not overflow, whatever the network makes of it.
                log_mean[r] = log_mean[r] + offset[r] - log_size if weight[r] > 0 else 0
                mean[r] = log_mean[r]
            simd.exp(mean, width)
            if not self.n_constants:
                for r in range(width):
                    slope[r] = weight[r] * (count[r] - mean[r])
                    logs[r] = count[r] * log_mean[r] - mean[r]
            else:  # the means are relative to the size
                size = exp(log_size)
                for r in range(width):
                    logs[r] = 1 + mean[r]
                    slope[r] = weight[r] * (count[r] - size * mean[r]) / logs[r]
                simd.log(logs, width)
                tile.constant_slopes[target] -= size * simd.dot(weight, logs, width)
                for r in range(width):
                    tile.constant_slopes[target] -= slope[r]
                    logs[r] = count[r] * log_mean[r] - (count[r] + size) * logs[r]
            value += simd.dot(weight, logs, width)
            write_row(tile, tile.delta, target, slope)
        return value


cdef inline double held_log_size(double constant) noexcept nogil:
    return min(max(constant + SIZE_CENTRE, -SIZE_LIMIT), SIZE_LIMIT)
