"""Updates of the prior precisions and the noise."""

import numpy as np

from libc.math cimport M_PI, exp, isfinite, log, sqrt, tan
from libc.string cimport memset

from leapnet._core.cholesky cimport cholesky
from leapnet._mcmc.chain cimport Chain, Point, Update
from leapnet._mcmc.prior cimport MOST_TIED, Tie
from leapnet._mcmc.random cimport (
    acceptance_probability,
    bitgen_t,
    exponential,
    gamma,
    normal,
    uniform,
)
from leapnet._mcmc.tuning cimport StepTuner, restart_tuner, tune_step

from leapnet._core.likelihood import checked

# Tiny shapes give draws of exactly zero, from which a chain never returns.
cdef double SMALLEST = 1e-100, LARGEST = 1e100
cdef int TIE_ROUNDS = 4


# A precision t's conditional: t^(shape - 1) exp(-rate t - inverse_rate / t). It is a Gamma for a
# leaf, and generalised inverse Gaussian for a parent.
cdef struct Conditional:
    double shape
    double rate
    double inverse_rate


cdef inline double drop(Conditional scaled, double x) noexcept nogil:
    """Return the log density of log t at x past its mode, for rates scaled to that mode."""
    return scaled.shape * x - scaled.rate * (exp(x) - 1) - scaled.inverse_rate * (exp(-x) - 1)


cdef double draw_inverse_gaussian(bitgen_t* rng, Conditional c) noexcept nogil:
    """Draw by rejection: log t is log-concave, so two chords bound its tails."""
    cdef double root = sqrt(c.shape * c.shape + 4 * c.rate * c.inverse_rate)
    cdef double mode = (
        (c.shape + root) / (2 * c.rate) if c.shape > 0 else 2 * c.inverse_rate / (root - c.shape)
    )
    c.rate *= mode
    c.inverse_rate /= mode
    cdef double left = -min(1 / sqrt(root), 1.0), right = -left
    if not (isfinite(mode) and 1e-7 < right):
        return mode
    while drop(c, right) > -0.5:
        right *= 2
    while drop(c, left) > -0.5:
        left *= 2
    cdef double low = drop(c, left), high = drop(c, right)
    cdef double left_area = exp(low) * left / low, right_area = -exp(high) * right / high
    cdef double place, x, bound
    while True:
        place = uniform(rng) * (left_area + right_area + right - left)
        if place < left_area:
            bound = low - exponential(rng)
            x = left * bound / low
        elif place < left_area + right_area:
            bound = high - exponential(rng)
            x = right * bound / high
        else:
            bound = 0
            x = left + (place - left_area - right_area)
        if not drop(c, x) - bound < -exponential(rng):
            return mode * exp(x)


cdef inline double draw(bitgen_t* rng, Conditional c) noexcept nogil:
    cdef double value = (
        draw_inverse_gaussian(rng, c) if c.inverse_rate > 0 else gamma(rng, c.shape) / c.rate
    )
    return min(max(value, SMALLEST), LARGEST)


cdef class Conjugate(Update):
    """Exact draws of the chosen precisions and of the noise, overrelaxed if asked.

    Noise with no conjugate draw, and the precisions of a tie, take Metropolis steps instead.
    """

    cdef const Py_ssize_t[::1] nodes, is_chosen
    cdef const double[::1] noise_shape, noise_rate
    cdef bint draws_noise, full_noise, is_conjugate
    cdef Point before
    cdef Py_ssize_t overrelaxation
    cdef Conditional* conditionals
    cdef double* work

    def __init__(self, Chain chain, nodes, noise, Py_ssize_t overrelaxation):
        cdef Py_ssize_t size = chain.n_targets
        nodes = checked_nodes(chain, nodes)
        self.nodes = np.setdiff1d(nodes, chain.prior.tied_nodes)
        self.is_chosen = np.bincount(nodes, minlength=chain.prior.n_precisions)
        self.draws_noise = noise is not None and size > 0
        if self.draws_noise:
            self.noise_shape = checked(noise.shape, (size,), "The noise's shape")
            self.noise_rate = checked(noise.shape / noise.mean, (size,), "The noise's mean")
            self.full_noise = noise.full and size > 1 and isfinite(self.noise_shape[0])
            self.is_conjugate, self.before = noise.is_conjugate, self.new_point()
        self.overrelaxation = max(overrelaxation, 0)
        self.conditionals = <Conditional*>self.allocate(3 * chain.prior.n_precisions)
        self.work = self.allocate(max(self.overrelaxation + 1, 2 * size * size))

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t index
        if self.nodes.shape[0]:
            self.draw_precisions()
        for index in range(self.chain.prior.n_ties):
            self.walk_tie(index)
        if self.draws_noise:
            self.chain.refresh()
            if self.full_noise:
                self.draw_noise_matrix()
            # The conjugate form is nearly right, and in warm-up it covers any distance at once.
            elif self.is_conjugate or self.chain.counters.iteration < self.chain.n_warmup:
                self.draw_noise_levels()
            else:
                self.walk_noise_levels()

    cdef double redraw(self, Conditional conditional, double present) noexcept nogil:
        """Return a fresh draw, or the one opposite `present` in rank among several (Neal 1998)."""
        cdef Py_ssize_t k, place, rank = 0, count = self.overrelaxation
        cdef double value
        if count == 0:
            return draw(&self.chain.rng, conditional)
        self.work[0] = present
        for k in range(1, count + 1):
            value, place = draw(&self.chain.rng, conditional), k
            rank += value < present
            while place > 0 and self.work[place - 1] > value:
                self.work[place] = self.work[place - 1]
                place -= 1
            self.work[place] = value
        return self.work[count - rank]

    cdef void draw_precisions(self) noexcept nogil:
        cdef Conditional* conditionals = self.conditionals
        cdef double* precisions = self.chain.precisions
        cdef const double* weights = self.chain.weights
        cdef Py_ssize_t i, node, parent, chosen = self.nodes.shape[0] - 1
        cdef double shape, rate, tail
        memset(conditionals, 0, self.chain.prior.n_precisions * sizeof(Conditional))
        for i in range(self.chain.n_weights):
            conditionals[self.chain.prior.group[i]].rate += (
                0.5 * self.chain.prior.penalty[i] * weights[i] * weights[i]
            )
        # Children first, so that each parent sees their new values.
        for node in range(self.chain.prior.n_precisions - 1, -1, -1):
            shape, parent = self.chain.prior.shape[node], self.chain.prior.parent[node]
            if chosen >= 0 and self.nodes[chosen] == node:
                chosen -= 1
                conditionals[node].shape += shape + 0.5 * self.chain.prior.rank[node]
                rate, tail = self.chain.prior.rate(node, precisions), self.chain.prior.tail[node]
                if isfinite(tail):  # It is a mixture of Gammas, whose rate is drawn first.
                    rate *= gamma(&self.chain.rng, tail) / (tail + rate * precisions[node])
                conditionals[node].rate += rate
                precisions[node] = self.redraw(conditionals[node], precisions[node])
            if parent >= 0:
                conditionals[parent].shape -= shape
                conditionals[parent].inverse_rate += (
                    shape * precisions[node] / self.chain.prior.mean[node]
                )

    cdef void walk_tie(self, Py_ssize_t index) noexcept nogil:
        """Step each of a tie's logarithms in turn, given its weights' scatter."""
        cdef const Tie* tie = &self.chain.prior.ties[index]
        cdef const Py_ssize_t* own
        cdef double* precisions = self.chain.precisions
        cdef double[MOST_TIED * MOST_TIED] scatter
        cdef Py_ssize_t i, a, b, node, size = tie.size, n_nodes = size * (size + 1) // 2
        cdef double old, trial
        memset(scatter, 0, size * size * sizeof(double))
        for i in range(tie.n_sets):
            own = tie.weights + i * size
            for a in range(size):
                for b in range(size):
                    scatter[a * size + b] += self.chain.weights[own[a]] * self.chain.weights[own[b]]
        cdef double density = self.tie_density(index, scatter)
        for i in range(TIE_ROUNDS * n_nodes):
            node = tie.nodes[i % n_nodes]
            if not self.is_chosen[node]:
                continue
            old = precisions[node]
            precisions[node] *= exp(3 * normal(&self.chain.rng) / sqrt(tie.n_sets + 1.0))
            trial = self.tie_density(index, scatter)
            if (SMALLEST <= precisions[node] <= LARGEST
                    and uniform(&self.chain.rng) < acceptance_probability(trial - density)):
                density = trial
            else:
                precisions[node] = old

    cdef double tie_density(self, Py_ssize_t index, const double* scatter) noexcept nogil:
        cdef const Tie* tie = &self.chain.prior.ties[index]
        cdef const double* precisions = self.chain.precisions
        cdef double[MOST_TIED * MOST_TIED] excess
        cdef double precision, value = self.chain.prior.tie_excess(index, precisions, excess)
        cdef Py_ssize_t i, size = tie.size
        for i in range(size * (size + 1) // 2):
            precision = precisions[tie.nodes[i]]
            value += self.chain.prior.log_density(tie.nodes[i], precision, precisions)
            if i < size:
                value += 0.5 * (tie.n_sets * log(precision) - precision * scatter[i * (size + 1)])
        return value - 0.5 * self.chain.simd.dot(excess, scatter, size * size)

    cdef void draw_noise_levels(self) noexcept nogil:
        cdef Py_ssize_t a, cell
        cdef double half = 0.5 * self.chain.counters.power
        cdef Conditional conditional
        for a in range(self.chain.n_targets):
            if isfinite(self.noise_shape[a]):
                cell = a * (self.chain.n_targets + 1)
                conditional = Conditional(
                    self.noise_shape[a] + half * self.chain.likelihood.total_weight,
                    self.noise_rate[a] + half * self.chain.current.residual_products[cell],
                    0,
                )
                self.chain.noise[cell] = self.redraw(conditional, self.chain.noise[cell])

    cdef void walk_noise_levels(self) noexcept nogil:
        """Take a Cauchy step in each log precision, on the scale that the rows allow."""
        cdef Py_ssize_t a, cell
        cdef double old, change, gain, power = self.chain.counters.power
        cdef double count = power * self.chain.likelihood.total_weight
        for a in range(self.chain.n_targets):
            if not isfinite(self.noise_shape[a]):
                continue
            cell = a * (self.chain.n_targets + 1)
            old = self.chain.noise[cell]
            change = 1.5 * tan(M_PI * uniform(&self.chain.rng)) / sqrt(
                self.noise_shape[a] + count / 4
            )
            if not SMALLEST <= old * exp(change) <= LARGEST:
                continue
            self.chain.copy_point(self.before, self.chain.current)
            self.chain.noise[cell] = old * exp(change)
            self.chain.refresh()
            gain = (power * (self.chain.current.log_likelihood[0] - self.before.log_likelihood[0])
                    + self.noise_shape[a] * change
                    - self.noise_rate[a] * (self.chain.noise[cell] - old))
            if uniform(&self.chain.rng) >= acceptance_probability(gain):
                self.chain.noise[cell] = self.chain.current_noise[cell] = old
                self.chain.move_to(self.before)

    cdef void draw_noise_matrix(self) noexcept nogil:
        """Draw from the Wishart conditional by Bartlett's decomposition."""
        cdef Py_ssize_t a, b, k, size = self.chain.n_targets
        cdef double* factor = self.work
        cdef double* root = factor + size * size
        cdef double value, power = self.chain.counters.power
        cdef double freedom = (
            2 * self.noise_shape[0] + size - 1 + power * self.chain.likelihood.total_weight
        )
        for k in range(size * size):
            factor[k] = power * self.chain.current.residual_products[k]
        for a in range(size):
            factor[a * (size + 1)] += 2 * self.noise_rate[a]
        if not isfinite(cholesky(factor, size)):
            return
        for b in range(size):
            for a in range(size - 1, -1, -1):
                if a == b:
                    value = sqrt(max(2 * gamma(&self.chain.rng, 0.5 * (freedom - a)), SMALLEST))
                else:
                    value = normal(&self.chain.rng) if a > b else 0
                for k in range(a + 1, size):
                    value -= factor[k * size + a] * root[k * size + b]
                root[a * size + b] = value / factor[a * (size + 1)]
        for a in range(size):
            for b in range(size):
                self.chain.noise[a * size + b] = self.chain.simd.dot(
                    root + a * size, root + b * size, size
                )


cdef checked_nodes(Chain chain, nodes):
    """Return those of the listed precisions that are not fixed, in order."""
    nodes = np.unique(np.asarray(nodes, dtype=np.intp))
    if np.any((nodes < 0) | (nodes >= chain.prior.n_precisions)):
        raise ValueError(f"precisions must be between 0 and {chain.prior.n_precisions - 1}.")
    return nodes[np.isfinite(np.asarray(chain.prior.shape)[nodes])]


cdef class Interweaving(Update):
    """Metropolis moves of one precision in the non-centred form (Yu and Meng 2011).

    Its descendants and all their weights are rescaled with it, so that only its own prior and the
    likelihood change. Each move costs a gradient, so a sweep takes the next `n_moves` in turn.
    """

    cdef const Py_ssize_t[::1] nodes
    cdef Py_ssize_t n_moves
    cdef StepTuner* tuners
    cdef double* factors
    cdef Point proposal

    def __init__(self, Chain chain, nodes, Py_ssize_t n_moves):
        self.nodes = np.setdiff1d(checked_nodes(chain, nodes), chain.prior.odds_nodes)
        self.n_moves = min(n_moves, self.nodes.shape[0])
        self.tuners = <StepTuner*>self.allocate(
            self.nodes.shape[0] * sizeof(StepTuner) // sizeof(double), "steps"
        )
        cdef Py_ssize_t index
        for index in range(self.nodes.shape[0]):
            restart_tuner(&self.tuners[index], 0.5)
        self.factors = self.allocate(chain.prior.n_precisions)
        self.proposal = self.new_point()

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t move, index, iteration = <Py_ssize_t>self.chain.counters.iteration
        cdef double probability
        for move in range(self.n_moves):
            index = (iteration * self.n_moves + move) % self.nodes.shape[0]
            probability = self.rescale(self.nodes[index], self.tuners[index].step)
            if iteration < self.chain.n_warmup:
                tune_step(&self.tuners[index], probability - 0.4,
                          (iteration + 1.0) / self.chain.n_warmup)

    cdef double rescale(self, Py_ssize_t node, double step) noexcept nogil:
        cdef Py_ssize_t i, parent, n_precisions = self.chain.prior.n_precisions
        cdef double* precisions = self.chain.precisions
        cdef double* weight_precision = self.chain.weight_precision
        cdef double factor, ratio = exp(step * normal(&self.chain.rng))
        self.chain.refresh()
        for i in range(n_precisions):
            parent = self.chain.prior.parent[i]
            self.factors[i] = 1 if parent < 0 else self.factors[parent]
            if i == node:
                self.factors[i] = 1 / sqrt(ratio)
            if self.factors[i] != 1 and not SMALLEST <= precisions[i] * ratio <= LARGEST:
                return 0
        for i in range(self.chain.n_weights):
            self.proposal.weights[i] = self.chain.weights[i]
            if self.chain.prior.penalty[i] > 0:
                factor = self.factors[self.chain.prior.group[i]]
                self.proposal.weights[i] *= factor
                weight_precision[i] /= factor * factor  # until the next refresh

        cdef double gain = (self.chain.evaluate(self.chain.likelihood, self.proposal)
                            - self.chain.current.log_likelihood[0])
        cdef double probability = acceptance_probability(
            self.chain.counters.power * gain
            + self.chain.prior.anchor_term(self.proposal.weights, NULL)
            - self.chain.prior.anchor_term(self.chain.weights, NULL)
            + self.chain.prior.log_density(node, precisions[node] * ratio, precisions)
            - self.chain.prior.log_density(node, precisions[node], precisions)
        )
        if uniform(&self.chain.rng) < probability:
            self.chain.move_to(self.proposal)
            for i in range(n_precisions):
                if self.factors[i] != 1:
                    precisions[i] *= ratio
        return probability
