from libc.math cimport INFINITY, exp, isfinite, log1p


cdef extern from "numpy/random/distributions.h" nogil:
    ctypedef struct bitgen_t:
        pass

    double uniform "random_standard_uniform"(bitgen_t*) noexcept
    double normal "random_standard_normal"(bitgen_t*) noexcept
    double exponential "random_standard_exponential"(bitgen_t*) noexcept
    double gamma "random_standard_gamma"(bitgen_t*, double shape) noexcept


cdef inline Py_ssize_t below(bitgen_t* rng, Py_ssize_t stop) noexcept nogil:
    return <Py_ssize_t>(uniform(rng) * stop)


cdef inline double acceptance_probability(double log_ratio) noexcept nogil:
    """Metropolis's min(1, ratio), and zero for a proposal that could not be evaluated."""
    return exp(min(log_ratio, 0.0)) if isfinite(log_ratio) else 0.0


cdef inline double log_add(double a, double b) noexcept nogil:
    if a < b:
        a, b = b, a
    return a if b == -INFINITY else a + log1p(exp(b - a))
