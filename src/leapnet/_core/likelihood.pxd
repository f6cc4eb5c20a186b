# One request to a likelihood. The caller owns all the memory.
cdef struct Evaluation:
    const double* weights
    const double* noise  # the (n_targets, n_targets) noise precision matrix
    const double* weight_precision  # the prior's; only a marginal likelihood reads it
    double* gradient  # out
    double* residual_products  # out: the weighted (n_targets, n_targets) sum of r r'
    char* scratch  # aligned, of at least scratch_bytes(n_threads)
    int n_threads


cdef class Likelihood:
    cdef readonly Py_ssize_t n_weights
    cdef readonly Py_ssize_t n_targets  # real targets with Gaussian noise
    cdef readonly double total_weight  # cases behind the residual products
    cdef readonly double cost  # rough multiply-adds per gradient
    cdef readonly Py_ssize_t n_blocks  # threads that one gradient can use; 0 or 1 if serial

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil
    # Returns the log-likelihood, which is not finite where it cannot be computed.
    cdef double compute(self, Evaluation* at) noexcept nogil


# A likelihood with its last weights integrated out under their prior. It ignores their values.
cdef class MarginalLikelihood(Likelihood):
    cdef readonly Py_ssize_t n_integrated

    # After `compute`, turn standard normal `values` into a draw of those weights given the others.
    cdef void complete(self, Evaluation* at, double* values) noexcept nogil
