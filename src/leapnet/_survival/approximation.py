"""The result of a fit without a Markov chain."""

from dataclasses import dataclass

import numpy as np

from leapnet._model.factors import GammaFactors
from leapnet._records import stored
from leapnet._typing import Booleans, Floats


@stored("survival_gaussian_fit")
@dataclass(frozen=True)
class GaussianFit:
    """A Gaussian on the model's weights, and independent Gammas on its precisions.

    Attributes
    ----------
    mean : (weights,) float
    root : (rank, weights) float
        The covariance is ``root.T @ root``.
    shape, rate : (precisions,) float
        Of the Gamma factors.
    log_evidence : float
        Laplace's estimate at the fitted precisions, or the ELBO.
    trace : (iterations,) float
        The ELBO after each iteration; empty for a Laplace fit.
    n_iterations, n_passes : int
    converged : bool
    """

    mean: Floats
    root: Floats
    shape: Floats
    rate: Floats
    log_evidence: float
    trace: Floats
    n_iterations: int
    n_passes: int
    converged: bool

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        """Return ``n`` independent draws of the weights and of the precisions."""
        weights = self.mean + rng.standard_normal((n, len(self.root))) @ self.root
        return weights, GammaFactors(self.shape, self.rate).draw((n,), rng)


@stored("survival_likelihood_fit")
@dataclass(frozen=True)
class LikelihoodFit:
    """The weights of greatest likelihood.

    Attributes
    ----------
    mean : (weights,) float
        With one unit, the log hazard of an interval without events is minus infinity.
    coef_covariance : (inputs, inputs) float or None
        The inverse of the observed information, for one unit.
    log_likelihood : float
    rank : int
        The number of free coefficients, over all units.
    drifting : (inputs,) bool
        The inputs whose coefficient has its optimum at infinity.
    n_iterations : int
    converged : bool
    """

    mean: Floats
    coef_covariance: Floats | None
    log_likelihood: float
    rank: int
    drifting: Booleans
    n_iterations: int
    converged: bool
