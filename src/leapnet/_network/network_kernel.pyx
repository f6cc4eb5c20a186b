"""The likelihood of a tanh network, with its gradient, and the network's outputs."""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport M_PI, log
from libc.string cimport memcpy, memset

from leapnet._core.cholesky cimport cholesky
from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Buffer, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, TiledLikelihood, Tiles, tile_start, tile_width
from leapnet._core.layers cimport Layers, backward_tile, forward_tile
from leapnet._network.outputs cimport binary_output, gaussian_outputs, softmax_outputs

from leapnet._core.likelihood import checked


cdef class NetworkLikelihood(TiledLikelihood):
    """The likelihood of a network's real targets and class labels.

    The outputs are the real targets' means, then for each class target one output if it has two
    classes and otherwise one per class.
    """

    cdef Layers layers
    cdef const Py_ssize_t[::1] n_classes
    cdef tuple arguments

    def __cinit__(self, inputs, real, labels, n_classes, hidden, weight, dtype="float64"):
        inputs, real, labels = np.asarray(inputs), np.asarray(real), np.asarray(labels)
        n_classes = np.array(n_classes, dtype=np.intp).reshape(-1)
        n_rows = len(inputs)
        if inputs.ndim != 2 or real.ndim != 2 or len(real) != n_rows:
            raise ValueError("inputs and real must be matrices with the same number of rows.")
        labels = checked(labels, (n_rows, len(n_classes)), "labels", np.intp)
        if np.any(n_classes < 1) or np.any((labels < 0) | (labels >= n_classes)):
            raise ValueError("labels must count from 0 to n_classes - 1.")
        weight = np.ones(n_rows) if weight is None else checked(weight, (n_rows,), "weight")
        self.arguments = (inputs, real, labels, n_classes, hidden, weight, dtype)
        self.n_targets, self.n_classes = real.shape[1], n_classes
        n_outputs = self.n_targets + np.where(n_classes == 2, 1, n_classes).sum()
        self.layers = Layers([inputs.shape[1], *hidden, n_outputs])
        self.n_weights = self.layers.n_weights
        kept = np.flatnonzero(weight > 0)
        self.total_weight = weight[kept].sum()
        self.cost = len(kept) * (2.0 * self.n_weights + 20.0 * self.layers.n_activations)

        def read(start, stop):
            rows = kept[start:stop]
            ones = np.ones((len(rows), 1))
            return [inputs[rows], ones, weight[rows, None], real[rows], labels[rows]]

        n_columns = inputs.shape[1] + 2 + self.n_targets + len(n_classes)
        self.lay_out(
            Tiles(read, len(kept), n_columns, dtype),
            n_sums=self.n_weights + 1 + self.n_targets * self.n_targets,
            shared_bytes=max(self.n_weights, self.n_targets * self.n_targets) * sizeof(double),
            thread_bytes=(self.layers.n_activations + n_outputs + 2) * TILE_BYTES
            + self.n_weights * SUM_BYTES,
        )

    def split(self, n_batches):
        *data, weight, dtype = self.arguments
        batch = np.arange(len(weight)) % n_batches
        return [
            NetworkLikelihood(*data, weight * (batch == index), dtype) for index in range(n_batches)
        ]

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Py_ssize_t a, b, size = self.n_targets
        if self.item_size == 4:
            for a in range(self.n_weights):
                (<float*>at.scratch)[a] = <float>at.weights[a]
        cdef double* sums = self.sum_blocks(at)
        memcpy(at.gradient, sums, self.n_weights * sizeof(double))
        cdef double value = sums[self.n_weights]
        if size == 0:
            return value

        cdef const double* lower = sums + self.n_weights + 1
        cdef double* factor = <double*>at.scratch
        for a in range(size):
            for b in range(size):
                at.residual_products[a * size + b] = lower[max(a, b) * size + min(a, b)]
                value -= 0.5 * at.noise[a * size + b] * at.residual_products[a * size + b]
                factor[a * size + b] = at.noise[a * size + b]
        return value + 0.5 * self.total_weight * (cholesky(factor, size) - size * log(2 * M_PI))

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        if self.item_size == 8:
            pass_over_tiles(self, first, stop, <double*>at.weights, at.noise, <double*>private,
                            sums)
        else:
            pass_over_tiles(self, first, stop, <float*>at.scratch, at.noise, <float*>private, sums)


cdef void pass_over_tiles(NetworkLikelihood model, Py_ssize_t first, Py_ssize_t stop,
                          floating* weights, const double* noise, floating* activations,
                          double* sums) noexcept nogil:
    """Sum the gradient, the labels' log-likelihood and the residual products."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, target, n_classes, offset, n_real = model.n_targets
    cdef floating* delta = activations + model.layers.n_activations * model.tiles.width
    cdef floating* work = delta + model.layers.n_outputs * model.tiles.width
    cdef char* lanes = <char*>(work + 2 * model.tiles.width)
    cdef double* value = sums + model.n_weights
    cdef floating* rows
    cdef floating* outputs
    cdef floating* weight
    cdef floating* labels
    memset(lanes, 0, model.n_weights * SUM_BYTES)
    memset(value, 0, (1 + n_real * n_real) * sizeof(double))
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        weight = rows + (model.layers.size[0] + 1) * width
        outputs = forward_tile(model.layers, simd, weights, rows, width, activations)
        if n_real:
            gaussian_outputs(simd, outputs, weight + width, weight, noise, n_real, width, delta,
                             work, value + 1)
        offset = n_real * width
        for target in range(model.n_classes.shape[0]):
            labels, n_classes = weight + (1 + n_real + target) * width, model.n_classes[target]
            if n_classes == 2:
                value[0] += binary_output(simd, outputs + offset, labels, weight, width,
                                          delta + offset, work)
                offset += width
            else:
                value[0] += softmax_outputs(simd, outputs + offset, labels, weight, n_classes,
                                            width, delta + offset, work)
                offset += n_classes * width
        backward_tile(model.layers, simd, weights, rows, width, activations, delta, lanes)
    simd.fold(sums, lanes, model.n_weights)


def forward(weights, inputs, sizes, int n_threads=1):
    """Return the outputs of several weight vectors, of shape (draw, row, output)."""
    cdef Layers layers = Layers(sizes)
    cdef const double[:, ::1] draws = checked(weights, (len(weights), layers.n_weights), "weights")
    inputs = checked(inputs, (len(inputs), layers.size[0]), "inputs")
    cdef Tiles tiles = Tiles(
        lambda start, stop: [inputs[start:stop]], len(inputs), layers.size[0], "float64"
    )
    result = np.empty((draws.shape[0], tiles.n_rows, layers.n_outputs))
    cdef double[:, :, ::1] out = result
    cdef const Primitives* simd = primitives(sizeof(double))
    cdef Py_ssize_t job, draw, tile, width, r, k, n_jobs = draws.shape[0] * tiles.n_tiles
    cdef Py_ssize_t private_bytes = aligned_bytes(layers.n_activations * TILE_BYTES)
    n_threads = max(1, min(n_threads, n_jobs // 16))
    cdef Buffer scratch = Buffer(n_threads * private_bytes)
    cdef double* outputs
    for job in prange(n_jobs, nogil=True, num_threads=n_threads, schedule="static"):
        draw = job // tiles.n_tiles
        tile = job % tiles.n_tiles
        width = tile_width(tiles, tile)
        outputs = forward_tile(layers, simd, &draws[draw, 0], <double*>tile_start(tiles, tile),
                               width, <double*>(scratch.data + threadid() * private_bytes))
        for r in range(min(width, tiles.n_rows - tile * tiles.width)):
            for k in range(layers.n_outputs):
                out[draw, tile * tiles.width + r, k] = outputs[k * width + r]
    return result
