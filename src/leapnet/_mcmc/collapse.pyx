"""Updates with some weights integrated out."""

from libc.math cimport NAN, isfinite, sqrt
from libc.string cimport memcpy

from leapnet._core.likelihood cimport Evaluation, MarginalLikelihood
from leapnet._mcmc.chain cimport Chain, Update
from leapnet._mcmc.random cimport normal


cdef class Collapsing(Update):
    """Applies `inner`, an update of the chain's companion on a marginal likelihood.

    Meanwhile the integrated weights follow their prior alone, so `inner` needs no special case.
    """

    cdef Update inner
    cdef MarginalLikelihood marginal
    cdef double* saved

    def __init__(self, Chain chain, Update inner not None):
        if inner.chain.weights != chain.weights:
            raise ValueError("The inner update must belong to a companion of the chain.")
        self.inner, self.marginal, self.arrays = inner, inner.chain.likelihood, inner.arrays
        self.saved = self.allocate(self.marginal.n_integrated)

    cdef void apply(self) noexcept nogil:
        cdef Py_ssize_t i, count = self.marginal.n_integrated
        cdef Py_ssize_t first = self.chain.n_weights - count
        cdef double* integrated = self.chain.weights + first
        cdef double precision
        # A power of the marginal is not the marginal of the power.
        if self.chain.counters.power != 1:
            return
        memcpy(self.saved, integrated, count * sizeof(double))
        self.chain.prior.expand(self.chain.weight_precision, self.chain.precisions)
        for i in range(count):
            precision = self.chain.weight_precision[first + i]
            # A flat prior has no draws, and under it any value serves.
            integrated[i] = normal(&self.chain.rng) / sqrt(precision) if precision > 0 else 0
        self.inner.chain.refresh()
        if not isfinite(self.inner.chain.current.log_likelihood[0]):
            memcpy(integrated, self.saved, count * sizeof(double))
            return
        self.inner.apply()

        # The last evaluation may have been of a refused proposal.
        self.inner.chain.current.weights[0] = NAN
        self.inner.chain.refresh()
        for i in range(count):
            integrated[i] = normal(&self.chain.rng)
        cdef Evaluation at = self.inner.chain.request(self.inner.chain.current)
        self.marginal.complete(&at, integrated)
