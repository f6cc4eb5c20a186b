from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport Buffer, Primitives

cdef enum:
    TILE_BYTES = 512  # of a tile's row, at most: fifty units then fit the first-level cache


cdef class Tiles:
    cdef readonly Py_ssize_t n_rows, n_columns, n_tiles
    cdef readonly Py_ssize_t width  # cases per tile
    cdef Py_ssize_t last_width, stride, item_size
    cdef Buffer buffer


cdef inline char* tile_start(Tiles tiles, Py_ssize_t tile) noexcept nogil:
    return tiles.buffer.data + tile * tiles.stride


cdef inline Py_ssize_t tile_width(Tiles tiles, Py_ssize_t tile) noexcept nogil:
    return tiles.last_width if tile == tiles.n_tiles - 1 else tiles.width


cdef class TiledLikelihood(Likelihood):
    cdef const Primitives* simd
    cdef Py_ssize_t item_size
    cdef Tiles tiles
    cdef Py_ssize_t n_sums
    cdef Py_ssize_t shared_bytes, thread_bytes, sums_bytes

    cdef int lay_out(self, Tiles tiles, Py_ssize_t n_sums, Py_ssize_t shared_bytes,
                     Py_ssize_t thread_bytes) except -1
    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil
    cdef double* sum_blocks(self, Evaluation* at) noexcept nogil
