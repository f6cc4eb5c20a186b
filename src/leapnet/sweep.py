"""The layer under the estimators: compose updates, step chains, sample your own density."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from leapnet._mcmc.custom import CompiledDensity, PythonDensity
from leapnet._mcmc.sampler import ChainView
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Parameters
from leapnet._own_density import DensityFit, DensityTarget
from leapnet._stepping import ModelTarget, model_target
from leapnet._typing import Floats
from leapnet.density import LogDensity

__all__ = [
    "ChainView",
    "DensityFit",
    "DensityTarget",
    "LogDensity",
    "ModelTarget",
    "Sweep",
    "Target",
    "density_target",
    "model_target",
]


def density_target(
    log_density: Callable[[Floats], tuple[float, ArrayLike]] | LogDensity,
    start: ArrayLike | Callable[[np.random.Generator], ArrayLike],
    *,
    names: Sequence[str] | None = None,
) -> DensityTarget:
    """Return your own density as a target for :class:`Sweep`.

    Parameters
    ----------
    log_density : callable or LogDensity
        A function from a vector to its log density, up to a constant, and its gradient; or an
        instance of a Cython subclass of ``leapnet.density.LogDensity``, which runs on several
        threads. A value that is not finite marks a point outside the support.
    start : array_like or callable
        The vector at which every chain starts, or a function that draws one from a NumPy
        generator. The vector is the chain's ``weights``.
    names : list of str, optional
        A label for each coordinate, in summaries and warnings. By default, its position.

    Returns
    -------
    DensityTarget
        ``check_gradient()`` tests the gradient, and ``fitted(draws)`` gives a summary, a verdict
        on the chains and export to ArviZ.

    Notes
    -----
    A subclass of ``LogDensity`` runs without the GIL, on several threads at once, so ``evaluate``
    must not write to the instance:

        from leapnet.density cimport LogDensity

        cdef class Normal(LogDensity):
            cdef double evaluate(
                self, const double* x, double* gradient, Py_ssize_t size
            ) noexcept nogil:
                cdef Py_ssize_t i
                cdef double value = 0
                for i in range(size):
                    gradient[i] = -x[i]
                    value -= x[i] * x[i] / 2
                return value

    Build it with ``cythonize -i own.pyx``, and pass ``own.Normal()``. If leapnet is an editable
    install, add its ``src`` folder to Cython's ``include_path``. Any sampler takes such a target,
    but for ``HMC`` with ``n_batches``.
    """

    def draw_point(rng: np.random.Generator) -> Floats:
        point = np.atleast_1d(np.asarray(start(rng) if callable(start) else start, dtype=float))
        if point.ndim != 1 or not point.size:
            raise ValueError(f"start must be a vector, not an array of shape {point.shape}.")
        return point

    def draw_start(rng: np.random.Generator) -> Start:
        point = draw_point(rng)
        if len(point) != size:
            raise ValueError(f"Starts must have the same length, not {size} and {len(point)}.")
        return Start(point, np.ones(1))

    size = len(draw_point(np.random.default_rng(0)))
    block = Block("weights", np.arange(size), penalty=0.0)
    flat = Parameters((block,), Hyperprior.independent([np.inf], [1.0]))
    labels = tuple(range(size) if names is None else names)
    if isinstance(names, str) or not len(labels) == len(set(labels)) == size:
        raise ValueError(f"names must be a list of {size} different labels, not {names!r}.")
    if not (isinstance(log_density, LogDensity) or callable(log_density)):
        raise TypeError(f"log_density must be a function or a LogDensity, not {log_density!r}.")
    if isinstance(log_density, LogDensity):
        return DensityTarget(CompiledDensity(log_density, size), flat, draw_start, names=labels)
    return DensityTarget(PythonDensity(log_density, size), flat, draw_start, names=labels)
