"""A model's prior, checked and laid out for the compiled updates."""

import numpy as np

from leapnet._core.simd cimport primitives

from leapnet._core.likelihood import checked


cdef class Prior:
    """The prior of `Parameters` whose means are zero."""

    def __cinit__(self, parameters):
        if parameters.mean.any():
            raise ValueError("Chains need coordinates with zero means.")
        hyperprior, anchors = parameters.hyperprior, parameters.anchors
        self.n_weights, self.n_precisions = parameters.n_weights, parameters.n_precisions
        per_weight, per_node = (self.n_weights,), (self.n_precisions,)
        group = checked(parameters.group, per_weight, "group", np.intp)
        parent = checked(hyperprior.parent, per_node, "parent", np.intp)
        penalty = checked(parameters.penalty, per_weight, "penalty")
        if np.any((group < 0) | (group >= self.n_precisions)):
            raise ValueError("Every weight must belong to one of the precisions.")
        if np.any((parent < -1) | (parent >= np.arange(self.n_precisions))):
            raise ValueError("A precision's parent must come before it.")
        self.group, self.parent, self.penalty = group, parent, penalty
        self.fixed = checked(parameters.fixed, per_weight, "fixed")
        self.shape = checked(hyperprior.shape, per_node, "shape")
        self.mean = checked(hyperprior.mean, per_node, "mean")
        self.rank = np.bincount(group, penalty > 0, self.n_precisions)
        anchors = np.zeros((0, self.n_weights)) if anchors is None else anchors
        self.anchors = checked(anchors, (len(anchors), self.n_weights), "anchors")
        self.simd = primitives(sizeof(double))

    cdef double rate(self, Py_ssize_t node, const double* precisions) noexcept nogil:
        """Return the rate of a precision's Gamma prior, given its parent."""
        cdef Py_ssize_t parent = self.parent[node]
        return self.shape[node] / (self.mean[node] * (precisions[parent] if parent >= 0 else 1))

    cdef void expand(self, double* weight_precision, const double* precisions) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_weights):
            weight_precision[i] = self.penalty[i] * precisions[self.group[i]] + self.fixed[i]

    cdef double anchor_term(self, const double* weights, double* gradient) noexcept nogil:
        """Return the anchors' log density, and add its gradient unless that is NULL."""
        cdef Py_ssize_t row
        cdef double projection, value = 0
        for row in range(self.anchors.shape[0]):
            projection = self.simd.dot(&self.anchors[row, 0], weights, self.n_weights)
            value -= 0.5 * projection * projection
            if gradient != NULL:
                self.simd.add_scaled(gradient, gradient, -projection, &self.anchors[row, 0],
                                     self.n_weights)
        return value
