from libc.math cimport NAN, log, sqrt


cdef inline double cholesky(double* matrix, Py_ssize_t size) noexcept nogil:
    """Overwrite a small matrix's lower triangle with its factor; return the log determinant."""
    cdef Py_ssize_t a, b, k
    cdef double value, log_determinant = 0
    for a in range(size):
        for b in range(a + 1):
            value = matrix[a * size + b]
            for k in range(b):
                value -= matrix[a * size + k] * matrix[b * size + k]
            if b < a:
                matrix[a * size + b] = value / matrix[b * size + b]
            elif value > 0:
                matrix[a * size + a] = sqrt(value)
                log_determinant += log(value)
            else:
                return NAN
    return log_determinant
