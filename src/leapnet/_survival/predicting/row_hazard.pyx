"""One row's hazard under all draws, and a cursor that integrates it forward in time."""

import numpy as np

from libc.string cimport memcpy, memset

from leapnet._core.simd cimport Buffer, aligned_bytes, primitives

from leapnet._core.likelihood import checked

# Capped at this, a relative risk times a time-varying factor cannot overflow.
cdef double LARGEST_LOG = 300


cdef class RowHazard:
    """Rows' hazards: sums over units of exp(log_risk + level + by_function . time_basis) * rates.

    Shapes: log_risk (units, rows, draws), level (units, draws), by_function (units, rows, J,
    draws), time_basis (J, intervals); rates, and their integrals up to each interval's start,
    (units, intervals, draws). Each row is known to be alive at its `given` time.
    """

    def __init__(self, log_risk, level, rates, before, by_function, time_basis, edges, given):
        self.n_units, self.n_rows, self.n = log_risk.shape
        self.n_intervals, n_functions = len(edges) - 1, len(time_basis)
        if not (self.n_units > 0 and self.n > 0 and self.n_intervals > 0):
            raise ValueError("There must be units, intervals and draws.")
        table = (self.n_units, self.n_intervals, self.n)
        self.log_risk = np.ascontiguousarray(log_risk)
        self.level = checked(level, (self.n_units, self.n), "level")
        self.base_rates = checked(rates, table, "rates")
        self.base_before = checked(before, table, "before")
        self.by_function = checked(
            by_function, (self.n_units, self.n_rows, n_functions, self.n), "by_function"
        )
        self.edges = checked(edges, (len(edges),), "edges")
        self.given = checked(given, (self.n_rows,), "given")
        self.simd = primitives(sizeof(double))
        self.padded = aligned_bytes(self.n * sizeof(double)) // sizeof(double)
        self.buffers = []
        self.risk = self.allocate(self.n_units)
        self.log_alive = self.allocate(1)
        self.hazard = self.allocate(1)
        self.spare = self.allocate(1)
        self.interval_step, self.unit_step = self.n, self.n_intervals * self.n
        if n_functions:
            # The last row is the intercept of an affine map.
            self.time_basis = np.vstack([time_basis, np.zeros(self.n_intervals)])
            self.own_functions = self.allocate(n_functions)
            self.own_rates = self.allocate(self.n_units * self.n_intervals)
            self.own_before = self.allocate(self.n_units * self.n_intervals)
            self.interval_step, self.unit_step = self.padded, self.n_intervals * self.padded

    cdef double* allocate(self, Py_ssize_t n_vectors) except NULL:
        cdef Buffer buffer = Buffer(n_vectors * self.padded * sizeof(double))
        self.buffers.append(buffer)
        return <double*>buffer.data

    cdef void load(self, Py_ssize_t row, double until) noexcept nogil:
        """Make this row's hazard known, at least up to a time."""
        cdef Py_ssize_t unit
        cdef double* risk
        for unit in range(self.n_units):
            risk = self.risk + unit * self.padded
            add_scaled(self.simd, risk, &self.log_risk[unit, row, 0], 1, &self.level[unit, 0],
                       self.n)
            cap(risk, self.n)
            self.simd.exp(risk, self.n)
        self.known = -1
        if self.by_function.shape[2]:
            self.vary(row, self.interval_of(until) + 1)
            self.rates, self.before = self.own_rates, self.own_before
        else:
            self.rates = &self.base_rates[0, 0, 0]
            self.before = &self.base_before[0, 0, 0]

    cdef void vary(self, Py_ssize_t row, Py_ssize_t n_intervals) noexcept nogil:
        """Fill the first intervals of the row's own tables, for its time-varying effects."""
        cdef Py_ssize_t unit, j, k, n = self.n, step = self.padded
        cdef Py_ssize_t n_functions = self.by_function.shape[2]
        cdef double* rates
        cdef double* before
        for unit in range(self.n_units):
            rates = self.own_rates + unit * self.unit_step
            before = self.own_before + unit * self.unit_step
            for j in range(n_functions):
                memcpy(self.own_functions + j * step, &self.by_function[unit, row, j, 0],
                       n * sizeof(double))
            self.simd.affine(rates, self.own_functions, &self.time_basis[0, 0], n_functions,
                             self.n_intervals, step)
            for k in range(n_intervals):
                cap(rates, n)
                self.simd.exp(rates, n)
                multiply(self.simd, rates, rates, &self.base_rates[unit, k, 0], n)
                if k + 1 < n_intervals:
                    add_scaled(self.simd, before + step, before, self.edges[k + 1] - self.edges[k],
                               rates, n)
                rates += step
                before += step

    cdef Py_ssize_t interval_of(self, double time) noexcept nogil:
        """Return k with edges[k] < time <= edges[k + 1]; the outer intervals have no outer end."""
        cdef Py_ssize_t low = 0, high = self.n_intervals - 1, middle
        while low < high:
            middle = (low + high + 1) // 2
            if self.edges[middle] < time:
                low = middle
            else:
                high = middle - 1
        return low

    cdef void set_hazard(self, double* out, Py_ssize_t k, Py_ssize_t cause) noexcept nogil:
        """Write the hazard in an interval, of one unit or of ALL_CAUSES."""
        cdef const double* rates = self.rates + k * self.interval_step
        cdef Py_ssize_t unit = max(cause, 0), n = self.n
        multiply(self.simd, out, self.risk + unit * self.padded, rates + unit * self.unit_step, n)
        if cause == ALL_CAUSES:
            for unit in range(1, self.n_units):
                multiply(self.simd, self.spare, self.risk + unit * self.padded,
                         rates + unit * self.unit_step, n)
                add_scaled(self.simd, out, out, 1, self.spare, n)

    cdef void start(self, double time) noexcept nogil:
        """Put the cursor at a time, with everyone alive."""
        self.now, self.k = time, self.interval_of(time)
        memset(self.log_alive, 0, self.n * sizeof(double))

    cdef void set_log_survival(self, double* out, double time, Py_ssize_t k) noexcept nogil:
        """Write the log probability of surviving from the cursor's start to a time in interval k.

        The cursor moves on to that interval, and `hazard` becomes its hazard.
        """
        cdef Py_ssize_t unit, first = self.k, n = self.n
        cdef const double* before
        if k > first:
            # The ends are added, not subtracted, so that a very short window keeps its digits.
            if self.now > self.edges[first] or self.known == first:
                self.set_log_survival(self.log_alive, self.edges[first + 1], first)
                first += 1
            for unit in range(self.n_units if k > first else 0):
                before = self.before + unit * self.unit_step
                add_scaled(self.simd, self.spare, before + k * self.interval_step, -1,
                           before + first * self.interval_step, n)
                multiply(self.simd, self.spare, self.spare, self.risk + unit * self.padded, n)
                add_scaled(self.simd, self.log_alive, self.log_alive, -1, self.spare, n)
            self.k, self.now = k, self.edges[k]
        if self.known != self.k:
            self.set_hazard(self.hazard, self.k, ALL_CAUSES)
            self.known = self.k
        add_scaled(self.simd, out, self.log_alive, min(self.now - time, 0), self.hazard, n)


cdef inline void cap(double* logs, Py_ssize_t n) noexcept nogil:
    cdef double limit = LARGEST_LOG
    cdef Py_ssize_t d
    for d in range(n):
        logs[d] = limit if logs[d] > limit else logs[d]
