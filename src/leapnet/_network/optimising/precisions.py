"""Updates of a network's prior and noise precisions, for the Laplace and variational fits."""

import math

import numpy as np
from scipy.special import multigammaln

from leapnet._model.factors import GammaFactors
from leapnet._model.groups import GroupedPrior, NoisePrior
from leapnet._typing import Floats


class PrecisionTree:
    """The precisions of a GroupedPrior. Leaves get Gamma factors, upper levels point estimates."""

    def __init__(self, prior: GroupedPrior) -> None:
        self.prior = prior
        self.sizes = self.totals(np.ones(len(prior.group)))
        self._free = np.isfinite(prior.shape)
        self._children = np.flatnonzero(prior.parent >= 0)
        self._children_shape = self._over_children(prior.shape)

    def totals(self, values: Floats) -> Floats:
        """Sum a value of each weight over each precision's weights, leaving out flat ones."""
        prior = self.prior
        counted = values * (prior.structure > 0)
        return np.bincount(prior.group, counted, len(prior.mean)).astype(float)

    def squares(self, second_moments: Floats) -> Floats:
        """Return each precision's sum of squares."""
        return self.totals(self.prior.structure * second_moments)

    def update(self, precisions: Floats, counts: Floats, squares: Floats, sweeps: int) -> Floats:
        """Move each free precision to the conditional mode of its logarithm, ``sweeps`` times.

        For a leaf, that is the mean of its Gamma factor. Above, the conditional is generalised
        inverse Gaussian, and its mode is the root of a quadratic.
        """
        prior, free = self.prior, self._free
        precisions = precisions.copy()
        for _ in range(sweeps if len(self._children) else 1):
            factors = self._hyperprior(precisions).updated(counts[free], squares[free])
            power = factors.shape - self._children_shape[free]
            pull = self._over_children(prior.shape * precisions / prior.mean)[free]
            reach = np.abs(power) + np.sqrt(power**2 + 4 * factors.rate * pull)
            precisions[free] = np.where(power > 0, reach / (2 * factors.rate), 2 * pull / reach)
        return precisions

    def factor_shapes(self) -> Floats:
        """Return the shape of each precision's Gamma factor; infinite for point estimates."""
        return np.where(self.sizes > 0, self.prior.shape + self.sizes / 2, np.inf)

    def log_normaliser(self, precisions: Floats) -> float:
        """Return the log prior density of zero weights, with flat ones counted as density one."""
        each = self.prior.weight_precisions(precisions)
        return float(np.log(each[each > 0] / (2 * math.pi)).sum()) / 2

    def factor_cost(self, precisions: Floats, squares: Floats) -> float:
        """Return what the ELBO loses because the leaves are Gamma factors, not fixed values."""
        sizes, squares = self.sizes[self._free], squares[self._free]
        return _gamma_cost(self._hyperprior(precisions), sizes, squares)

    def _hyperprior(self, precisions: Floats) -> GammaFactors:
        prior = self.prior
        mean = prior.mean * np.where(prior.parent < 0, 1.0, precisions[prior.parent])
        return GammaFactors(prior.shape[self._free], (prior.shape / mean)[self._free])

    def _over_children(self, values: Floats) -> Floats:
        children = self._children
        return np.bincount(self.prior.parent[children], values[children], len(values)).astype(float)


def update_noise(prior: NoisePrior, counts: Floats | float, scatter: Floats) -> Floats:
    """Return the expected noise precision, given each target's count and the residuals' R'R."""
    if prior.full:
        degrees, inverse_scale = _wishart(prior)
        inverse = np.linalg.inv(inverse_scale + scatter)
        return (degrees + counts) * (inverse + inverse.T) / 2
    # The Gamma factor's mean, written so that an infinite shape keeps the prior's value.
    weight = 0.5 / prior.shape
    return np.diag((1 + weight * counts) / (1 / prior.mean + weight * scatter.diagonal()))


def noise_shapes(prior: NoisePrior, n_rows: float) -> Floats:
    """Return the shapes of the noise's Gamma factors, or half the Wishart's degrees of freedom."""
    return prior.shape + (n_rows + prior.full * (len(prior.shape) - 1)) / 2


def noise_factor_cost(prior: NoisePrior, n_rows: float, scatter: Floats) -> float:
    """Return what the ELBO loses because the noise precision has a factor, not a fixed value."""
    if not prior.full:
        free = np.isfinite(prior.shape)
        hyperprior = GammaFactors(prior.shape[free], (prior.shape / prior.mean)[free])
        return _gamma_cost(hyperprior, np.full(free.sum(), n_rows), scatter.diagonal()[free])

    def log_normaliser(degrees: float, inverse_scale: Floats) -> float:
        log_determinant = np.linalg.slogdet(inverse_scale / 2)[1]
        return multigammaln(degrees / 2, len(scatter)) - degrees / 2 * log_determinant

    degrees, inverse_scale = _wishart(prior)
    mean = update_noise(prior, n_rows, scatter)
    plugged_in = (n_rows * np.linalg.slogdet(mean)[1] - np.vdot(mean, scatter)) / 2
    after = log_normaliser(degrees + n_rows, inverse_scale + scatter)
    return float(plugged_in - after + log_normaliser(degrees, inverse_scale))


def _gamma_cost(hyperprior: GammaFactors, counts: Floats, squares: Floats) -> float:
    mean = hyperprior.updated(counts, squares).mean
    return float(counts @ np.log(mean) - mean @ squares) / 2 - hyperprior.bound(counts, squares)


def _wishart(prior: NoisePrior) -> tuple[float, Floats]:
    return 2 * prior.shape[0] + len(prior.shape) - 1, np.diag(2 * prior.shape / prior.mean)
