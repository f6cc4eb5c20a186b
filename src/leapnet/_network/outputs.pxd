from leapnet._core.simd cimport Primitives


# One tile as a family sees it. Each row is `width` cases long, and padding has weight zero.
cdef struct OutputTile:
    const Primitives* simd
    Py_ssize_t item_size, width
    void* outputs  # may be overwritten
    const void* targets
    const void* weight
    void* delta  # out: the log-likelihood's derivative with respect to the outputs
    void* work  # two rows
    const double* noise
    double* residual_products
    bint is_diagonal  # only the diagonals of those two matter


cdef class TileFamily:
    cdef readonly Py_ssize_t n_outputs, n_columns
    cdef readonly Py_ssize_t n_noisy  # targets whose noise is the chain's

    # Returns the tile's log-likelihood, less what follows from the residual products.
    cdef double add_tile(self, OutputTile* tile) noexcept nogil
