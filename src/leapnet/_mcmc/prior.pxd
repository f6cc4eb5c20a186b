from leapnet._core.simd cimport Primitives


cdef class Prior:
    cdef readonly Py_ssize_t n_weights, n_precisions
    cdef const Py_ssize_t[::1] group, parent
    cdef const double[::1] penalty, fixed, shape, mean
    cdef const double[::1] rank  # how many weights each precision governs
    cdef const double[:, ::1] anchors
    cdef const Primitives* simd

    cdef double rate(self, Py_ssize_t node, const double* precisions) noexcept nogil
    cdef void expand(self, double* weight_precision, const double* precisions) noexcept nogil
    cdef double anchor_term(self, const double* weights, double* gradient) noexcept nogil
