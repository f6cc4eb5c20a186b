"""The Cholesky factor of an arrow plus a prior's precision.

Vectors run corner first, but the local weights are eliminated first. Their part is sparse: nested
factors, and the small blocks of slopes or strata, cause no fill-in.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memcmp, memcpy, memset

from leapnet._core.simd cimport SUM_BYTES, aligned_bytes, primitives

from leapnet._core.likelihood import checked

cdef enum:
    GROUP = 5  # rows of the corner whose sums over the local weights are made together


def filled(places, Py_ssize_t size, double most_work=np.inf):
    """Return where a sparse matrix's factor has entries below the diagonal, and the work to find it.

    `places` has the rows and columns of the matrix's entries. The factor's are `row * size + column`
    in order, or None if they would take more than `most_work` multiplications.
    """
    keys = np.sort(np.ravel_multi_index(places[:, places[0] > places[1]], (size or 1,) * 2))
    cdef const Py_ssize_t[::1] starts = np.searchsorted(keys, np.arange(size + 1) * size)
    cdef const Py_ssize_t[::1] columns = keys % (size or 1)
    cdef Py_ssize_t i, j, entry, count = 0
    cdef Py_ssize_t[::1] parent = np.full(size, -1), seen = np.full(size, -1)
    cdef Py_ssize_t[::1] ends = np.zeros(size + 1, np.intp), found = np.zeros(0, np.intp)
    cdef double work = 0
    for i in range(size):
        if count + i > found.shape[0]:
            found = np.append(found, np.zeros(count + size, np.intp))
        # A row reaches all that lies above its entries in the elimination tree.
        seen[i] = i
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            while seen[j] != i:
                seen[j], found[count] = i, j
                count += 1
                work += 1 + ends[j + 1] - ends[j]
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        ends[i + 1] = count
        if work > most_work:
            return None, work
    return np.sort(np.repeat(np.arange(size) * size, np.diff(ends)) + found[:count]), work


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return aligned_bytes(count * sizeof(double)) // sizeof(double)


cdef inline Py_ssize_t corner_stride(Py_ssize_t d) noexcept nogil:
    """Return an odd number of cache lines, so that a column does not crowd a few cache sets."""
    return padded(d) | padded(1)


cdef class ArrowLayout:
    """The matrix of an `ArrowHint` among the corner and some `local` weights, for all chains.

    `beside` is its (inside, weights) part against the other weights: the start of each row, and the
    entries' columns and values.
    """

    cdef readonly object order, starts, columns, matrix, tie_places, tie_sources, beside
    cdef readonly Py_ssize_t d, n_weights

    def __cinit__(self, hint, local, parameters):
        n_weights = self.n_weights = parameters.n_weights
        d, n_local = len(hint.dense), len(local)
        self.d, self.order = d, np.append(hint.dense, local).astype(np.intp)
        if len(np.intersect1d(self.order, np.arange(n_weights))) != d + n_local:
            raise ValueError("The arrow does not fit the chain's weights.")
        place = np.full(n_weights, -1)
        place[self.order] = np.arange(d + n_local)
        border = checked(hint.border, (d, n_weights), "border")
        weights = np.arange(n_weights)[hint.places]
        places, values = place[weights], checked(hint.values, weights[0].shape, "values")
        is_beside, outside = (places[0] >= d) & (places[1] < 0), np.flatnonzero(place < 0)
        rows, others = np.nonzero(border[:, outside])
        beside = (np.append(rows, places[0, is_beside]),
                  np.append(outside[others], weights[1, is_beside]),
                  np.append(border[rows, outside[others]], values[is_beside]))
        by_row = np.argsort(beside[0], kind="stable")
        starts = np.searchsorted(beside[0][by_row], np.arange(d + n_local + 1))
        self.beside = starts, beside[1][by_row], beside[2][by_row]
        is_within = (places[0] >= places[1]) & (places[1] >= d)
        places, values = places[:, is_within] - d, values[is_within]

        # Each pair of a tie, the later one first, with its place among the ties' matrices.
        pairs, first = [np.zeros((3, 0), np.intp)], 0
        for _, index in parameters.tied:
            size, own = index.shape[1], place[index]
            for a, b in zip(*np.tril_indices(size)):
                ends = np.sort(own[:, [a, b]])[:, ::-1].T
                pairs.append(np.vstack([ends, np.full(len(own), first + a * size + b)]))
            first += size * size
        pairs = np.hstack(pairs)
        high, low, self.tie_sources = np.ascontiguousarray(pairs[:, pairs[1] >= 0])
        if np.any((low < d) != (high < d)):
            raise ValueError("Tied weights must lie in one part of the arrow.")
        is_local = low >= d
        keys = filled(np.hstack([places, [high[is_local] - d, low[is_local] - d]]), n_local)[0]
        self.starts = np.searchsorted(keys, np.arange(n_local + 1) * n_local)
        self.columns = keys % (n_local or 1)
        # The entries below the diagonal, and then the diagonal of the corner and of the rest.
        goal = np.where(places[0] > places[1], np.searchsorted(keys, np.dot([n_local, 1], places)),
                        len(keys) + d + places[0])
        corner, cross = np.zeros((padded(d), corner_stride(d))), np.zeros((d, padded(n_local)))
        corner[:d, :d], cross[:, :n_local] = border[:, self.order[:d]], border[:, self.order[d:]]
        entries = np.bincount(goal, values, len(keys) + d + n_local)
        self.matrix = np.concatenate([corner, cross, entries], axis=None)
        before = corner.size + cross.size
        entry = np.searchsorted(keys, (high - d) * n_local + low - d)
        self.tie_places = np.select(
            [high == low, is_local], [before + len(keys) + low, before + entry],
            low * corner_stride(d) + high
        )


cdef class ArrowFactor:
    def __cinit__(self, ArrowLayout layout not None, Prior prior not None):
        if layout.n_weights != prior.n_weights:
            raise ValueError("The arrow does not fit the chain's weights.")
        self.prior, self.simd = prior, primitives(sizeof(double))
        self.order, self.starts, self.columns = layout.order, layout.starts, layout.columns
        self.matrix = layout.matrix
        self.tie_places, self.tie_sources = layout.tie_places, layout.tie_sources
        cdef Py_ssize_t d = layout.d
        self.d, self.size, self.n_local = d, len(layout.order), len(layout.order) - d
        self.n_free = np.count_nonzero(layout.starts[1:] == 0)
        self.width, self.stride = padded(self.n_local), corner_stride(d)
        sizes = [len(layout.matrix), d, d + 1, self.size, prior.n_excess, prior.n_precisions,
                 prior.n_weights, self.size, d * GROUP * SUM_BYTES // sizeof(double), d * GROUP,
                 self.columns.shape[0] + self.size]
        cdef Py_ssize_t[::1] at = np.cumsum([0, *[padded(n) for n in sizes]])
        self.memory = Buffer(at[11] * sizeof(double))
        self.corner = <double*>self.memory.data
        self.cross = self.corner + padded(d) * self.stride
        self.within = self.cross + d * self.width
        self.inverse_diagonal = self.within + self.columns.shape[0]
        self.pivots, self.head = self.corner + at[1], self.corner + at[2]
        self.work, self.excess = self.corner + at[3], self.corner + at[4]
        self.precisions, self.weight_precision = self.corner + at[5], self.corner + at[6]
        self.shift = self.corner + at[7]
        self.lanes, self.products = self.corner + at[8], self.corner + at[9]
        self.zeros = self.corner + at[10]

    def rescaled(self, changes, precisions, new_precisions, double noise):
        """Return rows of changes in the weights, with the same scores under new precisions."""
        shape = (self.prior.n_precisions,)
        cdef const double[::1] old = checked(precisions, shape, "precisions")
        cdef const double[::1] new = checked(new_precisions, shape, "precisions")
        result = checked(changes, (len(changes), self.prior.n_weights), "changes").copy()
        cdef double[:, ::1] inside = np.ascontiguousarray(result[:, self.order])
        cdef Py_ssize_t row
        self.factorise(&old[0], noise)
        for row in range(inside.shape[0]):
            self.multiply_transposed(&inside[row, 0])
        self.factorise(&new[0], noise)
        for row in range(inside.shape[0]):
            self.solve_transposed(&inside[row, 0])
        result[:, self.order] = inside
        return result

    def solved(self, vectors, precisions, double noise):
        """Return rows times the inverse, within the arrow. The other weights get zeros."""
        cdef const double[::1] own = checked(precisions, (self.prior.n_precisions,), "precisions")
        vectors = checked(vectors, (len(vectors), self.prior.n_weights), "vectors")
        cdef double[:, ::1] inside = np.ascontiguousarray(vectors[:, self.order])
        cdef Py_ssize_t row
        if not self.is_for(&own[0], noise):
            self.factorise(&own[0], noise)
        for row in range(inside.shape[0]):
            self.solve(&inside[row, 0])
            self.solve_transposed(&inside[row, 0])
        result = np.zeros(vectors.shape)
        result[:, self.order] = inside
        return result

    cdef void swap(self, ArrowFactor other) noexcept nogil:
        """Trade contents with a factor of the same layout, which must then live as long."""
        self.corner, other.corner = other.corner, self.corner
        self.cross, other.cross = other.cross, self.cross
        self.within, other.within = other.within, self.within
        self.inverse_diagonal, other.inverse_diagonal = (other.inverse_diagonal,
                                                         self.inverse_diagonal)
        self.pivots, other.pivots = other.pivots, self.pivots
        self.precisions, other.precisions = other.precisions, self.precisions
        self.weight_precision, other.weight_precision = (other.weight_precision,
                                                         self.weight_precision)
        self.shift, other.shift = other.shift, self.shift
        self.noise, other.noise = other.noise, self.noise
        self.log_determinant, other.log_determinant = other.log_determinant, self.log_determinant
        self.constant, other.constant = other.constant, self.constant

    cdef bint is_for(self, const double* precisions, double noise) noexcept nogil:
        cdef size_t n_bytes = self.prior.n_precisions * sizeof(double)
        return noise == self.noise and not memcmp(self.precisions, precisions, n_bytes)

    cdef void factorise(self, const double* precisions, double noise) noexcept nogil:
        """Factorise the matrix times `noise`, plus the prior. A failure leaves NaN."""
        cdef Py_ssize_t i, skipped, first = 0
        cdef double total = 0
        memcpy(self.precisions, precisions, self.prior.n_precisions * sizeof(double))
        self.noise = noise
        self.prior.expand(self.weight_precision, precisions)
        for i in range(padded(self.d)):
            skipped = i - i % padded(1)
            self.scale(self.corner + i * self.stride + skipped, padded(self.d) - skipped)
        self.scale(self.within, self.columns.shape[0] + self.size)
        for i in range(self.size):
            self.inverse_diagonal[i] += self.weight_precision[self.order[i]]
        for i in range(self.prior.n_ties):
            self.prior.tie_excess(i, precisions, self.excess + first)
            first += self.prior.ties[i].size * self.prior.ties[i].size
        for i in range(self.tie_places.shape[0]):
            self.corner[self.tie_places[i]] += self.excess[self.tie_sources[i]]
        self.factorise_local()
        self.factorise_cross()
        self.factorise_corner()
        memcpy(self.work, self.inverse_diagonal, self.size * sizeof(double))
        self.simd.log(self.work, self.size)
        for i in range(self.size):
            total -= self.work[i]
        self.log_determinant = total

    cdef inline void scale(self, double* part, Py_ssize_t count) noexcept nogil:
        """Set part of the factor to that of the matrix, times the noise."""
        cdef const double* source = &self.matrix[0] + (part - self.corner)
        self.simd.add_scaled(part, self.zeros, self.noise, source, count)

    cdef void factorise_local(self) noexcept nogil:
        """Find one row at a time, which `work` holds in full."""
        cdef Py_ssize_t i, j, entry, other
        cdef double* diagonal = self.inverse_diagonal + self.d
        cdef double value, rest
        self.simd.inverse_sqrt(diagonal, self.n_free)
        memset(self.work, 0, self.n_local * sizeof(double))
        for i in range(self.n_free, self.n_local):
            rest = diagonal[i]
            for entry in range(self.starts[i], self.starts[i + 1]):
                j, value = self.columns[entry], self.within[entry]
                for other in range(self.starts[j], self.starts[j + 1]):
                    value -= self.within[other] * self.work[self.columns[other]]
                value *= diagonal[j]
                self.work[j] = self.within[entry] = value
                rest -= value * value
            diagonal[i] = 1 / sqrt(rest)
            for entry in range(self.starts[i], self.starts[i + 1]):
                self.work[self.columns[entry]] = 0

    cdef void factorise_cross(self) noexcept nogil:
        cdef const double* source = &self.matrix[0] + (self.cross - self.corner)
        cdef Py_ssize_t i
        self.simd.add_scaled(self.work, self.zeros, self.noise, self.inverse_diagonal + self.d,
                             self.n_free)
        for i in range(self.n_free, self.n_local):
            self.work[i] = self.noise
        for i in range(self.d if self.n_local else 0):
            self.simd.multiply(self.cross + i * self.width, source + i * self.width, self.work,
                               self.n_local)
            self.solve_nested(self.cross + i * self.width)

    cdef void factorise_corner(self) noexcept nogil:
        cdef Py_ssize_t i, count, start = 0, d = self.d
        cdef double* row
        while start < d and self.n_local:
            count = min(GROUP, d - start)
            self.cross_products(self.cross + start * self.width, count, start)
            for i in range(count):
                row = self.corner + (start + i) * self.stride + start
                self.simd.add_scaled(row, row, -1, self.products + i * (d - start), d - start)
            start += GROUP
        for i in range(d):
            self.corner[i * self.stride + i] += self.inverse_diagonal[i]
        self.simd.cholesky(self.corner, self.pivots, d, self.stride)
        memcpy(self.inverse_diagonal, self.pivots, d * sizeof(double))

    cdef void cross_products(self, const double* rows, Py_ssize_t n_rows,
                             Py_ssize_t first) noexcept nogil:
        """Set `products` to the rows of a tile, times those of `cross` from `first` on."""
        cdef Py_ssize_t count = self.d - first
        cdef const double* cross = self.cross + first * self.width
        memset(self.lanes, 0, count * n_rows * SUM_BYTES)
        if n_rows == 1:  # The same, in the order that is quicker.
            self.simd.outer(self.lanes, cross, rows, count, 1, self.width)
        else:
            self.simd.outer(self.lanes, rows, cross, n_rows, count, self.width)
        self.simd.fold(self.products, self.lanes, count * n_rows)

    cdef inline void set_head(self, const double* values) noexcept nogil:
        memcpy(self.head, values, self.d * sizeof(double))
        memset(self.head + self.d, 0, (padded(self.d + 1) - self.d) * sizeof(double))

    cdef void add_cross_rows(self, double* values, double sign) noexcept nogil:
        """Add to the local values the rows of `cross`, times those in `head`."""
        if self.n_local:
            self.simd.affine(self.work, self.cross, self.head, self.d, 1, self.width)
            self.simd.add_scaled(values + self.d, values + self.d, sign, self.work, self.n_local)

    cdef void solve_nested(self, double* values) noexcept nogil:
        """Finish a solve among the local weights, of which the free ones are done."""
        cdef const double* inverse = self.inverse_diagonal + self.d
        cdef Py_ssize_t i, entry
        cdef double value
        for i in range(self.n_free, self.n_local):
            value = values[i]
            for entry in range(self.starts[i], self.starts[i + 1]):
                value -= self.within[entry] * values[self.columns[entry]]
            values[i] = value * inverse[i]

    cdef void solve(self, double* values) noexcept nogil:
        """Multiply by the factor's inverse."""
        cdef Py_ssize_t d = self.d, n_local = self.n_local
        if n_local:
            self.simd.multiply(values + d, values + d, self.inverse_diagonal + d, self.n_free)
            self.solve_nested(values + d)
            memcpy(self.work, values + d, n_local * sizeof(double))
            memset(self.work + n_local, 0, (self.width - n_local) * sizeof(double))
            self.cross_products(self.work, 1, 0)
            self.simd.add_scaled(values, values, -1, self.products, d)
        self.set_head(values)
        self.simd.solve_lower(self.head, self.corner, self.pivots, d, self.stride)
        memcpy(values, self.head, d * sizeof(double))

    cdef void solve_transposed(self, double* values) noexcept nogil:
        cdef Py_ssize_t i, entry, d = self.d, n_local = self.n_local
        cdef double* local = values + d
        cdef double value
        self.set_head(values)
        self.simd.solve_upper(self.head, self.corner, self.pivots, d, self.stride)
        memcpy(values, self.head, d * sizeof(double))
        self.add_cross_rows(values, -1)
        for i in range(n_local - 1, self.n_free - 1, -1):
            value = local[i] = local[i] * self.inverse_diagonal[d + i]
            for entry in range(self.starts[i], self.starts[i + 1]):
                local[self.columns[entry]] -= self.within[entry] * value
        self.simd.multiply(local, local, self.inverse_diagonal + d, self.n_free)

    cdef void multiply_transposed(self, double* values) noexcept nogil:
        cdef Py_ssize_t i, entry, d = self.d, n_local = self.n_local
        cdef double* local = values + d
        for i in range(self.n_free):
            local[i] /= self.inverse_diagonal[d + i]
        for i in range(self.n_free, n_local):
            for entry in range(self.starts[i], self.starts[i + 1]):
                local[self.columns[entry]] += self.within[entry] * local[i]
            local[i] /= self.inverse_diagonal[d + i]
        self.set_head(values)
        self.add_cross_rows(values, 1)
        self.simd.multiply_upper(self.head, self.corner, d, self.stride)
        memcpy(values, self.head, d * sizeof(double))
