"""The base class for log densities written in Cython."""

from libc.math cimport NAN


cdef class LogDensity:
    """A log density for `leapnet.sweep.density_target`. Subclasses override the C `evaluate`."""

    cdef double evaluate(self, const double* x, double* gradient, Py_ssize_t size) noexcept nogil:
        return NAN
