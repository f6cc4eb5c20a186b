"""What a fit without sampling leaves: a Gaussian over the weights, and Gamma factors."""

from dataclasses import dataclass

import numpy as np

from leapnet._records import stored
from leapnet._results.draws import Draws
from leapnet._typing import Floats


@stored("network_approximation")
@dataclass(frozen=True, eq=False)
class Approximation:
    """An approximate posterior of a network.

    Attributes
    ----------
    mean : (weights,) float
    root : (free weights, weights) or (weights,) float, or None
        R with covariance R'R; or the standard deviations; None if there are no error bars.
    precisions, precision_shape : (precisions,) float
        The mean and shape of each precision's Gamma factor. An infinite shape fixes it.
    noise : (targets, targets) float
        The expected noise precision matrix.
    noise_shape : (targets,) float
        The Gamma shapes; with ``full_noise``, half the Wishart's degrees of freedom.
    full_noise : bool
    linearised : bool
        Whether the Gaussian belongs to the network's tangent at ``mean``, as a Laplace
        approximation does. Its draws would fit badly in the network itself.
    point_estimate : bool
        Whether class probabilities are those at ``mean``, not averages.
    """

    mean: Floats
    root: Floats | None
    precisions: Floats
    precision_shape: Floats
    noise: Floats
    noise_shape: Floats
    full_noise: bool
    linearised: bool = True
    point_estimate: bool = False

    def require_root(self) -> Floats:
        """Return ``root``, or explain why there is none."""
        if self.root is None:
            raise ValueError(
                f"This point estimate of {len(self.mean):,} weights is too large for Wald error "
                "bars. Use fewer units, or method='variational' or 'mcmc'."
            )
        return self.root

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Floats, Floats, Floats]:
        """Return n draws of the weights, the precisions and the noise precision matrix."""
        root = self.require_root()
        standard = rng.standard_normal((n, len(root)))
        weights = self.mean + (standard * root if root.ndim == 1 else standard @ root)
        precisions = self.precisions * _unit_gamma(self.precision_shape, rng, n)
        size = len(self.noise)
        # Bartlett's decomposition; without its lower triangle, independent Gammas.
        shape = self.noise_shape - self.full_noise * np.arange(size) / 2
        factor = np.sqrt(_unit_gamma(shape, rng, n))[..., None] * np.eye(size)
        if self.full_noise and np.isfinite(shape).all():
            factor *= np.sqrt(shape / shape[0])
            factor += np.tril(rng.standard_normal(factor.shape), -1) / np.sqrt(2 * shape[0])
        factor = np.linalg.cholesky(self.noise) @ factor
        return weights, precisions, factor @ factor.transpose(0, 2, 1)

    def centre(self) -> Draws:
        """Return the means as a table of one draw."""
        return self._table(self.mean[None], self.noise[None])

    def probes(self, step: float) -> Draws:
        """Return the points ``step`` standard deviations out along each independent direction."""
        root = self.require_root()
        stretch = 1 + step * np.diag(0.5 / np.sqrt(self.noise_shape))
        offsets = np.vstack([step * root, np.zeros((len(stretch), len(self.mean)))])
        stretch = np.vstack([np.ones((len(root), len(stretch))), stretch])
        return self._table(self.mean + offsets, self.noise * stretch[:, None] * stretch[..., None])

    def _table(self, weights: Floats, noise: Floats) -> Draws:
        precisions = np.tile(self.precisions, (len(weights), 1))
        values = np.hstack([weights, precisions, noise.reshape(len(weights), self.noise.size)])
        return Draws(values[None], len(self.mean), len(self.precisions), len(self.noise))


def _unit_gamma(shape: Floats, rng: np.random.Generator, n: int) -> Floats:
    """Draw Gamma variables of mean one, which are constant where the shape is infinite."""
    free = np.isfinite(shape)
    draws = np.ones((n, len(shape)))
    draws[:, free] = rng.standard_gamma(shape[free], (n, free.sum())) / shape[free]
    return np.maximum(draws, 1e-100)
