from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport Buffer, Primitives
from leapnet._mcmc.prior cimport Prior
from leapnet._mcmc.random cimport bitgen_t

# Weights together with all that a likelihood says about them, in one run of doubles so that one
# copy moves a point.
cdef struct Point:
    double* weights
    double* gradient  # of the log-likelihood alone
    double* residual_products
    double* log_likelihood


# The last columns of a record, in the order of `_results.draws.STATISTICS`.
cdef struct Statistics:
    double log_likelihood
    double acceptance
    double moved
    double step_size
    double n_gradients
    double diverging
    double energy


cdef struct Counters:
    double iteration
    double n_gradients
    double power  # of the likelihood; below one only while annealing
    Statistics recent  # since the last record


cdef class Chain:
    cdef readonly Likelihood likelihood
    cdef readonly Prior prior
    cdef readonly Py_ssize_t n_weights, n_targets, n_warmup
    cdef readonly object bit_generator
    cdef readonly dict arrays
    cdef bitgen_t rng
    cdef const Primitives* simd
    cdef int n_threads
    cdef volatile int* stop
    cdef object stop_owner
    cdef Py_ssize_t point_size
    cdef Buffer scratch, weight_precision_memory

    cdef double* weights
    cdef double* precisions
    cdef double* noise
    cdef Counters* counters
    cdef Point current  # the last evaluation of the chain's own state
    cdef double* current_noise
    cdef double* weight_precision

    cdef double* allocate(self, str name, Py_ssize_t size) except NULL
    cdef Point point_at(self, double* memory) noexcept nogil
    cdef Evaluation request(self, Point point) noexcept nogil
    cdef double evaluate(self, Likelihood likelihood, Point point) noexcept nogil
    cdef void refresh(self) noexcept nogil
    cdef void copy_point(self, Point target, Point source) noexcept nogil
    cdef void move_to(self, Point point) noexcept nogil
    cdef double log_posterior(self, Point point, double* force) noexcept nogil


cdef class Update:
    cdef readonly Chain chain
    cdef readonly dict arrays
    cdef list buffers

    cdef double* allocate(self, Py_ssize_t size, str name=*) except NULL
    cdef Point new_point(self) except *
    cdef void apply(self) noexcept nogil
