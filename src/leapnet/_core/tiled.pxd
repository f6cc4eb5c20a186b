from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport Buffer, Primitives

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

cdef enum:
    TILE_BYTES = 512  # of a tile's row, at most: fifty units then fit the first-level cache


cdef class Tiles:
    cdef readonly Py_ssize_t n_rows, n_columns, n_tiles
    cdef readonly Py_ssize_t width  # cases per tile
    cdef Py_ssize_t last_width, stride, item_size
    cdef Py_ssize_t fetched_lines  # of a tile, before they are needed; none if all fit the cache
    cdef Buffer buffer


cdef inline char* tile_start(Tiles tiles, Py_ssize_t tile) noexcept nogil:
    return tiles.buffer.data + tile * tiles.stride


cdef inline Py_ssize_t tile_width(Tiles tiles, Py_ssize_t tile) noexcept nogil:
    return tiles.last_width if tile == tiles.n_tiles - 1 else tiles.width


cdef inline void fetch(Tiles tiles, Py_ssize_t tile, Py_ssize_t part=0,
                       Py_ssize_t n_parts=1) noexcept nogil:
    """Have part of a later tile come from main memory, which would idle during the arithmetic."""
    cdef Py_ssize_t line, count = tiles.fetched_lines // n_parts if tile < tiles.n_tiles else 0
    for line in range(part * count, (part + 1) * count):
        prefetch(tile_start(tiles, tile) + 64 * line)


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
