# Algebra on small row-major matrices whose rows are padded with zeros to a whole number of tiles.

from libc.math cimport log, sqrt
from libc.string cimport memset

cdef enum:
    TILE = 4


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + TILE - 1) // TILE * TILE


cdef inline void add_product(
    double* out, const double* left, Py_ssize_t row_step, Py_ssize_t inner_step,
    const double* right, Py_ssize_t n_rows, Py_ssize_t n_inner, Py_ssize_t width, double factor,
) noexcept nogil:
    """out += factor * left @ right, where `left` has any strides and the others are padded."""
    cdef Py_ssize_t i = 0, j = 0, k, t, partner
    cdef double first[TILE]
    cdef double second[TILE]
    cdef double a, b
    while i < n_rows:
        # Two rows at once keep the adders busy; an odd last row is paired with itself.
        partner = min(i + 1, n_rows - 1)
        j = 0
        while j < width:
            for t in range(TILE):
                first[t] = 0.0
                second[t] = 0.0
            for k in range(n_inner):
                a = left[i * row_step + k * inner_step]
                b = left[partner * row_step + k * inner_step]
                for t in range(TILE):
                    first[t] += a * right[k * width + j + t]
                    second[t] += b * right[k * width + j + t]
            for t in range(TILE):
                out[i * width + j + t] += factor * first[t]
            if partner > i:
                for t in range(TILE):
                    out[partner * width + j + t] += factor * second[t]
            j += TILE
        i += 2


cdef inline void set_product(
    double* out, const double* left, Py_ssize_t row_step, Py_ssize_t inner_step,
    const double* right, Py_ssize_t n_rows, Py_ssize_t n_inner, Py_ssize_t width, double factor,
) noexcept nogil:
    memset(out, 0, n_rows * width * sizeof(double))
    add_product(out, left, row_step, inner_step, right, n_rows, n_inner, width, factor)


cdef inline double invert_root(
    double* gram, double* root, Py_ssize_t n, Py_ssize_t width,
) noexcept nogil:
    """Set root @ root.T to the inverse of M = I + gram, and return log|M|.

    The strict lower triangle of `gram` is overwritten by that of M's Cholesky factor. Unlike
    `_core.cholesky` this cannot fail, and it inverts as it goes, with one division a row.
    """
    cdef Py_ssize_t i, j, k
    cdef double total, log_det = 0.0
    for i in range(n):
        for j in range(i + 1):
            total = gram[i * width + j]
            for k in range(j):
                total -= gram[i * width + k] * gram[j * width + k]
            if j < i:
                gram[i * width + j] = total * root[j * width + j]
            else:
                total = 1.0 if total < 0.0 else 1.0 + total  # only rounding makes it negative
                log_det += log(total)
                root[i * width + i] = 1.0 / sqrt(total)
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += gram[i * width + k] * root[j * width + k]
            root[j * width + i] = -total * root[i * width + i]
    return log_det
