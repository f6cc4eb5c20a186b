"""Single passes over the rows of a matrix, where NumPy would make several and a temporary.

Rows are added in order and no BLAS is used, so the bits do not depend on threads.
"""

import numpy as np

from libc.math cimport fabs

# Adding this to a smaller number rounds it, in a form that vectorises.
cdef double NO_FRACTIONS = 2.0 ** 52


def column_range(matrix, weight):
    """Return each column's smallest and largest value in the rows that count."""
    cdef const double[:, ::1] values = np.ascontiguousarray(matrix, dtype=float)
    cdef const double[:] counts = spread(1.0 if weight is None else weight, values.shape[0])
    cdef Py_ssize_t r, k, width = values.shape[1]
    result = np.repeat([[np.inf], [-np.inf]], width, axis=1)
    cdef double[:, ::1] ends = result
    cdef double* low = &ends[0, 0]
    cdef double* high = low + width
    cdef const double* row
    with nogil:
        for r in range(values.shape[0]):
            if counts[r] > 0:
                row = &values[r, 0]
                for k in range(width):
                    low[k] = low[k] if low[k] < row[k] else row[k]
                    high[k] = high[k] if high[k] > row[k] else row[k]
    return result[0], result[1]


def column_is_whole(matrix, weight):
    """Mark the columns that have no fraction in the rows that count."""
    cdef const double[:, ::1] values = np.ascontiguousarray(matrix, dtype=float)
    cdef const double[:] counts = spread(1.0 if weight is None else weight, values.shape[0])
    cdef Py_ssize_t r, k, width = values.shape[1]
    result = np.zeros(width)
    cdef double[::1] sums = result
    cdef double size, large = NO_FRACTIONS
    with nogil:
        for r in range(values.shape[0]):
            if counts[r] > 0:
                for k in range(width):
                    size = min(fabs(values[r, k]), large)
                    sums[k] += fabs(size + large - large - size)
    return result == 0


def column_moment(matrix, weight, int power, origin=0.0, unit=1.0):
    """Return the weighted mean of ``((matrix - origin) / unit) ** power``, for 1, 2 or 4."""
    cdef const double[:, ::1] values = np.ascontiguousarray(matrix, dtype=float)
    cdef Py_ssize_t r, k, width = values.shape[1]
    weight = spread(1.0 if weight is None else weight, values.shape[0])
    cdef const double[::1] shares = weight / weight.sum()
    cdef const double[::1] origins = spread(origin, width).copy()
    cdef const double[::1] factors = 1 / spread(unit, width)
    result = np.zeros(width)
    cdef double[::1] sums = result
    cdef double value, share
    if power not in (1, 2, 4):
        raise ValueError("power must be 1, 2 or 4.")
    with nogil:
        for r in range(values.shape[0]):
            share = shares[r]
            if share > 0:
                for k in range(width):
                    value = (values[r, k] - origins[k]) * factors[k]
                    if power > 1:
                        value *= value
                    if power > 2:
                        value *= value
                    sums[k] += share * value
    return result


def standardise(double[:, ::1] matrix not None, center, scale):
    """Subtract each column's center and divide by its scale, in place."""
    cdef Py_ssize_t r, k, width = matrix.shape[1]
    cdef const double[::1] centers = spread(center, width).copy()
    cdef const double[::1] scales = spread(scale, width).copy()
    with nogil:
        for r in range(matrix.shape[0]):
            for k in range(width):
                matrix[r, k] = (matrix[r, k] - centers[k]) / scales[k]


cdef spread(values, Py_ssize_t size):
    values = np.asarray(values, dtype=float)
    return values if values.shape == (size,) else np.full(size, values)
