"""The result of a fit without a Markov chain."""

from dataclasses import dataclass

import numpy as np

from leapnet._typing import Booleans, Floats
from leapnet.inference.factors import GammaFactors
from leapnet.results.draws import Draws


@dataclass(frozen=True)
class GaussianFit:
    """A Gaussian on the model's weights, and independent Gammas on its precisions.

    Attributes
    ----------
    mean : (weights,) float
    root : (rank, weights) float
        The covariance is ``root.T @ root``.
    factors : GammaFactors
    log_evidence : float
        Laplace's estimate at the fitted precisions, or the ELBO.
    trace : (iterations,) float
        The ELBO after each iteration; empty for a Laplace fit.
    n_iterations, n_passes : int
    converged : bool
    """

    mean: Floats
    root: Floats
    factors: GammaFactors
    log_evidence: float
    trace: Floats
    n_iterations: int
    n_passes: int
    converged: bool

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Draws:
        """Return (chains, draws) independent draws."""
        weights = self.mean + rng.standard_normal((*shape, len(self.root))) @ self.root
        values = np.concatenate([weights, self.factors.draw(shape, rng)], axis=-1)
        return Draws(values, len(self.mean), len(self.factors.shape))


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
