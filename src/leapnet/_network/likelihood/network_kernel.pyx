"""The likelihood of a tanh network, with its gradient, and the network's outputs."""

import numpy as np

from cpython.ref cimport PyObject
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport M_PI, log
from libc.string cimport memcpy, memset

from leapnet._core.cholesky cimport cholesky
from leapnet._core.likelihood cimport Evaluation
from leapnet._core.simd cimport SUM_BYTES, Buffer, Primitives, aligned_bytes, primitives
from leapnet._core.tiled cimport TILE_BYTES, TiledLikelihood, Tiles, tile_start, tile_width
from leapnet._core.layers cimport Layers, backward_tile, forward_tile
from leapnet._families.family_tiles cimport OutputTile, TileFamily

from leapnet._core.likelihood import checked


cdef class NetworkLikelihood(TiledLikelihood):
    """The likelihood of a network's targets. Each family takes the next outputs and columns.

    Unless `correlated`, a diagonal noise matrix gets only the diagonal of the residual products.
    The weights are in the order of `layers.Layout`.
    """

    cdef bint correlated
    cdef Layers layers
    cdef Py_ssize_t n_families, n_direct, first_constant
    cdef Buffer family_memory  # pointers, borrowed from `families`
    cdef list families
    cdef tuple arguments

    def __cinit__(self, inputs, targets, families, hidden, weight, dtype="float64",
                  correlated=True, Py_ssize_t n_direct=0):
        self.correlated = correlated
        inputs, targets, families = np.asarray(inputs), np.asarray(targets), tuple(families)
        n_rows = len(inputs)
        n_columns = sum((<TileFamily?>each).n_columns for each in families)
        if inputs.ndim != 2 or targets.shape != (n_rows, n_columns):
            raise ValueError("inputs and targets must be matrices that fit the families.")
        weight = np.ones(n_rows) if weight is None else checked(weight, (n_rows,), "weight")
        kept = np.flatnonzero(weight > 0)
        self.n_families = len(families)
        self.family_memory = Buffer(self.n_families * sizeof(PyObject*))
        cdef TileFamily family
        cdef Py_ssize_t index, n_outputs = 0, n_constants = 0, first = 0
        self.families = []
        for index, family in enumerate(families):
            if index and (family.n_noisy or family.n_constants):
                raise ValueError("Only the first family may have noise or constants.")
            family = family.on(targets[kept, first:first + family.n_columns], weight[kept])
            self.families.append(family)
            (<PyObject**>self.family_memory.data)[index] = <PyObject*>family
            n_outputs += family.n_outputs
            n_constants += family.n_constants
            first += family.n_columns
            self.n_targets += family.n_noisy
        self.arguments = (inputs, targets, families, hidden, weight, dtype)
        self.layers = Layers([inputs.shape[1], *hidden, n_outputs])
        self.n_direct, self.first_constant = n_direct, end_of_direct(self.layers, n_direct)
        self.n_weights = self.first_constant + n_constants
        self.total_weight = weight[kept].sum()
        self.cost = len(kept) * (2.0 * self.n_weights + 20.0 * self.layers.n_activations)

        def read(start, stop):
            rows = kept[start:stop]
            ones = np.ones((len(rows), 1))
            return [inputs[rows], ones, weight[rows, None], targets[rows]]

        self.lay_out(
            Tiles(read, len(kept), inputs.shape[1] + 2 + n_columns, dtype),
            n_sums=self.n_weights + 1 + self.n_targets * self.n_targets,
            shared_bytes=max(self.n_weights, self.n_targets * self.n_targets) * sizeof(double),
            thread_bytes=(self.layers.n_activations + n_outputs + 2) * TILE_BYTES
            + self.n_weights * SUM_BYTES,
        )

    def split(self, n_batches):
        *data, weight, dtype = self.arguments
        batch = np.arange(len(weight)) % n_batches
        return [
            NetworkLikelihood(*data, weight * (batch == index), dtype, self.correlated,
                              self.n_direct)
            for index in range(n_batches)
        ]

    cdef bint is_diagonal(self, const double* noise) noexcept nogil:
        cdef Py_ssize_t a, b, size = self.n_targets
        if self.correlated or size < 2:
            return False
        for a in range(size):
            for b in range(a):
                if noise[a * size + b] != 0:
                    return False
        return True

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Py_ssize_t a, b, size = self.n_targets
        if self.item_size == 4:
            for a in range(self.n_weights):
                (<float*>at.scratch)[a] = <float>at.weights[a]
        cdef double* sums = self.sum_blocks(at)
        cdef double value = sums[self.n_weights]
        for a in range(self.n_families):
            value += (<TileFamily>(<PyObject**>self.family_memory.data)[a]).add_constants(
                at.weights + self.first_constant, sums + self.first_constant
            )
        memcpy(at.gradient, sums, self.n_weights * sizeof(double))
        if size == 0:
            return value

        cdef const double* lower = sums + self.n_weights + 1
        if self.is_diagonal(at.noise):
            for a in range(size):
                b = a * (size + 1)
                at.residual_products[b] = lower[b]
                value += 0.5 * (self.total_weight * log(at.noise[b] / (2 * M_PI))
                                - at.noise[b] * lower[b])
            return value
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
            pass_over_tiles(self, first, stop, <double*>at.weights, at, <double*>private, sums)
        else:
            pass_over_tiles(self, first, stop, <float*>at.scratch, at, <float*>private, sums)


cdef void pass_over_tiles(NetworkLikelihood model, Py_ssize_t first, Py_ssize_t stop,
                          floating* weights, Evaluation* at, floating* activations,
                          double* sums) noexcept nogil:
    """Sum the gradient, the families' log-likelihoods and the residual products."""
    cdef const Primitives* simd = model.simd
    cdef Py_ssize_t tile, width, index, taken
    cdef floating* delta = activations + model.layers.n_activations * model.tiles.width
    cdef floating* work = delta + model.layers.n_outputs * model.tiles.width
    cdef char* lanes = <char*>(work + 2 * model.tiles.width)
    cdef double* value = sums + model.n_weights
    cdef PyObject** families = <PyObject**>model.family_memory.data
    cdef floating* rows
    cdef floating* outputs
    cdef floating* weight
    cdef OutputTile part
    cdef bint is_diagonal = model.is_diagonal(at.noise)
    cdef Py_ssize_t first_direct = model.layers.n_weights, first_constant = model.first_constant
    memset(lanes, 0, model.n_weights * SUM_BYTES)
    memset(sums + first_constant, 0, (model.n_sums - first_constant) * sizeof(double))
    for tile in range(first, stop):
        rows, width = <floating*>tile_start(model.tiles, tile), tile_width(model.tiles, tile)
        weight = rows + (model.layers.size[0] + 1) * width
        outputs = forward_tile(model.layers, simd, weights, rows, width, activations)
        add_direct(model.layers, simd, weights, rows, width, outputs, model.n_direct)
        part = OutputTile(simd, sizeof(floating), width, outputs, weight + width, weight, delta,
                          work, at.noise, value + 1, is_diagonal, at.weights + first_constant,
                          sums + first_constant)
        for index in range(model.n_families):
            value[0] += (<TileFamily>families[index]).add_tile(&part)
            # The logs of a noise's scale come after all the other outputs.
            taken = (<TileFamily>families[index]).n_noisy or (<TileFamily>families[index]).n_outputs
            part.outputs = <floating*>part.outputs + taken * width
            part.delta = <floating*>part.delta + taken * width
            part.targets = <floating*>part.targets + (<TileFamily>families[index]).n_columns * width
        if model.n_direct:
            simd.outer(lanes + first_direct * SUM_BYTES, rows, delta, model.layers.size[0],
                       model.n_direct, width)
        backward_tile(model.layers, simd, weights, rows, width, activations, delta, lanes)
    simd.fold(sums, lanes, first_constant)


cdef inline void add_direct(Layers layers, const Primitives* simd, const floating* weights,
                            const floating* inputs, Py_ssize_t width, floating* outputs,
                            Py_ssize_t n_direct) noexcept nogil:
    """Add the linear path from the inputs to the first outputs."""
    cdef Py_ssize_t source, k
    for k in range(n_direct):
        for source in range(layers.size[0]):
            simd.add_scaled(outputs + k * width, outputs + k * width,
                            weights[layers.n_weights + source * n_direct + k],
                            inputs + source * width, width)


cdef Py_ssize_t end_of_direct(Layers layers, Py_ssize_t n_direct) except -1:
    if not 0 <= n_direct <= layers.n_outputs:
        raise ValueError("The direct path must lead to some of the outputs.")
    return layers.n_weights + layers.size[0] * n_direct


def forward(weights, inputs, sizes, int n_threads=1, Py_ssize_t n_direct=0,
            Py_ssize_t n_constants=0):
    """Return the (draw, row, output) outputs of several weight vectors, with the constants last."""
    cdef Layers layers = Layers(sizes)
    cdef Py_ssize_t first_constant = end_of_direct(layers, n_direct)
    weights = np.asarray(weights, dtype=float)
    cdef tuple shape = (len(weights), first_constant + max(n_constants, 0))
    # Draws are columns of a larger table, perhaps on disk, and are read where they lie.
    if weights.shape != shape or weights.strides[1] != sizeof(double):
        weights = checked(weights, shape, "weights")
    cdef const double[:, :] draws = weights
    inputs = checked(inputs, (len(inputs), layers.size[0]), "inputs")
    cdef Tiles tiles = Tiles(
        lambda start, stop: [inputs[start:stop]], len(inputs), layers.size[0], "float64"
    )
    result = np.empty((draws.shape[0], tiles.n_rows, layers.n_outputs + max(n_constants, 0)))
    result[..., layers.n_outputs:] = weights[:, None, first_constant:]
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
        add_direct(layers, simd, &draws[draw, 0], <double*>tile_start(tiles, tile), width, outputs,
                   n_direct)
        for r in range(min(width, tiles.n_rows - tile * tiles.width)):
            for k in range(layers.n_outputs):
                out[draw, tile * tiles.width + r, k] = outputs[k * width + r]
    return result
