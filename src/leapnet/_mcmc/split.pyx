"""Updates for a likelihood close to a known Gaussian that is diagonal in the chain's coordinates.

With log-likelihood = pull . u - u' diag(curvature) u / 2 + remainder(u), the Gaussian part of the
posterior is diagonal whatever the precisions. Both moves follow that part exactly, without data,
and are corrected for the remainder, so they keep the exact posterior.
"""

import numpy as np

from libc.math cimport INFINITY, cos, exp, isfinite, log, sin, sqrt
from libc.string cimport memcpy

from leapnet._mcmc.chain cimport Chain, Point, Update
from leapnet._mcmc.dynamics cimport DIVERGENCE
from leapnet._mcmc.random cimport acceptance_probability, normal, uniform

from leapnet._core.likelihood import checked

cdef enum:
    MARGINAL_STEPS = 8  # random-walk steps on each log precision
    RETRIES = 2  # of a diverged trajectory, each in steps a quarter as long

cdef double JITTER = 0.2


cdef class Split(Update):
    """A joint move of precisions and weights, then split HMC (Shahbaba et al. 2014)."""

    cdef const double[::1] curvature, pull
    cdef Py_ssize_t n_steps
    cdef double angle
    # The precisions that move, each with a run of the arrays below: its weights' values.
    cdef const Py_ssize_t[::1] nodes, bounds
    cdef const double[::1] walk_steps, sorted_structure, sorted_curvature, sorted_pull_squared
    cdef double* mean  # of the Gaussian at the present precisions
    cdef double* sd
    cdef double* position  # standardised by it
    cdef double* first_momentum
    cdef double* momentum
    cdef double* force
    cdef double* proposed_precisions
    cdef Point proposal, retried
    cdef double start_energy

    def __init__(self, Chain chain, curvature, pull, Py_ssize_t n_steps, double angle):
        cdef Py_ssize_t size = chain.n_weights
        curvature, pull = checked(curvature, (size,), "curvature"), checked(pull, (size,), "pull")
        self.curvature, self.pull = curvature, pull
        self.n_steps, self.angle = max(n_steps, 1), angle
        if np.any(np.asarray(chain.prior.parent) >= 0):
            raise ValueError("The split sampler needs a prior with one level of precisions.")
        group, structure = np.asarray(chain.prior.group), np.asarray(chain.prior.structure)
        shape = np.asarray(chain.prior.shape)
        nodes = np.flatnonzero(np.isfinite(shape))
        order = np.flatnonzero(np.isfinite(shape)[group] & (structure > 0))
        order = order[np.argsort(group[order], kind="stable")]
        self.nodes = nodes
        self.bounds = np.append(np.searchsorted(group[order], nodes), len(order))
        self.sorted_structure, self.sorted_curvature = structure[order], curvature[order]
        self.sorted_pull_squared = pull[order] ** 2
        # The coordinates have unit precision at the fitted precisions, so `curvature` is the share
        # that the data determines, and this is the marginal's Fisher information.
        information = shape + np.bincount(group[order], curvature[order] ** 2 / 2, len(shape))
        self.walk_steps = 2.4 / np.sqrt(information[nodes])

        self.mean, self.sd = self.allocate(size), self.allocate(size)
        self.position, self.momentum = self.allocate(size), self.allocate(size)
        self.first_momentum, self.force = self.allocate(size), self.allocate(size)
        self.proposed_precisions = self.allocate(chain.prior.n_precisions)
        self.proposal, self.retried = self.new_point(), self.new_point()

    cdef void apply(self) noexcept nogil:
        if self.nodes.shape[0]:
            self.move_precisions()
        self.move_weights()

    cdef void set_gaussian(self, const double* precisions) noexcept nogil:
        cdef Py_ssize_t i
        cdef double variance
        self.chain.prior.expand(self.sd, precisions)
        for i in range(self.chain.n_weights):
            variance = 1 / (self.sd[i] + self.curvature[i])
            self.mean[i] = self.pull[i] * variance
            self.sd[i] = sqrt(variance)

    cdef void standardise(self, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.position[i] = (weights[i] - self.mean[i]) / self.sd[i]

    cdef void evaluate_position(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.proposal.weights[i] = self.mean[i] + self.sd[i] * self.position[i]
        self.chain.evaluate(self.chain.likelihood, self.proposal)

    cdef double remainder(self, Point point) noexcept nogil:
        cdef Py_ssize_t size = self.chain.n_weights
        self.chain.simd.multiply(self.force, &self.curvature[0], point.weights, size)
        self.chain.simd.add_scaled(self.force, &self.pull[0], -0.5, self.force, size)
        return (self.chain.counters.power * point.log_likelihood[0]
                + self.chain.prior.anchor_term(point.weights, NULL)
                - self.chain.simd.dot(self.force, point.weights, size))

    cdef double log_marginal(self, Py_ssize_t index, double precision) noexcept nogil:
        """Return the density of one log precision, with the Gaussian's weights integrated out."""
        cdef Py_ssize_t i, node = self.nodes[index], first = self.bounds[index]
        cdef Py_ssize_t count = self.bounds[index + 1] - first
        cdef double* total = self.force
        cdef double* inverse = self.momentum
        cdef double value = ((self.chain.prior.shape[node] + 0.5 * count) * log(precision)
                             - self.chain.prior.rate(node, self.chain.precisions) * precision)
        if count == 0:
            return value
        self.chain.simd.add_scaled(total, &self.sorted_curvature[first], precision,
                                   &self.sorted_structure[first], count)
        for i in range(count):
            inverse[i] = 1 / total[i]
        value += 0.5 * self.chain.simd.dot(inverse, &self.sorted_pull_squared[first], count)
        self.chain.simd.log(total, count)
        for i in range(count):
            value -= 0.5 * total[i]
        return value

    cdef void move_precisions(self) noexcept nogil:
        """Walk on the Gaussian's marginal, carrying the weights along at their standard scores."""
        cdef Py_ssize_t index, _
        cdef size_t size = self.chain.prior.n_precisions * sizeof(double)
        cdef double* precision
        cdef double density, candidate, candidate_density
        self.chain.refresh()
        self.set_gaussian(self.chain.precisions)
        self.standardise(self.chain.weights)
        memcpy(self.proposed_precisions, self.chain.precisions, size)
        for index in range(self.nodes.shape[0]):
            precision = self.proposed_precisions + self.nodes[index]
            density = self.log_marginal(index, precision[0])
            for _ in range(MARGINAL_STEPS):
                candidate = precision[0] * exp(self.walk_steps[index] * normal(&self.chain.rng))
                if not 1e-100 <= candidate <= 1e100:
                    continue
                candidate_density = self.log_marginal(index, candidate)
                if uniform(&self.chain.rng) < acceptance_probability(candidate_density - density):
                    precision[0], density = candidate, candidate_density
        self.set_gaussian(self.proposed_precisions)
        self.evaluate_position()
        cdef double gain = self.remainder(self.proposal) - self.remainder(self.chain.current)
        if uniform(&self.chain.rng) < acceptance_probability(gain):
            self.chain.move_to(self.proposal)
            memcpy(self.chain.precisions, self.proposed_precisions, size)

    cdef double set_force(self, Point point) noexcept nogil:
        """Write the remainder's force on the standardised position; return the log density."""
        cdef Py_ssize_t size = self.chain.n_weights
        cdef double log_density = self.chain.log_posterior(point, self.force)
        self.chain.simd.multiply(self.force, self.force, self.sd, size)
        self.chain.simd.add_scaled(self.force, self.force, 1, self.position, size)
        return log_density

    cdef void move_weights(self) noexcept nogil:
        cdef Py_ssize_t i, size = self.chain.n_weights
        self.chain.refresh()
        self.set_gaussian(self.chain.precisions)
        self.standardise(self.chain.weights)
        for i in range(size):
            self.first_momentum[i] = normal(&self.chain.rng)
        cdef double angle = self.angle * (1 + JITTER * (2 * uniform(&self.chain.rng) - 1))
        cdef double acceptance = 0, error = self.follow(self.chain.current, angle, 0)
        cdef double start_energy = self.start_energy
        cdef int level = 0
        if error < DIVERGENCE:
            acceptance = acceptance_probability(-error)
        while not error < DIVERGENCE and level < RETRIES:
            level += 1
            self.standardise(self.chain.weights)
            error = self.follow(self.chain.current, angle, level)
        cdef bint accepted = uniform(&self.chain.rng) < acceptance_probability(-error)
        if accepted and level == 0:
            self.chain.move_to(self.proposal)
        elif accepted:
            accepted = self.adopt_retry(angle, level)
        self.chain.counters.recent.acceptance = acceptance
        self.chain.counters.recent.step_size = self.angle / self.n_steps
        self.chain.counters.recent.moved += accepted
        self.chain.counters.recent.diverging += not error < DIVERGENCE
        self.chain.counters.recent.energy = start_energy + (error if accepted else 0)

    cdef bint adopt_retry(self, double angle, int level) noexcept nogil:
        """Move only if the coarser paths diverge from the far end too, as in `hmc.pyx`."""
        cdef Py_ssize_t i
        cdef int coarser
        self.chain.copy_point(self.retried, self.proposal)
        for i in range(self.chain.n_weights):
            self.first_momentum[i] = -self.momentum[i]
        for coarser in range(level):
            self.standardise(self.retried.weights)
            if self.follow(self.retried, angle, coarser) < DIVERGENCE:
                return False
        self.chain.move_to(self.retried)
        return True

    cdef double follow(self, Point start, double angle, int level) noexcept nogil:
        """Rotate and kick from `position` and `first_momentum`; return the energy's change."""
        cdef Py_ssize_t i, _, size = self.chain.n_weights, n_steps = self.n_steps << (2 * level)
        cdef double* position = self.position
        cdef double* momentum = self.momentum
        cdef double step = angle / n_steps, cosine = cos(step), sine = sin(step), log_density = 0
        memcpy(momentum, self.first_momentum, size * sizeof(double))
        self.start_energy = (0.5 * self.chain.simd.dot(momentum, momentum, size)
                             - self.set_force(start))
        for _ in range(n_steps):
            self.chain.simd.add_scaled(momentum, momentum, 0.5 * step, self.force, size)
            for i in range(size):
                position[i], momentum[i] = (cosine * position[i] + sine * momentum[i],
                                            cosine * momentum[i] - sine * position[i])
            self.evaluate_position()
            log_density = self.set_force(self.proposal)
            if not isfinite(log_density):
                return INFINITY
            self.chain.simd.add_scaled(momentum, momentum, 0.5 * step, self.force, size)
        return 0.5 * self.chain.simd.dot(momentum, momentum, size) - log_density - self.start_energy
