"""Binomial and ordinal log-likelihoods, on one tile of linear predictors."""

import numpy as np
from scipy import special

from cython cimport floating
from libc.math cimport exp, expm1, log
from libc.string cimport memset

from leapnet._core.simd cimport Primitives
from leapnet._families.family_tiles cimport OutputTile, TileFamily

cdef enum:
    LEVEL_ROOM = 256

MOST_LEVELS = LEVEL_ROOM


cdef class BinomialTiles(TileFamily):
    """The output is the log odds, and the targets' columns are the successes and the trials."""

    cdef double log_choices

    def __cinit__(self):
        self.n_outputs, self.n_columns = 1, 2

    def on(self, targets, weight):
        cdef BinomialTiles bound = BinomialTiles()
        several = targets[:, 1] > 1
        successes, trials = targets[several].T
        bound.log_choices = -weight[several] @ (
            np.log1p(trials) + special.betaln(successes + 1, trials - successes + 1)
        )
        return bound

    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil:
        return self.log_choices

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        cdef const Primitives* simd = tile.simd
        cdef Py_ssize_t width = tile.width
        cdef const char* trials = <char*>tile.targets + width * tile.item_size
        simd.multiply(tile.work, tile.weight, trials, width)
        cdef double loss = simd.softplus(tile.delta, tile.outputs, tile.work, width)
        simd.multiply(tile.work, tile.weight, tile.targets, width)
        simd.add_scaled(tile.delta, tile.work, -1, tile.delta, width)
        return simd.dot(tile.work, tile.outputs, width) - loss


cdef class OrdinalTiles(TileFamily):
    """Levels from 0, with logit P(level <= k) = cut k - output.

    The middle cut is zero, and the constants are the logs of the gaps between the cuts. A level's
    probability is logistic(upper cut - output) logistic(output - lower cut) (1 - exp(-gap)).
    """

    cdef const double[::1] totals

    def __cinit__(self, Py_ssize_t n_levels):
        if not 2 <= n_levels <= LEVEL_ROOM:
            raise ValueError(f"An ordinal target has 2 to {LEVEL_ROOM} levels, not {n_levels:,}.")
        self.n_outputs, self.n_columns, self.n_constants = 1, 1, n_levels - 2
        self.totals = np.zeros(n_levels)

    def on(self, targets, weight):
        cdef OrdinalTiles bound = OrdinalTiles(self.n_constants + 2)
        if not np.all((targets >= 0) & (targets <= self.n_constants + 1)):
            raise ValueError("Levels must count from 0 to n_levels - 1.")
        levels = targets[:, 0].astype(np.intp)
        bound.totals = np.bincount(levels, weight, self.n_constants + 2).astype(float)
        return bound

    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil:
        cdef Py_ssize_t k
        cdef double gap, value = 0
        for k in range(self.n_constants):
            gap = exp(constants[k])
            value += self.totals[k + 1] * log(-expm1(-gap))
            slopes[k] += self.totals[k + 1] * gap / expm1(gap)
        return value

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        if tile.item_size == 8:
            return add_ordinal(tile, <double*>tile.outputs, self.n_constants)
        return add_ordinal(tile, <float*>tile.outputs, self.n_constants)


cdef double add_ordinal(OutputTile* tile, floating* output, Py_ssize_t n_gaps) noexcept nogil:
    cdef Py_ssize_t r, k, width = tile.width, middle = 1 + n_gaps // 2
    cdef const floating* levels = <floating*>tile.targets
    cdef floating* delta = <floating*>tile.delta
    cdef floating* beyond = <floating*>tile.work  # the upper cut, and then the lower one
    cdef double[LEVEL_ROOM + 1] gaps, cuts, slopes  # level k lies between cuts k and k + 1
    cdef double loss, total = 0
    cuts[0], cuts[middle], cuts[n_gaps + 2] = -1e30, 0, 1e30
    for k in range(1, n_gaps + 1):
        gaps[k] = exp(tile.constants[k - 1])
    for k in range(middle, n_gaps + 1):
        cuts[k + 1] = cuts[k] + gaps[k]
    for k in range(middle - 1, 0, -1):
        cuts[k] = cuts[k + 1] - gaps[k]
    for r in range(width):
        k = <Py_ssize_t>levels[r]
        beyond[r], beyond[width + r] = output[r] - cuts[k + 1], cuts[k] - output[r]
    loss = tile.simd.softplus(delta, beyond, tile.weight, width)
    loss += tile.simd.softplus(output, beyond + width, tile.weight, width)
    memset(slopes, 0, (n_gaps + 3) * sizeof(double))
    for r in range(width):
        k = <Py_ssize_t>levels[r]
        slopes[k + 1] += delta[r]
        slopes[k] -= output[r]
    tile.simd.add_scaled(delta, output, -1, delta, width)
    for k in range(n_gaps, middle - 1, -1):
        total += slopes[k + 1]
        tile.constant_slopes[k - 1] += gaps[k] * total
    total = 0
    for k in range(1, middle):
        total += slopes[k]
        tile.constant_slopes[k - 1] -= gaps[k] * total
    return -loss
