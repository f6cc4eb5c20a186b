"""A posterior that is a product of independent ones, each over its own run of the unknowns."""

from cpython.ref cimport PyObject
from libc.math cimport INFINITY
from libc.string cimport memcpy

from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet._core.simd cimport Buffer
from leapnet._mcmc.chain cimport Chain, Statistics, Update


cdef Buffer borrow(list items):
    cdef Buffer memory = Buffer(len(items) * sizeof(PyObject*))
    cdef Py_ssize_t k
    for k in range(len(items)):
        (<PyObject**>memory.data)[k] = <PyObject*>items[k]
    return memory


cdef class SumLikelihood(Likelihood):
    """Likelihoods without noise, of consecutive runs of the weights."""

    cdef list parts
    cdef Buffer borrowed
    cdef Py_ssize_t n_parts

    def __cinit__(self, parts):
        self.parts = list(parts)
        self.borrowed, self.n_parts = borrow(self.parts), len(self.parts)
        cdef Likelihood part
        for part in self.parts:
            if part is None or part.n_targets:
                raise ValueError("Each part must be a likelihood without noise.")
            self.n_weights += part.n_weights
            self.cost += part.cost
            self.n_blocks = max(self.n_blocks, part.n_blocks)

    cdef Py_ssize_t scratch_bytes(self, int n_threads) noexcept nogil:
        cdef PyObject** parts = <PyObject**>self.borrowed.data
        cdef Py_ssize_t k, most = 0
        for k in range(self.n_parts):
            most = max(most, (<Likelihood>parts[k]).scratch_bytes(n_threads))
        return most

    cdef double compute(self, Evaluation* at) noexcept nogil:
        cdef PyObject** parts = <PyObject**>self.borrowed.data
        cdef Evaluation own = at[0]
        cdef Py_ssize_t k
        cdef double value = 0
        for k in range(self.n_parts):
            value += (<Likelihood>parts[k]).compute(&own)
            own.weights += (<Likelihood>parts[k]).n_weights
            own.gradient += (<Likelihood>parts[k]).n_weights
        return value


cdef class Sections(Update):
    """Applies each update, on a chain of its own, to the next weights and precisions.

    The statistics are those of the section that moved least.
    """

    cdef list updates
    cdef Buffer borrowed
    cdef Py_ssize_t n_sections

    def __init__(self, Chain chain, updates):
        self.updates = list(updates)
        self.borrowed, self.n_sections = borrow(self.updates), len(self.updates)
        cdef Update update
        cdef Py_ssize_t n_weights = 0, n_precisions = 0
        for index, update in enumerate(self.updates):
            update.chain.counters = chain.counters
            n_weights += update.chain.n_weights
            n_precisions += update.chain.prior.n_precisions
            remembered = update.arrays | {"evaluation": update.chain.arrays["evaluation"]}
            self.arrays.update({f"{index}.{name}": a for name, a in remembered.items()})
        if (n_weights, n_precisions) != (chain.n_weights, chain.prior.n_precisions):
            raise ValueError("The sections do not add up to the chain.")

    cdef void apply(self) noexcept nogil:
        cdef PyObject** updates = <PyObject**>self.borrowed.data
        cdef Statistics* recent = &self.chain.counters.recent
        cdef Py_ssize_t k, weight = 0, precision = 0
        cdef double moved = recent.moved, fewest_moves = INFINITY, acceptance = 1, energy = 0
        self.chain.current.log_likelihood[0] = 0
        for k in range(self.n_sections):
            recent.moved = 0
            apply_section(self.chain, <Update>updates[k], weight, precision)
            fewest_moves, energy = min(fewest_moves, recent.moved), energy + recent.energy
            acceptance = min(acceptance, recent.acceptance)
            weight += (<Update>updates[k]).chain.n_weights
            precision += (<Update>updates[k]).chain.prior.n_precisions
        recent.moved, recent.acceptance, recent.energy = moved + fewest_moves, acceptance, energy


cdef void apply_section(Chain whole, Update update, Py_ssize_t weight,
                        Py_ssize_t precision) noexcept nogil:
    """Also hand on the section's evaluation, so that the whole chain need not make its own."""
    cdef size_t weight_bytes = update.chain.n_weights * sizeof(double)
    cdef size_t precision_bytes = update.chain.prior.n_precisions * sizeof(double)
    memcpy(update.chain.weights, whole.weights + weight, weight_bytes)
    memcpy(update.chain.precisions, whole.precisions + precision, precision_bytes)
    update.apply()
    update.chain.refresh()
    memcpy(whole.weights + weight, update.chain.weights, weight_bytes)
    memcpy(whole.precisions + precision, update.chain.precisions, precision_bytes)
    memcpy(whole.current.weights + weight, update.chain.weights, weight_bytes)
    memcpy(whole.current.gradient + weight, update.chain.current.gradient, weight_bytes)
    whole.current.log_likelihood[0] += update.chain.current.log_likelihood[0]


def section_chain(Chain whole not None, likelihood, prior):
    """Return a chain for one section, on the whole chain's generator."""
    return Chain(likelihood, prior, whole.bit_generator, whole.n_warmup, whole.n_threads,
                 whole.stop_owner)
