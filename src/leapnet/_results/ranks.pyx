"""Rank-normalised R-hat and effective sample size.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021).
"""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs, fmax, fmin, isfinite, log10, sqrt
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

from leapnet._core.simd cimport Primitives, primitives

# Well-mixed chains need a few lags. Past this many, one FFT is cheaper than more dot products.
cdef Py_ssize_t DIRECT_LAGS = 96


cdef class Series:
    """One transformed quantity, as half chains of equal length laid end to end."""

    cdef Py_ssize_t n_halves, length, size
    cdef double[::1] values, ones, means, all_lags
    cdef const Primitives* simd
    cdef bint has_all_lags
    cdef double within, pooled

    def __init__(self, Py_ssize_t n_halves, Py_ssize_t length):
        self.n_halves, self.length, self.size = n_halves, length, n_halves * length
        self.simd, self.values = primitives(sizeof(double)), np.empty(self.size)
        self.ones = np.ones(length)
        self.means = np.empty(n_halves)

    cdef void centre(self) noexcept nogil:
        """Take each half chain's mean off, and find the within and the pooled variance."""
        cdef Py_ssize_t half, i, n = self.length
        cdef double* values
        cdef double mean, grand = 0, between = 0
        for half in range(self.n_halves):
            values = &self.values[half * n]
            mean = self.simd.dot(values, &self.ones[0], n) / n
            for i in range(n):
                values[i] -= mean
            self.means[half] = mean
            grand += mean / self.n_halves
        for half in range(self.n_halves):
            between += (self.means[half] - grand) ** 2 / (self.n_halves - 1)
        self.within = self.simd.dot(&self.values[0], &self.values[0], self.size)
        self.within /= self.size - self.n_halves
        self.pooled = self.within * (n - 1) / n + between
        self.has_all_lags = False

    cdef double rhat(self) noexcept nogil:
        # The values are normal scores, so anything this small is rounding error.
        if self.within < 1e-20:
            return INFINITY if self.pooled > 1e-20 else NAN
        return sqrt(self.pooled / self.within)

    cdef double correlation(self, Py_ssize_t lag) except? -9 nogil:
        cdef Py_ssize_t half, n = self.length
        cdef double total = 0
        if lag < DIRECT_LAGS:
            for half in range(self.n_halves):
                total += self.simd.dot(&self.values[half * n], &self.values[half * n + lag],
                                       n - lag)
        else:
            if not self.has_all_lags:
                self.transform()
            total = self.all_lags[lag]
        return 1 - (self.within - total / self.size) / self.pooled

    cdef int transform(self) except -1 with gil:
        padded = 1 << int(2 * self.length - 1).bit_length()
        spectra = np.fft.rfft(np.reshape(self.values, (self.n_halves, self.length)), padded)
        self.all_lags = np.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=0))
        self.has_all_lags = True
        return 0

    cdef double ess(self) except? -9 nogil:
        """Sum the correlations by Geyer's initial monotone sequence."""
        if self.pooled < 1e-20:
            return self.size
        cdef Py_ssize_t lag = 2
        cdef double even = 1, pair = 1 + self.correlation(1), bound = INFINITY, time = -1
        while lag < self.length - 2 and pair > 0:
            bound = fmin(bound, pair)
            time += 2 * bound
            even = self.correlation(lag)
            pair = even + self.correlation(lag + 1)
            lag += 2
        if even > 0 or pair >= 0:
            time += even
        return self.size / fmax(time, 1 / log10(<double>self.size))

    cdef void set_scores(
        self, const double* ordered, const Py_ssize_t* order, const double* scores
    ) noexcept nogil:
        """Hold the normal scores of the ranks; ties share their mean rank."""
        cdef Py_ssize_t first = 0, last, i
        cdef double* values = &self.values[0]
        while first < self.size:
            last = first
            while last + 1 < self.size and ordered[last + 1] == ordered[first]:
                last += 1
            values[order[first]] = scores[first + last]
            for i in range(first + 1, last + 1):
                values[order[i]] = scores[first + last]
            first = last + 1
        self.centre()

    cdef void set_below(
        self, const double* draws, const double* ordered, double prob
    ) noexcept nogil:
        """Hold the indicator of lying at or below a quantile."""
        # No draw lies between two order statistics, so interpolating would change nothing.
        cdef double quantile = ordered[<Py_ssize_t>(prob * (self.size - 1))]
        cdef double* values = &self.values[0]
        cdef Py_ssize_t i
        for i in range(self.size):
            values[i] = 1.0 if draws[i] <= quantile else 0.0
        self.centre()


cdef void fold(
    const double* ordered,
    const Py_ssize_t* order,
    Py_ssize_t size,
    double* distances,
    Py_ssize_t* folded_order,
) noexcept nogil:
    """Order the distances from the median, by merging inwards from both ends."""
    cdef double median = (ordered[size // 2 - 1] + ordered[size // 2]) / 2
    cdef double below, above
    cdef Py_ssize_t low = 0, high = size - 1, i, take_low
    for i in range(size - 1, -1, -1):
        below, above = fabs(ordered[low] - median), fabs(ordered[high] - median)
        # The side is a coin toss, so arithmetic beats a branch.
        take_low = below > above
        distances[i] = below if below > above else above
        folded_order[i] = order[high + take_low * (low - high)]
        low += take_low
        high -= 1 - take_low


cdef Py_ssize_t[:, ::1] rough_orders(const double[:, ::1] draws):
    """Return what sorts each row, if no two of its values differ only in their last few bits.

    Those bits make room for the position, since sorting is several times faster than `argsort`.
    """
    cdef Py_ssize_t row, i, size = draws.shape[1]
    cdef int64_t bits, mask = (1 << int(size).bit_length()) - 1
    packed = np.empty((draws.shape[0], size), dtype=np.int64)
    cdef int64_t[:, ::1] keys = packed
    with nogil:
        for row in range(draws.shape[0]):
            for i in range(size):
                memcpy(&bits, &draws[row, i], sizeof(double))
                # As integers, negative numbers run the wrong way.
                keys[row, i] = (bits ^ ((bits >> 63) & INT64_MAX)) & ~mask | i
    packed.sort()
    packed &= mask
    return packed.astype(np.intp, copy=False)


cdef bint gather(double* ordered, const double* row, const Py_ssize_t* order,
                 Py_ssize_t size) noexcept nogil:
    """Put a row in some order, and tell whether it then increases."""
    cdef Py_ssize_t i, n_falls = 0
    for i in range(size):
        ordered[i] = row[order[i]]
    for i in range(1, size):
        n_falls += ordered[i] < ordered[i - 1]
    return n_falls == 0


def rank_diagnostics(const double[:, ::1] draws, Py_ssize_t n_halves, const double[::1] scores):
    """Return R-hat, bulk ESS and tail ESS as the rows of a (3, quantities) array.

    Each row of ``draws`` holds one quantity's half chains end to end. ``scores[k]`` is the normal
    score of rank ``1 + k / 2``. A quantity that is constant or not finite gets NaN.
    """
    cdef Py_ssize_t size = draws.shape[1], quantity
    if n_halves < 2 or n_halves % 2 or size % n_halves or size < 2 * n_halves:
        raise ValueError("Each chain needs two halves of at least two draws.")
    if scores.shape[0] != 2 * size - 1:
        raise ValueError("There must be one normal score for each whole and half rank.")

    result = np.full((3, draws.shape[0]), np.nan)
    cdef double[:, ::1] out = result
    cdef Py_ssize_t[:, ::1] orders = rough_orders(draws)
    cdef double[::1] ordered = np.empty(size), distances = np.empty(size)
    cdef Py_ssize_t[::1] folded_order = np.empty(size, dtype=np.intp)
    cdef Series series = Series(n_halves, size // n_halves)
    cdef const double* row
    cdef const Py_ssize_t* order
    cdef double bulk_rhat, lower_ess

    with nogil:
        for quantity in range(draws.shape[0]):
            row, order = &draws[quantity, 0], &orders[quantity, 0]
            if not gather(&ordered[0], row, order, size):
                with gil:
                    np.asarray(orders)[quantity] = np.argsort(draws[quantity])
                gather(&ordered[0], row, order, size)
            if not (isfinite(ordered[0]) and isfinite(ordered[size - 1])):
                continue
            if ordered[0] == ordered[size - 1]:
                continue

            series.set_scores(&ordered[0], order, &scores[0])
            bulk_rhat = series.rhat()
            out[1, quantity] = series.ess()

            fold(&ordered[0], order, size, &distances[0], &folded_order[0])
            series.set_scores(&distances[0], &folded_order[0], &scores[0])
            out[0, quantity] = fmax(bulk_rhat, series.rhat())

            series.set_below(row, &ordered[0], 0.05)
            lower_ess = series.ess()
            series.set_below(row, &ordered[0], 0.95)
            out[2, quantity] = fmin(lower_ess, series.ess())
    return result
