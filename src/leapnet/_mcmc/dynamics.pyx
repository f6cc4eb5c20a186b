"""What the updates of all weights at once share: leapfrog steps and their adaptation.

Trajectories may follow a cheaper guide, such as the same likelihood in float32. An update that is
reversible for the guide becomes exact with one more Metropolis test on the difference (Liu's
surrogate transition).
"""

from libc.math cimport INFINITY, isfinite
from libc.string cimport memcmp, memcpy

from leapnet._mcmc.chain cimport Chain
from leapnet._mcmc.random cimport acceptance_probability, normal, uniform
from leapnet._mcmc.tuning cimport restart_tuner, tune_step


cdef class Dynamics(Update):
    """`guide` may be None, and `hint` is a `MassHint`.

    A given `step_size` holds the first curvature, and a mass that ignores the weights, so that it
    keeps its meaning.
    """

    def __init__(self, Chain chain, guide, hint, step_size, double target_accept):
        cdef Py_ssize_t size = chain.n_weights
        self.guide = chain.likelihood if guide is None else guide
        chain.reserve(self.guide)
        self.is_tuned = step_size is None
        self.mass = Mass(chain, hint, hint.is_local and self.is_tuned)
        self.target_accept = target_accept
        self.tuner = <StepTuner*>self.allocate(sizeof(StepTuner) // sizeof(double), "step")
        restart_tuner(self.tuner, 0.7 * <double>size ** -0.25 if step_size is None else step_size)
        self.arrays.update(self.mass.arrays)
        self.work = self.allocate(size)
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

    cdef void begin(self) noexcept nogil:
        """Set the mass, and put the chain's state in `start` with a fresh momentum."""
        cdef Py_ssize_t i
        self.chain.refresh()
        self.mass.set_scale()
        self.chain.copy_point(self.start.point, self.chain.current)
        if self.guide is not self.chain.likelihood:
            self.chain.evaluate(self.guide, self.start.point)
        self.set_force(&self.start)
        for i in range(self.chain.n_weights):
            self.start.momentum[i] = normal(&self.chain.rng)

    cdef void set_force(self, Phase* phase) noexcept nogil:
        phase.log_density = self.chain.log_posterior(phase.point, phase.force)
        self.chain.simd.multiply(phase.force, phase.force, self.mass.scale_at(phase.point.weights),
                                 self.chain.n_weights)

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
        self.mass.drift(phase.point.weights, phase.momentum, step)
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
        if not self.is_tuned or self.chain.counters.iteration >= self.chain.n_warmup:
            return
        cdef double progress = (self.chain.counters.iteration + 1) / self.chain.n_warmup
        tune_step(self.tuner, acceptance - self.target_accept, progress)
        cdef double factor = self.mass.learn(progress)
        if factor:
            restart_tuner(self.tuner, self.tuner.step * factor)


cdef class Metropolis(Dynamics):
    """Random-walk proposals with the inverse mass as their covariance."""

    cdef Py_ssize_t n_steps
    cdef Phase walker, proposal

    def __init__(self, Chain chain, guide, hint, step_size, double target_accept,
                 Py_ssize_t n_steps):
        super().__init__(chain, guide, hint, step_size, target_accept)
        self.mass.is_local = False  # a proposal must be symmetric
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
                    + self.tuner.step * self.mass.scale[i] * normal(&self.chain.rng)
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
