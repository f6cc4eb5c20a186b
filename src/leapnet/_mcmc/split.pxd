from leapnet._core.likelihood cimport Likelihood
from leapnet._core.linear cimport BlockMap
from leapnet._mcmc.chain cimport Point, Update
from leapnet._mcmc.histogram cimport Histogram


cdef class Split(Update):
    cdef const double[::1] curvature, slope
    cdef Py_ssize_t n_steps
    cdef double angle
    cdef bint fused
    cdef Likelihood guide, exact
    cdef double margin
    cdef BlockMap coupling
    cdef double* coupling_scratch
    cdef const double[::1] mode
    cdef Py_ssize_t n_coupled  # rows of `coupling`
    # The precisions that move, each with a run of the arrays below: its weights' values.
    cdef const Py_ssize_t[::1] nodes, bounds
    cdef const double[::1] sorted_penalty, sorted_curvature, sorted_slope_squared
    cdef Histogram* histograms  # of the marginal of each one's logarithm
    cdef double* mean  # of the Gaussian at the present precisions
    cdef double* sd
    cdef double* position  # standardised by it
    cdef double* first_momentum
    cdef double* momentum
    cdef double* force
    cdef double* coupling_force
    cdef double* from_mode
    cdef double* proposed_precisions
    cdef Point proposal, retried, rechecked
    cdef double start_energy
    # Of the present trajectory: its angle, and the share of it done when the precisions change.
    cdef double turn, change_at
    cdef double* walk_work

    # What another Gaussian replaces.
    cdef void set_gaussian(self, const double* precisions) noexcept nogil
    cdef void standardise(self, const double* weights) noexcept nogil
    cdef void evaluate_position(self, Likelihood likelihood) noexcept nogil
    cdef double remainder(self, Point point) noexcept nogil
    cdef void draw_momentum(self) noexcept nogil

    cdef double log_marginal(self, Py_ssize_t index, double precision) noexcept nogil
    cdef void tabulate(self, Py_ssize_t index) noexcept nogil
    cdef double propose_precision(self, Py_ssize_t index, double precision) noexcept nogil
    cdef void propose_precisions(self) noexcept nogil
    cdef void copy_precisions(self, double* target, const double* source) noexcept nogil
    cdef bint accepts(self, double gain) noexcept nogil
    cdef double correction(self, Point point) noexcept nogil
    cdef void test_precisions(self) noexcept nogil
    cdef void adopt(self, Point point) noexcept nogil
    cdef void move_weights(self) noexcept nogil
    cdef bint adopt_retry(self, int level) noexcept nogil
    cdef double energy(self, Point point) noexcept nogil
    cdef double follow(self, int level, bint backwards) noexcept nogil
    cdef void rotate(self, double cosine, double sine) noexcept nogil
    cdef void kick(self, double by_remainder, double by_coupling) noexcept nogil
    cdef void set_coupling_force(self) noexcept nogil
