"""The split updates for a Gaussian that no one basis makes diagonal at all precisions.

Its precision matrix is an arrow: a dense corner, small blocks that meet only the corner, and a
diagonal for the weights left over. The weights are the Gaussian's mean plus the inverse transpose
of its Cholesky factor times standard scores, so a new set of precisions costs one factorisation.

Precisions are proposed by a walk on a product of marginals, one for each. The remainder is the
whole log posterior less the Gaussian and that product, so neither approximation can bias the chain.
"""

import numpy as np

from libc.math cimport NAN, log, sqrt
from libc.string cimport memcmp, memcpy, memset

from leapnet._core.cholesky cimport cholesky
from leapnet._core.likelihood cimport Likelihood
from leapnet._core.simd cimport Primitives
from leapnet._mcmc.chain cimport Chain, Point
from leapnet._mcmc.random cimport normal
from leapnet._mcmc.split cimport Split

from leapnet._core.likelihood import checked

cdef enum:
    PANEL = 32  # columns of a tile
    GROUP = 4  # columns of the factor that are summed together; it divides PANEL


# The Gaussian at one set of precisions. Vectors over the weights run corner, blocks, rest.
cdef struct Factor:
    double* precisions
    double* weight_precision  # in the chain's order
    double* corner  # (d, d): a row for each column of the lower triangle
    double* inverse_diagonal  # of the corner
    double* cross  # (d, n_local): the factor's part between the corner and the blocks
    double* blocks  # (n_local, b) lower triangular in each block
    double* root  # of the diagonal
    double* shift  # the factor's inverse times the slope
    double constant  # the remainder's terms in the precisions alone


cdef class ArrowSplit(Split):
    """`hint` is an `ArrowHint`."""

    cdef Py_ssize_t d, b, n_local, n_rest
    cdef const Py_ssize_t[::1] order
    cdef const double[::1] corner, cross, blocks, diagonal, linear
    cdef const double[::1] is_moving
    cdef Factor[2] factors  # the present one, and the one before
    cdef double* held_scores
    cdef double* work
    cdef double* panels
    cdef double* multipliers

    def __init__(self, Chain chain, hint, Py_ssize_t n_steps, double angle, bint fused,
                 Likelihood guide not None):
        super().__init__(chain, hint.walk_curvature, hint.walk_slope, n_steps, angle, fused, None,
                         guide, held=hint.held_precisions)
        cdef Py_ssize_t k, size = chain.n_weights
        arrow = hint.arrow
        n_blocks, self.b = arrow.local.shape
        self.d, self.n_local = len(arrow.dense), n_blocks * self.b
        inside = np.append(arrow.dense, arrow.local).astype(np.intp)
        order = np.append(inside, np.setdiff1d(np.arange(size), inside))
        if not np.array_equal(np.sort(order), np.arange(size)):
            raise ValueError("The arrow does not fit the chain's weights.")
        self.order, self.n_rest = order, size - len(inside)
        self.corner = checked(arrow.corner, (self.d, self.d), "corner").ravel()
        self.blocks = checked(arrow.blocks, (n_blocks, self.b, self.b), "blocks").ravel()
        cross = checked(arrow.cross, (n_blocks, self.b, self.d), "cross")
        self.cross = cross.reshape(self.n_local, self.d).T.flatten()
        self.diagonal = checked(hint.diagonal, (size,), "diagonal")[order[len(inside):]]
        self.linear = checked(hint.slope, (size,), "slope")[order]
        is_held = np.isin(np.asarray(chain.prior.group), hint.held_precisions)
        self.is_moving = 1.0 - (is_held & ~np.isin(np.arange(size), arrow.dense))[order]
        for k in range(2):
            self.factors[k] = Factor(
                self.allocate(chain.prior.n_precisions), self.allocate(size),
                self.allocate(self.d * self.d), self.allocate(self.d),
                self.allocate(self.d * self.n_local),
                self.allocate(self.n_local * self.b), self.allocate(self.n_rest),
                self.allocate(size), 0,
            )
        self.held_scores, self.work = self.allocate(size), self.allocate(size)
        self.panels = self.allocate((self.d + PANEL) * (self.d + GROUP))
        self.multipliers = self.allocate((self.d + 1) * GROUP)

    cdef void set_gaussian(self, const double* precisions) noexcept nogil:
        cdef size_t n_bytes = self.chain.prior.n_precisions * sizeof(double)
        if memcmp(self.factors[0].precisions, precisions, n_bytes):
            self.factors[0], self.factors[1] = self.factors[1], self.factors[0]
        if memcmp(self.factors[0].precisions, precisions, n_bytes):
            memcpy(self.factors[0].precisions, precisions, n_bytes)
            self.factorise(&self.factors[0])

    cdef void factorise(self, Factor* factor) noexcept nogil:
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t i, node, d = self.d, b = self.b, n_local = self.n_local
        cdef Py_ssize_t size = self.chain.n_weights
        cdef const double* prior = factor.weight_precision
        cdef double precision
        self.chain.prior.expand(factor.weight_precision, factor.precisions)
        for i in range(self.n_rest):
            factor.root[i] = sqrt(self.diagonal[i] + prior[self.order[d + n_local + i]])
            self.work[d + n_local + i] = factor.root[i]
        if n_local:
            memcpy(factor.blocks, &self.blocks[0], n_local * b * sizeof(double))
            memcpy(factor.cross, &self.cross[0], d * n_local * sizeof(double))
        for i in range(n_local):
            factor.blocks[i * b + i % b] += prior[self.order[d + i]]
        for i in range(n_local // b):
            if b == 1:
                factor.blocks[i] = sqrt(factor.blocks[i])
            elif not cholesky(factor.blocks + i * b * b, b) > -1e300:
                factor.blocks[i * b * b] = NAN
        for i in range(n_local):
            self.work[d + i] = factor.blocks[i * b + i % b]
        for i in range(d):
            solve_blocks(factor.blocks, factor.cross + i * n_local, n_local, b)
        self.factorise_corner(factor)

        simd.log(self.work, size)
        factor.constant = 0
        for i in range(size):
            factor.constant -= self.work[i]
        for i in range(self.nodes.shape[0]):
            node = self.nodes[i]
            precision = factor.precisions[node]
            factor.constant += (
                (self.chain.prior.shape[node] + 0.5 * self.chain.prior.rank[node]) * log(precision)
                - self.chain.prior.rate(node, factor.precisions) * precision
                - self.log_marginal(i, precision)
            )
        memcpy(factor.shift, &self.linear[0], size * sizeof(double))
        self.solve(factor, factor.shift)

    cdef void factorise_corner(self, Factor* factor) noexcept nogil:
        """Take a few columns at a time, whose sums over the finished ones `affine` makes at once.

        `panels` has the finished columns as rows of tiles, and the sums go straight after them.
        """
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t j, k, first, start = 0, d = self.d
        cdef const double* beside
        while start < d:
            first = start - start % PANEL
            beside = self.panel(first) + start % PANEL
            for k in range(start):
                memcpy(self.multipliers + k * GROUP, beside + k * PANEL, GROUP * sizeof(double))
            memset(self.multipliers + start * GROUP, 0, GROUP * sizeof(double))  # the biases
            while first < d:
                simd.affine(self.panel(first) + start * PANEL, self.panel(first), self.multipliers,
                            start, GROUP, PANEL)
                first += PANEL
            for j in range(start, min(start + GROUP, d)):
                self.finish_column(factor, j, start)
            start += GROUP

    cdef void finish_column(self, Factor* factor, Py_ssize_t j, Py_ssize_t start) noexcept nogil:
        """Complete a column whose panels hold its sums over the columns before `start`."""
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t i, k, low, count, d = self.d, n_local = self.n_local
        cdef Py_ssize_t first = j - j % PANEL
        cdef double* column = factor.corner + j * d
        cdef double* tile
        while first < d:
            low = max(first, j)
            tile = self.panel(first) + j * PANEL + low - first
            simd.add_scaled(column + low, &self.corner[j * d + low], -1, tile,
                            min(first + PANEL, d) - low)
            first += PANEL
        for k in range(start, j):
            simd.add_scaled(column + j, column + j, -factor.corner[k * d + j],
                            factor.corner + k * d + j, d - j)
        if n_local:
            for i in range(j, d):
                column[i] -= simd.dot(factor.cross + i * n_local, factor.cross + j * n_local,
                                      n_local)
        self.work[j] = sqrt(column[j] + factor.weight_precision[self.order[j]])
        cdef double scale = 1 / self.work[j]
        for i in range(j + 1, d):
            column[i] *= scale
        column[j], factor.inverse_diagonal[j] = self.work[j], scale
        # What else a panel holds, even a failure's NaN, stays in lanes that are never read.
        first = j - j % PANEL
        while first < d:
            low = max(first, j)
            count = min(first + PANEL, d) - low
            memcpy(self.panel(first) + j * PANEL + low - first, column + low,
                   count * sizeof(double))
            first += PANEL

    cdef inline double* panel(self, Py_ssize_t first) noexcept nogil:
        """Return the tile of the factor's rows from `first` on."""
        return self.panels + first * (self.d + GROUP)

    cdef void solve(self, const Factor* factor, double* values) noexcept nogil:
        """Multiply by the factor's inverse. It eliminates the blocks first."""
        cdef const Primitives* simd = self.chain.simd
        cdef Py_ssize_t i, d = self.d, n_local = self.n_local
        solve_blocks(factor.blocks, values + d, n_local, self.b)
        for i in range(d):
            if n_local:
                values[i] -= simd.dot(factor.cross + i * n_local, values + d, n_local)
            values[i] *= factor.inverse_diagonal[i]
            simd.add_scaled(values + i + 1, values + i + 1, -values[i],
                            factor.corner + i * d + i + 1, d - i - 1)
        for i in range(self.n_rest):
            values[d + n_local + i] /= factor.root[i]

    cdef void standardise(self, const double* weights) noexcept nogil:
        cdef const Primitives* simd = self.chain.simd
        cdef const Factor* factor = &self.factors[0]
        cdef Py_ssize_t i, j, first, d = self.d, b = self.b, n_local = self.n_local
        cdef double* scores = self.work
        cdef double* ordered = self.position
        for i in range(self.chain.n_weights):
            scores[i] = -factor.shift[i]
        for i in range(d - 1, -1, -1):
            ordered[i] = weights[self.order[i]]
            scores[i] += simd.dot(factor.corner + i * d + i, ordered + i, d - i)
            if n_local:
                simd.add_scaled(scores + d, scores + d, ordered[i], factor.cross + i * n_local,
                                n_local)
        for i in range(n_local):
            first = i - i % b
            for j in range(first, i + 1):
                scores[d + j] += factor.blocks[i * b + j - first] * weights[self.order[d + i]]
        for i in range(self.n_rest):
            scores[d + n_local + i] += factor.root[i] * weights[self.order[d + n_local + i]]
        for i in range(self.chain.n_weights):
            self.position[i] = scores[i] * self.is_moving[i]
            self.held_scores[i] = scores[i] - self.position[i]

    cdef void evaluate_position(self, Likelihood likelihood) noexcept nogil:
        cdef const Primitives* simd = self.chain.simd
        cdef const Factor* factor = &self.factors[0]
        cdef Py_ssize_t i, j, first, d = self.d, b = self.b, n_local = self.n_local
        cdef double* values = self.work
        for i in range(self.chain.n_weights):
            values[i] = self.position[i] + self.held_scores[i] + factor.shift[i]
        for i in range(d - 1, -1, -1):
            values[i] -= simd.dot(factor.corner + i * d + i + 1, values + i + 1, d - i - 1)
            values[i] *= factor.inverse_diagonal[i]
            if n_local:
                simd.add_scaled(values + d, values + d, -values[i], factor.cross + i * n_local,
                                n_local)
        for i in range(n_local - 1, -1, -1):
            first = i - i % b
            values[d + i] /= factor.blocks[i * b + i - first]
            for j in range(first, i):
                values[d + j] -= factor.blocks[i * b + j - first] * values[d + i]
        for i in range(self.n_rest):
            values[d + n_local + i] /= factor.root[i]
        for i in range(self.chain.n_weights):
            self.proposal.weights[self.order[i]] = values[i]
        self.chain.evaluate(likelihood, self.proposal)

    cdef double remainder(self, Point point) noexcept nogil:
        cdef const Primitives* simd = self.chain.simd
        cdef const Factor* factor = &self.factors[0]
        cdef Py_ssize_t i, size = self.chain.n_weights
        cdef double power = self.chain.counters.power
        cdef double* gradient = self.work
        simd.multiply(gradient, factor.weight_precision, point.weights, size)
        cdef double value = power * point.log_likelihood[0] + factor.constant + 0.5 * (
            simd.dot(self.position, self.position, size) - simd.dot(gradient, point.weights, size)
        )
        for i in range(size):
            gradient[i] = power * point.gradient[i] - gradient[i]
        value += self.chain.prior.anchor_term(point.weights, gradient)
        for i in range(size):
            self.force[i] = gradient[self.order[i]]
        self.solve(factor, self.force)
        for i in range(size):
            self.force[i] = (self.force[i] + self.position[i]) * self.is_moving[i]
        return value

    cdef void draw_momentum(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.chain.n_weights):
            self.first_momentum[i] = normal(&self.chain.rng) if self.is_moving[i] else 0


cdef inline void solve_blocks(const double* blocks, double* values, Py_ssize_t size,
                              Py_ssize_t b) noexcept nogil:
    """Multiply by the inverses of lower triangular blocks of side `b`."""
    cdef Py_ssize_t _, i, j
    if b == 1:
        for i in range(size):
            values[i] /= blocks[i]
        return
    for _ in range(size // b):
        for i in range(b):
            for j in range(i):
                values[i] -= blocks[i * b + j] * values[j]
            values[i] /= blocks[i * b + i]
        blocks += b * b
        values += b
