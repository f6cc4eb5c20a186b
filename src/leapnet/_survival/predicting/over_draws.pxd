from leapnet._core.simd cimport Primitives


cdef class Reduction:
    cpdef Py_ssize_t width(self, Py_ssize_t n_draws)
    cdef void take(self, const Primitives* simd, double* values, Py_ssize_t n, double* out,
                   void* scratch) noexcept nogil
    cdef void take_exp(self, const Primitives* simd, double* logs, Py_ssize_t n, double* out,
                       void* scratch) noexcept nogil


cdef class Mean(Reduction):
    pass


cdef inline (double, double) extremes(const double* values, Py_ssize_t n) noexcept nogil:
    """Return the least and the greatest."""
    cdef double[4] low, high  # Four chains of comparisons run side by side.
    cdef Py_ssize_t i, j
    for j in range(4):
        low[j] = high[j] = values[n - 1 - j % n]
    for i in range(n // 4):
        for j in range(4):
            low[j] = min(low[j], values[4 * i + j])
            high[j] = max(high[j], values[4 * i + j])
    return min(low[0], low[1], low[2], low[3]), max(high[0], high[1], high[2], high[3])
