"""An update of many group effects u whose likelihoods are exp(count u - exposure e^u).

Given the other weights, the groups are independent and one gradient reveals their exposures. Each
effect has a score whose conditional is nearly standard normal, and the precision moves with the
scores held, which nearly integrates the effects out. The other weights depend on the precision too:
more frailty needs a lower and steeper baseline. They move with it along a fixed direction.
"""

from libc.math cimport NAN, exp, isfinite, log, log1p
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Primitives
from leapnet._mcmc.chain cimport Chain, Point, Update
from leapnet._mcmc.random cimport acceptance_probability, exponential, normal, uniform

from leapnet._core.likelihood import checked

cdef enum:
    PRECISION_MOVES = 3
    NEWTON_STEPS = 2

# Scores are proposed from a logistic of about unit variance, whose tails outlast the conditional's.
cdef double LOGISTIC_SCALE = 0.6
cdef double LEAST_BEND = 1e-4  # so that it can be divided by
# Exposures and the rest of the density are differences, which a far proposal leaves to rounding.
# So no exposure, plus the second of these, may change by more than the first as a factor.
cdef double MOST_CHANGE = 1000, NEGLIGIBLE_EXPOSURE = 1e-4


cdef class GroupMoves(Update):
    """The effects are the weights from `first` on, all of penalty one under one precision."""

    cdef Py_ssize_t first, size, node
    cdef const double[::1] counts, drift
    cdef Point trial
    cdef double* prior_work
    cdef double step
    cdef double* exposure
    cdef double* kept_exposure
    cdef double* guess  # each effect's estimate from its own data, and that estimate's precision
    cdef double* information
    cdef double* mode
    cdef double* sd
    cdef double* bend  # minus a third of the skewness
    cdef double* scores
    cdef double* proposed
    cdef double* density
    cdef double* work

    def __init__(self, Chain chain, Py_ssize_t first, counts, double step, drift):
        self.first, self.size, self.step = first, len(counts), step
        if not 0 <= first < first + self.size <= chain.n_weights:
            raise ValueError("The groups do not fit the chain's weights.")
        self.counts, self.node = checked(counts, (self.size,), "counts"), chain.prior.group[first]
        self.exposure, self.guess = self.allocate(self.size), self.allocate(self.size)
        self.information, self.mode = self.allocate(self.size), self.allocate(self.size)
        self.sd, self.scores = self.allocate(self.size), self.allocate(self.size)
        self.proposed, self.density = self.allocate(self.size), self.allocate(self.size)
        self.work = self.allocate(2 * self.size)
        self.drift = checked(drift, (chain.n_weights,), "drift")
        self.kept_exposure, self.bend = self.allocate(self.size), self.allocate(self.size)
        self.trial, self.prior_work = self.new_point(), self.allocate(chain.n_weights)

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t _
        cdef double rest
        # While annealing, the other samplers move the effects.
        if self.chain.counters.power != 1:
            return
        self.chain.refresh()
        if not isfinite(self.chain.current.log_likelihood[0]):
            return
        rest = self.read_exposures(self.chain.current)
        for _ in range(PRECISION_MOVES):
            rest = self.move_precision(rest)
        self.move_effects(self.chain.weights + self.first)

    cdef double read_exposures(self, Point point) noexcept nogil:
        """Set the exposures at a point, and return its log posterior less these effects' part."""
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t g, size = self.chain.n_weights
        cdef const double* effects = point.weights + self.first
        cdef double expected, rest = point.log_likelihood[0]
        for g in range(self.size):
            self.exposure[g] = -effects[g]
        simd.exp(self.exposure, self.size)
        for g in range(self.size):
            expected = max(self.counts[g] - point.gradient[self.first + g], 0)
            self.exposure[g] *= expected
            rest -= self.counts[g] * effects[g] - expected
        self.set_guesses()
        self.chain.prior.expand(self.prior_work, self.chain.precisions)
        memset(self.prior_work + self.first, 0, self.size * sizeof(double))
        simd.multiply(self.prior_work, self.prior_work, point.weights, size)
        rest -= 0.5 * simd.dot(self.prior_work, point.weights, size)
        return rest + self.chain.prior.anchor_term(point.weights, self.prior_work)

    cdef void set_guesses(self) noexcept nogil:
        cdef Py_ssize_t g
        for g in range(self.size):
            self.information[g] = self.counts[g] + 0.5
            self.guess[g] = self.information[g] / (self.exposure[g] + 0.5)
        self.chain.simd.log(self.guess, self.size)

    cdef void approximate(self, double precision) noexcept nogil:
        """Set each conditional's rough shape. It must not depend on the effects."""
        cdef Py_ssize_t g, _
        cdef double expected
        for g in range(self.size):
            self.mode[g] = self.guess[g] * self.information[g] / (self.information[g] + precision)
        for _ in range(NEWTON_STEPS):
            memcpy(self.work, self.mode, self.size * sizeof(double))
            self.chain.simd.exp(self.work, self.size)
            for g in range(self.size):
                expected = self.exposure[g] * self.work[g]
                self.sd[g], self.bend[g] = expected + precision, expected
                self.mode[g] += (self.counts[g] - expected - precision * self.mode[g]) / self.sd[g]
        self.chain.simd.inverse_sqrt(self.sd, self.size)
        for g in range(self.size):
            self.bend[g] = self.bend[g] * self.sd[g] * self.sd[g] * self.sd[g] / 3 + LEAST_BEND

    cdef double set_scores(self, const double* effects) noexcept nogil:
        """Invert `set_effects`, and return the same sum. It is NaN for an effect out of reach."""
        cdef Py_ssize_t g
        cdef double total = 0
        for g in range(self.size):
            self.scores[g] = 1 - self.bend[g] * ((effects[g] - self.mode[g]) / self.sd[g]
                                                 + self.bend[g])
            if not self.scores[g] > 0:
                return NAN
        self.chain.simd.log(self.scores, self.size)
        for g in range(self.size):
            total += self.scores[g]
            self.scores[g] /= -self.bend[g]
        return total

    cdef double set_effects(self, double* effects) noexcept nogil:
        """Skew, scale and shift the scores. Return the log Jacobian of the skewing."""
        cdef Py_ssize_t g
        for g in range(self.size):
            effects[g] = -self.bend[g] * self.scores[g]
        self.chain.simd.exp(effects, self.size)
        for g in range(self.size):
            effects[g] = (1 - effects[g]) / self.bend[g] - self.bend[g]
            effects[g] = self.mode[g] + self.sd[g] * effects[g]
        return -self.chain.simd.dot(self.bend, self.scores, self.size)

    cdef void set_density(self, double* density, const double* effects,
                          double precision) noexcept nogil:
        cdef Py_ssize_t g
        memcpy(density, effects, self.size * sizeof(double))
        self.chain.simd.exp(density, self.size)
        for g in range(self.size):
            density[g] = ((self.counts[g] - 0.5 * precision * effects[g]) * effects[g]
                          - self.exposure[g] * density[g])

    cdef double log_joint(self, const double* effects, double precision) noexcept nogil:
        """Return the density of the scores and the log precision, after `approximate`."""
        cdef Py_ssize_t g
        cdef double value = (
            (self.chain.prior.shape[self.node] + 0.5 * self.size) * log(precision)
            - self.chain.prior.rate(self.node, self.chain.precisions) * precision
        )
        self.set_density(self.density, effects, precision)
        memcpy(self.work, self.sd, self.size * sizeof(double))
        self.chain.simd.log(self.work, self.size)
        for g in range(self.size):
            value += self.density[g] + self.work[g]
        return value

    cdef double propose(self, double candidate, double rest, double* new_rest) noexcept nogil:
        """Carry the weights to `trial` for another precision; return the log Metropolis ratio."""
        cdef double* effects = self.chain.weights + self.first
        cdef double precision = self.chain.precisions[self.node]
        self.approximate(precision)
        cdef double density = rest + self.set_scores(effects)
        density += self.log_joint(effects, precision)
        if not isfinite(density):
            return NAN
        self.chain.simd.add_scaled(self.trial.weights, self.chain.weights,
                                   log1p(1 / candidate) - log1p(1 / precision), &self.drift[0],
                                   self.chain.n_weights)
        self.chain.evaluate(self.chain.likelihood, self.trial)
        new_rest[0] = self.read_exposures(self.trial)
        cdef double* moved = self.trial.weights + self.first
        self.approximate(candidate)
        cdef double gain = new_rest[0] + self.set_effects(moved) - density
        return gain + self.log_joint(moved, candidate)

    def proposal(self, double candidate):
        """Return those weights and that ratio, so that its Jacobian can be checked."""
        cdef double new_rest
        self.chain.refresh()
        gain = self.propose(candidate, self.read_exposures(self.chain.current), &new_rest)
        return [self.trial.weights[i] for i in range(self.chain.n_weights)], gain

    cdef double move_precision(self, double rest) noexcept nogil:
        """Return what `read_exposures` would for the state after the move."""
        cdef double* precision = self.chain.precisions + self.node
        cdef double new_rest = 0
        cdef double candidate = precision[0] * exp(self.step * normal(&self.chain.rng))
        if not 1e-100 <= candidate <= 1e100:
            return rest
        memcpy(self.kept_exposure, self.exposure, self.size * sizeof(double))
        cdef double gain = self.propose(candidate, rest, &new_rest)
        if (isfinite(gain) and self.is_near()
                and uniform(&self.chain.rng) < acceptance_probability(gain)):
            precision[0] = candidate
            memcpy(self.chain.weights, self.trial.weights, self.chain.n_weights * sizeof(double))
            return new_rest
        memcpy(self.exposure, self.kept_exposure, self.size * sizeof(double))
        self.set_guesses()
        return rest

    cdef bint is_near(self) noexcept nogil:
        """Compare the proposed exposures with the kept ones, as the reverse move would too."""
        cdef Py_ssize_t g
        cdef double ratio
        for g in range(self.size):
            ratio = ((self.exposure[g] + NEGLIGIBLE_EXPOSURE)
                     / (self.kept_exposure[g] + NEGLIGIBLE_EXPOSURE))
            if not 1 / MOST_CHANGE < ratio < MOST_CHANGE:
                return False
        return True

    cdef void move_effects(self, double* effects) noexcept nogil:
        """Propose each score afresh. With odds r = exp(score / scale), its density is r/(1+r)^2."""
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t g
        cdef double share, precision = self.chain.precisions[self.node]
        cdef double* ratio = self.scores
        cdef double* new_density = self.work + self.size
        self.approximate(precision)
        for g in range(self.size):
            self.work[g] = -abs(effects[g] - self.mode[g]) / (LOGISTIC_SCALE * self.sd[g])
        simd.exp(self.work, self.size)
        for g in range(self.size):
            share = uniform(&self.chain.rng)
            self.proposed[g] = share / (1 - share)
            ratio[g] = self.work[g] / (1 + self.work[g]) / (1 + self.work[g]) / share / (1 - share)
        simd.log(self.proposed, self.size)
        simd.log(ratio, self.size)
        for g in range(self.size):
            self.proposed[g] = self.mode[g] + LOGISTIC_SCALE * self.sd[g] * self.proposed[g]
        self.set_density(self.density, effects, precision)
        self.set_density(new_density, self.proposed, precision)
        for g in range(self.size):
            if new_density[g] - self.density[g] + ratio[g] > -exponential(&self.chain.rng):
                effects[g] = self.proposed[g]
