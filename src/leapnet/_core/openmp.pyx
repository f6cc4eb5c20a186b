"""The OpenMP runtime that the extensions share, if the compiler had one."""

from cython.parallel cimport parallel


cdef extern from *:
    """
    #ifdef _OPENMP
    #define LEAPNET_HAS_OPENMP 1
    #else
    #define LEAPNET_HAS_OPENMP 0
    #endif
    """
    const bint LEAPNET_HAS_OPENMP


HAS_OPENMP = LEAPNET_HAS_OPENMP


def on_team(function, int n_threads):
    """Call `function` on each thread of a team. The caller's next team reuses those threads."""
    with nogil, parallel(num_threads=n_threads):
        with gil:
            function()
