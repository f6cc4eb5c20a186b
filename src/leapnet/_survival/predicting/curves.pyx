"""Predictions under all draws, one row at a time, each summarised before it leaves the cache."""

import numpy as np

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, M_LN2, exp, isnan, log
from libc.string cimport memcpy

from leapnet._core.simd cimport Primitives
from leapnet._survival.predicting.over_draws cimport Mean, Reduction, extremes
from leapnet._survival.predicting.row_hazard cimport ALL_CAUSES, RowHazard, add_scaled, multiply

from leapnet._core.likelihood import checked
from leapnet._survival.likelihood.exposure import interval_of

cdef enum:
    MOST_TERMS = 24  # enough for a spread of hazards times a wait of REACH
    FEWEST_TIMES = 4  # for which a series is cheaper than an exponential each
    TOGETHER = 16  # rows whose risks stay in the cache while their baseline is followed

cdef double REACH = 2, PRECISION = 1e-15


cdef class Curves(RowHazard):
    """What follows from some rows' hazards. Times must be in order, and a cause is a unit.

    Results are (rows, times, statistics), where the reduction makes the statistics.
    """

    cdef Reduction reduction
    cdef double[:, :, ::1] result
    cdef double* work
    cdef double* own
    cdef double* total
    cdef double* alive
    cdef double* scratch

    def survival(self, const double[::1] times, Reduction reduction not None, known=None):
        """Return the probabilities of surviving past the times.

        With ``known`` results, only those that are NaN need be computed.
        """
        cdef Py_ssize_t row = 0, n_times = times.shape[0]
        cdef const Py_ssize_t[::1] intervals = interval_of(times, np.asarray(self.edges))
        result = self.prepare(n_times, reduction)
        if not n_times:
            return result
        result[...] = np.nan if known is None else known
        cdef bint may_expand = isinstance(reduction, Mean) and self.n > 1
        cdef bint has_crowds = n_times >= FEWEST_TIMES * (1 + np.count_nonzero(np.diff(intervals)))
        cdef double* risks = NULL
        if self.n > 1 == self.n_units and not (self.by_function.shape[2] or may_expand & has_crowds):
            risks = self.allocate(min(self.n_rows, TOGETHER))
        with nogil:
            while row < self.n_rows:
                if risks != NULL:
                    row += self.trace_together(row, risks, &times[0], &intervals[0], n_times)
                else:
                    self.trace(row, &times[0], &intervals[0], n_times, may_expand)
                    row += 1
        return result

    def hazards(self, const double[::1] times, Reduction reduction not None, cause=None,
                bint logs=False):
        """Return the hazards, or their logs, of one cause or of all."""
        cdef Py_ssize_t row, i, unit = self.unit_of(cause), n_times = times.shape[0]
        result = self.prepare(n_times, reduction)
        with nogil:
            for row in range(self.n_rows if n_times else 0):
                self.load(row, times[n_times - 1])
                for i in range(n_times):
                    self.set_hazard(self.work, self.interval_of(times[i]), unit)
                    if logs:
                        take_logs(self.simd, self.work, self.n)
                    self.emit(row, i)
        return result

    def areas(self, const double[::1] times, Reduction reduction not None, cause=None):
        """Return the restricted mean survival times, or with a cause its incidences."""
        cdef Py_ssize_t row, unit = self.unit_of(cause)
        result = self.prepare(times.shape[0], reduction)
        with nogil:
            for row in range(self.n_rows if times.shape[0] else 0):
                self.integrate(row, &times[0], times.shape[0], unit)
        return result

    def medians(self, Reduction reduction not None):
        """Return the (rows, statistics) times at which survival falls to a half."""
        cdef Py_ssize_t row
        result = self.prepare(1, reduction)
        with nogil:
            for row in range(self.n_rows):
                self.set_medians(row)
                self.emit(row, 0)
        return result[:, 0]

    def log_likelihoods(self, stop, exit, event, cause, upper, Reduction reduction not None):
        """Return the (rows, statistics) log-likelihoods of being at risk from `given` to `stop`.

        An event has the hazard at its exit, of its cause if there are causes. A finite upper time
        ends a bracket that holds the event.
        """
        shape = (self.n_rows,)
        cause = np.full(shape, ALL_CAUSES) if cause is None else np.where(event, cause, ALL_CAUSES)
        upper = np.full(shape, np.inf) if upper is None else upper
        if np.any((cause < ALL_CAUSES) | (cause >= self.n_units)):
            raise ValueError("A cause is not one of the units.")
        cdef const double[::1] stops = checked(stop, shape, "stop")
        cdef const double[::1] exits = checked(exit, shape, "exit")
        cdef const double[::1] uppers = checked(upper, shape, "upper")
        cdef const unsigned char[::1] events = checked(event, shape, "event", np.uint8)
        cdef const Py_ssize_t[::1] causes = checked(cause, shape, "cause", np.intp)
        cdef Py_ssize_t row
        cdef bint has_bracket
        result = self.prepare(1, reduction)
        with nogil:
            for row in range(self.n_rows):
                has_bracket = uppers[row] < INFINITY
                self.load(row, max(stops[row], exits[row], uppers[row] if has_bracket else 0))
                self.start(min(self.given[row], stops[row]))
                self.set_log_survival(self.work, stops[row], self.interval_of(stops[row]))
                if events[row]:
                    self.set_hazard(self.own, self.interval_of(exits[row]), causes[row])
                elif has_bracket:
                    self.start(stops[row])
                    self.set_log_survival(self.own, uppers[row], self.interval_of(uppers[row]))
                    set_failure(self.simd, self.own, self.n)
                if events[row] or has_bracket:
                    take_logs(self.simd, self.own, self.n)
                    add_scaled(self.simd, self.work, self.work, 1, self.own, self.n)
                self.emit(row, 0)
        return result[:, 0]

    cdef prepare(self, Py_ssize_t n_times, Reduction reduction):
        if self.work == NULL:
            self.work = self.allocate(6)
            self.own = self.work + self.padded
            self.total = self.own + self.padded
            self.alive = self.total + self.padded
            self.scratch = self.alive + self.padded
        result = np.empty((self.n_rows, n_times, reduction.width(self.n)))
        self.reduction, self.result = reduction, result
        return result

    cdef Py_ssize_t unit_of(self, cause) except -2:
        if cause is not None and not 0 <= cause < self.n_units:
            raise ValueError(f"There is no cause number {cause}.")
        return ALL_CAUSES if cause is None else cause

    cdef inline void emit(self, Py_ssize_t row, Py_ssize_t i) noexcept nogil:
        """Summarise the draws in `work`. Every statistic of one draw is that draw."""
        if self.n == 1:
            fill(&self.result[row, i, 0], self.work[0], self.result.shape[2])
        else:
            self.reduction.take(self.simd, self.work, self.n, &self.result[row, i, 0], self.scratch)

    cdef void trace(self, Py_ssize_t row, const double* times, const Py_ssize_t* intervals,
                    Py_ssize_t n_times, bint may_expand) noexcept nogil:
        cdef Py_ssize_t i = 0, n_done
        self.load(row, max(times[n_times - 1], self.given[row]))
        self.start(self.given[row])
        while i < n_times:
            if not isnan(self.result[row, i, 0]):
                i += 1
                continue
            self.set_log_survival(self.work, times[i], intervals[i])
            n_done = 0
            if may_expand and times[i] >= self.now:
                n_done = self.by_series(times + i, n_times - i, &self.result[row, i, 0])
            if self.n == 1:
                fill(&self.result[row, i, 0], exp(self.work[0]), self.result.shape[2])
            elif not n_done:
                self.reduction.take_exp(self.simd, self.work, self.n, &self.result[row, i, 0],
                                        self.scratch)
            i += max(n_done, 1)

    cdef Py_ssize_t trace_together(self, Py_ssize_t first, double* risks, const double* times,
                                   const Py_ssize_t* intervals, Py_ssize_t n_times) noexcept nogil:
        """Follow one baseline for the next rows with the same start, and return their number."""
        cdef Py_ssize_t i, k, count = 0, most = min(self.n_rows - first, TOGETHER)
        cdef double* out
        while count < most and self.given[first + count] == self.given[first]:
            self.load(first + count, 0)
            memcpy(risks + count * self.padded, self.risk, self.n * sizeof(double))
            count += 1
        fill(self.risk, 1, self.n)
        self.start(self.given[first])
        for i in range(n_times):
            self.set_log_survival(self.own, times[i], intervals[i])
            for k in range(count):
                out = &self.result[first + k, i, 0]
                if isnan(out[0]):
                    self.simd.multiply(self.work, risks + k * self.padded, self.own, self.n)
                    self.reduction.take_exp(self.simd, self.work, self.n, out, self.scratch)
        return count

    cdef Py_ssize_t by_series(self, const double* times, Py_ssize_t n_times,
                              double* means) noexcept nogil:
        """Write the mean survival at the first few times if that is cheap, and return how many.

        `work` holds the log survival at the first. Within an interval, the mean of
        alive * exp(-(hazard - centre) * wait) is a series in the wait: few sums serve all times.
        """
        cdef double[MOST_TERMS] terms
        cdef double[2] sums
        cdef double end = self.edges[self.k + 1] if self.k + 1 < self.n_intervals else INFINITY
        if n_times < FEWEST_TIMES or times[FEWEST_TIMES - 1] > end:
            return 0
        cdef double low, high
        low, high = extremes(self.hazard, self.n)
        cdef double centre = (high + low) / 2, spread = (high - low) / 2
        cdef Py_ssize_t i, j, count = 0, n_terms = 0
        while count < n_times and times[count] <= end:
            if spread * (times[count] - times[0]) > REACH:
                break
            count += 1
        if count < FEWEST_TIMES or times[count - 1] == times[0]:
            return 0
        # In units of the span, no power can overflow.
        cdef double span = times[count - 1] - times[0], bound = 1, factor = 1.0 / self.n, wait
        self.simd.exp(self.work, self.n)
        while n_terms < MOST_TERMS and bound > PRECISION:
            self.simd.sum_and_scale(self.work, self.hazard, centre * span, -span, self.n, sums)
            terms[n_terms] = factor * sums[0]
            n_terms += 1
            factor /= n_terms
            bound *= spread * span / n_terms
        for i in range(count):
            wait, means[i] = times[i] - times[0], 0
            for j in range(n_terms - 1, -1, -1):
                means[i] = means[i] * (wait / span) + terms[j]
            means[i] = min(max(means[i] * exp(-centre * wait), 0), 1)
        return count

    cdef void integrate(self, Py_ssize_t row, const double* times, Py_ssize_t n_times,
                        Py_ssize_t cause) noexcept nogil:
        """Integrate survival, times any cause's hazard, over pieces of constant hazard."""
        cdef Py_ssize_t i, k = 0, known = -1, n = self.n
        cdef double now = self.given[row], until
        cdef bint is_time = cause == ALL_CAUSES
        self.load(row, times[n_times - 1])
        fill(self.alive, 1, n)
        fill(self.own, 1, n)
        fill(self.total, now if is_time else 0, n)
        for i in range(n_times):
            while now < times[i]:
                while k + 1 < self.n_intervals and self.edges[k + 1] <= now:
                    k += 1
                if k != known:
                    self.set_hazard(self.hazard, k, ALL_CAUSES)
                    if not is_time:
                        self.set_hazard(self.own, k, cause)
                    known = k
                until = min(times[i], self.edges[k + 1]) if k + 1 < self.n_intervals else times[i]
                self.simd.live_through(self.total, self.alive, self.hazard, self.own, until - now, n)
                now = until
            if is_time and times[i] < now:
                fill(self.work, times[i], n)
            else:
                memcpy(self.work, self.total, n * sizeof(double))
            self.emit(row, i)

    cdef void set_medians(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t d, k = 0, last = self.n_intervals - 1
        cdef double goal, wait
        self.load(row, INFINITY)
        self.start(0)
        self.set_log_survival(self.own, self.given[row], self.interval_of(self.given[row]))
        for d in range(self.n):
            # Draws differ little, so the search for the interval starts from the last one's.
            goal = M_LN2 - self.own[d]
            while k < last and self.entry(self.before, k + 1, d) < goal:
                k += 1
            while k > 0 and self.entry(self.before, k, d) >= goal:
                k -= 1
            wait = (goal - self.entry(self.before, k, d)) / self.entry(self.rates, k, d)
            self.work[d] = max(self.edges[k] + wait, self.given[row])

    cdef inline double entry(self, const double* table, Py_ssize_t k, Py_ssize_t d) noexcept nogil:
        """Return the sum over units of the risk times a table, in one interval and draw."""
        cdef Py_ssize_t unit
        cdef const double* column = table + k * self.interval_step + d
        cdef double total = self.risk[d] * column[0]
        for unit in range(1, self.n_units):
            total += self.risk[unit * self.padded + d] * column[unit * self.unit_step]
        return total


cdef inline void fill(double* values, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t d
    for d in range(n):
        values[d] = value


cdef void take_logs(const Primitives* simd, double* values, Py_ssize_t n) noexcept nogil:
    cdef double low, high
    cdef Py_ssize_t d
    low, high = extremes(values, n)
    if DBL_MIN <= low and high <= DBL_MAX:
        simd.log(values, n)
    else:
        for d in range(n):
            values[d] = log(values[d])


cdef void set_failure(const Primitives* simd, double* log_survival, Py_ssize_t n) noexcept nogil:
    """Replace x by 1 - exp(x), through tanh, which keeps the digits of a small result."""
    cdef Py_ssize_t d
    for d in range(n):
        log_survival[d] *= -0.5
    simd.tanh(log_survival, n)
    for d in range(n):
        log_survival[d] = 2 * log_survival[d] / (1 + log_survival[d])
