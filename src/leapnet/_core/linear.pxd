from leapnet._core.simd cimport Buffer, Primitives


# One block of a map. Without tiles it is the identity.
cdef struct Part:
    Py_ssize_t rows, columns
    const char* matrix
    const char* transposed


cdef class BlockMap:
    cdef readonly Py_ssize_t n_in, n_out
    cdef readonly list parts
    cdef readonly object offset
    cdef readonly double cost
    cdef Py_ssize_t n_parts, longest
    cdef const double[::1] shift
    cdef Buffer part_memory
    cdef dict tiles
    cdef const Primitives* simd

    cdef Py_ssize_t scratch_bytes(self) noexcept nogil
    cdef void apply(self, double* out, const double* values, char* scratch) noexcept nogil
    cdef void pull_back(self, double* out, const double* gradient, char* scratch) noexcept nogil
