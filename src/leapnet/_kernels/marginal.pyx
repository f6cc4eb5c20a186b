"""A regression network's likelihood with the output layer integrated out.

Given the last hidden layer F (with a column of ones), case weights C and noise precision t, each
target y is a linear regression whose weights have the precision A = t F'CF + K and the mean m. The
log marginal likelihood then has the derivative t C (y m' - F (m m' + A^-1)) with respect to F.
"""

import numpy as np

from libc.math cimport M_PI, NAN, log
from libc.string cimport memcpy, memset

from leapnet._core.cholesky cimport cholesky
from leapnet._core.likelihood cimport Evaluation, MarginalLikelihood
from leapnet._core.simd cimport SUM_BYTES, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, Tiles, tile_start, tile_width
from leapnet._kernels.layers cimport Layers, backward_tile, forward_tile

from leapnet._core.likelihood import checked


cdef struct Scratch:
    char* tiles  # for each tile, its activations and then C[F y] transposed
    char* lanes
    double* system  # (features + 1, stride)
    double* shrinkage  # (features,)
    double* gram  # (features, features + targets): F'C[F y]
    double* slopes  # the same shape: from C[F y] to the derivative
    double* means  # (targets, features)


cdef class OutputMarginal(MarginalLikelihood):
    """For real targets with independent noise, and weights laid out as in the full network.

    It keeps every case's activations between its two passes, so it is meant for small problems.
    """

    cdef Layers layers  # up to the last hidden one
    cdef Tiles tiles
    cdef const Primitives* simd
    cdef const double[::1] target_squares
    cdef Py_ssize_t n_features, n_columns, tile_bytes, lane_bytes, stride

    def __cinit__(self, inputs, real, hidden, weight):
        inputs, real = np.asarray(inputs), np.asarray(real)
        if inputs.ndim != 2 or real.ndim != 2 or len(real) != len(inputs) or not real.shape[1]:
            raise ValueError("inputs and real must be matrices with the same number of rows.")
        weight = checked(weight, (len(inputs),), "weight")
        self.layers, self.simd = Layers([inputs.shape[1], *hidden]), primitives(sizeof(double))
        self.n_targets, self.n_features = real.shape[1], self.layers.n_outputs + 1
        self.n_columns = self.n_features + self.n_targets
        self.n_integrated = self.n_features * self.n_targets
        self.n_weights = self.layers.n_weights + self.n_integrated
        self.total_weight = weight.sum()
        self.target_squares = np.einsum("r,rk,rk->k", weight, real, real, dtype=float)
        table = np.column_stack([inputs, np.ones(len(inputs)), weight, real * weight[:, None]])
        self.tiles = Tiles(lambda start, stop: [table[start:stop]], *table.shape, "float64")
        self.tile_bytes = (self.layers.n_activations + self.n_columns) * TILE_BYTES
        self.lane_bytes = aligned_bytes(
            SUM_BYTES * max(self.layers.n_weights, self.n_features * self.n_columns)
        )
        self.stride = aligned_bytes((self.n_features + 1) * sizeof(double)) // sizeof(double)
        self.cost = (
            len(inputs) * (2.0 * self.layers.n_weights + 20.0 * self.layers.n_activations
                           + 2.0 * self.n_features * self.n_columns)
            + 4.0 * self.n_targets * (self.n_features + 8) * self.n_features * self.n_features
        )

    cdef Scratch carve(self, char* memory) noexcept nogil:
        cdef char* lanes = memory + self.tiles.n_tiles * self.tile_bytes
        cdef double* system = <double*>(lanes + self.lane_bytes)
        cdef double* gram = system + (self.n_features + 2) * self.stride
        cdef Py_ssize_t size = self.n_features * self.n_columns
        return Scratch(memory, lanes, system, gram - self.stride, gram, gram + size,
                       gram + 2 * size)

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        cdef Py_ssize_t n_doubles = (2 * self.n_features * self.n_columns + self.n_integrated
                                     + (self.n_features + 2) * self.stride)
        return self.tiles.n_tiles * self.tile_bytes + self.lane_bytes + n_doubles * sizeof(double)

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Scratch scratch = self.carve(at.scratch)
        cdef Py_ssize_t target
        cdef double value = 0
        self.forward(at.weights, &scratch)
        memset(scratch.slopes, 0, self.n_features * self.n_columns * sizeof(double))
        for target in range(self.n_targets):
            value += self.regress(at, target, &scratch)
        self.backward(at, &scratch)
        return value

    cdef void forward(self, const double* weights, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t tile, width, j, n_units = self.n_features - 1
        cdef double* rows
        cdef double* activations
        cdef double* features
        cdef double* weighted
        memset(scratch.lanes, 0, self.n_features * self.n_columns * SUM_BYTES)
        for tile in range(self.tiles.n_tiles):
            rows, width = <double*>tile_start(self.tiles, tile), tile_width(self.tiles, tile)
            activations = <double*>(scratch.tiles + tile * self.tile_bytes)
            features = forward_tile(self.layers, self.simd, weights, rows, width, activations)
            self.simd.tanh(features, n_units * width)
            rows += self.layers.size[0] * width  # the ones, the weights, the weighted targets
            memcpy(features + n_units * width, rows, width * sizeof(double))
            weighted = features + self.n_features * width
            for j in range(n_units):
                self.simd.multiply(weighted + j * width, features + j * width, rows + width, width)
            memcpy(weighted + n_units * width, rows + width,
                   (1 + self.n_targets) * width * sizeof(double))
            self.simd.outer(scratch.lanes, features, weighted, self.n_features, self.n_columns,
                            width)
        self.simd.fold(scratch.gram, scratch.lanes, self.n_features * self.n_columns)

    cdef void fill_precision(self, Evaluation* at, Py_ssize_t target, Scratch* scratch,
                             Py_ssize_t stride) noexcept nogil:
        """Write a target's A into `system`, and the diagonal of its K into `shrinkage`."""
        cdef Py_ssize_t a, b
        cdef double noise = at.noise[target * (self.n_targets + 1)], prior
        for a in range(self.n_features):
            for b in range(self.n_features):
                scratch.system[a * stride + b] = noise * scratch.gram[a * self.n_columns + b]
            prior = at.weight_precision[self.layers.n_weights + a * self.n_targets + target]
            scratch.system[a * stride + a] += prior
            scratch.shrinkage[a] = prior

    cdef double regress(self, Evaluation* at, Py_ssize_t target, Scratch* scratch) noexcept nogil:
        """Return one target's log marginal likelihood, and add its part of the slopes.

        Sweeping [[A, b], [b', t y'Cy]] on A's pivots leaves A^-1, m and the penalised residual.
        """
        cdef Py_ssize_t a, b, n = self.n_features, stride = self.stride
        cdef double* system = scratch.system
        cdef double* mean = scratch.means + target * n
        cdef double* row
        cdef double inverse, factor, noise = at.noise[target * (self.n_targets + 1)]
        cdef double log_determinants = 0
        memset(system, 0, (n + 1) * stride * sizeof(double))
        self.fill_precision(at, target, scratch, stride)
        for a in range(n):
            system[a * stride + n] = noise * scratch.gram[a * self.n_columns + n + target]
            system[n * stride + a] = system[a * stride + n]
        system[n * stride + n] = noise * self.target_squares[target]
        for a in range(n):
            row = system + a * stride
            if not row[a] > 0:
                return NAN
            inverse = 1 / row[a]
            scratch.shrinkage[a] *= inverse
            for b in range(n + 1):
                if b != a:
                    factor = -system[b * stride + a] * inverse
                    self.simd.add_scaled(system + b * stride, system + b * stride, factor, row,
                                         stride)
                    system[b * stride + a] = factor
            for b in range(stride):
                row[b] *= inverse
            row[a] = inverse
        self.simd.log(scratch.shrinkage, n)
        for a in range(n):
            log_determinants += scratch.shrinkage[a]
            mean[a] = system[a * stride + n]
        for a in range(n):
            row = scratch.slopes + a * self.n_columns
            for b in range(n):
                row[b] -= noise * (mean[a] * mean[b] + system[a * stride + b])
            row[n + target] = noise * mean[a]
        return 0.5 * (log_determinants - system[n * stride + n]
                      + self.total_weight * log(noise / (2 * M_PI)))

    cdef void backward(self, Evaluation* at, Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t tile, width, n_kept = self.layers.n_weights
        cdef double* activations
        cdef double* features
        memset(scratch.lanes, 0, n_kept * SUM_BYTES)
        for tile in range(self.tiles.n_tiles):
            width = tile_width(self.tiles, tile)
            activations = <double*>(scratch.tiles + tile * self.tile_bytes)
            features = activations + (self.layers.n_activations - self.n_features) * width
            self.simd.through_tanh(features, features + self.n_features * width, scratch.slopes,
                                   self.n_features - 1, self.n_columns, width)
            backward_tile(self.layers, self.simd, at.weights, <double*>tile_start(self.tiles, tile),
                          width, activations, features, scratch.lanes)
        self.simd.fold(at.gradient, scratch.lanes, n_kept)
        memset(at.gradient + n_kept, 0, self.n_integrated * sizeof(double))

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
