"""Gamma factors for precisions, as variational and Laplace fits hold them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln

from leapnet._typing import Floats


@dataclass(frozen=True)
class GammaFactors:
    """Independent Gamma distributions, given by arrays of shapes and rates."""

    shape: Floats
    rate: Floats

    @property
    def mean(self) -> Floats:
        """The expected precisions."""
        return self.shape / self.rate

    @property
    def mean_log(self) -> Floats:
        """The expected logarithms of the precisions."""
        return digamma(self.shape) - np.log(self.rate)

    @property
    def log_normaliser(self) -> Floats:
        """The logarithm of the integral of ``x ** (shape - 1) * exp(-rate * x)``."""
        return gammaln(self.shape) - self.shape * np.log(self.rate)

    @property
    def entropy(self) -> Floats:
        """The differential entropies."""
        return self.log_normaliser + self.shape - (self.shape - 1) * self.mean_log

    def updated(self, ranks: Floats, squares: Floats) -> "GammaFactors":
        """Return the optimal factors, taking these as the priors.

        Each precision governs ``ranks`` Gaussian terms, whose expected sum of squares is given.
        """
        return GammaFactors(self.shape + ranks / 2, self.rate + squares / 2)

    def bound(self, ranks: Floats, squares: Floats) -> float:
        """Return all the terms of the ELBO that hold a precision, at the optimal factors.

        These are ``E[ranks * log(x) - x * squares] / 2`` less the divergence from the prior.
        """
        return float((self.updated(ranks, squares).log_normaliser - self.log_normaliser).sum())

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return draws of shape (*shape, factors)."""
        draws = rng.standard_gamma(self.shape, (*shape, len(self.shape))) / self.rate
        # Tiny shapes give draws of exactly zero, which have no logarithm.
        return np.maximum(draws, np.finfo(float).tiny)
