"""Summaries of one quantity's draws, which compiled loops take while those are in the cache."""

import numpy as np

from libc.math cimport INFINITY, exp, log
from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Primitives, primitives

cdef enum:
    RUN = 256  # values added at a time
    BINS = 1024  # of the histogram that finds a quantile
    PROBES = 32  # values that set its range
    MOST_QUANTILES = 2

cdef double[RUN] ONES
ONES[:] = np.ones(RUN).tolist()


cdef class Reduction:
    """Keeps every draw. Subclasses summarise them, and may overwrite them and as much scratch."""

    def __call__(self, values):
        """Map (..., draws) to (..., statistics)."""
        *shape, n_draws = values.shape
        cdef double[:, ::1] rows = np.array(values, float, order="C").reshape(-1, n_draws)
        cdef Py_ssize_t row, n = n_draws
        cdef double[:, ::1] result = np.empty((rows.shape[0], self.width(n)))
        cdef double[::1] scratch = np.empty(n)
        for row in range(rows.shape[0]):
            self.take(primitives(sizeof(double)), &rows[row, 0], n, &result[row, 0], &scratch[0])
        return np.reshape(result, (*shape, self.width(n)))

    cpdef Py_ssize_t width(self, Py_ssize_t n_draws):
        """Return the number of statistics."""
        return n_draws

    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil:
        memcpy(out, values, n * sizeof(double))

    cdef void take_exp(self, const Primitives* simd, double* logs, Py_ssize_t n, double* out,
                       void* scratch) noexcept nogil:
        """Summarise the exponentials."""
        simd.exp(logs, n)
        self.take(simd, logs, n, out, scratch)


cdef class Mean(Reduction):
    """The mean."""

    cpdef Py_ssize_t width(self, Py_ssize_t n_draws):
        return 1

    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil:
        out[0] = mean(simd, values, n)


cdef class LogMeanExp(Reduction):
    """The log of the mean of the exponentials, which need not be representable."""

    cpdef Py_ssize_t width(self, Py_ssize_t n_draws):
        return 1

    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil:
        cdef double top = extremes(values, n)[1]
        cdef Py_ssize_t d
        out[0] = top
        if top > -INFINITY:
            for d in range(n):
                values[d] -= top
            simd.exp(values, n)
            out[0] += log(mean(simd, values, n))


cdef class Quantiles(Reduction):
    """One or two quantiles, exact and interpolated as by ``numpy.quantile``."""

    cdef double[MOST_QUANTILES] probabilities
    cdef Py_ssize_t count

    def __init__(self, *probabilities):
        if len(probabilities) > MOST_QUANTILES or not all([0 <= p <= 1 for p in probabilities]):
            raise ValueError(f"Give at most {MOST_QUANTILES} probabilities, from 0 to 1.")
        self.count = len(probabilities)
        for q, probability in enumerate(probabilities):
            self.probabilities[q] = probability

    cpdef Py_ssize_t width(self, Py_ssize_t n_draws):
        return self.count

    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil:
        self.interpolate(values, n, False, out, scratch)

    cdef void take_exp(self, const Primitives* simd, double* logs, Py_ssize_t n, double* out,
                       void* scratch) noexcept nogil:
        self.interpolate(logs, n, True, out, scratch)

    cdef void interpolate(self, double* values, Py_ssize_t n, bint are_logs, double* out,
                          void* scratch) noexcept nogil:
        cdef Py_ssize_t[2 * MOST_QUANTILES] ranks
        cdef Py_ssize_t q, n_kept
        cdef double below, above, share
        for q in range(self.count):
            ranks[2 * q] = <Py_ssize_t>(self.probabilities[q] * (n - 1))
            ranks[2 * q + 1] = min(ranks[2 * q] + 1, n - 1)
            out[q] = self.probabilities[q] * (n - 1) - ranks[2 * q]
        n_kept = keep_near(values, n, ranks, 2 * self.count, <int*>scratch) if n > PROBES else n
        for q in range(self.count):
            share = out[q]
            below = select(values, n_kept, ranks[2 * q])
            above = select(values, n_kept, ranks[2 * q + 1])
            if are_logs:
                below, above = exp(below), exp(above)
            out[q] = below + share * (above - below) if share > 0 and above > below else below


cdef double mean(const Primitives* simd, const double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t run
    for run in range((n + RUN - 1) // RUN):
        total += simd.dot(values + run * RUN, ONES, min(n - run * RUN, <Py_ssize_t>RUN))
    return total / n


cdef Py_ssize_t keep_near(double* values, Py_ssize_t n, Py_ssize_t* ranks, Py_ssize_t n_ranks,
                          int* bins) noexcept nogil:
    """Move to the front the values that share a histogram's bin with one of these ranks.

    Return their number, and change the ranks to those among them.
    """
    cdef unsigned int[BINS] counts
    cdef unsigned char[BINS] is_kept
    cdef Py_ssize_t[2 * MOST_QUANTILES] dropped_below
    cdef Py_ssize_t i, j, seen = 0, n_kept = 0
    cdef double low, high
    cdef double[PROBES] probes
    for i in range(PROBES):
        probes[i] = values[i * n // PROBES]
    low, high = extremes(probes, PROBES)
    # The probes span the middle half of the bins. Any order-keeping map gives the right answer.
    cdef double scale = 0.5 * BINS / (high - low)
    cdef float place, top = BINS - 1, margin = 0.25 * BINS
    for i in range(n):
        place = <float>((values[i] - low) * scale) + margin
        place = place if place > 0 else 0
        bins[i] = <int>(place if place < top else top)
    memset(counts, 0, sizeof(counts))
    memset(is_kept, 0, sizeof(is_kept))
    for i in range(n):
        counts[bins[i]] += 1
    for i in range(BINS):
        for j in range(n_ranks):
            if <size_t>(ranks[j] - seen) < counts[i]:
                is_kept[i], dropped_below[j] = True, seen - n_kept
        seen += counts[i]
        n_kept += counts[i] * is_kept[i]
    for j in range(n_ranks):
        ranks[j] -= dropped_below[j]
    j = 0
    for i in range(n):
        if is_kept[bins[i]]:
            values[j] = values[i]
            j += 1
    return n_kept


cdef double select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """Return the value of this rank, by Hoare's method."""
    cdef Py_ssize_t first = 0, last = n - 1, i, j
    cdef double pivot
    while first < last:
        pivot, i, j = values[rank], first, last
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank:
            first = i
        if rank < i:
            last = j
    return values[rank]
