from leapnet._core.layers cimport Layers
from leapnet._mcmc.chain cimport Update


cdef class Mass(Update):
    cdef Layers layers  # None unless the model is layered
    cdef const Py_ssize_t[::1] pools
    cdef bint is_local  # whether it follows the weights along a trajectory
    cdef Py_ssize_t n_direct
    cdef double* held_noise  # NULL if the mass always follows the noise
    cdef double* curvature
    cdef double* sums  # of the curvature's estimates, then their count and the windows done
    cdef double* gains  # of each layer's units: what their weights' curvature is multiplied by
    cdef double* scale  # one over the root of the mass, at weights typical of the prior
    cdef double* local_scale
    cdef double* work

    cdef void set_scale(self) noexcept nogil
    cdef void scale_layer(self, Py_ssize_t layer, double* scale) noexcept nogil
    cdef void pass_gains_back(self, Py_ssize_t layer, const double* weights) noexcept nogil
    cdef const double* scale_at(self, const double* weights) noexcept nogil
    cdef void drift(self, double* weights, const double* momentum, double step) noexcept nogil
    cdef double learn(self, double progress) noexcept nogil
    cdef void adopt(self, const double* information) noexcept nogil
    cdef void add_estimates(self, const double* values) noexcept nogil
    cdef double extra_gain(self, Py_ssize_t weight) noexcept nogil
    cdef double renew(self) noexcept nogil
