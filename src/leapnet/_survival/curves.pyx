"""Survival curves under all draws, one row at a time, so that nothing leaves the cache."""

import numpy as np

from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Primitives, primitives

from leapnet._core.likelihood import checked

cdef enum:
    MOST_TERMS = 24  # enough for a hazard times a wait of REACH
    FEWEST_TIMES = 4  # for which a series is cheaper than an exponential each

cdef double REACH = 2, PRECISION = 1e-16
# The largest log of a time-varying factor, and the integrated hazard below which 1 - exp() is poor.
cdef double LARGEST_LOG = 300, SHORT = 1e-3


cdef class Curves:
    """Some rows' hazards: the sum over units of risk * rates[stratum] * exp(by_wave . waves).

    Shapes: risk (units, rows, draws), rates (units, strata, intervals, draws), by_wave (units,
    rows, J, draws), waves (J, intervals). Each row starts alive at its `given` time.
    """

    cdef const double[:, :, ::1] risk
    cdef const double[:, :, :, ::1] rates, by_wave
    cdef const double[:, ::1] waves
    cdef const double[::1] edges, given
    cdef const Py_ssize_t[::1] stratum
    cdef double[::1] hazard, alive, work, scaled, ones
    cdef Py_ssize_t n_rows, n_intervals, n
    cdef const Primitives* simd

    def __init__(self, risk, rates, stratum, by_wave, waves, edges, given):
        n_units, self.n_rows, self.n = risk.shape
        n_strata, self.n_intervals = rates.shape[1], len(edges) - 1
        self.stratum = np.ascontiguousarray(stratum, dtype=np.intp)
        is_known = len(stratum) == self.n_rows and np.all((stratum >= 0) & (stratum < n_strata))
        if not (is_known and self.n > 0 and self.n_intervals > 0):
            raise ValueError("The strata, intervals or draws do not fit the rows.")
        shapes = (
            (rates, (n_units, n_strata, self.n_intervals, self.n)),
            (by_wave, (n_units, self.n_rows, len(waves), self.n)),
        )
        if any([array.shape != shape for array, shape in shapes]):
            raise ValueError("The rates or the varying effects do not fit the risks.")
        self.risk, self.rates, self.by_wave = map(np.ascontiguousarray, (risk, rates, by_wave))
        self.waves = checked(waves, (len(waves), self.n_intervals), "waves")
        self.edges = checked(edges, (len(edges),), "edges")
        self.given = checked(given, (self.n_rows,), "given")
        self.hazard, self.alive, self.work, self.scaled, self.ones = np.ones((5, self.n))
        self.simd = primitives(sizeof(double))

    def mean_survival(self, const double[::1] times):
        """Return the (rows, times) mean over the draws. The times must be in order."""
        cdef double[:, ::1] result = np.ones((self.n_rows, times.shape[0]))
        cdef Py_ssize_t row
        if times.shape[0]:
            with nogil:
                for row in range(self.n_rows):
                    self.trace(row, &times[0], times.shape[0], &result[row, 0])
        return np.asarray(result)

    def restricted_means(self, const double[::1] horizons):
        """Return the (rows, horizons, draws) areas under the curves. Horizons must be in order."""
        cdef double[:, :, ::1] result = np.zeros((self.n_rows, horizons.shape[0], self.n))
        cdef Py_ssize_t row
        if horizons.shape[0]:
            with nogil:
                for row in range(self.n_rows):
                    self.integrate(row, &horizons[0], horizons.shape[0], &result[row, 0, 0])
        return np.asarray(result)

    cdef void trace(self, Py_ssize_t row, const double* times, Py_ssize_t n_times,
                    double* result) noexcept nogil:
        cdef Py_ssize_t k, i = 0, stop, last
        cdef double now = self.given[row], end, top
        memcpy(&self.alive[0], &self.ones[0], self.n * sizeof(double))
        while i < n_times and times[i] <= now:
            i += 1
        for k in range(self.n_intervals):
            end = self.edges[k + 1] if k + 1 < self.n_intervals else times[n_times - 1]
            if i == n_times or end <= now:
                continue
            self.set_hazard(row, k)
            stop = i
            while stop < n_times and times[stop] <= end:
                stop += 1
            top = largest(&self.hazard[0], self.n) if stop - i >= FEWEST_TIMES else 0
            while i < stop:
                last = i
                while last < stop and top * (times[last] - now) <= REACH:
                    last += 1
                if last - i >= FEWEST_TIMES:
                    self.by_series(times + i, last - i, now, top, result + i)
                    i = last
                    continue
                self.wait(times[i] - now)
                result[i] = self.simd.dot(&self.alive[0], &self.ones[0], self.n) / self.n
                now, i = times[i], i + 1
            self.wait(end - now)
            now = end
        for i in range(1, n_times):  # Rounding must not make the curve rise.
            result[i] = min(result[i], result[i - 1])

    cdef void by_series(self, const double* times, Py_ssize_t n_times, double now, double top,
                        double* result) noexcept nogil:
        """Expand the mean of alive * exp(-hazard * wait) in the wait: few sums serve all times."""
        cdef double[MOST_TERMS] terms
        cdef double* power = &self.work[0]
        cdef Py_ssize_t i, j, n_terms = 1
        cdef double span = times[n_times - 1] - now, bound = top * span, factor = 1.0 / self.n
        memcpy(power, &self.alive[0], self.n * sizeof(double))
        terms[0] = factor * self.simd.dot(power, &self.ones[0], self.n)
        # In units of the span, no power can overflow.
        memset(&self.scaled[0], 0, self.n * sizeof(double))
        self.simd.add_scaled(&self.scaled[0], &self.scaled[0], span, &self.hazard[0], self.n)
        while n_terms < MOST_TERMS and bound > PRECISION:
            factor /= -n_terms
            terms[n_terms] = factor * self.simd.dot(power, &self.scaled[0], self.n)
            self.simd.multiply(power, power, &self.scaled[0], self.n)
            n_terms += 1
            bound *= top * span / n_terms
        for i in range(n_times):
            result[i] = 0
            for j in range(n_terms - 1, -1, -1):
                result[i] = result[i] * ((times[i] - now) / span if span > 0 else 0) + terms[j]
            result[i] = min(max(result[i], 0), 1)

    cdef void integrate(self, Py_ssize_t row, const double* horizons, Py_ssize_t n_horizons,
                        double* result) noexcept nogil:
        cdef Py_ssize_t k = 0, known = -1, i
        cdef double now = self.given[row], until
        cdef double* area
        memcpy(&self.alive[0], &self.ones[0], self.n * sizeof(double))
        for i in range(n_horizons):
            area = result + i * self.n
            if i and horizons[i - 1] > self.given[row]:
                memcpy(area, area - self.n, self.n * sizeof(double))
            else:
                self.simd.add_scaled(area, area, min(now, horizons[i]), &self.ones[0], self.n)
            while now < horizons[i]:
                while k + 1 < self.n_intervals and self.edges[k + 1] <= now:
                    k += 1
                if k != known:
                    self.set_hazard(row, k)
                    known = k
                until = horizons[i]
                if k + 1 < self.n_intervals:
                    until = min(until, self.edges[k + 1])
                self.set_decay(until - now)
                set_mean_decay(&self.scaled[0], &self.hazard[0], &self.work[0], until - now, self.n)
                self.simd.multiply(&self.scaled[0], &self.scaled[0], &self.alive[0], self.n)
                self.simd.add_scaled(area, area, until - now, &self.scaled[0], self.n)
                self.simd.multiply(&self.alive[0], &self.alive[0], &self.work[0], self.n)
                now = until

    cdef void set_decay(self, double time) noexcept nogil:
        """Put the probabilities of surviving so long into `work`."""
        memset(&self.work[0], 0, self.n * sizeof(double))
        self.simd.add_scaled(&self.work[0], &self.work[0], -time, &self.hazard[0], self.n)
        self.simd.exp(&self.work[0], self.n)

    cdef void wait(self, double time) noexcept nogil:
        if time > 0:
            self.set_decay(time)
            self.simd.multiply(&self.alive[0], &self.alive[0], &self.work[0], self.n)

    cdef void set_hazard(self, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
        cdef const Primitives* simd = self.simd
        cdef Py_ssize_t unit, j, d, n = self.n
        cdef double* own
        cdef double* work = &self.work[0]
        cdef double limit = LARGEST_LOG
        for unit in range(self.risk.shape[0]):
            own = &self.scaled[0] if unit else &self.hazard[0]
            simd.multiply(own, &self.risk[unit, row, 0], &self.rates[unit, self.stratum[row], k, 0],
                          n)
            if self.waves.shape[0]:
                memset(work, 0, n * sizeof(double))
                for j in range(self.waves.shape[0]):
                    simd.add_scaled(work, work, self.waves[j, k], &self.by_wave[unit, row, j, 0], n)
                for d in range(n):
                    work[d] = work[d] if work[d] < limit else limit
                simd.exp(work, n)
                simd.multiply(own, own, work, n)
            if unit:
                simd.add_scaled(&self.hazard[0], &self.hazard[0], 1, own, n)


cdef inline void set_mean_decay(double* result, const double* hazard, const double* decay,
                                double time, Py_ssize_t size) noexcept nogil:
    """Write the mean of exp(-hazard t) up to `time`, at which it is `decay`."""
    cdef Py_ssize_t i
    cdef double spent
    for i in range(size):  # Without a branch, this loop is vectorised.
        result[i] = (1 - decay[i]) / (hazard[i] * time)
    for i in range(size):
        spent = hazard[i] * time
        if spent < SHORT:
            result[i] = 1 - spent * (0.5 - spent * (1.0 / 6 - spent * (1.0 / 24)))


cdef inline double largest(const double* values, Py_ssize_t size) noexcept nogil:
    cdef double[4] tops = [0, 0, 0, 0]  # Four chains of comparisons run side by side.
    cdef Py_ssize_t i, j
    for i in range(size // 4):
        for j in range(4):
            tops[j] = max(tops[j], values[4 * i + j])
    for i in range(size - size % 4, size):
        tops[0] = max(tops[0], values[i])
    return max(tops[0], tops[1], tops[2], tops[3])
