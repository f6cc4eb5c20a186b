from leapnet._core.simd cimport Buffer, Primitives
from leapnet._mcmc.prior cimport Prior


cdef class ArrowFactor:
    cdef Prior prior
    cdef const Primitives* simd
    cdef Py_ssize_t d, n_local, size
    cdef Py_ssize_t width, stride  # of a row of `cross`, which is a tile, and of `corner`
    cdef Py_ssize_t n_free  # leading local weights, which meet no earlier one
    cdef const Py_ssize_t[::1] order, starts, columns, tie_places, tie_sources
    cdef const double[::1] matrix
    cdef Buffer memory
    # The factor, laid out as the matrix is. The corner has a row for each column of its triangle.
    cdef double* corner
    cdef double* cross  # (d, width)
    cdef double* within  # the local rows' entries before the diagonal
    cdef double* inverse_diagonal
    cdef double* pivots  # the corner's part of that, padded
    cdef double* head  # a vector's part in the corner, padded
    cdef double* zeros
    cdef double* work
    cdef double* lanes
    cdef double* products
    cdef double* excess
    # What it was made for.
    cdef double* precisions
    cdef double* weight_precision  # in the chain's order
    cdef double noise
    cdef double log_determinant  # of the factor
    # For its user: a vector and a number that belong to these precisions.
    cdef double* shift
    cdef double constant

    cdef void swap(self, ArrowFactor other) noexcept nogil
    cdef bint is_for(self, const double* precisions, double noise) noexcept nogil
    cdef void factorise(self, const double* precisions, double noise) noexcept nogil
    cdef inline void scale(self, double* part, Py_ssize_t count) noexcept nogil
    cdef void factorise_local(self) noexcept nogil
    cdef void factorise_cross(self) noexcept nogil
    cdef void factorise_corner(self) noexcept nogil
    cdef void cross_products(self, const double* rows, Py_ssize_t n_rows,
                             Py_ssize_t first) noexcept nogil
    cdef inline void set_head(self, const double* values) noexcept nogil
    cdef void add_cross_rows(self, double* values, double sign) noexcept nogil
    cdef void solve_nested(self, double* values) noexcept nogil
    cdef void solve(self, double* values) noexcept nogil
    cdef void solve_transposed(self, double* values) noexcept nogil
    cdef void multiply_transposed(self, double* values) noexcept nogil
