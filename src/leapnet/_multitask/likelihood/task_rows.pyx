"""Rows grouped into tasks: their blocks, their compression and their cross-products."""

import numpy as np

from cython.parallel cimport prange, threadid
from libc.math cimport sqrt
from libc.string cimport memcpy

cdef enum:
    MIN_BLOCK_ROWS = 1024
    MAX_BLOCKS = 256


cdef object checked_starts(starts, Py_ssize_t n_rows):
    starts = np.array(starts, dtype=np.intp)
    cdef const Py_ssize_t[::1] view = starts
    cdef Py_ssize_t task, last = view.shape[0] - 1
    cdef bint valid = last > 0 and view[0] == 0 and view[last] == n_rows
    for task in range(last):
        valid &= view[task] <= view[task + 1]
    if not valid:
        raise ValueError("starts must rise from 0 to the number of rows.")
    return starts


cdef object checked_indices(indices, Py_ssize_t size, Py_ssize_t limit):
    indices = np.array(indices, dtype=np.intp)
    if indices.shape != (size,) or (size and (indices.min() < 0 or indices.max() >= limit)):
        raise ValueError(f"Expected {size} indices from 0 to {limit - 1}.")
    return indices


cdef object cut_blocks(starts):
    """Return the first task of each block, then the number of tasks."""
    n_tasks = starts.size - 1
    if starts[n_tasks] < MIN_BLOCK_ROWS:
        return np.array([0, n_tasks], dtype=np.intp)
    step = max(<int>MIN_BLOCK_ROWS, starts[n_tasks] // <int>MAX_BLOCKS)
    cuts = np.searchsorted(starts, np.arange(step, starts[n_tasks] - step // 2, step))
    return np.unique(np.concatenate([[0], cuts, [n_tasks]])).astype(np.intp)


cdef void reflect(double* rows, Py_ssize_t n, Py_ssize_t width, double* dots) noexcept nogil:
    """Reduce the rows to the R of their QR factorisation, with no negative diagonal entry."""
    cdef Py_ssize_t j, r, k
    cdef double norm, pivot, entry
    cdef double* head
    for j in range(min(n, width)):
        head = rows + j * width
        for k in range(j, width):
            dots[k] = 0.0
        for r in range(j, n):
            entry = rows[r * width + j]
            for k in range(j, width):
                dots[k] += entry * rows[r * width + k]
        if dots[j] < 1e-290:  # nothing to reflect, and the division below could overflow
            continue
        norm = sqrt(dots[j]) if head[j] >= 0.0 else -sqrt(dots[j])
        pivot = head[j] + norm
        for k in range(j + 1, width):
            dots[k] = (dots[k] + norm * head[k]) / (norm * pivot)
            head[k] -= pivot * dots[k]
        head[j] = -norm
        for r in range(j + 1, n):
            entry = rows[r * width + j]
            rows[r * width + j] = 0.0
            for k in range(j + 1, width):
                rows[r * width + k] -= entry * dots[k]
        if norm > 0.0:
            for k in range(j, width):
                head[k] = -head[k]


def compress(values, order, starts, int n_threads=1):
    """Replace each task's rows by a triangle with the same cross-products.

    Task i owns ``values[order[starts[i]:starts[i + 1]]]``. Returns the new rows, at most as many
    per task as there are columns, and their starts. Unlike X'X and y'y, this square-root form of
    the sufficient statistics loses no digits when the noise is small beside the signal.
    """
    cdef const double[:, ::1] rows = np.ascontiguousarray(values, dtype=np.float64)
    cdef Py_ssize_t b, task, r, n, width = rows.shape[1], line = width * sizeof(double)
    if rows.shape[0] < 1 or width < 1:
        raise ValueError("values must not be empty.")
    cdef const Py_ssize_t[::1] picks = checked_indices(order, rows.shape[0], rows.shape[0])
    starts = checked_starts(starts, rows.shape[0])
    new_starts = np.concatenate([[0], np.minimum(np.diff(starts), width).cumsum()]).astype(np.intp)
    new_rows = np.empty((new_starts[new_starts.size - 1], width))
    cdef const Py_ssize_t[::1] old = starts, new = new_starts, blocks = cut_blocks(starts)
    cdef double[:, ::1] out = new_rows
    cdef int team = max(1, min(n_threads, blocks.shape[0] - 1))
    # Each thread has room for a task's rows, after one more for `reflect`.
    cdef double[:, :, ::1] work = np.empty((team, np.diff(starts).max() + 1, width))
    cdef double* own
    for b in prange(blocks.shape[0] - 1, nogil=True, num_threads=team, schedule="dynamic"):
        own = &work[threadid(), 0, 0]
        for task in range(blocks[b], blocks[b + 1]):
            n = old[task + 1] - old[task]
            for r in range(n):
                memcpy(own + (r + 1) * width, &rows[picks[old[task] + r], 0], line)
            reflect(own + width, n, width, own)
            memcpy(&out[0, 0] + new[task] * width, own + width, min(n, width) * line)
    return new_rows, new_starts


def cross_products(left, right, starts):
    """Return ``left.T @ right`` within each task, as an array of shape (tasks, left, right)."""
    cdef const double[:, ::1] a = np.ascontiguousarray(left, dtype=np.float64)
    cdef const double[:, ::1] b = np.ascontiguousarray(right, dtype=np.float64)
    if a.shape[0] != b.shape[0]:
        raise ValueError("left and right must have the same number of rows.")
    cdef const Py_ssize_t[::1] bounds = checked_starts(starts, a.shape[0])
    products = np.zeros((bounds.shape[0] - 1, a.shape[1], b.shape[1]))
    cdef double[:, :, ::1] out = products
    cdef Py_ssize_t task, r, j, k
    cdef double entry
    with nogil:
        for task in range(out.shape[0]):
            for r in range(bounds[task], bounds[task + 1]):
                for j in range(a.shape[1]):
                    entry = a[r, j]
                    for k in range(b.shape[1]):
                        out[task, j, k] += entry * b[r, k]
    return products
