from leapnet._core.simd cimport Buffer, Primitives

cdef enum:
    MOST_TIED = 32


# A `Tie`. Its weights are a (sets, size) table.
cdef struct Tie:
    Py_ssize_t size, n_sets
    const Py_ssize_t* nodes  # the precisions, and then the odds
    const Py_ssize_t* weights


cdef class Prior:
    cdef readonly Py_ssize_t n_weights, n_precisions
    cdef const Py_ssize_t[::1] group, parent
    cdef const double[::1] penalty, fixed, shape, mean, tail
    cdef const double[::1] rank  # how many weights each precision governs
    cdef const double[:, ::1] anchors
    cdef const Primitives* simd
    cdef Py_ssize_t n_ties, n_excess  # the latter counts the entries of their matrices
    cdef Tie* ties
    cdef list tie_memory
    cdef object tied_nodes, odds_nodes

    cdef double rate(self, Py_ssize_t node, const double* precisions) noexcept nogil
    cdef double log_density(self, Py_ssize_t node, double value,
                            const double* precisions) noexcept nogil
    cdef double log_normaliser(self, const double* precisions) noexcept nogil
    cdef void expand(self, double* weight_precision, const double* precisions) noexcept nogil
    cdef double exponent(self, const double* weights, const double* precisions,
                         const double* weight_precision, double* gradient) noexcept nogil
    cdef double anchor_term(self, const double* weights, double* gradient) noexcept nogil
    cdef double tie_excess(self, Py_ssize_t index, const double* precisions,
                           double* excess) noexcept nogil
