from libc.math cimport log
from libc.string cimport memcpy

from leapnet._core.simd cimport Primitives
from leapnet._core.tiled cimport TILE_BYTES

cdef enum:
    MOST_CASES = TILE_BYTES // 4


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
    const double* constants
    double* constant_slopes  # added to


cdef class TileFamily:
    cdef readonly Py_ssize_t n_outputs, n_columns
    cdef readonly Py_ssize_t n_noisy  # targets whose noise is the chain's
    cdef readonly Py_ssize_t n_constants  # further outputs, which are themselves weights

    # Returns the tile's log-likelihood, less what follows from the residual products.
    cdef double add_tile(self, OutputTile* tile) noexcept nogil
    # After all the tiles: returns the terms that need no outputs, and completes the slopes.
    cdef double add_constants(self, const double* constants, double* slopes) noexcept nogil


cdef inline void read_row(double* row, OutputTile* tile, const void* rows,
                          Py_ssize_t index) noexcept nogil:
    """Copy one of a tile's rows, for a family that works in float64 whatever the network does."""
    cdef Py_ssize_t r, width = tile.width
    if tile.item_size == 8:
        memcpy(row, <const double*>rows + index * width, width * sizeof(double))
    else:
        for r in range(width):
            row[r] = (<const float*>rows)[index * width + r]


cdef inline void write_row(OutputTile* tile, void* rows, Py_ssize_t index,
                           const double* row) noexcept nogil:
    cdef Py_ssize_t r, width = tile.width
    if tile.item_size == 8:
        memcpy(<double*>rows + index * width, row, width * sizeof(double))
    else:
        for r in range(width):
            (<float*>rows)[index * width + r] = <float>row[r]


cdef inline double digamma(double x) noexcept nogil:
    """For positive x, by the recurrence and then the asymptotic series."""
    cdef double value = 0
    while x < 10:
        value -= 1 / x
        x += 1
    cdef double z = 1 / (x * x)
    return value + log(x) - 0.5 / x - z * (
        1 / 12.0 - z * (1 / 120.0 - z * (1 / 252.0 - z * (1 / 240.0 - z / 132)))
    )
