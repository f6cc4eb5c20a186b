"""The prior on the noise of real targets, and the updates that approximations make of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import multigammaln

from leapnet._model.hyperprior import Hyperprior
from leapnet._typing import Floats

# Added to a regression's noise variance, so that a perfect fit has a proper posterior.
LEAST_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class NoisePrior:
    """The prior on the noise precision matrix of a model's real targets.

    Attributes
    ----------
    shape, mean : (targets,) float
        Each diagonal element is Gamma with this shape and mean. An infinite shape fixes it.
    full : bool
        If true the matrix is Wishart, with ``2 * shape[0] + targets - 1`` degrees of freedom and
        inverse scale ``diag(2 * shape / mean)``, which for one target is the same Gamma.
        Otherwise it is diagonal.
    is_conjugate : bool
        False if the residual products themselves depend on the noise, as under Student's t.
    """

    shape: Floats
    mean: Floats
    full: bool = False
    is_conjugate: bool = True

    def update(self, counts: Floats | float, scatter: Floats) -> Floats:
        """Return the expected precision, given each target's count and the residuals' R'R."""
        if self.full:
            degrees, inverse_scale = self._wishart()
            inverse = np.linalg.inv(inverse_scale + scatter)
            return (degrees + counts) * (inverse + inverse.T) / 2
        # The Gamma factor's mean, written so that an infinite shape keeps the prior's value.
        weight = 0.5 / self.shape
        return np.diag((1 + weight * counts) / (1 / self.mean + weight * scatter.diagonal()))

    def factor_shapes(self, n_rows: float) -> Floats:
        """Return the shapes of the Gamma factors, or half the Wishart's degrees of freedom."""
        return self.shape + (n_rows + self.full * (len(self.shape) - 1)) / 2

    def factor_cost(self, n_rows: float, scatter: Floats) -> float:
        """Return what the ELBO loses because the precision has a factor, not a fixed value."""
        if not self.full:
            gammas, counts = Hyperprior.independent(self.shape, self.mean), np.ones(len(scatter))
            return gammas.factor_cost(self.mean, n_rows * counts, scatter.diagonal())

        def log_normaliser(degrees: float, inverse_scale: Floats) -> float:
            log_determinant = np.linalg.slogdet(inverse_scale / 2)[1]
            return multigammaln(degrees / 2, len(scatter)) - degrees / 2 * log_determinant

        degrees, inverse_scale = self._wishart()
        mean = self.update(n_rows, scatter)
        plugged_in = (n_rows * np.linalg.slogdet(mean)[1] - np.vdot(mean, scatter)) / 2
        after = log_normaliser(degrees + n_rows, inverse_scale + scatter)
        return float(plugged_in - after + log_normaliser(degrees, inverse_scale))

    def _wishart(self) -> tuple[float, Floats]:
        return 2 * self.shape[0] + len(self.shape) - 1, np.diag(2 * self.shape / self.mean)


NO_NOISE = NoisePrior(np.zeros(0), np.zeros(0))
