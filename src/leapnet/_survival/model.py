"""The survival network's data and prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import toeplitz

from leapnet._data.moments import weighted_gram
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Named, Parameters
from leapnet._survival.hazard_kernel import SurvivalLikelihood, exposure_window
from leapnet._typing import Floats, Integers
from leapnet.priors import SurvivalPrior

# A direction in which standardised inputs have less variance than this counts as aliased.
_ALIASED_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    """A hazard that is constant on intervals: the sum over units of ``exp(v_j . x + q_j[k])``.

    Attributes
    ----------
    inputs : (rows, inputs) float
        Centred and standardised, in C order.
    outcome : SurvivalOutcome
    edges : (intervals + 1,) float
    exposure : {"exact", "interval"}
    n_hidden : int
    prior : SurvivalPrior or None
        None is flat, for maximum likelihood.
    excluded : tuple of int
        Inputs that elimination has dropped. Like constant ones, their coefficients are zero.
    input_names : tuple of str
    """

    inputs: Floats
    outcome: SurvivalOutcome
    edges: Floats
    exposure: str
    n_hidden: int
    prior: SurvivalPrior | None
    excluded: tuple[int, ...] = ()
    input_names: tuple[str, ...] = ()

    @property
    def n_inputs(self) -> int:
        """The number of coefficients of each unit."""
        return self.inputs.shape[1]

    @property
    def n_intervals(self) -> int:
        """The number of log hazards of each unit."""
        return len(self.edges) - 1

    @cached_property
    def parameters(self) -> Parameters:
        """The blocks ``coef`` and ``log_hazard``, unit by unit as the kernel has them.

        The prior on ``coef`` is singular where inputs are constant or aliased, so fits work in
        :attr:`whitened`.
        """
        index = np.arange(self.n_hidden * (self.n_inputs + self.n_intervals))
        coef_index, hazard_index = np.split(
            index.reshape(self.n_hidden, -1), [self.n_inputs], axis=1
        )
        units, inputs = {"unit": range(self.n_hidden)}, {"input": self.input_names}
        if (prior := self.prior) is None:
            coef = Block("coef", coef_index, units | inputs, penalty=0.0)
            log_hazard = Block("log_hazard", hazard_index, penalty=0.0)
            return Parameters((coef, log_hazard), Hyperprior.independent([np.inf], [1.0]))

        if prior.coef == "ard":
            shrinkage = Named("coef_precision", np.arange(self.n_inputs), inputs)
        else:
            shrinkage = Named("coef_precision", np.array(0))
        smoothness = Named("smoothness", np.array(shrinkage.index.size))
        coef = Block(
            "coef",
            coef_index,
            units | inputs,
            precision=shrinkage.index,
            penalty=self._variances,
            matrix=self._covariance if prior.coef == "covariance" else None,
        )
        spans = [f"({start:.10g}, {stop:.10g}]" for start, stop in pairwise(self.edges)]
        level = prior.level_mean
        log_hazard = Block(
            "log_hazard",
            hazard_index,
            units | {"interval": spans},
            precision=smoothness.index,
            matrix=_roughness(self.n_intervals, prior.width),
            n_flat=1,
            mean=self.log_event_rate() - math.log(self.n_hidden) if level is None else float(level),
        )
        # Each unit's average log hazard is Gaussian about that mean.
        anchors = np.zeros((self.n_hidden, len(index)))
        np.put_along_axis(anchors, hazard_index, 1 / (self.n_intervals * prior.level_sd), axis=1)
        gammas = [prior.coef_precision] * shrinkage.index.size + [prior.smoothness]
        hyperprior = Hyperprior.independent(
            [gamma.shape for gamma in gammas], [gamma.shape / gamma.rate for gamma in gammas]
        )
        return Parameters((coef, log_hazard), hyperprior, (shrinkage, smoothness), anchors)

    @cached_property
    def whitened(self) -> Coordinates:
        """The coordinates in which the prior on the coefficients is round."""
        return Coordinates(
            self.parameters, coef=Basis(self.whitening, float(self.prior is not None))
        )

    @cached_property
    def whitening(self) -> Floats:
        """B of shape (inputs, rank), such that coefficients are ``B @ u``.

        They are then zero for constant inputs and, under the covariance prior or none, in aliased
        directions. Under ridge and ARD, column k is input ``varying_inputs()[k]``.
        """
        varying = self.varying_inputs()
        if self.drops_aliased:
            variances, vectors = np.linalg.eigh(self._covariance[np.ix_(varying, varying)])
        else:
            variances, vectors = self._variances[varying], np.eye(len(varying))
        kept = variances > _ALIASED_VARIANCE
        basis = np.zeros((self.n_inputs, kept.sum()))
        basis[varying] = vectors[:, kept] / np.sqrt(variances[kept])
        return basis

    @property
    def drops_aliased(self) -> bool:
        """Whether the prior leaves the coefficients of aliased inputs undetermined."""
        return self.prior is None or self.prior.coef == "covariance"

    def likelihood(
        self, dtype: str = "float64", transform: Callable[[Floats], Floats] | None = None
    ) -> SurvivalLikelihood:
        """Return the compiled log-likelihood, of the inputs as ``transform`` maps them."""
        outcome = self.outcome
        rows = (self.inputs, outcome.entry, outcome.exit, outcome.event, outcome.weight)
        return SurvivalLikelihood(*rows, self.edges, self.n_hidden, self.exposure, dtype, transform)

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
        return self.parameters["coef"].take(weights), self.parameters["log_hazard"].take(weights)

    def varying_inputs(self) -> Integers:
        """Return the indices of the inputs that are neither constant nor excluded."""
        varying = self._variances > _ALIASED_VARIANCE
        varying[list(self.excluded)] = False
        return np.flatnonzero(varying)

    @cached_property
    def _variances(self) -> Floats:
        weight = self.outcome.weight
        return np.einsum("r,rk,rk->k", weight, self.inputs, self.inputs) / weight.sum()

    @cached_property
    def _covariance(self) -> Floats:
        return weighted_gram(self.inputs, self.outcome.weight / self.outcome.weight.sum())


def _roughness(n_intervals: int, width: float) -> Floats:
    """Return the graph Laplacian of the ties between intervals, which is flat along their mean."""
    ties = np.exp(-(np.arange(n_intervals) ** 2) / width)
    # Far ties are lost in rounding anyway, and as subnormal numbers they would slow BLAS.
    ties[ties < 1e-30] = ties[0] = 0.0
    matrix = -toeplitz(ties)
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix
