"""A model's prior, checked and laid out for the compiled updates."""

import numpy as np

from libc.math cimport isfinite, log, log1p, sqrt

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
        self.tail = checked(hyperprior.tails, per_node, "tail")
        self.rank = np.bincount(group, penalty > 0, self.n_precisions)
        anchors = np.zeros((0, self.n_weights)) if anchors is None else anchors
        self.anchors = checked(anchors, (len(anchors), self.n_weights), "anchors")
        self.simd = primitives(sizeof(double))

        cdef Buffer memory = Buffer(len(parameters.ties) * sizeof(Tie))
        cdef const Py_ssize_t[::1] places
        self.ties, self.tie_memory = <Tie*>memory.data, [memory]
        self.tied_nodes, self.odds_nodes = [], []
        for tie, index in parameters.tied:
            if (size := len(tie.nodes)) > MOST_TIED:
                raise ValueError(f"At most {MOST_TIED} effects of a group may be correlated.")
            nodes = np.append(tie.nodes, checked(tie.odds, (size * (size - 1) // 2,), "odds", int))
            places = np.append(np.arange(self.n_precisions)[nodes], index)
            self.ties[self.n_ties] = Tie(size, len(index), &places[0], &places[0] + <int>len(nodes))
            self.tie_memory.append(places)
            self.tied_nodes.extend(nodes)
            self.odds_nodes.extend(tie.odds)
            self.n_ties += 1
            self.n_excess += size * size

    cdef double rate(self, Py_ssize_t node, const double* precisions) noexcept nogil:
        """Return the rate of a precision's Gamma prior, given its parent."""
        cdef Py_ssize_t parent = self.parent[node]
        return self.shape[node] / (self.mean[node] * (precisions[parent] if parent >= 0 else 1))

    cdef double log_density(self, Py_ssize_t node, double value,
                            const double* precisions) noexcept nogil:
        """Return the prior of one precision's logarithm, up to a constant."""
        cdef double tail = self.tail[node], cost = self.rate(node, precisions) * value
        if isfinite(tail):
            cost = tail * log1p(cost / tail)
        return self.shape[node] * log(value) - cost

    cdef double log_normaliser(self, const double* precisions) noexcept nogil:
        """Return what the log prior has beside `exponent`, for one level of precisions."""
        cdef Py_ssize_t node
        cdef double value = 0
        for node in range(self.n_precisions):
            if isfinite(self.shape[node]):
                value += (self.log_density(node, precisions[node], precisions)
                          + 0.5 * self.rank[node] * log(precisions[node]))
        return value

    cdef double exponent(self, const double* weights, const double* precisions,
                         const double* weight_precision, double* gradient) noexcept nogil:
        """Return the weights' log density, but for their scales' volume; write its gradient."""
        cdef double[MOST_TIED * MOST_TIED] excess
        cdef const Py_ssize_t* own
        cdef Py_ssize_t i, index, a, b, size
        cdef double pull, value = 0
        for i in range(self.n_weights):
            gradient[i] = -weight_precision[i] * weights[i]
        for index in range(self.n_ties):
            value += self.tie_excess(index, precisions, excess)
            size = self.ties[index].size
            for i in range(self.ties[index].n_sets):
                own = self.ties[index].weights + i * size
                for a in range(size):
                    pull = 0
                    for b in range(size):
                        pull += excess[a * size + b] * weights[own[b]]
                    gradient[own[a]] -= pull
        value += 0.5 * self.simd.dot(gradient, weights, self.n_weights)
        return value + self.anchor_term(weights, gradient)

    cdef double tie_excess(self, Py_ssize_t index, const double* precisions,
                           double* excess) noexcept nogil:
        """Write `Tie.excess`, and return what the correlations add to the log normaliser."""
        cdef Py_ssize_t a, b, k, size = self.ties[index].size
        cdef const Py_ssize_t* nodes = self.ties[index].nodes
        cdef const Py_ssize_t* odds = nodes + size
        cdef double[MOST_TIED * MOST_TIED] inverse  # of the covariance's lower factor
        cdef double[MOST_TIED] row
        cdef double left, value, volume = 0
        for a in range(size):
            left = 1
            for b in range(a):
                value = precisions[odds[0]]
                row[b] = left * (value - 1) / (value + 1)
                left *= 2 * sqrt(value) / (value + 1)
                odds += 1
            volume += log(left)
            for b in range(a):
                value = 0
                for k in range(b, a):
                    value -= row[k] * inverse[k * size + b]
                inverse[a * size + b] = value / left
            inverse[a * size + a] = sqrt(precisions[nodes[a]]) / left
        for a in range(size):
            for b in range(a + 1):
                value = 0 if a > b else -precisions[nodes[a]]
                for k in range(a, size):
                    value += inverse[k * size + a] * inverse[k * size + b]
                excess[a * size + b] = excess[b * size + a] = value
        return -self.ties[index].n_sets * volume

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
