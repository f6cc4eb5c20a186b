from leapnet._core.simd cimport Buffer, Primitives

cdef enum:
    ALL_CAUSES = -1


cdef class RowHazard:
    cdef const Primitives* simd
    cdef const double[:, :, ::1] log_risk, base_rates, base_before
    cdef const double[:, :, :, ::1] by_function
    cdef const double[:, ::1] level, time_basis
    cdef const double[::1] edges, given
    cdef Py_ssize_t n_units, n_rows, n_intervals, n, padded
    cdef list buffers

    # The loaded row: `padded` numbers for each unit's risk, and its tables with their steps.
    cdef double* risk
    cdef const double* rates
    cdef const double* before
    cdef Py_ssize_t unit_step, interval_step
    cdef double* own_rates
    cdef double* own_before
    cdef double* own_functions

    # The cursor is at the time `now` of interval `k`. `hazard` is that of interval `known`.
    cdef double now
    cdef Py_ssize_t k, known
    cdef double* log_alive
    cdef double* hazard
    cdef double* spare

    cdef double* allocate(self, Py_ssize_t n_vectors) except NULL
    cdef void load(self, Py_ssize_t row, double until) noexcept nogil
    cdef void vary(self, Py_ssize_t row, Py_ssize_t n_intervals) noexcept nogil
    cdef Py_ssize_t interval_of(self, double time) noexcept nogil
    cdef void set_hazard(self, double* out, Py_ssize_t k, Py_ssize_t cause) noexcept nogil
    cdef void start(self, double time) noexcept nogil
    cdef void set_log_survival(self, double* out, double time, Py_ssize_t k) noexcept nogil


# A point estimate is one draw, for which a call would cost more than the arithmetic.

cdef inline void multiply(const Primitives* simd, double* out, const double* x, const double* y,
                          Py_ssize_t n) noexcept nogil:
    if n == 1:
        out[0] = x[0] * y[0]
    else:
        simd.multiply(out, x, y, n)


cdef inline void add_scaled(const Primitives* simd, double* out, const double* x, double a,
                            const double* y, Py_ssize_t n) noexcept nogil:
    if n == 1:
        out[0] = x[0] + a * y[0]
    else:
        simd.add_scaled(out, x, a, y, n)
