"""Leapfrog trajectories of a set length, with the classical variants of Neal (1996, 2011)."""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY, cbrt, ceil, exp, isfinite, log, sqrt

from leapnet._core.likelihood cimport Likelihood
from leapnet._mcmc.chain cimport Chain
from leapnet._mcmc.dynamics cimport DIVERGENCE, Dynamics, Phase
from leapnet._mcmc.random cimport acceptance_probability, below, log_add, uniform

# Yoshida's substeps (a, 1 - 2a, a) cancel the leapfrog's third-order error.
cdef double YOSHIDA = 1 / (2 - cbrt(2))


# The states at one end of a trajectory: their total weight and one of them, drawn by weight.
cdef struct Window:
    double log_weight
    Phase choice


# States 0 to `length`, a step apart, among which the start is at `origin`, in the first window.
cdef struct Path:
    double step
    Py_ssize_t length
    Py_ssize_t window
    Py_ssize_t origin


cdef class Trajectory(Dynamics):
    """`options` is a `samplers.HMC`, and `batches` the guide split for partial gradients.

    With a positive `duration`, a trajectory takes that many radians of the prior's oscillation, or
    `n_steps` if that is fewer.
    """

    cdef Py_ssize_t n_steps, window, n_batches
    cdef double duration, jitter, persistence, heating
    cdef bint fourth_order
    cdef list batches
    cdef PyObject** batch_list  # borrowed from `batches`
    cdef PyObject** order  # of the batches in this trajectory
    cdef double* kept_momentum
    cdef int retries
    cdef double retried_error  # after warm-up, a larger energy error is retried like a divergence
    cdef Py_ssize_t refinement, lengthening  # of the step and of their number, at each retry
    cdef Phase moving, retried
    cdef Window first, last

    def __init__(self, Chain chain, guide, hint, step_size, options, Py_ssize_t n_steps,
                 double duration, batches):
        super().__init__(chain, guide, hint, step_size, options.target_accept)
        self.n_steps, self.duration, self.window = max(n_steps, 1), duration, options.window
        self.jitter, self.persistence = options.jitter, options.persistence
        self.heating, self.fourth_order = sqrt(options.tempering), options.order == 4
        self.batches, self.n_batches = list(batches), len(batches)
        for batch in self.batches:
            chain.reserve(batch)
        self.order = <PyObject**>self.allocate(self.n_batches)
        self.kept_momentum = self.allocate(chain.n_weights, "momentum")
        self.moving, self.retried = self.new_phase(), self.new_phase()
        self.retries = options.retries
        self.refinement, self.lengthening = options._retry_factors
        self.retried_error = getattr(options, "_retried_error", INFINITY)
        self.first.choice, self.last.choice = self.new_phase(), self.new_phase()
        self.batch_list = <PyObject**>self.allocate(self.n_batches)
        cdef Py_ssize_t index
        for index in range(self.n_batches):
            self.batch_list[index] = <PyObject*>self.batches[index]

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double fresh = sqrt(1 - self.persistence * self.persistence)
        self.begin()
        if self.persistence > 0 and self.chain.counters.iteration > 0:
            for i in range(size):
                self.start.momentum[i] = (
                    self.persistence * self.kept_momentum[i] + fresh * self.start.momentum[i]
                )
        self.shuffle_batches()
        cdef double step = self.tuner.step * exp(self.jitter * (2 * uniform(&self.chain.rng) - 1))
        cdef Py_ssize_t length = self.n_steps
        if self.duration > 0:
            length = <Py_ssize_t>ceil(
                min(<double>length, self.duration * self.slowness() / self.tuner.step)
            )
            length = max(length, 1)
        # Short automatic trajectories keep their windows apart.
        cdef Py_ssize_t window = min(self.window, 1 + length // 5 if self.duration > 0 else length)
        cdef Path path = Path(step, length, window, below(&self.chain.rng, window))

        cdef double acceptance = 0
        cdef Phase* choice = &self.start
        cdef bint accepted = False, diverged = not self.serves(&self.start, path, 0)
        if not diverged:
            acceptance = acceptance_probability(self.last.log_weight - self.first.log_weight)
            accepted = uniform(&self.chain.rng) < acceptance
            choice = &self.last.choice if accepted else &self.first.choice
        else:
            accepted = self.retry(path, &diverged)
            if accepted:
                choice = &self.retried
        if not self.adopt(choice.point):
            choice, accepted = &self.start, False
        if self.persistence > 0:
            for i in range(size):
                self.kept_momentum[i] = choice.momentum[i] if accepted else -choice.momentum[i]
        self.chain.counters.recent.moved += accepted
        self.chain.counters.recent.diverging += diverged
        self.chain.counters.recent.energy = self.energy(choice)
        self.finish(acceptance)

    cdef bint retry(self, Path path, bint* diverged) noexcept nogil:
        """Follow a diverged path again in finer steps; return whether `retried` is accepted.

        This is delayed rejection (Modi, Barnett and Carpenter 2023): the move is reversible only
        if the coarser paths would diverge from its far end too.
        """
        cdef int level, coarser
        for level in range(1, self.retries + 1):
            if not self.serves(&self.start, path, level):
                continue
            diverged[0] = False
            if uniform(&self.chain.rng) >= acceptance_probability(self.last.log_weight):
                return False
            self.copy_phase(&self.retried, &self.last.choice)
            self.reverse(&self.retried)
            for coarser in range(level):
                if self.serves(&self.retried, path, coarser):
                    return False
            self.reverse(&self.retried)
            return True
        return False

    cdef bint serves(self, const Phase* start, Path path, int level) noexcept nogil:
        """Follow the path at a level of refinement; return false if it needs a finer one.

        The test of the error is the same from either end, and so keeps the move reversible.
        """
        if not self.follow(start, self.refined(path, level)):
            return False
        if level == self.retries or self.chain.counters.iteration < self.chain.n_warmup:
            return True
        return abs(self.last.log_weight - self.first.log_weight) <= self.retried_error

    cdef Path refined(self, Path path, int level) noexcept nogil:
        """Return the path for a retry, which has no windows."""
        cdef int _
        for _ in range(level):
            path = Path(path.step / self.refinement, path.length * self.lengthening, 1, 0)
        return path

    cdef void reverse(self, Phase* phase) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            phase.momentum[i] = -phase.momentum[i]

    cdef bint follow(self, const Phase* start, Path path) noexcept nogil:
        """Fill both windows, with weights relative to the start's; return false on a divergence."""
        self.first.log_weight = self.last.log_weight = -INFINITY
        self.offer(start, path.origin, path, 0)
        return self.integrate(start, path, 0) and self.integrate(start, path, path.length)

    cdef double slowness(self) noexcept nogil:
        """Return the typical time per radian of a direction that only the prior holds."""
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef const double* scale = self.mass.scale
        cdef double precision, total = 0
        for i in range(size):
            precision = self.chain.weight_precision[i]
            self.work[i] = precision * scale[i] * scale[i] if precision > 0 else 1
        self.chain.simd.log(self.work, size)
        for i in range(size):
            total += self.work[i]
        return exp(-0.5 * total / size)

    cdef void shuffle_batches(self) noexcept nogil:
        """Draw a new order, under which a trajectory and its reverse are equally likely."""
        cdef Py_ssize_t index, other
        for index in range(self.n_batches):
            other = below(&self.chain.rng, index + 1)
            self.order[index] = self.order[other]
            self.order[other] = self.batch_list[index]

    cdef bint integrate(self, const Phase* start, Path path, Py_ssize_t end) noexcept nogil:
        """Visit the states from the path's origin to `end`; return false on a divergence."""
        cdef Py_ssize_t gap, index = path.origin, direction = 1 if end > index else -1
        cdef double log_volume = 0, start_energy = self.energy(start), error
        # Only a plain trajectory is meant to keep its energy all along.
        cdef double limit = DIVERGENCE if self.heating == 1 and not self.n_batches else INFINITY
        cdef bint in_window
        if index != end:
            self.copy_phase(&self.moving, start)
        while index != end:
            gap = min(index, index + direction)
            log_volume += self.temper(index, direction, path.length)
            index += direction
            in_window = index < path.window or index > path.length - path.window
            if self.n_batches:
                self.evaluate(&self.moving, <Likelihood>self.order[gap % self.n_batches],
                              self.n_batches)
                self.advance(direction * path.step, <Likelihood>self.order[gap % self.n_batches],
                             self.n_batches)
                if in_window:
                    self.evaluate(&self.moving, self.guide, 1)
            else:
                self.advance(direction * path.step, self.guide, 1)
            log_volume += self.temper(index, -direction, path.length, True)
            error = self.energy(&self.moving) - start_energy
            if not (isfinite(error) and error < limit):
                return False
            if in_window:
                self.offer(&self.moving, index, path, log_volume - error)
        return True

    cdef void advance(self, double step, Likelihood likelihood, double multiple) noexcept nogil:
        if self.fourth_order:
            self.leapfrog(&self.moving, YOSHIDA * step, likelihood, multiple)
            self.leapfrog(&self.moving, (1 - 2 * YOSHIDA) * step, likelihood, multiple)
            step *= YOSHIDA
        self.leapfrog(&self.moving, step, likelihood, multiple)

    cdef double temper(self, Py_ssize_t index, Py_ssize_t side, Py_ssize_t length,
                       bint arriving=False) noexcept nogil:
        """Scale the momentum on one side of a state: up towards the trajectory's middle, and down
        away from it. Return the log of the change in volume."""
        if self.heating == 1:
            return 0
        cdef bint first_half = 4 * index + side < 2 * length
        cdef bint forward = (side > 0) != arriving
        cdef double factor = self.heating if first_half == forward else 1 / self.heating
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.moving.momentum[i] *= factor
        return self.chain.n_weights * log(factor)

    cdef void offer(self, const Phase* phase, Py_ssize_t index, Path path,
                    double log_weight) noexcept nogil:
        if index < path.window:
            self.add_to(&self.first, phase, log_weight)
        if index > path.length - path.window:
            self.add_to(&self.last, phase, log_weight)

    cdef void add_to(self, Window* window, const Phase* phase, double log_weight) noexcept nogil:
        window.log_weight = log_add(window.log_weight, log_weight)
        if uniform(&self.chain.rng) < exp(log_weight - window.log_weight):
            self.copy_phase(&window.choice, phase)
