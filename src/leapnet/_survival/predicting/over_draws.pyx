"""Summaries of one quantity's draws, which compiled loops take while those are in the cache."""

import numpy as np

from libc.math cimport INFINITY, exp, log
from libc.string cimport memchr, memcpy

from leapnet._core.simd cimport Primitives, primitives

cdef enum:
    RUN = 256  # values added at a time
    BINS = 256  # into which a search for a quantile first sorts the values
    PROBES = 32  # values that set their range
    MOST_QUANTILES = 2

cdef double[RUN] ONES
ONES[:] = np.ones(RUN).tolist()


cdef class Reduction:
    """Keeps every draw. Subclasses summarise them, and may overwrite them and 2n of scratch."""

    def __call__(self, values):
        """Map (..., draws) to (..., statistics)."""
        *shape, n_draws = values.shape
        cdef double[:, ::1] rows = np.array(values, float, order="C").reshape(-1, n_draws)
        cdef Py_ssize_t row, n = n_draws
        cdef double[:, ::1] result = np.empty((rows.shape[0], self.width(n)))
        cdef double[::1] scratch = np.empty(2 * n)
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
        self.interpolate(simd, values, n, False, out, scratch)

    cdef void take_exp(self, const Primitives* simd, double* logs, Py_ssize_t n, double* out,
                       void* scratch) noexcept nogil:
        self.interpolate(simd, logs, n, True, out, scratch)

    cdef void interpolate(self, const Primitives* simd, double* values, Py_ssize_t n, bint are_logs,
                          double* out, void* scratch) noexcept nogil:
        cdef double* near = <double*>scratch
        cdef unsigned char* bins = <unsigned char*>(near + n)
        cdef Py_ssize_t q, rank, n_near, n_lower
        cdef double below, above, share
        set_bins(simd, bins, values, n)
        for q in range(self.count):
            rank = <Py_ssize_t>(self.probabilities[q] * (n - 1))
            share = self.probabilities[q] * (n - 1) - rank
            n_lower, n_near = gather_bin(simd, near, values, bins, n, rank)
            below = above = select(near, n_near, rank - n_lower)
            if share > 0:
                if rank + 1 == n_lower + n_near:
                    n_lower, n_near = gather_bin(simd, near, values, bins, n, rank + 1)
                above = select(near, n_near, rank + 1 - n_lower)
            if are_logs:
                below, above = exp(below), exp(above)
            out[q] = below + share * (above - below) if above > below else below


cdef class CappedMean(Quantiles):
    """The mean, or one quantile where that is lower."""

    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil:
        cdef double average = mean(simd, values, n)
        cdef Py_ssize_t d = 0, n_lacking = n - <Py_ssize_t>(self.probabilities[0] * (n - 1))
        while d < n and n_lacking:  # Nearly always, the first draws show that it is not lower.
            n_lacking -= values[d] >= average
            d += 1
        if n_lacking:
            self.interpolate(simd, values, n, False, out, scratch)
        out[0] = min(out[0], average) if n_lacking else average


cdef double mean(const Primitives* simd, const double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t run
    for run in range((n + RUN - 1) // RUN):
        total += simd.dot(values + run * RUN, ONES, min(n - run * RUN, <Py_ssize_t>RUN))
    return total / n


cdef void set_bins(const Primitives* simd, unsigned char* bins, const double* values,
                   Py_ssize_t n) noexcept nogil:
    """Number the values in their order. Odd ones crowd a bin, which only slows the search."""
    cdef double[PROBES] probes
    cdef double low, high
    cdef Py_ssize_t i
    for i in range(PROBES):
        probes[i] = values[i * n // PROBES]
    low, high = extremes(probes, PROBES)
    # The probes span the middle half of the bins.
    cdef double scale = 0.5 * BINS / (high - low)
    if not 0 < scale < INFINITY:
        low, scale = 0, 1
    simd.set_bins(bins, values, low - 0.25 * BINS / scale, scale, n)


cdef (Py_ssize_t, Py_ssize_t) gather_bin(const Primitives* simd, double* near, const double* values,
                                         const unsigned char* bins, Py_ssize_t n,
                                         Py_ssize_t rank) noexcept nogil:
    """Copy out the bin that holds a rank, and return how many values are below it and in it."""
    cdef Py_ssize_t count, n_lower = 0, n_near = 0
    cdef int bin = 0, step = BINS // 2
    while step:
        count = simd.count_below(bins, bin + step, n)
        if count <= rank:
            bin, n_lower = bin + step, count
        step //= 2
    cdef const unsigned char* found = <const unsigned char*>memchr(bins, bin, n)
    while found != NULL:
        near[n_near] = values[found - bins]
        n_near += 1
        found = <const unsigned char*>memchr(found + 1, bin, n - (found + 1 - bins))
    return n_lower, n_near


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
