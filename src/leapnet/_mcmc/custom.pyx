"""Users' own log densities, in the place of a likelihood."""

import numpy as np

from libc.math cimport NAN
from libc.string cimport memcpy

from leapnet._core.likelihood cimport Evaluation, Likelihood
from leapnet.density cimport LogDensity

from leapnet._core.likelihood import checked


cdef class CompiledDensity(Likelihood):
    cdef LogDensity density

    def __cinit__(self, LogDensity density not None, Py_ssize_t size):
        self.density, self.n_weights, self.cost = density, size, size

    cdef double compute(self, Evaluation* at) noexcept nogil:
        return self.density.evaluate(at.weights, at.gradient, self.n_weights)


cdef class PythonDensity(Likelihood):
    """A callable that returns (log density, gradient).

    An exception cannot cross the compiled loop, so it waits in `error` for the loop's caller, and
    until then the density is NaN.
    """

    cdef object function
    cdef public object error

    def __cinit__(self, function, Py_ssize_t size):
        self.function, self.n_weights, self.cost = function, size, size

    cdef double compute(self, Evaluation* at) noexcept nogil:
        with gil:
            if self.error is None:
                try:
                    return self.call(at)
                except BaseException as error:
                    self.error = error
        return NAN

    cdef double call(self, Evaluation* at) except? -1:
        point = np.empty(self.n_weights)
        cdef double[::1] copy = point
        memcpy(&copy[0], at.weights, self.n_weights * sizeof(double))
        result = self.function(point)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError("The log density must return a pair: its value and its gradient.")
        if result[0] is None or (not isinstance(result[0], float) and np.ndim(result[0])):
            raise TypeError(f"The log density's value must be one number, not {result[0]!r}.")
        cdef const double[::1] gradient = checked(result[1], (self.n_weights,), "The gradient")
        memcpy(at.gradient, &gradient[0], self.n_weights * sizeof(double))
        return result[0]
