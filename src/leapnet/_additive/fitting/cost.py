"""Minus one unit's log-likelihood, for the optimisers. Every derivative is the kernel's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from leapnet._additive.fitting.hessian import Hessian, Jacobian
from leapnet._additive.likelihood import Expansion, mean_expansion
from leapnet._additive.model import AdditiveModel
from leapnet._approx.curvature import ArrowCurvature, Factorised, Matrix
from leapnet._approx.gaussian import Gaussian
from leapnet._approx.laplace import Laplace, NewtonSearch, fit_laplace
from leapnet._core.likelihood import Likelihood
from leapnet._threads import map_on_threads
from leapnet._typing import Floats, Integers

# Precisions start no higher than this: the data then set them from above, in a step or two.
_WEAK_PRECISION = 10.0
_PAIRS, _SKEW_STEP = 32, 0.02
# On a smaller table, starting threads for each pass costs more than they save.
_VALUES_FOR_THREADS = 400_000
_MOST_HELD = 4  # expansions, each as long as the table


class Cost:
    """The cost at points in the model's coordinates.

    Attributes
    ----------
    local : (blocks, b) int
        The weights that its curvatures keep out of their dense corner.
    n_passes : int
        Over the data, for gradients and curvatures alike.
    last_hessian : Hessian
        That of the last call of :meth:`curvature`.
    """

    last_hessian: Hessian

    def __init__(self, model: AdditiveModel, n_threads: int = 1) -> None:
        self.model, self.n_passes = model, 0
        self.n_threads = n_threads if model.inputs.size >= _VALUES_FOR_THREADS else 1
        self.coordinates, self.make_kernel = model.coordinates, model.kernel_maker()
        self.local = model.local_blocks(self.coordinates.parameters)
        self._needs_cells = model.needs_cells
        self._kernels: dict[bool, Likelihood] = {}
        # The kernel counts the coefficients from their prior mean.
        self._origin = np.zeros(model.parameters.n_weights)
        self._origin[: model.n_linear] = model.terms.mean

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        self.n_passes += 1
        weights = self.coordinates.weights(point) - self._origin
        value, gradient = self._kernel(False).evaluate(weights, n_threads=self.n_threads)
        with np.errstate(over="ignore", invalid="ignore"):
            return -value, -self.coordinates.pull_back(gradient)

    def mean_gradient(self, points: Floats) -> Floats:
        """Return the cost's gradient, averaged over some points."""
        self.n_passes += len(points)
        kernel, weights = self._kernel(False), self.coordinates.weights(points) - self._origin
        gradients = [kernel.evaluate(own, n_threads=self.n_threads)[1] for own in weights]
        return -self.coordinates.pull_back(np.mean(gradients, axis=0))

    def curvature(self, point: Floats) -> Matrix:
        """Return the Hessian."""
        self.last_hessian = self.expand(point)[2]
        return self.matrix(self.last_hessian)

    def averaged(self, mean: Floats, gaussian: Factorised) -> tuple[float, Floats, Hessian]:
        """Return the cost, its gradient and its Hessian, averaged over a Gaussian."""
        if not self.model.is_sum_over_rows:
            return self._averaged_over_points(mean, gaussian)
        variances = self.jacobian.variances(gaussian.inverse_root)
        if isinstance(gaussian, ArrowCurvature) and self.local.size:
            variances += self.jacobian.local_variances(gaussian)
        return self.expand(mean, variances)

    def averaged_over(self, points: Floats) -> tuple[float, Floats, Hessian]:
        """Return the same averaged over some points."""
        self.n_passes += len(points) - 1
        return self.expand(points if len(points) > 1 else points[0])

    def expand(
        self, point: Floats, variances: Floats | None = None
    ) -> tuple[float, Floats, Hessian]:
        """Return the same where the predictors have these variances, or none."""
        self.n_passes += 1
        kernel = self._kernel(variances is not None)
        weights = self.coordinates.weights(point) - self._origin
        with np.errstate(over="ignore", invalid="ignore"):
            if weights.ndim == 2 and self.model.is_sum_over_rows:
                value, gradient, rows = mean_expansion(self._each(kernel, weights), len(weights))
            else:
                value, gradient, rows = self.model.expand(
                    kernel, weights, variances, self.n_threads
                )
            return -value, -self.coordinates.pull_back(gradient), self.jacobian.hessian(rows)

    def skew(self, mode: Floats, gaussian: Factorised, held: Integers) -> Floats:
        """Return the way from the mode to the mean, to first order in the third derivatives."""
        gradient, bends = self.evaluate(mode)[1], np.zeros(len(mode))
        for share, step in self._axes(gaussian):
            step[held] = 0
            ends = sum(self.evaluate(mode + sign * _SKEW_STEP * step)[1] for sign in (-1, 1))
            bends += share * (ends - 2 * gradient)
        bends[held] = 0
        return -gaussian.solve(bends) / (2 * _SKEW_STEP**2)

    def matrix(self, hessian: Hessian) -> Matrix:
        """Return a Hessian in the form that is quickest to factorise."""
        return hessian.arrow(self.local) if self.local.size else hessian.whole()

    @cached_property
    def jacobian(self) -> Jacobian:
        """The map from the coordinates to the predictors."""
        return Jacobian(self.model, self.n_threads)

    def start(self) -> Floats:
        """Return the prior mean, but with a baseline that suits the data."""
        model, place = self.model, self.model.layout.baseline
        weights, step = model.parameters.mean - self._origin, np.zeros(len(self._origin))
        gradient = self._kernel(False).evaluate(weights, n_threads=self.n_threads)[1]
        step[place] = model.baseline_start(gradient[place])
        return self.coordinates.parameters.mean + self.coordinates.pull_back(step)

    def first_precisions(self) -> Floats:
        """Return precisions to start from."""
        return np.minimum(self.coordinates.parameters.hyperprior.typical(), _WEAK_PRECISION)

    def find_mode(self, tolerance: float) -> Laplace:
        """Find the posterior's mode and the precisions, to so many posterior sds."""
        return self.climb(self.start(), self.first_precisions(), tolerance, max_rounds=500)

    def climb(
        self, start: Floats, precisions: Floats, tolerance: float, max_rounds: int
    ) -> Laplace:
        """Search for them from a start. Tied groups keep the covariance that they start with."""
        parameters = self.coordinates.parameters
        for tie in parameters.ties:
            held = parameters.hyperprior.holding(np.append(tie.nodes, tie.odds))
            parameters = replace(parameters, hyperprior=held)
        search = NewtonSearch(self, parameters, start, tolerance)
        return fit_laplace(parameters, search, precisions, 2 * tolerance, max_rounds)

    def gaussian(self, mean: Floats, factorised: Factorised, precisions: Floats) -> Gaussian:
        """Return a Gaussian in these coordinates as one over the model's weights."""
        coordinates, parameters = self.coordinates, self.coordinates.parameters
        # The marginal's Fisher information. A count of the weights would overstate it, by far
        # for many small groups.
        shares = 1 - parameters.weight_precisions(precisions) * factorised.variances
        information = np.bincount(
            parameters.group, (parameters.penalty > 0) * shares**2, len(precisions)
        )
        local = local_root = None
        if isinstance(factorised, ArrowCurvature) and self.local.size:
            local = self.local + self.model.parameters.n_weights - parameters.n_weights
            local_root = factorised.local_root
            if self.jacobian.are_strata(self.local):
                local_root = local_root @ self.model.baseline_basis.vectors.T
        return Gaussian(
            coordinates.weights(mean),
            coordinates.push_forward(factorised.inverse_root),
            precisions,
            parameters.hyperprior.factor_shapes(information.astype(float)),
            local=local,
            local_root=local_root,
        )

    def release(self) -> None:
        """Let go of the kernels and the Jacobian, each of which holds a copy of the inputs."""
        self._kernels.clear()
        vars(self).pop("jacobian", None)

    def _each(self, kernel: Likelihood, points: Floats) -> Iterator[Expansion]:
        """Yield the expansions at some points, which threads make a few at a time."""
        size = min(self.n_threads, kernel.n_blocks or 1, _MOST_HELD)

        def expand(weights: Floats) -> Expansion:
            return self.model.expand(kernel, weights, None, 1)

        for first in range(0, len(points), size):
            some = points[first : first + size]
            yield from map_on_threads(expand, some, size) if size > 1 else map(expand, some)

    def _averaged_over_points(
        self, mean: Floats, gaussian: Factorised
    ) -> tuple[float, Floats, Hessian]:
        """Average over fixed pairs of opposite points, and correct their second moments."""
        steps, root = np.array(list(self._steps(gaussian))), gaussian.inverse_root
        value, gradient, hessian = self.averaged_over(np.vstack([mean + steps, mean - steps]))
        excess = hessian.form(steps) / _PAIRS - hessian.form(root)
        if isinstance(gaussian, ArrowCurvature) and self.local.size:
            blocks = hessian.arrow(self.local).blocks
            excess -= np.vdot(gaussian.local_root @ blocks, gaussian.local_root)
        return value - excess / 2, gradient, hessian

    def _steps(self, gaussian: Factorised) -> Iterator[Floats]:
        """Yield some fixed draws of a Gaussian, less its mean."""
        rng, root = np.random.default_rng(0), gaussian.inverse_root
        for _ in range(_PAIRS):
            step = rng.standard_normal(len(root)) @ root
            if isinstance(gaussian, ArrowCurvature) and self.local.size:
                scores = rng.standard_normal(self.local.shape)
                step[self.local] += np.einsum("gi,gij->gj", scores, gaussian.local_root)
            yield step

    def _axes(self, gaussian: Factorised) -> Iterator[tuple[float, Floats]]:
        """Yield steps whose outer products, each times its share, stand for the covariance.

        An arrow's blocks all step at once. Where rows meet, random signs cancel their products.
        """
        yield from ((1.0, step.copy()) for step in gaussian.inverse_root)
        if isinstance(gaussian, ArrowCurvature) and self.local.size:
            rng, count = np.random.default_rng(0), 1 if self.model.is_sum_over_rows else _PAIRS
            for signs in rng.choice([-1.0, 1.0], (count, len(self.local), 1)):
                for axes in gaussian.local_root.transpose(1, 0, 2):
                    step = np.zeros(self.coordinates.parameters.n_weights)
                    step[self.local] = signs * axes
                    yield 1 / count, step

    def _kernel(self, by_cell: bool) -> Likelihood:
        if (by_cell := by_cell or self._needs_cells) not in self._kernels:
            self._kernels.clear()
            kernel = self.make_kernel("float64", by_cell=by_cell, n_threads=self.n_threads)
            self._kernels[by_cell] = kernel
        return self._kernels[by_cell]
