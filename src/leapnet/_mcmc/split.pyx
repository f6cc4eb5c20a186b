"""Updates for a likelihood close to a known Gaussian that is diagonal in the chain's coordinates.

With log-likelihood = slope . u - u' diag(curvature) u / 2 + remainder(u), the Gaussian part of the
posterior is diagonal whatever the precisions. Both moves follow that part exactly, without data,
and are corrected for the remainder, so they keep the exact posterior.
"""

import numpy as np

from libc.math cimport INFINITY, cos, exp, fabs, isfinite, log, sin, sqrt
from libc.string cimport memcpy

from leapnet._core.simd cimport Primitives
from leapnet._mcmc.chain cimport Chain
from leapnet._mcmc.dynamics cimport DIVERGENCE
from leapnet._mcmc.histogram cimport CELLS, draw_across, log_mass_at, middle, set_masses, zoom_in
from leapnet._mcmc.random cimport acceptance_probability, normal, uniform

from leapnet._core.likelihood import checked

cdef enum:
    # Precisions in one proposal, on average. Few pass more often, if their marginals are not apart.
    FEW_WALKED = 10
    MOST_WALKED = 50
    COUPLING_STEPS = 4  # within each step that reads the data
    RETRIES = 2  # of a rough trajectory, each in steps a quarter as long

cdef double JITTER = 0.2
# An error in energy of this size makes a trajectory rough: it has met a tail that the Gaussian
# lacks, where a chain would stick. Either sign counts, so that the way back is judged alike.
cdef double ROUGH = 3
cdef double LARGEST_LOG_PRECISION = 230
cdef double ROUNDING = 1e-13
# This share of the precisions' proposals are random steps, which also reach beyond the histogram.
cdef double STEPPING_SHARE = 0.05, STEP_IN_CELLS = CELLS / 4.0


cdef class Split(Update):
    """A joint move of precisions and weights, then split HMC (Shahbaba et al. 2014).

    If `fused`, the precisions move during one of the trajectory's rotations, which saves a pass
    over the data. That rotation is chosen at random, so that the way back is as likely. A
    `coupling` is the part of the remainder that needs no data, and is followed in finer steps. The
    kicks between a trajectory's ends come from the `guide`, whose errors only cost acceptance.
    The `held` precisions do not move. A `recheck` is a `Float64Recheck`.
    """

    def __init__(self, Chain chain, curvature, slope, Py_ssize_t n_steps, double angle, bint fused,
                 coupling, Likelihood guide not None, held=(), recheck=None):
        cdef Py_ssize_t size = chain.n_weights
        curvature = checked(curvature, (size,), "curvature")
        # Without curvature, even a slope of rounding error puts the marginal's mode at precision 0.
        is_flat = curvature <= ROUNDING * curvature.max(initial=0)
        slope = np.where(is_flat, 0.0, checked(slope, (size,), "slope"))
        self.curvature, self.slope = curvature, slope
        self.n_steps, self.angle, self.fused = max(n_steps, 1), angle, fused
        self.guide = guide
        chain.reserve(guide)
        if recheck is not None:
            chain.reserve(recheck.likelihood)
            self.exact, self.margin = recheck.likelihood, recheck.margin
            self.rechecked = self.new_point()
        if coupling is not None:
            matrix, mode = coupling
            self.n_coupled = len(matrix)
            shape = (self.n_coupled, size - self.n_coupled)
            matrix = checked(matrix, shape, "coupling")
            self.coupling = BlockMap([-matrix], np.zeros(self.n_coupled))
            self.coupling_scratch = self.allocate(self.coupling.scratch_bytes() // sizeof(double))
            self.mode = checked(mode, (size,), "mode")
        if np.any(np.asarray(chain.prior.parent) >= 0):
            raise ValueError("The split sampler needs a prior with one level of precisions.")
        group, penalty = np.asarray(chain.prior.group), np.asarray(chain.prior.penalty)
        shape = np.asarray(chain.prior.shape)
        moves = np.isfinite(shape)
        moves[list(held)] = False
        nodes, order = np.flatnonzero(moves), np.flatnonzero(moves[group] & (penalty > 0))
        order = order[np.argsort(group[order], kind="stable")]
        self.nodes = nodes
        self.bounds = np.append(np.searchsorted(group[order], nodes), len(order))
        self.sorted_penalty, self.sorted_curvature = penalty[order], curvature[order]
        self.sorted_slope_squared = slope[order] ** 2

        self.mean, self.sd = self.allocate(size), self.allocate(size)
        self.position, self.momentum = self.allocate(size), self.allocate(size)
        self.first_momentum, self.force = self.allocate(size), self.allocate(size)
        self.coupling_force, self.from_mode = self.allocate(size), self.allocate(size)
        self.proposed_precisions = self.allocate(chain.prior.n_precisions)
        self.walk_work = self.allocate(2 * size)
        self.proposal, self.retried = self.new_point(), self.new_point()
        self.histograms = <Histogram*>self.allocate(
            len(nodes) * sizeof(Histogram) // sizeof(double)
        )
        for index in range(len(nodes)):
            self.tabulate(index)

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
        cdef double value = (self.chain.prior.log_density(node, precision, self.chain.precisions)
                             + 0.5 * count * log(precision))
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

    cdef void tabulate(self, Py_ssize_t index) noexcept nogil:
        cdef Histogram* histogram = &self.histograms[index]
        cdef Py_ssize_t cell
        histogram.low, histogram.width = -LARGEST_LOG_PRECISION, 2 * LARGEST_LOG_PRECISION / CELLS
        while True:
            for cell in range(CELLS):
                histogram.log_mass[cell] = self.log_marginal(index, exp(middle(histogram, cell)))
            if not zoom_in(histogram):
                break
        set_masses(histogram)

    cdef double propose_precision(self, Py_ssize_t index, double precision) noexcept nogil:
        """Make a move that is reversible under the Gaussian's marginal."""
        cdef const Histogram* histogram = &self.histograms[index]
        cdef double candidate, present = log(precision), gain = 0
        if uniform(&self.chain.rng) < STEPPING_SHARE:
            candidate = present + STEP_IN_CELLS * histogram.width * normal(&self.chain.rng)
        elif isfinite(log_mass_at(histogram, present)):
            candidate = draw_across(histogram, present, &self.chain.rng)
            gain = log_mass_at(histogram, present) - log_mass_at(histogram, candidate)
        else:
            return precision
        if fabs(candidate) > LARGEST_LOG_PRECISION:
            return precision
        candidate = exp(candidate)
        gain += self.log_marginal(index, candidate) - self.log_marginal(index, precision)
        return candidate if uniform(&self.chain.rng) < acceptance_probability(gain) else precision

    cdef void propose_precisions(self) noexcept nogil:
        cdef Py_ssize_t index, n_nodes = self.nodes.shape[0]
        cdef double* precision
        cdef double count = FEW_WALKED
        if n_nodes > FEW_WALKED:
            count += (MOST_WALKED - FEW_WALKED) * uniform(&self.chain.rng)
        self.copy_precisions(self.proposed_precisions, self.chain.precisions)
        for index in range(n_nodes):
            if n_nodes <= count or uniform(&self.chain.rng) * n_nodes <= count:
                precision = self.proposed_precisions + self.nodes[index]
                precision[0] = self.propose_precision(index, precision[0])

    cdef void copy_precisions(self, double* target, const double* source) noexcept nogil:
        memcpy(target, source, self.chain.prior.n_precisions * sizeof(double))

    cdef bint accepts(self, double gain) noexcept nogil:
        """Test `proposal` against the chain's state. A close call is tested exactly."""
        cdef double chance = uniform(&self.chain.rng)
        if self.margin > 0 and fabs(log(chance) - gain) < self.margin:
            gain += self.correction(self.proposal) - self.correction(self.chain.current)
        return chance < acceptance_probability(gain)

    cdef double correction(self, Point point) noexcept nogil:
        """Return what the exact log density adds to the chain's own at a point."""
        self.chain.copy_point(self.rechecked, point)
        return self.chain.counters.power * (
            self.chain.evaluate(self.exact, self.rechecked) - point.log_likelihood[0]
        )

    cdef void test_precisions(self) noexcept nogil:
        """Accept or withdraw the proposal, carrying the weights along at their standard scores."""
        self.set_gaussian(self.chain.precisions)
        self.standardise(self.chain.weights)
        cdef double before = self.remainder(self.chain.current)
        self.set_gaussian(self.proposed_precisions)
        self.evaluate_position(self.chain.likelihood)
        cdef double gain = self.remainder(self.proposal) - before
        if self.accepts(gain):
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
        while not fabs(error) < ROUGH and level < RETRIES:
            level += 1
            error = self.follow(level, backwards=False)
        cdef bint accepted = self.accepts(-error)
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
        """Move only if the coarser paths are rough from the far end too, as in `hmc.pyx`."""
        cdef Py_ssize_t i
        cdef int coarser
        self.chain.copy_point(self.retried, self.proposal)
        for i in range(self.chain.n_weights):
            self.first_momentum[i] = -self.momentum[i]
        for coarser in range(level):
            if fabs(self.follow(coarser, backwards=True)) < ROUGH:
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
        cdef double cosine = cos(inner_step), sine = sin(inner_step)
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
                self.rotate(cosine, sine)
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

    cdef void rotate(self, double cosine, double sine) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* position = self.position
        cdef double* momentum = self.momentum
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
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef char* scratch = <char*>self.coupling_scratch
        if not self.n_coupled:
            return
        for i in range(size):
            self.from_mode[i] = self.mean[i] + self.sd[i] * self.position[i] - self.mode[i]
        self.coupling.apply(self.coupling_force, self.from_mode + self.n_coupled, scratch)
        self.coupling.pull_back(self.coupling_force + self.n_coupled, self.from_mode, scratch)
        self.chain.simd.multiply(self.coupling_force, self.coupling_force, self.sd, size)
