"""A regression network's likelihood with the output layer integrated out.

Given the last hidden layer F (with a column of ones), case weights C and noise precision t, each
target y is a linear regression whose weights have the precision A = t F'CF + K and the mean m. With
the residual r = y - F m, the log marginal likelihood has the derivative t C (r m' - F A^-1) with
respect to F.
"""

import numpy as np

from cython cimport floating
from libc.math cimport M_PI, NAN, log, sqrt
from libc.string cimport memcpy, memset

from leapnet._core.cholesky cimport cholesky
from leapnet._core.likelihood cimport Evaluation, MarginalLikelihood
from leapnet._core.simd cimport SUM_BYTES, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, Tiles, tile_start, tile_width
from leapnet._core.layers cimport Layers, backward_tile, forward_tile

from leapnet._core.likelihood import checked
from leapnet._core.tiled import element_type

# Rounding F'CF to float32 moves the log determinant by up to about 2e-8 of t sum(C) |K^-1|. Beyond
# this limit the error would cost a trajectory its acceptance.
cdef double FLOAT32_CONDITION = 5e6


cdef struct Scratch:
    char* activations  # of every tile
    char* weighted  # one tile of C[F y], or of C[F r]
    char* lanes
    char* weights  # this and the next two are in the tiles' type
    char* output_weights  # (features, targets): the means
    char* slopes  # (features, features + targets): from C[F r] to the derivative
    double* system  # (features, stride)
    double* shrinkage  # (features,)
    double* gram  # (features, features + targets): the upper part of F'C[F y]
    double* means  # (targets, features)


cdef class OutputMarginal(MarginalLikelihood):
    """For real targets with independent noise, and weights laid out as in the full network.

    It keeps every case's activations between its two passes, so it is meant for small problems.
    In float32 it is only a guide, and it turns to float64 where the noise is too small for float32.
    """

    cdef Layers layers  # up to the last hidden one
    cdef Tiles tiles
    cdef const Primitives* simd
    cdef OutputMarginal in_float64  # None if that is this one
    cdef Py_ssize_t n_features, n_columns, tile_bytes, lane_bytes, stride

    def __cinit__(self, inputs, real, hidden, weight, dtype="float64"):
        inputs, real = np.asarray(inputs), np.asarray(real)
        if inputs.ndim != 2 or real.ndim != 2 or len(real) != len(inputs) or not real.shape[1]:
            raise ValueError("inputs and real must be matrices with the same number of rows.")
        weight = checked(weight, (len(inputs),), "weight")
        self.layers = Layers([inputs.shape[1], *hidden])
        self.simd = primitives(element_type(dtype).itemsize)
        if element_type(dtype) == np.float32:
            self.in_float64 = OutputMarginal(inputs, real, hidden, weight)
        self.n_targets, self.n_features = real.shape[1], self.layers.n_outputs + 1
        self.n_columns = self.n_features + self.n_targets
        self.n_integrated = self.n_features * self.n_targets
        self.n_weights = self.layers.n_weights + self.n_integrated
        self.total_weight = weight.sum()
        table = np.column_stack([inputs, np.ones(len(inputs)), weight, real])
        self.tiles = Tiles(lambda start, stop: [table[start:stop]], *table.shape, dtype)
        self.tile_bytes = self.layers.n_activations * TILE_BYTES
        self.lane_bytes = aligned_bytes(
            SUM_BYTES * max(self.layers.n_weights, self.n_features * self.n_columns)
        )
        self.stride = aligned_bytes((self.n_features + 1) * sizeof(double)) // sizeof(double)
        self.cost = (
            len(inputs) * (2.0 * self.layers.n_weights + 20.0 * self.layers.n_activations
                           + 1.5 * self.n_features * self.n_columns)
            + 4.0 * self.n_targets * (self.n_features + 8) * self.n_features * self.n_features
        )

    cdef Scratch carve(self, char* memory) noexcept nogil:
        cdef Scratch scratch
        cdef Py_ssize_t size = self.n_features * self.n_columns
        scratch.activations = memory
        scratch.weighted = memory + self.tiles.n_tiles * self.tile_bytes
        scratch.lanes = scratch.weighted + (self.n_columns + 1) * TILE_BYTES
        scratch.system = <double*>(scratch.lanes + self.lane_bytes)
        scratch.shrinkage = scratch.system + self.n_features * self.stride
        scratch.gram = scratch.shrinkage + self.stride
        scratch.means = scratch.gram + size
        scratch.slopes = <char*>(scratch.means + self.n_integrated)
        scratch.weights = scratch.slopes + size * sizeof(double)
        scratch.output_weights = scratch.weights + self.layers.n_weights * sizeof(double)
        return scratch

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        if self.in_float64 is not None:
            return self.in_float64.scratch_bytes(n_threads)
        cdef Py_ssize_t n_doubles = ((self.n_features + 1) * self.stride + self.n_integrated
                                     + 2 * self.n_features * self.n_columns + self.n_weights)
        return (self.tiles.n_tiles * self.tile_bytes + (self.n_columns + 1) * TILE_BYTES
                + self.lane_bytes + n_doubles * sizeof(double))

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Scratch scratch = self.carve(at.scratch)
        if self.in_float64 is None:
            return both_passes(self, at, &scratch, <double*>scratch.weights)
        if self.condition(at) > FLOAT32_CONDITION:
            return self.in_float64.compute(at)
        return both_passes(self, at, &scratch, <float*>scratch.weights)

    cdef double condition(self, Evaluation* at) noexcept nogil:
        """Return the sum over targets of t sum(C) |K^-1|. The data pin the bias, so it is left out.

        The weights play no part, so that the precision never changes along a trajectory.
        """
        cdef Py_ssize_t a, target
        cdef double squares, total = 0
        for target in range(self.n_targets):
            squares = 0
            for a in range(self.n_features - 1):
                squares += 1 / (self.prior(at, a, target) * self.prior(at, a, target))
            total += self.noise(at, target) * sqrt(squares)
        return total * self.total_weight

    cdef inline double noise(self, Evaluation* at, Py_ssize_t target) noexcept nogil:
        return at.noise[target * (self.n_targets + 1)]

    cdef inline double prior(self, Evaluation* at, Py_ssize_t feature,
                             Py_ssize_t target) noexcept nogil:
        return at.weight_precision[self.layers.n_weights + feature * self.n_targets + target]

    cdef void fill_precision(self, Evaluation* at, Py_ssize_t target, Scratch* scratch,
                             Py_ssize_t stride) noexcept nogil:
        """Write a target's A into `system`."""
        cdef Py_ssize_t a, b
        cdef double entry, noise = self.noise(at, target)
        for a in range(self.n_features):
            for b in range(a, self.n_features):
                entry = noise * scratch.gram[a * self.n_columns + b]
                scratch.system[a * stride + b] = scratch.system[b * stride + a] = entry
            scratch.system[a * stride + a] += self.prior(at, a, target)

    cdef double regress(self, Evaluation* at, Py_ssize_t target, Scratch* scratch) noexcept nogil:
        """Leave a target's A^-1 in `system` and its m in `means`, by sweeping [A, t F'Cy].

        Return its log marginal likelihood, but for the term in the residuals.
        """
        cdef const Primitives* simd = primitives(sizeof(double))
        cdef Py_ssize_t a, b, n = self.n_features, stride = self.stride
        cdef double* system = scratch.system
        cdef double* mean = scratch.means + target * n
        cdef double* row
        cdef double inverse, factor, value = 0, noise = self.noise(at, target)
        memset(system, 0, n * stride * sizeof(double))
        self.fill_precision(at, target, scratch, stride)
        for a in range(n):
            system[a * stride + n] = noise * scratch.gram[a * self.n_columns + n + target]
        for a in range(n):
            row = system + a * stride
            if not row[a] > 0:
                return NAN
            inverse = 1 / row[a]
            # A flat prior counts as a density of one.
            scratch.shrinkage[a] = (self.prior(at, a, target) or 2 * M_PI) * inverse
            for b in range(n):
                if b != a:
                    factor = -system[b * stride + a] * inverse
                    simd.add_scaled(system + b * stride, system + b * stride, factor, row, stride)
                    system[b * stride + a] = factor
            for b in range(stride):
                row[b] *= inverse
            row[a] = inverse
        simd.log(scratch.shrinkage, n)
        for a in range(n):
            mean[a] = system[a * stride + n]
            value += scratch.shrinkage[a] - self.prior(at, a, target) * mean[a] * mean[a]
        return 0.5 * (value + self.total_weight * log(noise / (2 * M_PI)))

    cdef void complete(self, Evaluation* at, double* values) noexcept nogil:
        cdef Scratch scratch = self.carve(at.scratch)
        cdef Py_ssize_t target, a, b, n = self.n_features, step = self.n_targets
        cdef double* column
        for target in range(step):
            column = values + target
            self.fill_precision(at, target, &scratch, n)
            cholesky(scratch.system, n)
            for a in range(n - 1, -1, -1):
                for b in range(a + 1, n):
                    column[a * step] -= scratch.system[b * n + a] * column[b * step]
                column[a * step] /= scratch.system[a * n + a]
            for a in range(n):
                column[a * step] += scratch.means[target * n + a]


cdef double both_passes(OutputMarginal model, Evaluation* at, Scratch* scratch,
                        floating* weights) noexcept nogil:
    cdef Py_ssize_t a, b, target, n = model.n_features
    cdef floating* slopes = <floating*>scratch.slopes
    cdef double noise, mean, value = 0
    for a in range(model.layers.n_weights):
        weights[a] = <floating>at.weights[a]
    sum_gram(model, scratch, weights)
    memset(slopes, 0, n * model.n_columns * sizeof(floating))
    for target in range(model.n_targets):
        value += model.regress(at, target, scratch)
        noise = model.noise(at, target)
        for a in range(n):
            for b in range(n):
                slopes[a * model.n_columns + b] -= noise * scratch.system[a * model.stride + b]
            mean = scratch.means[target * n + a]
            slopes[a * model.n_columns + n + target] = noise * mean
            (<floating*>scratch.output_weights)[a * model.n_targets + target] = mean
    return value - 0.5 * sum_gradient(model, at, scratch, weights)


cdef floating* weigh_features(OutputMarginal model, floating* weighted, const floating* features,
                              const floating* weight, Py_ssize_t width) noexcept nogil:
    """Write CF, and return the place that follows it."""
    cdef Py_ssize_t j
    for j in range(model.n_features):
        model.simd.multiply(weighted + j * width, features + j * width, weight, width)
    return weighted + model.n_features * width


cdef void sum_gram(OutputMarginal model, Scratch* scratch, floating* weights) noexcept nogil:
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, target, n_units = model.n_features - 1
    cdef floating* rows
    cdef floating* features
    cdef floating* weight
    cdef floating* targets
    memset(scratch.lanes, 0, model.n_features * model.n_columns * SUM_BYTES)
    for tile in range(model.tiles.n_tiles):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        weight = rows + (model.layers.size[0] + 1) * width
        features = forward_tile(model.layers, simd, weights, rows, width,
                                <floating*>(scratch.activations + tile * model.tile_bytes))
        simd.tanh(features, n_units * width)
        memcpy(features + n_units * width, weight - width, width * sizeof(floating))  # the ones
        targets = weigh_features(model, <floating*>scratch.weighted, features, weight, width)
        for target in range(model.n_targets):
            simd.multiply(targets + target * width, weight + (1 + target) * width, weight, width)
        simd.upper_outer(scratch.lanes, features, scratch.weighted, model.n_features,
                         model.n_columns, width)
    simd.fold(scratch.gram, scratch.lanes, model.n_features * model.n_columns)


cdef double sum_gradient(OutputMarginal model, Evaluation* at, Scratch* scratch,
                         floating* weights) noexcept nogil:
    """Return the sum of t r'Cr. Taken from the residuals, it is flat in any error of the means."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, target, n_kept = model.layers.n_weights
    cdef double squares = 0
    cdef floating* residual = <floating*>(scratch.weighted + model.n_columns * TILE_BYTES)
    cdef floating* rows
    cdef floating* activations
    cdef floating* features
    cdef floating* weight
    cdef floating* column
    memset(scratch.lanes, 0, n_kept * SUM_BYTES)
    for tile in range(model.tiles.n_tiles):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        weight = rows + (model.layers.size[0] + 1) * width
        activations = <floating*>(scratch.activations + tile * model.tile_bytes)
        features = activations + (model.layers.n_activations - model.n_features) * width
        column = weigh_features(model, <floating*>scratch.weighted, features, weight, width)
        simd.affine(column, features, scratch.output_weights, model.n_features - 1,
                    model.n_targets, width)
        for target in range(model.n_targets):
            simd.add_scaled(residual, weight + (1 + target) * width, -1, column, width)
            simd.multiply(column, residual, weight, width)
            squares += model.noise(at, target) * simd.dot(column, residual, width)
            column += width
        simd.through_tanh(features, scratch.weighted, scratch.slopes, model.n_features - 1,
                          model.n_columns, width)
        backward_tile(model.layers, simd, weights, rows, width, activations, features,
                      scratch.lanes)
    simd.fold(at.gradient, scratch.lanes, n_kept)
    memset(at.gradient + n_kept, 0, model.n_integrated * sizeof(double))
    return squares
