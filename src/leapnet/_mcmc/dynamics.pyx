"""What the updates of all weights at once share: the mass matrix, leapfrog steps and adaptation.

The mass is the present prior precision plus a curvature of the likelihood learnt in warm-up, so the
step size holds good as the precisions wander. It never depends on the present weights.

Trajectories may follow a cheaper guide, such as the same likelihood in float32. An update that is
reversible for the guide becomes exact with one more Metropolis test on the difference (Liu's
surrogate transition).
"""

import numpy as np

from libc.math cimport INFINITY, exp, isfinite, log, sqrt
from libc.string cimport memcmp, memcpy, memset

from leapnet._mcmc.chain cimport Chain
from leapnet._mcmc.random cimport acceptance_probability, normal, uniform
from leapnet._mcmc.tuning cimport restart_tuner, tune_step

from leapnet._core.likelihood import checked

# Shares of the warm-up. The curvature is averaged between each of these and the next.
cdef double[5] WINDOW_ENDS = [0.05, 0.1, 0.2, 0.4, 0.7]
cdef double FEWEST_CURVATURE_DRAWS = 8


cdef class Dynamics(Update):
    """`target` supplies the guide, a first curvature and the pools of exchangeable weights.

    A given `step_size` holds the first curvature too, so that it keeps its meaning.
    """

    def __init__(self, Chain chain, target, step_size, double target_accept):
        cdef Py_ssize_t size = chain.n_weights
        self.guide = chain.likelihood if target.guide is None else target.guide
        chain.reserve(self.guide)
        pools = np.arange(size) if target.pools is None else target.pools
        pools = checked(pools, (size,), "pools", np.intp)
        if np.any((pools < 0) | (pools >= size)):
            raise ValueError("Pools must be numbered from 0, and be no more than the weights.")
        self.pools = pools
        if target.wiring is None:
            wiring = np.zeros((size, 2), dtype=np.intp)
        else:
            wiring = checked(target.wiring, (size, 2), "wiring", np.intp)
        if np.any((wiring < 0) | (wiring > size)):
            raise ValueError("The wiring must number its units from 1 up to the weights at most.")
        self.wiring = wiring
        self.gain, self.unit_gain = self.allocate(size), self.allocate(size + 1)
        self.tunes_step = self.tunes_mass = step_size is None
        self.target_accept = target_accept
        self.tuner = <StepTuner*>self.allocate(sizeof(StepTuner) // sizeof(double), "step")
        restart_tuner(self.tuner, 0.7 * <double>size ** -0.25 if step_size is None else step_size)
        self.curvature = self.allocate(size, "curvature")
        self.arrays["curvature"][:] = target.curvature
        self.curvature_sums = self.allocate(size + 2, "curvature_sums")
        self.scale = self.allocate(size)
        self.work = self.allocate(2 * size)
        self.start = self.new_phase()

    cdef Phase new_phase(self) except *:
        cdef Py_ssize_t size = self.chain.n_weights, point_size = self.chain.point_size
        cdef double* memory = self.allocate(point_size + 2 * size)
        cdef double* momentum = memory + point_size
        return Phase(self.chain.point_at(memory), momentum, momentum + size, 0)

    cdef void copy_phase(self, Phase* target, const Phase* source) noexcept nogil:
        memcpy(target.point.weights, source.point.weights,
               (self.chain.point_size + 2 * self.chain.n_weights) * sizeof(double))
        target.log_density = source.log_density

    cdef void set_gain(self) noexcept nogil:
        """The curvature follows the noise precision, the power and, for a weight into a hidden
        unit, the prior variance of the paths from that unit to the outputs (Neal 1996, A.4)."""
        cdef Py_ssize_t i, size = self.chain.n_targets
        cdef const double* precision = self.chain.weight_precision
        cdef double noise = 0
        for i in range(size):
            noise += self.chain.noise[i * (size + 1)]
        memset(self.unit_gain, 0, (self.chain.n_weights + 1) * sizeof(double))
        self.unit_gain[0] = self.chain.counters.power * (noise / size if size else 1)
        for i in range(self.chain.n_weights - 1, -1, -1):
            self.gain[i] = self.unit_gain[self.wiring[i, 1]]
            if self.wiring[i, 0]:
                self.unit_gain[self.wiring[i, 0]] += self.gain[i] / (precision[i] or 1)

    cdef void set_scale(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef const double* precision = self.chain.weight_precision
        self.set_gain()
        for i in range(self.chain.n_weights):
            self.scale[i] = 1 / sqrt(precision[i] + self.gain[i] * self.curvature[i])

    cdef void begin(self) noexcept nogil:
        """Set the mass, and put the chain's state in `start` with a fresh momentum."""
        cdef Py_ssize_t i
        self.chain.refresh()
        self.set_scale()
        self.chain.copy_point(self.start.point, self.chain.current)
        if self.guide is not self.chain.likelihood:
            self.chain.evaluate(self.guide, self.start.point)
        self.set_force(&self.start)
        for i in range(self.chain.n_weights):
            self.start.momentum[i] = normal(&self.chain.rng)

    cdef void set_force(self, Phase* phase) noexcept nogil:
        phase.log_density = self.chain.log_posterior(phase.point, phase.force)
        self.chain.simd.multiply(phase.force, phase.force, self.scale, self.chain.n_weights)

    cdef void evaluate(self, Phase* phase, Likelihood likelihood, double multiple) noexcept nogil:
        """Bring a phase up to date, with the likelihood's gradient counted `multiple` times."""
        cdef Py_ssize_t i
        self.chain.evaluate(likelihood, phase.point)
        if multiple != 1:
            for i in range(self.chain.n_weights):
                phase.point.gradient[i] *= multiple
        self.set_force(phase)

    cdef void leapfrog(self, Phase* phase, double step, Likelihood likelihood,
                       double multiple) noexcept nogil:
        cdef Py_ssize_t size = self.chain.n_weights
        self.chain.simd.add_scaled(phase.momentum, phase.momentum, 0.5 * step, phase.force, size)
        self.chain.simd.multiply(self.work, self.scale, phase.momentum, size)
        self.chain.simd.add_scaled(phase.point.weights, phase.point.weights, step, self.work, size)
        self.evaluate(phase, likelihood, multiple)
        self.chain.simd.add_scaled(phase.momentum, phase.momentum, 0.5 * step, phase.force, size)

    cdef double energy(self, const Phase* phase) noexcept nogil:
        cdef double value = (
            0.5 * self.chain.simd.dot(phase.momentum, phase.momentum, self.chain.n_weights)
            - phase.log_density
        )
        return value if isfinite(value) else INFINITY

    cdef bint adopt(self, Point point) noexcept nogil:
        """Move the chain to a point chosen under the guide, unless the exact test refuses it."""
        if not memcmp(point.weights, self.chain.weights, self.chain.n_weights * sizeof(double)):
            return True
        cdef double error
        if self.guide is not self.chain.likelihood:
            error = (self.start.point.log_likelihood[0] - self.chain.current.log_likelihood[0]
                     - point.log_likelihood[0])
            error += self.chain.evaluate(self.chain.likelihood, point)
            error *= self.chain.counters.power
            if uniform(&self.chain.rng) >= acceptance_probability(error):
                return False
        self.chain.move_to(point)
        return True

    cdef void finish(self, double acceptance) noexcept nogil:
        """Report the update, and learn from it in warm-up."""
        self.chain.counters.recent.acceptance = acceptance
        self.chain.counters.recent.step_size = self.tuner.step
        if self.chain.counters.iteration >= self.chain.n_warmup:
            return
        cdef double progress = (self.chain.counters.iteration + 1) / self.chain.n_warmup
        if self.tunes_step:
            tune_step(self.tuner, acceptance - self.target_accept, progress)
        if (self.tunes_mass and progress > WINDOW_ENDS[0]
                and 0 <= self.curvature_sums[self.chain.n_weights + 1] < 4):
            self.learn_curvature(progress)

    cdef void learn_curvature(self, double progress) noexcept nogil:
        """By Stein's identity, the mean of the likelihood's gradient times the posterior's is the
        mean diagonal of minus the likelihood's Hessian."""
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double* count = self.curvature_sums + size
        cdef double* n_windows = count + 1
        if progress > WINDOW_ENDS[1 + <int>n_windows[0]]:
            n_windows[0] += 1
            if count[0] >= FEWEST_CURVATURE_DRAWS:
                self.renew_mass()
        self.chain.log_posterior(self.chain.current, self.work)
        for i in range(size):
            self.curvature_sums[i] += (self.chain.counters.power * self.chain.current.gradient[i]
                                       * self.work[i] / self.gain[i])
        count[0] += 1

    cdef void renew_mass(self) noexcept nogil:
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double* total = self.work
        cdef double* count = self.work + size
        cdef double estimate, log_change = 0
        memset(total, 0, 2 * size * sizeof(double))
        for i in range(size):
            total[self.pools[i]] += self.curvature_sums[i]
            count[self.pools[i]] += self.curvature_sums[size]
        for i in range(size):
            estimate = total[self.pools[i]] / count[self.pools[i]]
            if isfinite(estimate):
                # A noisy estimate can be negative where the prior dominates.
                self.curvature[i] = estimate if estimate > 0 else 0.1 * self.curvature[i]
            log_change += log(self.scale[i])
        memset(self.curvature_sums, 0, (size + 1) * sizeof(double))
        self.set_scale()
        for i in range(size):
            log_change -= log(self.scale[i])
        restart_tuner(self.tuner, self.tuner.step * exp(log_change / size))


cdef class Metropolis(Dynamics):
    """Random-walk proposals with the inverse mass as their covariance."""

    cdef Py_ssize_t n_steps
    cdef Phase walker, proposal

    def __init__(self, Chain chain, target, step_size, double target_accept, Py_ssize_t n_steps):
        super().__init__(chain, target, step_size, target_accept)
        self.n_steps = n_steps
        self.walker, self.proposal = self.new_phase(), self.new_phase()

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t i, _
        cdef double probability, total = 0
        self.begin()
        self.copy_phase(&self.walker, &self.start)
        for _ in range(self.n_steps):
            if self.chain.stop[0]:
                return
            for i in range(self.chain.n_weights):
                self.proposal.point.weights[i] = (
                    self.walker.point.weights[i]
                    + self.tuner.step * self.scale[i] * normal(&self.chain.rng)
                )
            self.evaluate(&self.proposal, self.guide, 1)
            probability = acceptance_probability(
                self.proposal.log_density - self.walker.log_density
            )
            total += probability
            if uniform(&self.chain.rng) < probability:
                self.walker, self.proposal = self.proposal, self.walker
        if self.adopt(self.walker.point):
            self.chain.counters.recent.moved += self.walker.log_density != self.start.log_density
        self.chain.counters.recent.energy = -self.walker.log_density
        self.finish(total / self.n_steps)
