# Forward and backward passes through tanh layers, on one tile of cases.
#
# Each layer's weights are a (fan_in + 1, fan_out) matrix whose last row holds the biases. Each
# layer's tile ends in a row of ones, so that one outer product gives the biases' gradient too.

from cython cimport floating
from libc.string cimport memcpy

from leapnet._core.simd cimport SUM_BYTES, Primitives


cdef class Layers:
    cdef Py_ssize_t n_layers  # of weights
    cdef Py_ssize_t n_weights, n_outputs, n_activations
    cdef const Py_ssize_t[::1] size, first_weight, first_activation


cdef inline floating* forward_tile(Layers layers, const Primitives* simd, const floating* weights,
                                   const floating* inputs, Py_ssize_t width,
                                   floating* activations) noexcept nogil:
    """Fill in every layer's activations, and return the outputs."""
    cdef Py_ssize_t layer
    cdef floating* units = NULL
    for layer in range(layers.n_layers):
        units = activations + layers.first_activation[layer] * width
        simd.affine(units, inputs, weights + layers.first_weight[layer], layers.size[layer],
                    layers.size[layer + 1], width)
        if layer < layers.n_layers - 1:
            simd.tanh(units, layers.size[layer + 1] * width)
        inputs = units
    return units


cdef inline void backward_tile(Layers layers, const Primitives* simd, const floating* weights,
                               const floating* inputs, Py_ssize_t width, floating* activations,
                               const floating* delta, char* lanes) noexcept nogil:
    """Add the tile's gradient to `lanes`. Each layer's deltas overwrite its activations."""
    cdef Py_ssize_t layer, fan_in, fan_out
    cdef floating* units
    for layer in range(layers.n_layers - 1, 0, -1):
        units = activations + layers.first_activation[layer - 1] * width
        fan_in, fan_out = layers.size[layer], layers.size[layer + 1]
        memcpy(units + fan_in * width, inputs + layers.size[0] * width, width * sizeof(floating))
        simd.outer(lanes + layers.first_weight[layer] * SUM_BYTES, units, delta,
                   fan_in + 1, fan_out, width)
        simd.through_tanh(units, delta, weights + layers.first_weight[layer], fan_in, fan_out,
                          width)
        delta = units
    simd.outer(lanes, inputs, delta, layers.size[0] + 1, layers.size[1], width)
