"""The contract between models and fitting methods."""

import numpy as np

from libc.math cimport NAN

from leapnet._core.simd cimport Buffer


cdef class Likelihood:
    """A log-likelihood with its gradient. It is immutable, so that all chains share one."""

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        return 0

    cdef double compute(self, Evaluation* at) noexcept nogil:
        return NAN

    def split(self, n_batches):
        """Return likelihoods of disjoint sets of rows that add up to this one."""
        raise ValueError("This target has no rows to split into batches: use n_batches=1.")

    def evaluate(self, weights, noise=None, int n_threads=1, weight_precision=None):
        """Return the log-likelihood and its gradient. Precisions default to one."""
        cdef Py_ssize_t size = self.n_targets
        cdef const double[::1] point = checked(weights, (self.n_weights,), "weights")
        cdef const double[::1] precision = checked(
            np.eye(size) if noise is None else noise, (size, size), "noise"
        ).ravel()
        cdef const double[::1] prior = checked(
            np.ones(self.n_weights) if weight_precision is None else weight_precision,
            (self.n_weights,), "weight_precision"
        )
        gradient = np.zeros(self.n_weights)
        cdef double[::1] slope = gradient
        cdef double[::1] products = np.zeros(size * size + 1)
        n_threads = max(n_threads, 1)
        cdef Buffer scratch = Buffer(self.scratch_bytes(n_threads))
        cdef Evaluation at = Evaluation(
            &point[0], NULL, &prior[0], &slope[0], &products[0], scratch.data, n_threads
        )
        if size:
            at.noise = &precision[0]
        cdef double value
        with nogil:
            value = self.compute(&at)
        return value, gradient


cdef class MarginalLikelihood(Likelihood):
    cdef void complete(self, Evaluation* at, double* values) noexcept nogil:
        pass


def checked(values, shape, name, dtype=np.float64):
    """Return `values` as a contiguous array, or raise if it does not have this shape."""
    array = np.ascontiguousarray(values, dtype=dtype)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    return array
