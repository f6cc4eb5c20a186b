"""The posterior density of a linear multitask model's shared parameters, for the samplers.

A task's coefficients are the population's plus A z on the first columns, with z ~ N(0, I)
integrated out. A sampler needs tens of thousands of passes over tasks that are only a few numbers
each. So, unlike `task_kernel`, which takes any design task by task, this works on tiles of tasks,
with a vector across them, and pools the rows that no task's own weights can touch.
"""

import numpy as np

from libc.math cimport cosh, exp, log, log1p, sinh, sqrt
from libc.string cimport memset

from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport primitives

from leapnet._core.likelihood import checked

cdef enum:
    LANES = 16  # tasks in a tile
    PIVOTS_PER_LOG = 8  # so many can be multiplied without overflow

# The priors, on a target of unit size: a half Student-t for the noise sd and for the length of each
# group of loadings. Below a share of the noise sd a group's prior turns flat, which spares the
# chains a funnel in which the data could see nothing.
cdef double FREEDOM = 3.0, SCALE = 2.5, FLAT_SHARE = 0.2, MEAN_SD = 10.0

cdef struct Lanes:
    double at[LANES]

cdef struct Work:
    double* triangle  # (n_random, n_latent), like the next two
    double* loadings
    double* by_loadings
    double* line  # minus the population's coefficients and then 1, over the noise sd
    double* by_line
    double sd
    Lanes* wide_loadings  # over the noise sd, and copied to every lane
    Lanes* wide_line
    Lanes* loading_sums
    Lanes* line_sums
    Lanes* mapped  # U = R A / sd
    Lanes* solved  # U M^-1, where M = I + U'U = L D L'
    Lanes* lower  # L
    Lanes* scaled  # one row of L D
    Lanes* pivot  # 1 / D
    Lanes* residual
    Lanes* z
    Lanes* cost


cdef inline void add_dot(
    Lanes* out, const Lanes* start, double sign, const Lanes* left, Py_ssize_t left_step,
    const Lanes* right, Py_ssize_t right_step, Py_ssize_t n,
) noexcept nogil:
    """In each lane, out = start + sign * left . right; no `start` means zero."""
    cdef Py_ssize_t k, t
    cdef Lanes total
    for t in range(LANES):
        total.at[t] = 0.0 if start == NULL else start.at[t]
    for k in range(n):
        for t in range(LANES):
            total.at[t] += sign * left[k * left_step].at[t] * right[k * right_step].at[t]
    for t in range(LANES):
        out.at[t] = total.at[t]


cdef inline void spread(Lanes* out, double value) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(LANES):
        out.at[t] = value


cdef inline void invert(Lanes* out, const Lanes* values) noexcept nogil:
    cdef Py_ssize_t t
    cdef Lanes inverse
    for t in range(LANES):
        inverse.at[t] = 1.0 / values.at[t]
    out[0] = inverse


cdef inline double fold(const Lanes* values) noexcept nogil:
    cdef Py_ssize_t t
    cdef double total = 0.0
    for t in range(LANES):
        total += values.at[t]
    return total


cdef inline double half_t(double square, double* by_square) noexcept nogil:
    by_square[0] = -0.5 * (FREEDOM + 1) / (FREEDOM * SCALE * SCALE + square)
    return -0.5 * (FREEDOM + 1) * log1p(square / (FREEDOM * SCALE * SCALE))


cdef object as_tiles(values):
    """Put the first axis last, in runs of LANES."""
    padded = np.zeros(((len(values) + LANES - 1) // LANES * LANES, values[0].size))
    padded[:len(values)] = values.reshape(len(values), -1)
    return padded.reshape(-1, <int>LANES, padded.shape[1]).transpose(0, 2, 1).copy()


cdef class SharedDensity(Likelihood):
    """The log-likelihood plus the log prior, at [coefficients, triangle, log noise sd].

    A is `axes` times a triangle, since turning z changes nothing. The triangle's entry e is at
    ``places[e]``. For its coordinate u it is ``width`` times u if ``powers[e]`` is negative, times
    sinh(u) if that is 0, and otherwise times exp(u); that power of it counts the turns left out.

    Parameters
    ----------
    blocks : array of shape (tasks, random columns, columns + 1)
        The first rows of each task's triangle, target last.
    multiplicity : array of shape (tasks,)
    rest : array of shape (rows, columns + 1)
        Rows that are zero in the random columns.
    count : float
        The number of observations.
    axes : array of shape (random columns, random columns)
    places, powers : arrays of shape (entries,)
    width, noise_floor : float
    n_latent : int
    intercept : bool
        Whether the first row of A has a prior of its own.
    """

    cdef const double[:, :, ::1] tiles, multiplicity
    cdef const double[:, ::1] rest, axes
    cdef const Py_ssize_t[::1] places, powers
    cdef Py_ssize_t n_tasks, n_random, n_columns, n_latent
    cdef double count, width, noise_floor
    cdef bint intercept

    def __cinit__(
        self, blocks, multiplicity, rest, double count, axes, places, powers, double width,
        double noise_floor, Py_ssize_t n_latent, bint intercept,
    ):
        blocks = np.asarray(blocks, dtype=np.float64)
        self.n_tasks, self.n_random, n_values = blocks.shape
        if self.n_tasks < 1 or not 0 < n_latent <= self.n_random < n_values:
            raise ValueError("There must be a task, and from 1 latent to one per random column.")
        self.tiles = as_tiles(blocks)
        self.multiplicity = as_tiles(checked(multiplicity, (self.n_tasks,), "multiplicity"))
        self.rest = checked(rest, (len(rest), n_values), "rest")
        self.axes = checked(axes, (self.n_random, self.n_random), "axes")
        places = checked(places, (len(places),), "places", np.intp).copy()
        if np.any((places < 0) | (places >= self.n_random * n_latent)):
            raise ValueError("places must lie in the triangle.")
        self.places, self.powers = places, checked(powers, places.shape, "powers", np.intp)
        self.n_columns, self.n_latent, self.intercept = n_values - 1, n_latent, intercept
        self.count, self.width, self.noise_floor = count, width, noise_floor
        self.n_weights = n_values + len(places)
        self.cost = self.n_tasks * self.n_random * (2 * n_values + 4 * n_latent**2 + 20)

    def unpack(self, points):
        """Return A and the noise sd at each of some points."""
        cdef const double[:, ::1] at = checked(points, (len(points), self.n_weights), "points")
        loadings, sds = np.empty((len(at), self.n_random * self.n_latent)), np.empty(len(at))
        cdef double[:, ::1] out = loadings
        cdef double[::1] sd = sds, memory = np.empty(self.scratch_bytes(1) // 8)
        cdef Work w = self.work(&memory[0])
        cdef Py_ssize_t draw, i
        with nogil:
            for draw in range(at.shape[0]):
                self.place(&at[draw, 0], &w)
                sd[draw] = w.sd
                for i in range(out.shape[1]):
                    out[draw, i] = w.loadings[i]
        return loadings.reshape(-1, self.n_random, self.n_latent), sds

    def conditionals(self, points, scores):
        """Return the tasks' A z at standard scores of z's posterior, and their blocks' densities.

        ``scores`` is (points, tasks, m, latents), and A z is (points, tasks, random columns, m).
        The log densities leave out the term in the number of observations.
        """
        cdef const double[:, ::1] at = checked(points, (len(points), self.n_weights), "points")
        cdef const double[:, :, :, :] normal = scores
        cdef Py_ssize_t K = self.n_latent, draw, tile, first, n, m, i, k, t
        if scores.shape[:2] + scores.shape[3:] != (len(at), self.n_tasks, K):
            raise ValueError(f"scores must have shape ({len(at)}, {self.n_tasks}, m, {K}).")
        deviations = np.empty((len(at), self.n_tasks, self.n_random, normal.shape[2]))
        densities = np.empty((len(at), self.n_tasks))
        cdef double[:, :, :, ::1] out = deviations
        cdef double[:, ::1] density = densities
        cdef double[::1] memory = np.empty(self.scratch_bytes(1) // 8)
        cdef Work w = self.work(&memory[0])
        cdef Lanes value
        cdef Lanes* z = w.scaled
        with nogil:
            for draw in range(at.shape[0]):
                self.place(&at[draw, 0], &w)
                for tile in range(self.tiles.shape[0]):
                    first = tile * LANES
                    n = min(LANES, self.n_tasks - first)
                    self.condition(tile, &w)
                    for t in range(n):
                        density[draw, first + t] = -0.5 * w.cost.at[t]
                    for k in range(K):
                        for t in range(n):
                            w.pivot[k].at[t] = sqrt(w.pivot[k].at[t])
                    for m in range(normal.shape[2]):
                        for k in range(K - 1, -1, -1):
                            for t in range(n):
                                z[k].at[t] = w.pivot[k].at[t] * normal[draw, first + t, m, k]
                            add_dot(z + k, z + k, -1, w.lower + (k + 1) * K + k, K, z + k + 1, 1,
                                    K - k - 1)
                        for i in range(self.n_random):
                            add_dot(&value, NULL, 1, w.wide_loadings + i * K, 1, w.z, 1, K)
                            add_dot(&value, &value, 1, w.wide_loadings + i * K, 1, z, 1, K)
                            for t in range(n):
                                out[draw, first + t, i, m] = w.sd * value.at[t]
        return deviations, densities

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        cdef Py_ssize_t size = self.n_random * self.n_latent, n_values = self.n_columns + 1
        return (
            sizeof(Lanes) * (5 * size + 2 * n_values + 3 * self.n_latent + self.n_random + 1)
            + sizeof(double) * (3 * size + 2 * n_values)
        )

    cdef Work work(self, void* memory) noexcept nogil:
        cdef Py_ssize_t size = self.n_random * self.n_latent, n_values = self.n_columns + 1
        cdef Work w
        w.loading_sums = <Lanes*>memory
        w.line_sums = w.loading_sums + size
        w.wide_loadings = w.line_sums + n_values
        w.wide_line = w.wide_loadings + size
        w.mapped = w.wide_line + n_values
        w.solved = w.mapped + size
        w.lower = w.solved + size
        w.scaled = w.lower + size
        w.pivot = w.scaled + self.n_latent
        w.z = w.pivot + self.n_latent
        w.residual = w.z + self.n_latent
        w.cost = w.residual + self.n_random
        w.triangle = <double*>(w.cost + 1)
        w.loadings = w.triangle + size
        w.by_loadings = w.loadings + size
        w.line = w.by_loadings + size
        w.by_line = w.line + n_values
        return w

    cdef void place(self, const double* point, Work* w) noexcept nogil:
        """Work out the parameters at a point."""
        cdef Py_ssize_t K = self.n_latent, e, i, j, k
        cdef double value
        w.sd = sqrt(self.noise_floor + exp(2 * point[self.n_weights - 1]))
        memset(w.triangle, 0, self.n_random * K * sizeof(double))
        for e in range(self.places.shape[0]):
            value = point[self.n_columns + e]
            if self.powers[e] >= 0:
                value = exp(value) if self.powers[e] else sinh(value)
            w.triangle[self.places[e]] = self.width * value
        for i in range(self.n_random):
            for k in range(K):
                value = 0.0
                for j in range(self.n_random):
                    value += self.axes[i, j] * w.triangle[j * K + k]
                w.loadings[i * K + k] = value
                spread(w.wide_loadings + i * K + k, value / w.sd)
        for j in range(self.n_columns + 1):
            w.line[j] = (-point[j] if j < self.n_columns else 1.0) / w.sd
            spread(w.wide_line + j, w.line[j])

    cdef void condition(self, Py_ssize_t tile, Work* w) noexcept nogil:
        """Find the posterior of a tile's z, its residuals, and log|M| + e'e + z'z."""
        cdef Py_ssize_t r = self.n_random, K = self.n_latent, stride = self.n_columns + 1
        cdef Py_ssize_t a, j, k, t
        cdef const Lanes* rows = <const Lanes*>&self.tiles[tile, 0, 0]
        cdef Lanes product, value
        cdef Lanes* line
        for a in range(r):
            add_dot(w.residual + a, NULL, 1, rows + a * stride + a, 1, w.wide_line + a, 1,
                    stride - a)
            for k in range(K):
                add_dot(w.mapped + a * K + k, NULL, 1, rows + a * stride + a, 1,
                        w.wide_loadings + a * K + k, K, r - a)

        spread(w.cost, 0.0)
        spread(&product, 1.0)
        for k in range(K):
            for j in range(k + 1):
                add_dot(&value, NULL, 1, w.mapped + k, K, w.mapped + j, K, r)
                add_dot(&value, &value, -1, w.scaled, 1, w.lower + j * K, 1, j)
                w.scaled[j] = value
                if j < k:
                    add_dot(w.lower + k * K + j, NULL, 1, &value, 0, w.pivot + j, 0, 1)
            for t in range(LANES):
                # Only rounding makes it negative.
                value.at[t] = 1.0 + (0.0 if value.at[t] < 0.0 else value.at[t])
            add_dot(&product, NULL, 1, &product, 0, &value, 0, 1)
            invert(w.pivot + k, &value)
            if k == K - 1 or k % PIVOTS_PER_LOG == PIVOTS_PER_LOG - 1:
                primitives(sizeof(double)).log(product.at, LANES)
                for t in range(LANES):
                    w.cost.at[t] += product.at[t]
                spread(&product, 1.0)

        for a in range(r):
            line = w.solved + a * K
            for k in range(K):
                add_dot(line + k, w.mapped + a * K + k, -1, w.lower + k * K, 1, line, 1, k)
            for k in range(K - 1, -1, -1):
                add_dot(&value, NULL, 1, line + k, 0, w.pivot + k, 0, 1)
                add_dot(line + k, &value, -1, w.lower + (k + 1) * K + k, K, line + k + 1, 1,
                        K - k - 1)
        for k in range(K):
            add_dot(w.z + k, NULL, 1, w.solved + k, K, w.residual, 1, r)
        for a in range(r):
            add_dot(w.residual + a, w.residual + a, -1, w.mapped + a * K, 1, w.z, 1, K)
        add_dot(w.cost, w.cost, 1, w.z, 1, w.z, 1, K + r)  # the residuals follow z

    cdef double add_tile(self, Py_ssize_t tile, Work* w) noexcept nogil:
        """Add to minus the gradients by the scaled loadings and line; return the log-likelihood."""
        cdef Py_ssize_t r = self.n_random, K = self.n_latent, stride = self.n_columns + 1, a, j, k
        cdef const Lanes* rows = <const Lanes*>&self.tiles[tile, 0, 0]
        cdef const Lanes* count = <const Lanes*>&self.multiplicity[tile, 0, 0]
        cdef Lanes value
        self.condition(tile, w)
        for a in range(r):
            for k in range(K):
                add_dot(&value, w.solved + a * K + k, -1, w.residual + a, 0, w.z + k, 0, 1)
                add_dot(w.solved + a * K + k, NULL, 1, &value, 0, count, 0, 1)
            add_dot(w.residual + a, NULL, 1, w.residual + a, 0, count, 0, 1)
        for j in range(r):
            for k in range(K):
                add_dot(w.loading_sums + j * K + k, w.loading_sums + j * K + k, 1, rows + j, stride,
                        w.solved + k, K, j + 1)
        for j in range(stride):
            add_dot(w.line_sums + j, w.line_sums + j, 1, rows + j, stride, w.residual, 1,
                    min(j + 1, r))
        add_dot(&value, NULL, 1, w.cost, 0, count, 0, 1)
        return -0.5 * fold(&value)

    cdef double add_group_prior(
        self, Work* w, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t size, double* by_log_sd
    ) noexcept nogil:
        """Give some loadings, `size` of them free, a half-t length and a uniform direction."""
        cdef Py_ssize_t i
        cdef double by_square, square = 0.0, flat = (FLAT_SHARE * w.sd) ** 2 / size
        for i in range(first, stop):
            square += w.loadings[i] * w.loadings[i]
        cdef double value = half_t(square, &by_square) - 0.5 * (size - 1) * log(square + flat)
        cdef double pull = (size - 1) / (square + flat)
        by_log_sd[0] -= pull * flat
        for i in range(first, stop):
            w.by_loadings[i] += (2 * by_square - pull) * w.loadings[i]
        return value

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef Py_ssize_t r = self.n_random, K = self.n_latent, q = self.n_columns, e, i, j
        cdef const double* point = at.weights
        cdef Work w = self.work(at.scratch)
        self.place(point, &w)
        memset(w.loading_sums, 0, (r * K + q + 1) * sizeof(Lanes))
        cdef double part, value = -self.count * log(w.sd), by_log_sd = -self.count
        for i in range(self.tiles.shape[0]):
            value += self.add_tile(i, &w)
        for j in range(q + 1):
            w.by_line[j] = -fold(w.line_sums + j)
        for i in range(self.rest.shape[0]):
            part = 0.0
            for j in range(r, q + 1):
                part += self.rest[i, j] * w.line[j]
            value -= 0.5 * part * part
            for j in range(r, q + 1):
                w.by_line[j] -= self.rest[i, j] * part

        # The line and the loadings were divided by the noise sd, which gives its gradient.
        for j in range(q + 1):
            by_log_sd -= w.line[j] * w.by_line[j]
        for i in range(r * K):
            w.by_loadings[i] = -fold(w.loading_sums + i) / w.sd
            by_log_sd -= w.loadings[i] * w.by_loadings[i]
        for j in range(q):
            value -= 0.5 * (point[j] / MEAN_SD) ** 2
            at.gradient[j] = -w.by_line[j] / w.sd - point[j] / (MEAN_SD * MEAN_SD)
        cdef Py_ssize_t first = self.intercept
        if first:
            value += self.add_group_prior(&w, 0, K, K, &by_log_sd)
        if K > first:
            value += self.add_group_prior(&w, first * K, r * K, (r - first) * (K - first),
                                          &by_log_sd)

        cdef double u = point[self.n_weights - 1], own = exp(2 * u)
        value += half_t(own, &part) + u
        at.gradient[self.n_weights - 1] = by_log_sd * own / (w.sd * w.sd) + 2 * own * part + 1
        for e in range(self.places.shape[0]):
            u, part, j = point[q + e], 0.0, self.places[e]
            for i in range(r):
                part += self.axes[i, j // K] * w.by_loadings[i * K + j % K]
            if self.powers[e] > 0:
                value += (self.powers[e] + 1) * u
                part = part * w.triangle[j] + self.powers[e] + 1
            elif self.powers[e] == 0:
                value += log(cosh(u))
                part = part * self.width * cosh(u) + sinh(u) / cosh(u)
            else:
                part *= self.width
            at.gradient[q + e] = part
        return value
