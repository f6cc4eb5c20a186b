"""One chain's state, and the base class of the updates that change it."""

import numpy as np

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN
from libc.string cimport memcmp, memcpy

from leapnet._core.simd cimport primitives


cdef class Chain:
    """Weights, precisions and noise, with a generator and scratch of their own.

    `arrays` holds all that a checkpoint needs, apart from the generator. Anyone may write to the
    weights, precisions and noise between updates: the cached evaluation knows where it was made.
    Setting `stop[0]` makes every evaluation fail at once, which ends any trajectory.
    """

    def __cinit__(self, Likelihood likelihood not None, Prior prior not None, bit_generator,
                  Py_ssize_t n_warmup, int n_threads, int[::1] stop not None):
        if prior.n_weights != likelihood.n_weights or prior.n_weights < 1 or stop.shape[0] < 1:
            raise ValueError("The prior and the likelihood must cover the same weights.")
        self.likelihood, self.prior, self.bit_generator = likelihood, prior, bit_generator
        self.n_weights, self.n_targets = likelihood.n_weights, likelihood.n_targets
        self.n_warmup, self.n_threads = n_warmup, max(n_threads, 1)
        self.rng = (<bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator"))[0]
        self.simd = primitives(sizeof(double))
        self.stop, self.stop_owner = &stop[0], stop
        self.scratch = Buffer(0)
        self.reserve(likelihood)

        cdef Py_ssize_t noise_size = self.n_targets * self.n_targets
        self.point_size = 2 * self.n_weights + noise_size + 1
        self.arrays = {}
        self.weights = self.allocate("weights", self.n_weights)
        self.precisions = self.allocate("precisions", prior.n_precisions)
        self.noise = self.allocate("noise", noise_size)
        self.counters = <Counters*>self.allocate("counters", sizeof(Counters) // sizeof(double))
        self.current = self.point_at(self.allocate("evaluation", self.point_size))
        self.current_noise = self.allocate("evaluation_noise", noise_size)
        self.weight_precision_memory = Buffer(self.n_weights * sizeof(double))
        self.weight_precision = <double*>self.weight_precision_memory.data
        self.counters.power = 1
        self.current.weights[0] = NAN

    def companion(self, Likelihood likelihood not None):
        """Return a chain on another likelihood that shares this one's state and generator."""
        cdef Chain other = Chain(likelihood, self.prior, self.bit_generator, self.n_warmup,
                                 self.n_threads, self.stop_owner)
        self.reserve(likelihood)
        other.arrays["shared"] = self.arrays  # keeps the memory alive
        other.weights, other.precisions, other.noise = self.weights, self.precisions, self.noise
        other.counters = self.counters
        return other

    def reserve(self, Likelihood likelihood not None):
        """Make room for evaluating another likelihood of the same weights."""
        if (likelihood.n_weights, likelihood.n_targets) != (self.n_weights, self.n_targets):
            raise ValueError("The likelihood does not fit this chain's weights.")
        cdef Py_ssize_t needed = likelihood.scratch_bytes(self.n_threads)
        if needed > len(self.scratch.bytes):
            self.scratch = Buffer(needed)

    @property
    def iteration(self):
        return int(self.counters.iteration)

    @property
    def n_gradients(self):
        return int(self.counters.n_gradients)

    @property
    def n_unrecorded_gradients(self):
        return int(self.counters.recent.n_gradients)

    def log_likelihood(self):
        """Return the log-likelihood of the present state."""
        with nogil:
            self.refresh()
        return self.current.log_likelihood[0]

    cdef double* allocate(self, str name, Py_ssize_t size) except NULL:
        cdef Buffer buffer = Buffer(size * sizeof(double))
        self.arrays[name] = buffer.bytes.view(np.float64)
        return <double*>buffer.data

    cdef Point point_at(self, double* memory) noexcept nogil:
        return Point(memory, memory + self.n_weights, memory + 2 * self.n_weights,
                     memory + self.point_size - 1)

    cdef Evaluation request(self, Point point) noexcept nogil:
        return Evaluation(point.weights, self.noise, self.weight_precision, point.gradient,
                          point.residual_products, self.scratch.data, self.n_threads)

    cdef double evaluate(self, Likelihood likelihood, Point point) noexcept nogil:
        """Fill in the rest of a point from its weights, at the chain's noise."""
        cdef Evaluation at = self.request(point)
        point.log_likelihood[0] = NAN if self.stop[0] else likelihood.compute(&at)
        self.counters.n_gradients += 1
        self.counters.recent.n_gradients += 1
        return point.log_likelihood[0]

    cdef void refresh(self) noexcept nogil:
        """Bring `current` and `weight_precision` up to date. New precisions cost no pass."""
        cdef size_t weight_bytes = self.n_weights * sizeof(double)
        cdef size_t noise_bytes = self.n_targets * self.n_targets * sizeof(double)
        self.prior.expand(self.weight_precision, self.precisions)
        if (memcmp(self.current.weights, self.weights, weight_bytes)
                or memcmp(self.current_noise, self.noise, noise_bytes)):
            memcpy(self.current.weights, self.weights, weight_bytes)
            memcpy(self.current_noise, self.noise, noise_bytes)
            self.evaluate(self.likelihood, self.current)

    cdef void copy_point(self, Point target, Point source) noexcept nogil:
        memcpy(target.weights, source.weights, self.point_size * sizeof(double))

    cdef void move_to(self, Point point) noexcept nogil:
        """Adopt a point evaluated by the chain's own likelihood since the last `refresh`."""
        self.copy_point(self.current, point)
        memcpy(self.weights, point.weights, self.n_weights * sizeof(double))

    cdef double log_posterior(self, Point point, double* force) noexcept nogil:
        """Return the weights' log density given the precisions, and write its gradient."""
        cdef double power = self.counters.power
        cdef double value = self.prior.exponent(point.weights, self.precisions,
                                                self.weight_precision, force)
        self.simd.add_scaled(force, force, power, point.gradient, self.n_weights)
        return value + power * point.log_likelihood[0]


cdef class Update:
    """One step of a sweep, bound to one chain. `arrays` holds what it remembers between sweeps."""

    def __cinit__(self, Chain chain not None, *args, **kwargs):
        self.chain, self.arrays, self.buffers = chain, {}, []

    cdef double* allocate(self, Py_ssize_t size, str name=None) except NULL:
        """Return zeroed memory, which is checkpointed if it has a name."""
        cdef Buffer buffer = Buffer(size * sizeof(double))
        self.buffers.append(buffer)
        if name is not None:
            self.arrays[name] = buffer.bytes.view(np.float64)
        return <double*>buffer.data

    cdef Point new_point(self) except *:
        return self.chain.point_at(self.allocate(self.chain.point_size))

    cdef void apply(self) noexcept nogil:
        pass
