"""The No-U-Turn sampler (Hoffman and Gelman 2014), in Betancourt's multinomial form."""

from libc.math cimport INFINITY, exp
from libc.string cimport memcpy

from leapnet._mcmc.chain cimport Chain, Point
from leapnet._mcmc.dynamics cimport DIVERGENCE, Dynamics, Phase
from leapnet._mcmc.random cimport acceptance_probability, log_add, uniform

cdef enum:
    DEEPEST = 30


# A run of consecutive states: the momenta at its ends, in the order visited, and their sum over it.
cdef struct Span:
    double* first
    double* last
    double* total


cdef class NoUTurn(Dynamics):
    cdef int max_depth
    cdef Phase[2] ends  # backward and forward
    cdef Point choice, candidate
    cdef double* span_memory
    # The doubling under way.
    cdef double start_energy, log_weight, candidate_energy, acceptance_sum, n_leaves
    cdef bint diverged

    def __init__(self, Chain chain, guide, hint, step_size, double target_accept, int max_depth):
        super().__init__(chain, guide, hint, step_size, target_accept)
        self.max_depth = min(max(max_depth, 1), DEEPEST)
        self.ends[0], self.ends[1] = self.new_phase(), self.new_phase()
        self.choice, self.candidate = self.new_point(), self.new_point()
        self.span_memory = self.allocate(3 * chain.n_weights * (self.max_depth + 2))

    cdef Span span(self, int index) noexcept nogil:
        cdef Py_ssize_t size = self.chain.n_weights
        cdef double* memory = self.span_memory + 3 * size * index
        return Span(memory, memory + size, memory + 2 * size)

    cdef void apply(self) noexcept nogil:
        cdef Span tree = self.span(self.max_depth + 1), addition = self.span(self.max_depth)
        cdef int depth, side, last_side = 1
        cdef double tree_log_weight = 0
        cdef bint moved = False
        self.begin()
        self.copy_phase(&self.ends[0], &self.start)
        self.copy_phase(&self.ends[1], &self.start)
        self.start_span(tree, self.start.momentum)
        self.start_energy = self.energy(&self.start)
        self.chain.counters.recent.energy = self.start_energy
        self.acceptance_sum = self.n_leaves = 0
        self.diverged = False

        for depth in range(self.max_depth):
            side = uniform(&self.chain.rng) < 0.5
            if side != last_side:
                tree.first, tree.last = tree.last, tree.first
                last_side = side
            self.log_weight = -INFINITY
            if not self.grow(addition, depth, &self.ends[side], (2 * side - 1) * self.tuner.step):
                break
            # Favouring the new half moves further than drawing by weight alone.
            if uniform(&self.chain.rng) < exp(self.log_weight - tree_log_weight):
                self.choice, self.candidate = self.candidate, self.choice
                self.chain.counters.recent.energy = self.candidate_energy
                moved = True
            tree_log_weight = log_add(tree_log_weight, self.log_weight)
            if not self.join(tree, addition):
                break

        self.chain.counters.recent.moved += moved and self.adopt(self.choice)
        self.chain.counters.recent.diverging += self.diverged
        self.finish(self.acceptance_sum / self.n_leaves)

    cdef void start_span(self, Span span, const double* momentum) noexcept nogil:
        cdef size_t size = self.chain.n_weights * sizeof(double)
        memcpy(span.first, momentum, size)
        memcpy(span.last, momentum, size)
        memcpy(span.total, momentum, size)

    cdef bint grow(self, Span span, int depth, Phase* end, double step) noexcept nogil:
        """Take 2^depth steps; return false if they diverge or turn back."""
        cdef Span second
        if depth > 0:
            second = self.span(depth - 1)
            return (self.grow(span, depth - 1, end, step)
                    and self.grow(second, depth - 1, end, step) and self.join(span, second))

        self.leapfrog(end, step, self.guide, 1)
        cdef double energy = self.energy(end), log_weight = self.start_energy - energy
        self.n_leaves += 1
        self.acceptance_sum += acceptance_probability(log_weight)
        if not log_weight > -DIVERGENCE:
            self.diverged = True
            return False
        self.log_weight = log_add(self.log_weight, log_weight)
        if uniform(&self.chain.rng) < exp(log_weight - self.log_weight):
            self.chain.copy_point(self.candidate, end.point)
            self.candidate_energy = energy
        self.start_span(span, end.momentum)
        return True

    cdef bint join(self, Span span, Span following) noexcept nogil:
        """Extend `span`; return false if the whole, or either half plus one state, turns back."""
        cdef bint onward = (
            self.is_onward(span.first, following.first, span.total, following.first)
            and self.is_onward(span.last, following.last, span.last, following.total)
            and self.is_onward(span.first, following.last, span.total, following.total)
        )
        cdef Py_ssize_t size = self.chain.n_weights
        self.chain.simd.add_scaled(span.total, span.total, 1, following.total, size)
        memcpy(span.last, following.last, size * sizeof(double))
        return onward

    cdef bint is_onward(self, const double* first, const double* last, const double* part,
                        const double* rest) noexcept nogil:
        cdef Py_ssize_t size = self.chain.n_weights
        self.chain.simd.add_scaled(self.work, part, 1, rest, size)
        return (self.chain.simd.dot(first, self.work, size) > 0
                and self.chain.simd.dot(last, self.work, size) > 0)
