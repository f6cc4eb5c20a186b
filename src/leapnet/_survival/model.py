"""The survival network's data and prior."""

import math
from dataclasses import dataclass

import numpy as np

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._records import stored
from leapnet._survival.blocks import weighted_gram
from leapnet._survival.hazard_kernel import exposure_window
from leapnet._typing import Floats, Integers
from leapnet.priors._survival import SurvivalPrior

# A direction in which standardised inputs have less variance than this counts as aliased.
_ALIASED_VARIANCE = 1e-10


@stored("survival_model")
@dataclass(frozen=True)
class SurvivalModel:
    """A hazard that is constant on intervals: the sum over units of ``exp(v_j . x + q_j[k])``.

    The weights are a flattened (units, inputs + intervals) array with rows ``[v_j, q_j]``.
    The precisions are ``[coef_precision, smoothness]``; under ARD each input has its own
    ``coef_precision``. A priori, ``v_j`` has precision matrix ``coef_precision *
    coef_structure()`` and lies in the span of ``whitening()``; ``q_j`` has precision matrix
    ``smoothness * smoothness_structure()``, and its average is N(level_mean, level_sd ** 2).

    Attributes
    ----------
    inputs : (rows, inputs) float
        Centred and standardised, in C order.
    outcome : SurvivalOutcome
    edges : (intervals + 1,) float
    exposure : {"exact", "interval"}
    n_hidden : int
    prior : SurvivalPrior
    excluded : tuple of int
        Inputs that elimination has dropped. Like constant ones, their coefficients are zero.
    """

    inputs: Floats
    outcome: SurvivalOutcome
    edges: Floats
    exposure: str
    n_hidden: int
    prior: SurvivalPrior
    excluded: tuple[int, ...] = ()

    @property
    def n_inputs(self) -> int:
        """The number of coefficients of each unit."""
        return self.inputs.shape[1]

    @property
    def n_intervals(self) -> int:
        """The number of log hazards of each unit."""
        return len(self.edges) - 1

    @property
    def n_weights(self) -> int:
        """The number of weights of all units."""
        return self.n_hidden * (self.n_inputs + self.n_intervals)

    @property
    def n_precisions(self) -> int:
        """The number of precisions of coefficients, plus one for the smoothness."""
        return (self.n_inputs if self.prior.coef == "ard" else 1) + 1

    @property
    def level_mean(self) -> float:
        """The prior mean of each unit's average log hazard."""
        if self.prior.level_mean is not None:
            return float(self.prior.level_mean)
        return self.log_event_rate() - math.log(self.n_hidden)

    def log_event_rate(self) -> float:
        """Return the log of the number of events per unit of time at risk."""
        start, stop = self.window()
        weight = self.outcome.weight
        return math.log(weight[self.outcome.event].sum() / (weight * (stop - start)).sum())

    def window(self) -> tuple[Floats, Floats]:
        """Return when each row starts and stops being at risk, under the exposure convention."""
        return exposure_window(self.outcome.entry, self.outcome.exit, self.edges, self.exposure)

    def split(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and log hazards in weights (..., weights), with a unit axis."""
        units = weights.reshape(*weights.shape[:-1], self.n_hidden, -1)
        return units[..., : self.n_inputs], units[..., self.n_inputs :]

    def hyperprior(self) -> tuple[Floats, Floats]:
        """Return the shapes and the rates of the Gamma priors of all precisions."""
        gammas = [self.prior.coef_precision] * (self.n_precisions - 1) + [self.prior.smoothness]
        shapes, rates = np.array([(gamma.shape, gamma.rate) for gamma in gammas], dtype=float).T
        return shapes.copy(), rates.copy()

    def coef_structure(self) -> Floats:
        """Return Lambda: the inputs' covariance matrix, or its diagonal under ridge and ARD."""
        if self.prior.coef == "covariance":
            return weighted_gram(self.inputs, self.outcome.weight / self.outcome.weight.sum())
        return np.diag(self._variances())

    def whitening(self) -> Floats:
        """Return B of shape (inputs, rank), with ``B.T @ coef_structure() @ B`` the identity.

        Coefficients are ``B @ u``: zero for constant inputs and, under the covariance prior,
        in aliased directions. Under ridge and ARD, column k is input ``varying_inputs()[k]``.
        """
        varying = self.varying_inputs()
        if self.prior.coef == "covariance":
            variances, vectors = np.linalg.eigh(self.coef_structure()[np.ix_(varying, varying)])
        else:
            variances, vectors = self._variances()[varying], np.eye(len(varying))
        kept = variances > _ALIASED_VARIANCE
        basis = np.zeros((self.n_inputs, kept.sum()))
        basis[varying] = vectors[:, kept] / np.sqrt(variances[kept])
        return basis

    def varying_inputs(self) -> Integers:
        """Return the indices of the inputs that are neither constant nor excluded."""
        varying = self._variances() > _ALIASED_VARIANCE
        varying[list(self.excluded)] = False
        return np.flatnonzero(varying)

    def smoothness_structure(self) -> Floats:
        """Return Gamma, the graph Laplacian of the ties between intervals; its rank is n - 1."""
        index = np.arange(self.n_intervals)
        ties = np.exp(-(np.subtract.outer(index, index) ** 2) / self.prior.width)
        # Far ties are lost in rounding anyway, and as subnormal numbers they would slow BLAS.
        ties[ties < 1e-30] = 0.0
        np.fill_diagonal(ties, 0.0)
        return np.diag(ties.sum(axis=1)) - ties

    def _variances(self) -> Floats:
        weight = self.outcome.weight
        return np.einsum("r,rk,rk->k", weight, self.inputs, self.inputs) / weight.sum()
