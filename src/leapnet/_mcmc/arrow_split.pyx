"""The split updates for a Gaussian that no one basis makes diagonal at all precisions.

Its precision matrix is an arrow. The weights are the Gaussian's mean plus the inverse transpose of
its Cholesky factor times standard scores, so a new set of precisions costs one factorisation.
Weights outside the arrow are held, and the Gaussian is conditional on them.

Precisions move with the scores held, which nearly integrates the weights out. They either walk on
a product of marginals, or are slice sampled along ellipses (Nishihara, Murray and Adams 2014), or
are reflected in their conditional. The remainder is the whole log posterior less the Gaussian and
that product, so neither approximation can bias the chain.
"""

import numpy as np

from libc.math cimport M_PI, NAN, cos, exp, isfinite, log, log1p, sin, sqrt
from libc.string cimport memcpy

from leapnet._core.likelihood cimport Likelihood
from leapnet._mcmc.arrow_factor cimport ArrowFactor
from leapnet._mcmc.chain cimport Chain, Point
from leapnet._mcmc.random cimport (
    acceptance_probability,
    bitgen_t,
    exponential,
    gamma,
    normal,
    uniform,
)
from leapnet._mcmc.split cimport Split

from leapnet._core.likelihood import checked
from leapnet._model.noise import LEAST_VARIANCE

cdef double FREEDOM = 5  # of the t that ellipses are drawn from
cdef double LARGEST_SD = 1e40, FLOOR = LEAST_VARIANCE
# A density that is the difference of terms larger than this has lost its digits.
cdef double LARGEST_TERM = 1e12
cdef int FRESH_TRIES = 2, MOST_TRIES = 40
# Reflections would stick in a long tail, so slices still take some of the turns.
cdef double REFLECTED_SHARE = 0.85, LEAN = -0.9, LEAST_CURVATURE = 0.5


cdef struct Leaning:
    double mean, sd


cdef inline Leaning leaning(double low, double high, double score, double value) noexcept nogil:
    """Return Adler's (1981) overrelaxed draw, given the log densities at -1, 1 and this score."""
    cdef double slope = (high - low) / 2
    cdef double curvature = 2 * ((high + low) / 2 + slope * score - value) / (score * score - 1)
    if not curvature > LEAST_CURVATURE:
        curvature = LEAST_CURVATURE
    return Leaning(LEAN * score + (1 - LEAN) * slope / curvature, sqrt((1 - LEAN**2) / curvature))


cdef class ArrowSplit(Split):
    """`hint` is an `ArrowHint`, and `layout` and `ellipses` are those of one of its parts."""

    cdef ArrowFactor factor, earlier
    cdef const Py_ssize_t[::1] order, beside_starts, beside_columns, level_nodes, drift_nodes
    cdef const Py_ssize_t[::1] scale_weights
    cdef const double[::1] beside, whole_linear, typical
    cdef const double[:, ::1] drift
    # Each ellipse has a run of the nodes, offsets and means, and a square root after the last's.
    cdef const Py_ssize_t[::1] ellipse_starts, ellipse_nodes
    cdef const double[::1] ellipse_offsets, ellipse_means, ellipse_roots
    cdef double* linear
    cdef double* work
    cdef double* trial_scales  # the values of `scale_weights` that the Gaussian is for
    cdef bint has_noise, reflects
    cdef double* ellipse_work

    def __init__(self, Chain chain, hint, layout, ellipses, Py_ssize_t n_steps, double angle,
                 bint fused, Likelihood guide not None, recheck=None):
        super().__init__(chain, hint.walk_curvature, hint.walk_slope, n_steps, angle, fused, None,
                         guide, hint.held_precisions, recheck)
        cdef Py_ssize_t size = chain.n_weights, n_precisions = chain.prior.n_precisions
        self.scale_weights = np.arange(size)[hint.scale_weights]
        self.has_noise = hint.has_noise and len(hint.scale_weights)
        self.reflects = hint.reflects
        self.trial_scales = self.allocate(len(hint.scale_weights))
        self.factor = ArrowFactor(layout, chain.prior)
        self.earlier = ArrowFactor(layout, chain.prior)
        self.order = layout.order
        self.beside_starts, self.beside_columns, self.beside = layout.beside
        self.whole_linear = checked(hint.slope, (size,), "slope")[layout.order]
        nodes, typical, slopes = hint.drift
        self.drift_nodes = np.arange(n_precisions)[nodes]
        self.typical = checked(typical, (len(nodes),), "typical")
        slopes = checked(np.reshape(slopes, (-1, size)), (len(nodes), size), "drift")
        self.drift = np.ascontiguousarray(slopes[:, layout.order])
        self.level_nodes = np.intersect1d(hint.level_nodes, range(n_precisions)).astype(np.intp)
        nodes, offsets, means, roots = [np.zeros(0, np.intp)], [[]], [[]], [[]]
        for _, own, offset, mean, root in ellipses:
            nodes.append(np.arange(n_precisions + len(hint.scale_weights))[own])
            offsets.append(checked(offset, (len(own),), "offset"))
            means.append(checked(mean, (len(own),), "mean"))
            roots.append(checked(root, (len(own), len(own)), "root").ravel())
        self.ellipse_starts = np.cumsum([len(own) for own in nodes])
        self.ellipse_nodes, self.ellipse_means = np.concatenate(nodes), np.concatenate(means)
        self.ellipse_offsets, self.ellipse_roots = np.concatenate(offsets), np.concatenate(roots)
        self.linear, self.work = self.allocate(size), self.allocate(size)
        self.ellipse_work = self.allocate(3 * self.ellipse_nodes.shape[0])
        self.condition()

    cdef void apply(self) noexcept nogil:
        self.chain.refresh()
        self.read_scales()
        if self.beside.shape[0]:
            self.condition()
        if self.ellipse_nodes.shape[0]:
            self.set_gaussian(self.chain.precisions)
            self.standardise(self.chain.weights)
            self.move_scales(self.log_density(self.chain.current))
        Split.apply(self)
        self.draw_levels()

    cdef void read_scales(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.scale_weights.shape[0]):
            self.trial_scales[k] = self.chain.weights[self.scale_weights[k]]

    cdef void write_scales(self, double* weights) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.scale_weights.shape[0]):
            weights[self.scale_weights[k]] = self.trial_scales[k]

    cdef inline double noise(self) noexcept nogil:
        """Return what the likelihood's Gaussian is multiplied by."""
        return 1 / (exp(2 * self.trial_scales[0]) + FLOOR) if self.has_noise else 1

    cdef void condition(self) noexcept nogil:
        """Set the Gaussian's slope for the present values of the held weights."""
        cdef Py_ssize_t i, entry
        cdef double value
        for i in range(self.factor.size):
            value = self.whole_linear[i]
            for entry in range(self.beside_starts[i], self.beside_starts[i + 1]):
                value -= self.beside[entry] * self.chain.weights[self.beside_columns[entry]]
            self.linear[i] = value
        self.set_shift()
        self.earlier.noise = NAN

    cdef void set_shift(self) noexcept nogil:
        cdef Py_ssize_t k, size = self.factor.size
        cdef double* shift = self.factor.shift
        cdef double level
        for k in range(size):
            shift[k] = self.factor.noise * self.linear[k]
        for k in range(self.drift_nodes.shape[0]):
            level = log1p(self.typical[k] / self.factor.precisions[self.drift_nodes[k]])
            self.chain.simd.add_scaled(shift, shift, level, &self.drift[k, 0], size)
        self.factor.solve(shift)

    cdef bint find_factor(self, const double* precisions) noexcept nogil:
        """Make `factor` that of these precisions, and tell whether it is new."""
        cdef double noise = self.noise()
        if self.factor.is_for(precisions, noise):
            return False
        self.factor.swap(self.earlier)
        if self.factor.is_for(precisions, noise):
            return False
        self.factor.factorise(precisions, noise)
        return True

    cdef void set_gaussian(self, const double* precisions) noexcept nogil:
        cdef Py_ssize_t i
        if not self.find_factor(precisions):
            return
        self.factor.constant = (self.chain.prior.log_normaliser(precisions)
                                - self.factor.log_determinant)
        for i in range(self.nodes.shape[0]):
            self.factor.constant -= self.log_marginal(i, precisions[self.nodes[i]])
        self.set_shift()

    cdef void standardise(self, const double* weights) noexcept nogil:
        cdef Py_ssize_t i, size = self.factor.size
        for i in range(size):
            self.position[i] = weights[self.order[i]]
        self.factor.multiply_transposed(self.position)
        self.chain.simd.add_scaled(self.position, self.position, -1, self.factor.shift, size)

    cdef void evaluate_position(self, Likelihood likelihood) noexcept nogil:
        cdef Py_ssize_t i, size = self.factor.size
        self.chain.simd.add_scaled(self.work, self.position, 1, self.factor.shift, size)
        self.factor.solve_transposed(self.work)
        if size < self.chain.n_weights:
            memcpy(self.proposal.weights, self.chain.weights, self.chain.n_weights * sizeof(double))
        self.write_scales(self.proposal.weights)
        for i in range(size):
            self.proposal.weights[self.order[i]] = self.work[i]
        self.chain.evaluate(likelihood, self.proposal)

    cdef double log_density(self, Point point) noexcept nogil:
        """Return that of the scores and the log precisions. `work` gets the prior's gradient."""
        return (self.chain.counters.power * point.log_likelihood[0] + self.factor.constant
                + self.chain.prior.exponent(point.weights, self.factor.precisions,
                                            self.factor.weight_precision, self.work))

    cdef double remainder(self, Point point) noexcept nogil:
        cdef Py_ssize_t i, size = self.factor.size
        cdef double power = self.chain.counters.power, value = self.log_density(point)
        for i in range(size):
            self.force[i] = power * point.gradient[self.order[i]] + self.work[self.order[i]]
        self.factor.solve(self.force)
        self.chain.simd.add_scaled(self.force, self.force, 1, self.position, size)
        return value + 0.5 * self.chain.simd.dot(self.position, self.position, size)

    cdef void draw_momentum(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.factor.size):
            self.first_momentum[i] = normal(&self.chain.rng)

    cdef void move_scales(self, double density) noexcept nogil:
        """Take a step on each ellipse, from a state of this log density."""
        cdef Py_ssize_t i, first, size
        cdef const double* root = &self.ellipse_roots[0]
        for i in range(self.ellipse_starts.shape[0] - 1):
            first = self.ellipse_starts[i]
            size = self.ellipse_starts[i + 1] - first
            if (self.reflects and size == 1 and uniform(&self.chain.rng) < REFLECTED_SHARE
                    and self.ellipse_nodes[first] < self.chain.prior.n_precisions):
                density = self.reflect(first, root[0], density)
            else:
                density = self.slice(first, size, root, density)
            root += size * size

    cdef double slice(self, Py_ssize_t first, Py_ssize_t size, const double* root,
                      double density) noexcept nogil:
        """Move some scales within a slice of their density over their t's; return the new density.

        Fresh draws from the t come first. Their chance of success is the same all over the slice.
        """
        cdef const Py_ssize_t* nodes = &self.ellipse_nodes[first]
        cdef const double* offset = &self.ellipse_offsets[first]
        cdef const double* mean = &self.ellipse_means[first]
        cdef Py_ssize_t i, attempt, last = self.chain.prior.n_precisions
        cdef bitgen_t* rng = &self.chain.rng
        cdef double* here = self.ellipse_work
        cdef double* other = here + size
        cdef double* trial = other + size
        cdef double sd, value, gain, spread = 0, power = 0.5 * (FREEDOM + size)
        cdef double least = density - exponential(rng), angle = 0, low = 0, high = 0
        for i in range(size):
            if nodes[i] < last:
                sd = 1 / sqrt(self.chain.precisions[nodes[i]])
            else:
                sd = exp(self.trial_scales[nodes[i] - last])
            value = log(sd + offset[i]) - mean[i] - self.chain.simd.dot(root + i * size, here, i)
            here[i] = value / root[i * size + i]
            least += log1p(offset[i] / sd)
        cdef double squares = self.chain.simd.dot(here, here, size)
        least += power * log1p(squares / FREEDOM)
        self.copy_precisions(self.proposed_precisions, self.chain.precisions)
        for attempt in range(MOST_TRIES):
            if attempt < FRESH_TRIES:
                spread, angle = sqrt(0.5 * FREEDOM / gamma(rng, 0.5 * FREEDOM)), 0.5 * M_PI
            elif attempt == FRESH_TRIES:
                spread = sqrt(0.5 * (FREEDOM + squares) / gamma(rng, power))
                angle = high = 2 * M_PI * uniform(rng)
                low = high - 2 * M_PI
            else:
                low, high = (angle, high) if angle < 0 else (low, angle)
                angle = low + (high - low) * uniform(rng)
            gain = 0
            for i in range(size):
                if attempt <= FRESH_TRIES:
                    other[i] = spread * normal(rng)
                trial[i] = (attempt >= FRESH_TRIES) * cos(angle) * here[i] + sin(angle) * other[i]
                sd = exp(mean[i] + self.chain.simd.dot(root + i * size, trial, i + 1)) - offset[i]
                gain += log1p(offset[i] / sd) if 1 / LARGEST_SD < sd < LARGEST_SD else NAN
                if nodes[i] >= last:
                    self.trial_scales[nodes[i] - last] = log(sd)
                else:
                    self.proposed_precisions[nodes[i]] = 1 / (sd * sd)
            gain += power * log1p(self.chain.simd.dot(trial, trial, size) / FREEDOM)
            value = self.try_scales() if isfinite(gain) else NAN
            if isfinite(value) and value + gain >= least:
                self.adopt(self.proposal)
                return value
        self.read_scales()
        return density

    cdef double reflect(self, Py_ssize_t first, double spread, double density) noexcept nogil:
        """Move one precision to the far side of its conditional; return the new log density.

        The conditional is taken to be the Gaussian through the present point and two fixed ones.
        """
        cdef Py_ssize_t node = self.ellipse_nodes[first]
        cdef double sd = 1 / sqrt(self.chain.precisions[node]), offset = self.ellipse_offsets[first]
        cdef double here = (log(sd + offset) - self.ellipse_means[first]) / spread
        cdef double at_here = density + log1p(offset / sd)
        self.copy_precisions(self.proposed_precisions, self.chain.precisions)
        cdef double low = self.try_score(first, spread, -1), high = self.try_score(first, spread, 1)
        cdef Leaning forth = leaning(low, high, here, at_here)
        cdef double noise = normal(&self.chain.rng), there = forth.mean + forth.sd * noise
        cdef double at_there = self.try_score(first, spread, there)
        cdef Leaning back = leaning(low, high, there, at_there)
        cdef double gain = at_there - at_here + log(forth.sd / back.sd)
        gain += 0.5 * (noise**2 - ((here - back.mean) / back.sd)**2)
        if not uniform(&self.chain.rng) < acceptance_probability(gain):
            return density
        self.adopt(self.proposal)
        return at_there - log1p(offset * sqrt(self.chain.precisions[node]))

    cdef double try_score(self, Py_ssize_t first, double spread, double score) noexcept nogil:
        """Return the log density of one precision's standard score on its ellipse."""
        cdef double offset = self.ellipse_offsets[first]
        cdef double sd = exp(self.ellipse_means[first] + spread * score) - offset
        if not 1 / LARGEST_SD < sd < LARGEST_SD:
            return NAN
        self.proposed_precisions[self.ellipse_nodes[first]] = 1 / (sd * sd)
        return self.try_scales() + log1p(offset / sd)

    cdef double try_scales(self) noexcept nogil:
        """Return the log density at the proposed precisions."""
        self.set_gaussian(self.proposed_precisions)
        self.evaluate_position(self.chain.likelihood)
        return self.log_density(self.proposal)

    cdef void draw_levels(self) noexcept nogil:
        """Draw from the prior the mean of each set of weights that the likelihood cannot see."""
        cdef Py_ssize_t i, k, node, size = self.chain.n_weights
        cdef double slope, curvature, shift
        for k in range(self.level_nodes.shape[0]):
            node = self.level_nodes[k]
            self.chain.refresh()
            for i in range(size):
                self.from_mode[i] = self.chain.prior.group[i] == node and (
                    self.chain.prior.penalty[i] > 0
                )
            self.prior_gradient(self.from_mode)
            curvature = -self.chain.simd.dot(self.work, self.from_mode, size)
            slope = self.chain.simd.dot(self.work, self.chain.weights, size)
            shift = slope / curvature + normal(&self.chain.rng) / sqrt(curvature)
            self.chain.simd.add_scaled(self.chain.weights, self.chain.weights, shift,
                                       self.from_mode, size)
            memcpy(self.chain.current.weights, self.chain.weights, size * sizeof(double))

    cdef inline void prior_gradient(self, const double* weights) noexcept nogil:
        self.chain.prior.exponent(weights, self.chain.precisions, self.chain.weight_precision,
                                  self.work)


cdef class ExactArrow(ArrowSplit):
    """For Gaussian noise, whose precision only scales the matrix. The weights integrate out.

    The quadratic is taken about the chain's state, so that a close fit loses no digits.
    """

    cdef double squares  # of the residuals

    cdef void condition(self) noexcept nogil:
        pass

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* weights = self.chain.weights
        self.chain.refresh()
        self.read_scales()
        cdef double noise = self.noise()
        for i in range(self.factor.size):
            self.linear[i] = self.chain.current.gradient[self.order[i]] / noise
        self.squares = (self.chain.likelihood.total_weight * log(noise / (2 * M_PI))
                        - 2 * self.chain.current.log_likelihood[0]) / noise
        cdef double density = self.log_evidence(self.chain.precisions)
        if self.ellipse_nodes.shape[0]:
            self.move_scales(density)
        if not self.factor.is_for(self.chain.precisions, self.noise()):
            self.log_evidence(self.chain.precisions)
        if not isfinite(self.factor.constant):
            self.chain.counters.recent.diverging += 1
            return
        for i in range(self.factor.size):
            self.work[i] = self.factor.shift[i] + normal(&self.chain.rng)
        self.factor.solve_transposed(self.work)
        for i in range(self.factor.size):
            weights[self.order[i]] += self.work[i]
        self.chain.counters.recent.acceptance = 1
        self.chain.counters.recent.moved += 1

    cdef double log_evidence(self, const double* precisions) noexcept nogil:
        """Return the log density of these scales, and leave the mean's scores in `shift`."""
        cdef Py_ssize_t i
        cdef double noise = self.noise()
        self.find_factor(precisions)
        memcpy(self.from_mode, self.chain.weights, self.chain.n_weights * sizeof(double))
        self.write_scales(self.from_mode)
        cdef double value = self.chain.prior.exponent(self.from_mode, precisions,
                                                      self.factor.weight_precision, self.work)
        if value < -LARGEST_TERM or noise * self.squares > LARGEST_TERM:
            value = NAN
        cdef double* shift = self.factor.shift
        for i in range(self.factor.size):
            shift[i] = noise * self.linear[i] + self.work[self.order[i]]
        self.factor.solve(shift)
        value += 0.5 * (self.chain.likelihood.total_weight * log(noise) - noise * self.squares
                        + self.chain.simd.dot(shift, shift, self.factor.size))
        value += self.chain.prior.log_normaliser(precisions) - self.factor.log_determinant
        self.factor.constant = value
        return value

    cdef double try_scales(self) noexcept nogil:
        return self.log_evidence(self.proposed_precisions)

    cdef void adopt(self, Point point) noexcept nogil:
        self.copy_precisions(self.chain.precisions, self.proposed_precisions)
        self.write_scales(self.chain.weights)
