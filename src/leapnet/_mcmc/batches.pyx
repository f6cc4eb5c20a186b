"""The early warm-up of a large model, on the gradients of mini-batches.

These are damped Langevin steps with no test, and so they only bring a chain near its posterior.
Each weight's mass is its prior precision plus the spread of its batches' gradients, which near the
posterior is the Fisher information. The exact update that follows inherits that estimate.
"""

from cpython.ref cimport PyObject
from libc.math cimport isfinite, sqrt
from libc.string cimport memcpy, memset

from leapnet._core.likelihood cimport Likelihood
from leapnet._mcmc.chain cimport Chain, Point, Update
from leapnet._mcmc.dynamics cimport Dynamics
from leapnet._mcmc.random cimport normal

# The step, in conditional sds, starts at the first of these and falls to the second.
cdef double FIRST_STEP = 0.08, LAST_STEP = 0.025
cdef double KEPT_MOMENTUM = 0.85  # at each refresh
cdef double FORGETTING = 0.01
# Normal draws cost as much as a small gradient, so the momentum is refreshed only this often.
cdef Py_ssize_t REFRESH_EVERY = 8


cdef class BatchedStart(Update):
    """Takes `n_steps` batches in turn during the first `share` of warm-up, and then is `exact`.

    The batched steps take each weight's prior precision to be at least `least_precision`.
    """

    cdef Dynamics exact
    cdef list batches
    cdef PyObject** batch_list  # borrowed from `batches`
    cdef Py_ssize_t n_batches, n_steps
    cdef double share, least_precision
    cdef double* n_done
    cdef double* momentum
    cdef double* squares  # a running mean of the batches' squared gradients
    cdef double* scale
    cdef double* precision
    cdef Point point

    def __init__(self, Chain chain, Dynamics exact not None, batches, Py_ssize_t n_steps,
                 double share, double least_precision):
        self.exact, self.batches, self.n_batches = exact, list(batches), len(batches)
        if exact.chain is not chain or not self.n_batches:
            raise ValueError("The update must belong to the chain, and there must be batches.")
        self.n_steps, self.share, self.least_precision = n_steps, share, least_precision
        self.batch_list = <PyObject**>self.allocate(self.n_batches)
        cdef Py_ssize_t index
        for index in range(self.n_batches):
            chain.reserve(self.batches[index])
            self.batch_list[index] = <PyObject*>self.batches[index]
        self.arrays.update(exact.arrays)
        self.n_done = self.allocate(1, "batch_steps")
        self.momentum = self.allocate(chain.n_weights, "batch_momentum")
        self.squares = self.allocate(chain.n_weights, "batch_squares")
        self.scale, self.precision = self.allocate(chain.n_weights), self.allocate(chain.n_weights)
        self.point = self.new_point()

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t i, _, size = self.chain.n_weights
        cdef double end = self.share * self.chain.n_warmup
        if self.chain.counters.iteration >= end:
            self.exact.apply()
            return
        cdef double progress = self.chain.counters.iteration / end
        cdef double step = FIRST_STEP + (LAST_STEP - FIRST_STEP) * progress
        step /= sqrt(sqrt(self.n_batches))  # since more batches heat the chain more
        self.chain.prior.expand(self.chain.weight_precision, self.chain.precisions)
        for i in range(size):
            self.precision[i] = max(self.chain.weight_precision[i], self.least_precision)
        memcpy(self.point.weights, self.chain.weights, size * sizeof(double))
        for _ in range(self.n_steps):
            if not self.advance(step):
                memset(self.momentum, 0, size * sizeof(double))
                return
        memcpy(self.chain.weights, self.point.weights, size * sizeof(double))
        for i in range(size):
            self.scale[i] = self.n_batches * self.squares[i]
        self.exact.mass.adopt(self.scale)

    cdef void refresh_momentum(self) noexcept nogil:
        """Mix in new momentum, and take out the heat that the batches' noise has added.

        Hot weights would be too large for their precisions, which would then fall without end.
        """
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double temperature = self.chain.simd.dot(self.momentum, self.momentum, size) / size
        cdef double kept = KEPT_MOMENTUM / sqrt(max(temperature, 1.0))
        cdef double fresh = sqrt(1 - KEPT_MOMENTUM * KEPT_MOMENTUM)
        for i in range(size):
            self.momentum[i] = kept * self.momentum[i] + fresh * normal(&self.chain.rng)

    cdef bint advance(self, double step) noexcept nogil:
        """Take one step; return false if its gradient could not be computed."""
        cdef Py_ssize_t i, size = self.chain.n_weights, count = <Py_ssize_t>self.n_done[0]
        cdef double* weights = self.point.weights
        cdef double* gradient = self.point.gradient
        cdef double* momentum = self.momentum
        cdef double* squares = self.squares
        cdef double* scale = self.scale
        cdef const double* precision = self.precision
        cdef double multiple = self.n_batches, rate = max(FORGETTING, 1.0 / (count + 1))
        self.chain.evaluate(<Likelihood>self.batch_list[count % self.n_batches], self.point)
        self.chain.counters.n_gradients -= 1 - 1 / multiple
        if not isfinite(self.point.log_likelihood[0]
                        + self.chain.simd.dot(gradient, gradient, size)):
            return False
        self.n_done[0] += 1
        if count % REFRESH_EVERY == 0:
            self.refresh_momentum()
        for i in range(size):
            squares[i] += rate * (gradient[i] * gradient[i] - squares[i])
            scale[i] = precision[i] + multiple * squares[i] + 1e-12
        self.chain.simd.inverse_sqrt(scale, size)
        for i in range(size):
            momentum[i] += step * scale[i] * (multiple * gradient[i] - precision[i] * weights[i])
        for i in range(size):
            weights[i] += step * scale[i] * momentum[i]
        return True
