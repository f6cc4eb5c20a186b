"""Each family's log-likelihood and its derivative, on one tile of a network's outputs."""

import numpy as np

from cython cimport floating
from libc.string cimport memcpy, memset

# A class's log odds count as at least this. Fainter ones are lost in rounding anyway, and their
# derivatives would be subnormal numbers, on which the CPU is many times slower.
cdef double FAINTEST = -40


cdef class TileFamily:
    """The compiled half of a `families.Family`."""

    def on(self, targets, weight):
        """Return the family for these rows, or refuse any that `add_tile` could not read safely."""
        return self

    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil:
        return 0

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        return 0


cdef class GaussianTiles(TileFamily):
    def __cinit__(self, Py_ssize_t n_targets):
        self.n_outputs = self.n_columns = self.n_noisy = max(n_targets, 0)

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        if tile.item_size == 8:
            add_gaussian(tile, <double*>tile.outputs, self.n_noisy)
        else:
            add_gaussian(tile, <float*>tile.outputs, self.n_noisy)
        return 0


cdef class BinaryTiles(TileFamily):
    def __cinit__(self):
        self.n_outputs = self.n_columns = 1

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        if tile.item_size == 8:
            return add_binary(tile, <double*>tile.outputs)
        return add_binary(tile, <float*>tile.outputs)


cdef class SoftmaxTiles(TileFamily):
    def __cinit__(self, Py_ssize_t n_classes):
        self.n_outputs, self.n_columns = max(n_classes, 1), 1

    def on(self, targets, weight):
        if not np.all((targets >= 0) & (targets <= self.n_outputs - 1)):
            raise ValueError("labels must count from 0 to n_classes - 1.")
        return self

    cdef double add_tile(self, OutputTile* tile) noexcept nogil:
        if tile.item_size == 8:
            return add_softmax(tile, <double*>tile.outputs, self.n_outputs)
        return add_softmax(tile, <float*>tile.outputs, self.n_outputs)


cdef void add_gaussian(OutputTile* tile, floating* outputs, Py_ssize_t n_targets) noexcept nogil:
    """Add to the lower triangle of the residual products."""
    cdef const Primitives* simd = tile.simd
    cdef const floating* targets = <floating*>tile.targets
    cdef const floating* weight = <floating*>tile.weight
    cdef floating* delta = <floating*>tile.delta
    cdef floating* work = <floating*>tile.work
    cdef const double* noise = tile.noise
    cdef double* residual_products = tile.residual_products
    cdef Py_ssize_t a, b, width = tile.width
    cdef floating* residuals = outputs
    simd.add_scaled(residuals, targets, -1, outputs, n_targets * width)
    memset(delta, 0, n_targets * width * sizeof(floating))
    for a in range(n_targets):
        simd.multiply(work, residuals + a * width, weight, width)
        for b in range(a if tile.is_diagonal else 0, a + 1 if tile.is_diagonal else n_targets):
            if b <= a:
                residual_products[a * n_targets + b] += simd.dot(work, residuals + b * width, width)
            if noise[a * n_targets + b] != 0:
                simd.add_scaled(delta + b * width, delta + b * width, noise[a * n_targets + b],
                                work, width)


cdef double add_binary(OutputTile* tile, floating* output) noexcept nogil:
    """P(label 1) is logistic(2 output)."""
    cdef const Primitives* simd = tile.simd
    cdef const floating* labels = <floating*>tile.targets
    cdef const floating* weight = <floating*>tile.weight
    cdef floating* delta = <floating*>tile.delta
    cdef floating* work = <floating*>tile.work
    cdef Py_ssize_t r, width = tile.width
    cdef floating* loss = work + width
    cdef floating one = 1, two = 2, zero = 0, faintest = FAINTEST, sign, margin
    for r in range(width):
        margin = two * (two * labels[r] - one) * output[r]
        loss[r] = max(-margin, zero)
        work[r] = max(min(margin, -margin), faintest)
    simd.exp(work, width)
    for r in range(width):
        sign = two * labels[r] - one
        margin = work[r]
        work[r] = one + margin
        delta[r] = two * sign * weight[r] * (one if loss[r] > zero else margin) / work[r]
    simd.log(work, width)
    return -simd.dot(weight, loss, width) - simd.dot(weight, work, width)


cdef double add_softmax(OutputTile* tile, floating* outputs, Py_ssize_t n_classes) noexcept nogil:
    cdef const Primitives* simd = tile.simd
    cdef const floating* labels = <floating*>tile.targets
    cdef const floating* weight = <floating*>tile.weight
    cdef floating* delta = <floating*>tile.delta
    cdef floating* work = <floating*>tile.work
    cdef Py_ssize_t c, r, observed, width = tile.width
    cdef floating* total = work + width
    memcpy(work, outputs, width * sizeof(floating))
    for c in range(1, n_classes):
        for r in range(width):
            work[r] = max(work[r], outputs[c * width + r])
    for c in range(n_classes):
        simd.add_scaled(delta + c * width, outputs + c * width, -1, work, width)
    for r in range(width):
        work[r] = delta[<Py_ssize_t>labels[r] * width + r]
    cdef double value = simd.dot(weight, work, width)

    cdef floating faintest = FAINTEST
    for r in range(n_classes * width):
        delta[r] = max(delta[r], faintest)
    simd.exp(delta, n_classes * width)
    memcpy(total, delta, width * sizeof(floating))
    for c in range(1, n_classes):
        simd.add_scaled(total, total, 1, delta + c * width, width)
    for r in range(width):
        work[r] = -weight[r] / total[r]
    for c in range(n_classes):
        simd.multiply(delta + c * width, delta + c * width, work, width)
    for r in range(width):
        observed = <Py_ssize_t>labels[r] * width + r
        delta[observed] += weight[r]
    simd.log(total, width)
    return value - simd.dot(weight, total, width)
