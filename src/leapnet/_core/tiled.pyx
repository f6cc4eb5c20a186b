"""Data stored in tiles, and sums over it whose bits do not depend on the thread count."""

import numpy as np

from cython.parallel cimport prange, threadid

from leapnet._core.simd cimport aligned_bytes, primitives

# A block must repay a thread's wake-up and the folding of its lanes.
cdef double MIN_BLOCK_COST = 2.5e5
cdef Py_ssize_t MIN_BLOCK_ROWS = 512
cdef Py_ssize_t MAX_BLOCKS = 64
# Rows are gathered in chunks of this many values, so that tiling makes no second copy of the data.
cdef Py_ssize_t CHUNK_VALUES = 65536
# A table too large for the cache gets shorter tile rows, which one block of registers can span. It
# is then read in address order, and the CPU's prefetcher can double the speed.
cdef Py_ssize_t CACHED_BYTES = 4 << 20, STREAMED_TILE_BYTES = 256, MOST_FETCHED_BYTES = 16384


def element_type(dtype):
    """Return `dtype` as a NumPy type, if the kernels compute in it."""
    if dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f'dtype must be "float64" or "float32", not {dtype!r}.')
    return np.dtype(dtype)


cdef class Tiles:
    """A table cut into runs of rows, each stored transposed so that a vector spans cases.

    `read(start, stop)` returns those rows as a list of (rows, columns) pieces to put side by side.
    The last tile is only as wide as it needs to be, and is padded with zeros. `apply` is like
    `map`, and may use threads if `read` allows that.
    """

    def __cinit__(self, read, Py_ssize_t n_rows, Py_ssize_t n_columns, dtype, apply=map):
        cdef Py_ssize_t item_size = element_type(dtype).itemsize, row_bytes = TILE_BYTES
        if n_rows * n_columns * item_size > CACHED_BYTES:
            row_bytes = STREAMED_TILE_BYTES
            self.fetched_lines = min(n_columns * row_bytes, MOST_FETCHED_BYTES) // 64
        self.n_rows, self.n_columns, self.item_size = n_rows, n_columns, item_size
        self.width = row_bytes // item_size
        self.n_tiles = (n_rows + self.width - 1) // self.width
        self.stride = n_columns * row_bytes
        self.buffer = Buffer(self.n_tiles * self.stride)
        values = self.buffer.bytes.view(dtype)

        cdef Py_ssize_t n_whole = n_rows // self.width, rest = n_rows % self.width
        cdef Py_ssize_t chunk = max(1, CHUNK_VALUES // (self.width * max(n_columns, 1)))
        cdef Py_ssize_t size = n_columns * self.width

        def fill_from(first):
            stop = min(first + chunk, n_whole)
            target = values[first * size:stop * size].reshape(stop - first, n_columns, self.width)
            fill(target, read(first * self.width, stop * self.width))

        list(apply(fill_from, range(0, n_whole, chunk)))
        self.last_width = self.width
        if rest:
            self.last_width = aligned_bytes(rest * item_size) // item_size
            target = values[n_whole * size:n_whole * size + n_columns * self.last_width]
            target = target.reshape(1, n_columns, self.last_width)[:, :, :rest]
            fill(target, read(n_rows - rest, n_rows))


cdef fill(target, pieces):
    column = 0
    for piece in pieces:
        count = piece.shape[1]
        shaped = piece.reshape(target.shape[0], target.shape[2], count)
        target[:, column:column + count] = shaped.transpose(0, 2, 1)
        column += count


cdef class TiledLikelihood(Likelihood):
    """A likelihood that is a sum over tiles, grouped in blocks fixed by the data's shape alone.

    Its scratch holds the subclass's shared part, then each block's sums, then each thread's part.
    """

    cdef int lay_out(self, Tiles tiles, Py_ssize_t n_sums, Py_ssize_t shared_bytes,
                     Py_ssize_t thread_bytes) except -1:
        self.tiles, self.n_sums = tiles, n_sums
        self.item_size = tiles.item_size
        self.simd = primitives(self.item_size)
        self.shared_bytes = aligned_bytes(shared_bytes)
        self.thread_bytes = aligned_bytes(thread_bytes)
        self.sums_bytes = aligned_bytes(n_sums * sizeof(double))
        self.n_blocks = 1
        while (self.n_blocks < MAX_BLOCKS and self.cost >= 2 * self.n_blocks * MIN_BLOCK_COST
               and tiles.n_rows >= 2 * self.n_blocks * MIN_BLOCK_ROWS):
            self.n_blocks *= 2
        return 0

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        return (self.shared_bytes + self.n_blocks * self.sums_bytes
                + min(n_threads, self.n_blocks) * self.thread_bytes)

    cdef void sum_tiles(self, Py_ssize_t first, Py_ssize_t stop, Evaluation* at, char* private,
                        double* sums) noexcept nogil:
        """Write the `n_sums` sums over a run of tiles."""

    cdef double* sum_blocks(self, Evaluation* at) noexcept nogil:
        """Return the sums over all tiles."""
        cdef char* sums = at.scratch + self.shared_bytes
        cdef char* private = sums + self.n_blocks * self.sums_bytes
        cdef Py_ssize_t block, k, n_tiles = self.tiles.n_tiles, n_blocks = self.n_blocks
        cdef int n_threads = min(at.n_threads, n_blocks)
        # Even a team of one costs a microsecond, which is a whole gradient on small data.
        if n_threads == 1:
            for block in range(n_blocks):
                self.sum_tiles(block * n_tiles // n_blocks, (block + 1) * n_tiles // n_blocks, at,
                               private, <double*>(sums + block * self.sums_bytes))
        else:
            for block in prange(n_blocks, num_threads=n_threads, schedule="static"):
                self.sum_tiles(block * n_tiles // n_blocks, (block + 1) * n_tiles // n_blocks, at,
                               private + threadid() * self.thread_bytes,
                               <double*>(sums + block * self.sums_bytes))
        cdef double* total = <double*>sums
        for block in range(1, n_blocks):
            for k in range(self.n_sums):
                total[k] += (<double*>(sums + block * self.sums_bytes))[k]
        return total
