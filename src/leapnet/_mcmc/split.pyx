"""Updates for a likelihood close to a known Gaussian that is diagonal in the chain's coordinates.

With log-likelihood = slope . u - u' diag(curvature) u / 2 + remainder(u), the Gaussian part of the
posterior is diagonal whatever the precisions. Both moves follow that part exactly, without data,
and are corrected for the remainder, so they keep the exact posterior.
"""

import numpy as np

from libc.math cimport INFINITY, cos, exp, isfinite, log, sin, sqrt
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Primitives
from leapnet._mcmc.chain cimport Chain
from leapnet._mcmc.dynamics cimport DIVERGENCE
from leapnet._mcmc.random cimport acceptance_probability, normal, uniform

from leapnet._core.likelihood import checked

cdef enum:
    MOST_WALKED = 10  # precisions in one proposal, on average
    MARGINAL_STEPS = 8  # random-walk steps on each log precision
    COUPLING_STEPS = 4  # within each step that reads the data
    RETRIES = 2  # of a diverged trajectory, each in steps a quarter as long

cdef double JITTER = 0.2


cdef class Split(Update):
    """A joint move of precisions and weights, then split HMC (Shahbaba et al. 2014).

    If `fused`, the precisions move during one of the trajectory's rotations, which saves a pass
    over the data. That rotation is chosen at random, so that the way back is as likely. A
    `coupling` is the part of the remainder that needs no data, and is followed in finer steps. The
    kicks between a trajectory's ends come from the `guide`, whose errors only cost acceptance.
    `shares` is how far the data determine each weight, and the `held` precisions do not move.
    """

    def __init__(self, Chain chain, curvature, slope, Py_ssize_t n_steps, double angle, bint fused,
                 coupling, Likelihood guide not None, shares, held):
        cdef Py_ssize_t size = chain.n_weights
        curvature = checked(curvature, (size,), "curvature")
        slope = checked(slope, (size,), "slope")
        self.curvature, self.slope = curvature, slope
        self.n_steps, self.angle, self.fused = max(n_steps, 1), angle, fused
        self.guide = guide
        chain.reserve(guide)
        if coupling is not None:
            self.n_coupled = len(coupling.matrix)
            shape = (self.n_coupled, size - self.n_coupled)
            self.coupling = checked(coupling.matrix, shape, "coupling")
            self.mode = checked(coupling.mode, (size,), "mode")
        if np.any(np.asarray(chain.prior.parent) >= 0):
            raise ValueError("The split sampler needs a prior with one level of precisions.")
        group, penalty = np.asarray(chain.prior.group), np.asarray(chain.prior.penalty)
        shape = np.asarray(chain.prior.shape)
        moves = np.isfinite(shape) & ~np.isin(np.arange(len(shape)), held)
        nodes, order = np.flatnonzero(moves), np.flatnonzero(moves[group] & (penalty > 0))
        order = order[np.argsort(group[order], kind="stable")]
        self.nodes = nodes
        self.bounds = np.append(np.searchsorted(group[order], nodes), len(order))
        self.sorted_penalty, self.sorted_curvature = penalty[order], curvature[order]
        self.sorted_slope_squared = slope[order] ** 2
        # The marginal's Fisher information.
        shares = checked(shares, (size,), "shares")[order]
        information = shape + np.bincount(group[order], shares ** 2 / 2, len(shape))
        self.walk_steps = 2.4 / np.sqrt(information[nodes])

        self.mean, self.sd = self.allocate(size), self.allocate(size)
        self.position, self.momentum = self.allocate(size), self.allocate(size)
        self.first_momentum, self.force = self.allocate(size), self.allocate(size)
        self.coupling_force, self.from_mode = self.allocate(size), self.allocate(size)
        self.proposed_precisions = self.allocate(chain.prior.n_precisions)
        self.walk_work = self.allocate(2 * size)
        self.proposal, self.retried = self.new_point(), self.new_point()

    cdef void apply(self) noexcept nogil:
        self.chain.refresh()
        self.propose_precisions()
        if self.nodes.shape[0] and not self.fused:
            self.test_precisions()
        self.move_weights()

    cdef void set_gaussian(self, const double* precisions) noexcept nogil:
        cdef Py_ssize_t i
        cdef double variance
        self.chain.prior.expand(self.sd, precisions)
        for i in range(self.chain.n_weights):
            variance = 1 / (self.sd[i] + self.curvature[i])
            self.mean[i] = self.slope[i] * variance
            self.sd[i] = sqrt(variance)

    cdef void standardise(self, const double* weights) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.position[i] = (weights[i] - self.mean[i]) / self.sd[i]

    cdef void evaluate_position(self, Likelihood likelihood) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.proposal.weights[i] = self.mean[i] + self.sd[i] * self.position[i]
        self.chain.evaluate(likelihood, self.proposal)

    cdef double remainder(self, Point point) noexcept nogil:
        """Return the remainder, and write its force on the standardised position."""
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t size = self.chain.n_weights
        cdef double* force = self.force
        cdef double power = self.chain.counters.power
        simd.multiply(force, &self.curvature[0], point.weights, size)
        cdef double value = (power * point.log_likelihood[0]
                             + 0.5 * simd.dot(force, point.weights, size)
                             - simd.dot(&self.slope[0], point.weights, size))
        simd.add_scaled(force, force, -1, &self.slope[0], size)
        simd.add_scaled(force, force, power, point.gradient, size)
        value += self.chain.prior.anchor_term(point.weights, force)
        simd.multiply(force, force, self.sd, size)
        return value

    cdef double log_marginal(self, Py_ssize_t index, double precision) noexcept nogil:
        """Return the density of one log precision, with the Gaussian's weights integrated out."""
        cdef Py_ssize_t i, node = self.nodes[index], first = self.bounds[index]
        cdef Py_ssize_t count = self.bounds[index + 1] - first
        cdef double* total = self.walk_work
        cdef double* inverse = self.walk_work + count
        cdef double value = ((self.chain.prior.shape[node] + 0.5 * count) * log(precision)
                             - self.chain.prior.rate(node, self.chain.precisions) * precision)
        if count == 0:
            return value
        self.chain.simd.add_scaled(total, &self.sorted_curvature[first], precision,
                                   &self.sorted_penalty[first], count)
        for i in range(count):
            inverse[i] = 1 / total[i]
        value += 0.5 * self.chain.simd.dot(inverse, &self.sorted_slope_squared[first], count)
        self.chain.simd.log(total, count)
        for i in range(count):
            value -= 0.5 * total[i]
        return value

    cdef void propose_precisions(self) noexcept nogil:
        """Walk on the Gaussian's marginal."""
        cdef Py_ssize_t index, _
        cdef double* precision
        cdef double density, candidate, candidate_density
        self.copy_precisions(self.proposed_precisions, self.chain.precisions)
        for index in range(self.nodes.shape[0]):
            if (self.nodes.shape[0] > MOST_WALKED
                    and uniform(&self.chain.rng) * self.nodes.shape[0] > MOST_WALKED):
                continue
            precision = self.proposed_precisions + self.nodes[index]
            density = self.log_marginal(index, precision[0])
            for _ in range(MARGINAL_STEPS):
                candidate = precision[0] * exp(self.walk_steps[index] * normal(&self.chain.rng))
                if not 1e-100 <= candidate <= 1e100:
                    continue
                candidate_density = self.log_marginal(index, candidate)
                if uniform(&self.chain.rng) < acceptance_probability(candidate_density - density):
                    precision[0], density = candidate, candidate_density

    cdef void copy_precisions(self, double* target, const double* source) noexcept nogil:
        memcpy(target, source, self.chain.prior.n_precisions * sizeof(double))

    cdef void test_precisions(self) noexcept nogil:
        """Accept or withdraw the proposal, carrying the weights along at their standard scores."""
        self.set_gaussian(self.chain.precisions)
        self.standardise(self.chain.weights)
        cdef double before = self.remainder(self.chain.current)
        self.set_gaussian(self.proposed_precisions)
        self.evaluate_position(self.chain.likelihood)
        cdef double gain = self.remainder(self.proposal) - before
        if uniform(&self.chain.rng) < acceptance_probability(gain):
            self.adopt(self.proposal)
        else:
            self.copy_precisions(self.proposed_precisions, self.chain.precisions)

    cdef void adopt(self, Point point) noexcept nogil:
        self.chain.move_to(point)
        self.copy_precisions(self.chain.precisions, self.proposed_precisions)

    cdef void draw_momentum(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.first_momentum[i] = normal(&self.chain.rng)

    cdef void move_weights(self) noexcept nogil:
        self.draw_momentum()
        self.turn = self.angle * (1 + JITTER * (2 * uniform(&self.chain.rng) - 1))
        self.change_at = uniform(&self.chain.rng) if self.fused else 0
        cdef double acceptance = 0, error = self.follow(0, backwards=False)
        cdef double start_energy = self.start_energy
        cdef int level = 0
        if error < DIVERGENCE:
            acceptance = acceptance_probability(-error)
        while not error < DIVERGENCE and level < RETRIES:
            level += 1
            error = self.follow(level, backwards=False)
        cdef bint accepted = uniform(&self.chain.rng) < acceptance_probability(-error)
        if accepted and level == 0:
            self.adopt(self.proposal)
        elif accepted:
            accepted = self.adopt_retry(level)
        self.chain.counters.recent.acceptance = acceptance
        self.chain.counters.recent.step_size = self.angle / self.n_steps
        self.chain.counters.recent.moved += accepted
        self.chain.counters.recent.diverging += not error < DIVERGENCE
        self.chain.counters.recent.energy = start_energy + (error if accepted else 0)

    cdef bint adopt_retry(self, int level) noexcept nogil:
        """Move only if the coarser paths diverge from the far end too, as in `hmc.pyx`."""
        cdef Py_ssize_t i
        cdef int coarser
        self.chain.copy_point(self.retried, self.proposal)
        for i in range(self.chain.n_weights):
            self.first_momentum[i] = -self.momentum[i]
        for coarser in range(level):
            if self.follow(coarser, backwards=True) < DIVERGENCE:
                return False
        self.adopt(self.retried)
        return True

    cdef double energy(self, Point point) noexcept nogil:
        """Return the energy at `position` and `momentum`, and write the force."""
        cdef Py_ssize_t size = self.chain.n_weights
        cdef double squares = (self.chain.simd.dot(self.position, self.position, size)
                               + self.chain.simd.dot(self.momentum, self.momentum, size))
        return 0.5 * squares - self.remainder(point)

    cdef double follow(self, int level, bint backwards) noexcept nogil:
        """Rotate and kick from `first_momentum`; return the energy's change.

        The path leads from the chain's state to the proposed precisions, or back from `retried`.
        """
        cdef const double* first_precisions = self.chain.precisions
        cdef const double* last_precisions = self.proposed_precisions
        cdef Py_ssize_t k, j, n_steps = self.n_steps << (2 * level)
        cdef Py_ssize_t n_inner = COUPLING_STEPS if self.n_coupled else 1
        cdef Py_ssize_t changing = <Py_ssize_t>(self.change_at * n_steps * n_inner)
        cdef double step = self.turn / n_steps, inner_step = step / n_inner
        cdef Point start = self.retried if backwards else self.chain.current
        if backwards:
            first_precisions, last_precisions = last_precisions, first_precisions
            changing = n_steps * n_inner - 1 - changing
        self.set_gaussian(first_precisions)
        self.standardise(start.weights)
        memcpy(self.momentum, self.first_momentum, self.chain.n_weights * sizeof(double))
        self.start_energy = self.energy(start)
        self.set_coupling_force()
        for k in range(n_steps):
            # The remainder's force includes the coupling's, so that is taken out again.
            self.kick(0.5 * step, 0.5 * (inner_step - step))
            for j in range(n_inner):
                if j:
                    self.kick(0, inner_step)
                self.rotate(inner_step)
                if self.fused and k * n_inner + j == changing:
                    self.set_gaussian(last_precisions)
                self.set_coupling_force()
            if k < n_steps - 1:
                self.evaluate_position(self.guide)
            else:
                self.evaluate_position(self.chain.likelihood)
            if not isfinite(self.remainder(self.proposal)):
                return INFINITY
            self.kick(0.5 * step, 0.5 * (inner_step - step))
        return self.energy(self.proposal) - self.start_energy

    cdef void rotate(self, double angle) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* position = self.position
        cdef double* momentum = self.momentum
        cdef double cosine = cos(angle), sine = sin(angle)
        for i in range(self.chain.n_weights):
            position[i], momentum[i] = (cosine * position[i] + sine * momentum[i],
                                        cosine * momentum[i] - sine * position[i])

    cdef void kick(self, double by_remainder, double by_coupling) noexcept nogil:
        cdef Py_ssize_t size = self.chain.n_weights
        self.chain.simd.add_scaled(self.momentum, self.momentum, by_remainder, self.force, size)
        if self.n_coupled:
            self.chain.simd.add_scaled(self.momentum, self.momentum, by_coupling,
                                       self.coupling_force, size)

    cdef void set_coupling_force(self) noexcept nogil:
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t i, size = self.chain.n_weights, n_rest = size - self.n_coupled
        cdef double* on_rest = self.coupling_force + self.n_coupled
        cdef const double* row
        if not self.n_coupled:
            return
        for i in range(size):
            self.from_mode[i] = self.mean[i] + self.sd[i] * self.position[i] - self.mode[i]
        memset(on_rest, 0, n_rest * sizeof(double))
        for i in range(self.n_coupled):
            row = &self.coupling[i, 0]
            self.coupling_force[i] = -simd.dot(row, self.from_mode + self.n_coupled, n_rest)
            simd.add_scaled(on_rest, on_rest, -self.from_mode[i], row, n_rest)
        simd.multiply(self.coupling_force, self.coupling_force, self.sd, size)
