from leapnet._core.likelihood cimport Likelihood
from leapnet._mcmc.chain cimport Point, Update
from leapnet._mcmc.mass cimport Mass
from leapnet._mcmc.tuning cimport StepTuner

cdef enum:
    DIVERGENCE = 1000  # an energy error this large ends a trajectory


# A point with its momentum, in coordinates where the mass matrix is the identity.
cdef struct Phase:
    Point point
    double* momentum
    double* force
    double log_density


cdef class Dynamics(Update):
    cdef Likelihood guide  # the likelihood that trajectories follow
    cdef Mass mass
    cdef bint is_tuned
    cdef double target_accept
    cdef StepTuner* tuner
    cdef double* work
    cdef Phase start

    cdef Phase new_phase(self) except *
    cdef void copy_phase(self, Phase* target, const Phase* source) noexcept nogil
    cdef void begin(self) noexcept nogil
    cdef void set_force(self, Phase* phase) noexcept nogil
    cdef void leapfrog(self, Phase* phase, double step, Likelihood likelihood,
                       double multiple) noexcept nogil
    cdef void evaluate(self, Phase* phase, Likelihood likelihood, double multiple) noexcept nogil
    cdef double energy(self, const Phase* phase) noexcept nogil
    cdef bint adopt(self, Point point) noexcept nogil
    cdef void finish(self, double acceptance) noexcept nogil
