# Installed with the package: subclass this in Cython to sample your own density without the GIL.
# Compiled subclasses depend on this layout, so it does not change between releases.

cdef class LogDensity:
    # Return the log density at `x`, up to a constant, and write all of its gradient. Return a value
    # that is not finite where the density is zero. Chains call this from several threads at once.
    cdef double evaluate(self, const double* x, double* gradient, Py_ssize_t size) noexcept nogil
