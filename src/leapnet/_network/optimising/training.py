"""Minimising a network's cost at fixed precisions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from leapnet._approx import optimize
from leapnet._approx.curvature import Curvature
from leapnet._approx.optimize import Minimum
from leapnet._core.likelihood import Likelihood
from leapnet._families.numeric import clipped_to_bulk
from leapnet._network.layers import split_layers
from leapnet._network.likelihood.jacobian import Linearisation, gauss_newton, gauss_newton_diagonal
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.optimising.preconditioner import KroneckerBasis
from leapnet._typing import Booleans, Floats, Integers

# Each optimiser with its default limit on iterations.
OPTIMIZERS: dict[str, tuple[Callable[..., Minimum], int]] = {
    "gradient-descent": (optimize.gradient_descent, 20_000),
    "pseudo-gauss-newton": (optimize.pseudo_gauss_newton, 20_000),
    "gauss-newton": (optimize.newton, 1_000),
    "levenberg-marquardt": (optimize.levenberg_marquardt, 1_000),
    "lbfgs": (optimize.lbfgs, 10_000),
}

# A dense curvature of more weights than this takes too long to build and factorise.
MOST_DENSE_WEIGHTS = 3_000
# Up to here Levenberg-Marquardt's few iterations beat the many cheap ones of L-BFGS.
_MOST_SECOND_ORDER_WEIGHTS = 150
# A Gauss-Newton matrix costs the cube of the outputs.
_MOST_NEWTON_OUTPUTS = 50
# Restarts are on by default while one Gauss-Newton matrix takes under a millisecond or so.
_CHEAP_OPERATIONS = 2e7
# Flat priors get this precision in error bars, so that a dead unit counts as undetermined.
_NEARLY_FLAT = 1e-8


class Trainer:
    """A model's compiled likelihood, with the settings of its optimiser.

    ``optimizer``, ``max_iterations`` and ``n_restarts`` may each be "auto".
    """

    def __init__(
        self,
        model: NetworkModel,
        optimizer: str = "auto",
        max_iterations: int | str = "auto",
        n_restarts: int | str = "auto",
        n_threads: int = 1,
    ) -> None:
        self.model, self.n_threads, self.max_iterations = model, n_threads, max_iterations
        self.n_gradients = 0
        if optimizer == "auto":
            optimizer = "lbfgs"
            is_narrow = model.sizes[-1] <= _MOST_NEWTON_OUTPUTS
            if not model.hidden and model.n_weights <= MOST_DENSE_WEIGHTS and is_narrow:
                optimizer = "gauss-newton"
            elif model.n_weights <= _MOST_SECOND_ORDER_WEIGHTS:
                optimizer = "levenberg-marquardt"
        elif optimizer in ("gauss-newton", "levenberg-marquardt"):
            require_dense(model, f"optimizer={optimizer!r}", "optimizer='lbfgs'")
        self.optimizer = optimizer
        self._n_restarts = n_restarts

    def count_starts(self) -> int:
        """Return the number of random starts to make."""
        model = self.model
        if not model.hidden:
            return 1
        if not isinstance(self._n_restarts, str):
            return 1 + self._n_restarts
        is_cheap = self.n_rows * model.sizes[-1] * model.n_weights**2 < _CHEAP_OPERATIONS
        return 3 if is_cheap else 1

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self.model.likelihood()

    @property
    def n_rows(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.model.weight.sum())

    def on_rows(self, rows: Booleans) -> "Trainer":
        """Return a trainer with the same optimiser for some of the rows."""
        model = self.model.select(rows)
        return Trainer(model, self.optimizer, self.max_iterations, 0, self.n_threads)

    def log_likelihood(self, weights: Floats, noise: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood and its gradient."""
        self.n_gradients += 1
        return self._likelihood.evaluate(weights, noise if noise.size else None, self.n_threads)

    def scatter(self, weights: Floats, noise: Floats) -> Floats:
        """Return R'R for the real targets' scaled residuals R, averaged over (draws, weights)."""
        model, weights = self.model, np.atleast_2d(weights)
        total = np.zeros((model.n_real, model.n_real))
        n_rows = len(model.inputs) if model.n_real else 0
        for rows in row_blocks(n_rows, len(weights) * model.sizes[-1], at_least=8):
            outputs = model.forward(weights, model.inputs[rows], self.n_threads)
            residuals = model.outputs.residuals(outputs, model.real[rows], noise)
            weighted = residuals * model.weight[rows, None]
            total += np.tensordot(weighted, residuals, axes=([0, 1], [0, 1]))
        return total / len(weights)

    def target_variances(self) -> Floats:
        """Return each real target's variance, or one if it is constant."""
        share, real = self.model.weight / self.n_rows, self._bulk
        variances = share @ (real - share @ real) ** 2
        return np.where(variances > 1e-24 * (share @ real**2), variances, 1.0)

    @cached_property
    def _bulk(self) -> Floats:
        model = self.model
        is_student = model.n_real and model.outputs.n_constants
        return clipped_to_bulk(model.real, model.weight) if is_student else model.real

    @cached_property
    def output_order(self) -> tuple[Integers, Floats]:
        """A place and a sign for each output, with which starts ignore the names of classes."""
        model = self.model
        places, signs = np.arange(model.sizes[-1]), np.ones(model.sizes[-1])
        parts = list(model.outputs)[bool(model.outputs.numeric) :]
        for (family, own), ranks in zip(parts, model.class_ranks(), strict=True):
            if family.has_free_shift:
                places[own] = own.start + ranks
            else:
                signs[own] = ranks[1] - ranks[0]
        return places, signs

    def random_start(self, rng: np.random.Generator) -> Floats:
        """Return weights that put distinct hidden units within reach of the inputs."""
        model, weights = self.model, np.zeros(self.model.n_weights)
        *hidden_layers, last = split_layers(weights, model.sizes)
        share = model.weight / self.n_rows
        last[-1, : model.n_real] = share @ self._bulk
        if not hidden_layers:
            return weights
        for layer in hidden_layers:
            layer[:] = rng.standard_normal(layer.shape) / np.sqrt(len(layer) - 1)
        centre = share @ model.inputs
        spread = np.sqrt(share @ (model.inputs - centre) ** 2)
        first = hidden_layers[0]
        first[:-1] /= np.where(spread > 1e-12 * np.abs(centre), spread, np.inf)[:, None]
        first[-1] -= centre @ first[:-1]
        last[:-1] = rng.standard_normal(last[:-1].shape) * 0.3 / np.sqrt(len(last) - 1)
        places, signs = self.output_order
        last[:] = last[:, places] * signs
        last[:-1, : model.n_real] *= np.sqrt(self.target_variances())
        last[:, model.sizes[-1] - model.layout.n_scales :] = 0
        return weights


@dataclass(frozen=True)
class NetworkCost:
    """Minus the log-likelihood plus a diagonal quadratic penalty, over the unpruned weights.

    Attributes
    ----------
    trainer : Trainer
    precisions : (weights,) float
        Infinite for a pruned weight.
    noise : (targets, targets) float
    """

    trainer: Trainer
    precisions: Floats
    noise: Floats
    free: Any = field(init=False)

    def __post_init__(self) -> None:
        is_free = np.isfinite(self.precisions)
        object.__setattr__(self, "free", slice(None) if is_free.all() else np.flatnonzero(is_free))

    def embed(self, point: Floats) -> Floats:
        """Return all the weights, given the unpruned ones along the last axis."""
        weights = np.zeros((*point.shape[:-1], len(self.precisions)))
        weights[..., self.free] = point
        return weights

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        value, gradient = self.trainer.log_likelihood(self.embed(point), self.noise)
        slope = self.precisions[self.free] * point
        return float(point @ slope) / 2 - value, slope - gradient[self.free]

    def curvature(self, point: Floats) -> Floats:
        """Return the Gauss-Newton matrix plus the prior precisions."""
        matrix = gauss_newton(self.trainer.model, self.embed(point), self.noise)
        matrix = matrix[self.free][:, self.free]
        np.fill_diagonal(matrix, matrix.diagonal() + self.precisions[self.free])
        return matrix

    def diagonal(self, point: Floats) -> Floats:
        """Return the diagonal of the curvature."""
        diagonal = gauss_newton_diagonal(self.trainer.model, self.embed(point), self.noise)
        return (diagonal + self.precisions)[self.free]

    def minimise(
        self, start: Floats, tolerance: float, effort: float = 1.0, after: Minimum | None = None
    ) -> Minimum:
        """Train from all the weights ``start``, and return all the weights.

        ``effort`` scales the limit on iterations. ``after`` is a run that this one carries on.
        """
        trainer = self.trainer
        minimiser, limit = OPTIMIZERS[trainer.optimizer]
        limit = max(round(effort * limit), 1)
        if not isinstance(trainer.max_iterations, str) and effort == 1:
            limit = trainer.max_iterations
        options: dict[str, Any] = {"tolerance": tolerance, "max_iterations": limit}
        if after and minimiser is optimize.levenberg_marquardt:
            options["damping"] = after.damping
        if minimiser is optimize.lbfgs:
            options["precondition"] = lambda point: KroneckerBasis(
                trainer.model, self.embed(point), self.precisions, self.noise
            )
        with np.errstate(over="ignore", invalid="ignore"):
            result = minimiser(self, start[self.free], **options)
        return replace(result, point=self.embed(result.point))

    def gaussian(self, weights: Floats) -> "LocalGaussian":
        """Return the Gaussian approximation around these weights."""
        unit = self.noise.diagonal().min() if self.noise.size else 1.0
        precisions = np.where(self.precisions > 0, self.precisions, _NEARLY_FLAT * unit)
        proper = replace(self, precisions=precisions)
        return LocalGaussian(proper, weights, Curvature(proper.curvature(weights[self.free])))


@dataclass(frozen=True)
class LocalGaussian:
    """The Gaussian with a cost's curvature, over the unpruned weights."""

    cost: NetworkCost
    weights: Floats
    curvature: Curvature

    @property
    def root(self) -> Floats:
        """R, with R'R the covariance of all the weights."""
        return self.cost.embed(self.curvature.inverse_root)

    @property
    def determined(self) -> Floats:
        """How far the data, and not the prior, determine each weight; the sum is p_eff."""
        shrunk = self.cost.precisions[self.cost.free] * self.curvature.variances
        return self.cost.embed(np.clip(1 - shrunk, 0, 1))

    def output_scatter(self) -> Floats:
        """Return the sum over the training rows of the covariance of the real outputs."""
        model = self.cost.trainer.model
        n_real, n_outputs = model.n_real, model.layout.width
        if n_real == 0 or n_outputs == 1:
            return self.determined.sum() / self.cost.noise
        total, root = np.zeros((n_outputs, n_outputs)), self.root
        for rows in row_blocks(len(model.inputs), model.n_weights * n_outputs, at_least=16):
            tangent = Linearisation(self.weights, model.inputs[rows], model.layout)
            covariances = tangent.covariance(root)
            total += np.tensordot(model.weight[rows], covariances, axes=1)
        return total[:n_real, :n_real]


def require_dense(model: NetworkModel, what: str, instead: str) -> None:
    """Refuse a network that is too large for a dense curvature."""
    if model.n_weights > MOST_DENSE_WEIGHTS:
        raise ValueError(
            f"{what} works with a matrix over all pairs of weights, and takes at most "
            f"{MOST_DENSE_WEIGHTS:,} weights; this network has {model.n_weights:,}. Use fewer "
            f"units or {instead}."
        )
