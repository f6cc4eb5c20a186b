from leapnet._core.simd cimport Buffer, Primitives


cdef class UnitMap:
    cdef readonly Py_ssize_t n_units, n_in, n_out
    cdef Py_ssize_t n_kept, rows, columns
    cdef const double[::1] offset
    cdef Buffer matrix, transposed
    cdef const Primitives* simd

    cdef Py_ssize_t scratch_bytes(self) noexcept nogil
    cdef void apply(self, double* out, const double* values, char* scratch) noexcept nogil
    cdef void pull_back(self, double* out, const double* gradient, char* scratch) noexcept nogil
