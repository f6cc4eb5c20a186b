"""The groups' covariances and a family's scales, at the peak of their marginal posterior.

Each trial of them finds the other weights' mode and integrates those out by Laplace's method. For
Gaussian noise that is exact, and the peak is that of REML under a prior.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.limits import check_n_weights
from leapnet._approx.curvature import Matrix
from leapnet._approx.gaussian import Gaussian
from leapnet._approx.laplace import Laplace, NewtonSearch, fit_laplace
from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats, Integers

# In logarithms: the widest step for differences, the longest move, and the widest posterior sd.
_WIDEST_STEP, _LONGEST_MOVE, _WIDEST_SD = 0.5, 2.0, 3.0
_NEAR_SD = 0.1  # The first guess at that sd, where only one move is made.
# In posterior sds: the step for differences, and the tolerances of a mode and of the peak.
_STEP, _MODE_TOLERANCE, _PEAK_TOLERANCE = 0.5, 0.01, 0.05
_MOST_ROUNDS, _MOST_MOVES, _MOST_HALVINGS = 200, 50, 8


class Peak(NamedTuple):
    """The fit at the peak, and the doubt about where that is.

    Attributes
    ----------
    fit : Laplace
    wider : Laplace
        The fit at the variances' posterior means, whose curvature stands for the average one.
    nodes, held : int arrays
        The precisions and the weights that are scales.
    root, shifts : (scales, scales) and (scales, weights) float
        Independent changes of the scales' logarithms by one sd, and of the mode with each.
    """

    fit: Laplace
    wider: Laplace
    nodes: Integers
    held: Integers
    root: Floats
    shifts: Floats

    def widened(self, cost: Cost, gaussian: Gaussian) -> Gaussian:
        """Return a Gaussian that is conditional on the scales, with the doubt about them added."""
        if not len(self.root):
            return gaussian
        root = gaussian.require_root().copy()
        root[:, self.held + len(gaussian.mean) - self.shifts.shape[1]] = 0
        root = np.vstack([cost.coordinates.push_forward(self.shifts), root])
        logs = np.zeros((len(root), len(gaussian.precisions)))
        logs[: len(self.root), self.nodes] = self.root[:, : len(self.nodes)]
        shape, is_sd = gaussian.precision_shape.copy(), self.fit.parameters.ranks > 0
        shape[self.nodes] = np.inf
        return replace(gaussian, root=root, precision_shape=shape, precision_root=logs, is_sd=is_sd)


def find_peak(cost: Cost, tolerance: float, near: tuple[Floats, Floats] | None = None) -> Peak:
    """Climb by Newton's method on differences. ``tolerance`` is for the mode, in posterior sds.

    From weights and precisions that are ``near``, it makes one move.
    """
    if cost.model.needs_pilot:
        check_n_weights(cost.model)
    marginal = _Marginal(cost)
    nodes, held, start = marginal.nodes, marginal.held, cost.start()
    if not (size := len(nodes) + len(held)):
        fit = cost.climb(start, cost.first_precisions(), tolerance, max_rounds=500)
        return Peak(fit, fit, nodes, held, np.zeros((0, 0)), np.zeros((0, len(start))))
    precisions = cost.first_precisions()
    precisions[nodes] = np.maximum(precisions[nodes], 1.0)
    start, precisions = near or (start, precisions)
    here = marginal.at(np.append(np.log(precisions[nodes]), start[held]), start, precisions)
    root, converged, n_moves = np.eye(size) * (_NEAR_SD if near else 1), False, 0
    while not converged and n_moves < (1 if near else _MOST_MOVES):
        n_moves += 1
        # Differences are taken along the last axes, so that a narrow ridge does not spoil them.
        steps = root * np.minimum(_STEP, _WIDEST_STEP / np.abs(root).max(axis=1, keepdims=True))
        gradient, curvature, slopes = marginal.derivatives(here, steps)
        values, axes = np.linalg.eigh(curvature)
        values = np.maximum(np.abs(values), np.square(axes.T @ steps / _WIDEST_SD).sum(axis=1))
        turn = (axes / np.sqrt(values)).T
        root, scores, shifts = turn @ steps, turn @ gradient, turn @ slopes
        move = scores @ root
        move /= max(np.abs(move).max() / _LONGEST_MOVE, 1)
        for _ in range(_MOST_HALVINGS):
            fit = here.fit
            trial = marginal.at(here.scales + move, fit.mode.weights, fit.precisions)
            is_near = bool(np.linalg.norm(scores) < _PEAK_TOLERANCE)
            if is_near or trial.value > here.value:
                here = trial
                break
            move, scores = move / 2, scores / 2
        converged = is_near and values.max() < (3 * _STEP) ** 2
    fit = marginal.at(here.scales, here.fit.mode.weights, here.fit.precisions, tolerance).fit
    # The mean of a variance lies beyond its peak, by far if the groups are few.
    lean = np.append(-0.5 * (fit.parameters.ranks[nodes] > 0), np.zeros(len(held)))
    lean[len(nodes) :][:1] = bool(cost.model.noise)
    lean *= np.minimum(np.square(root).sum(axis=0), 1.0)
    wider = marginal.at(here.scales + lean, fit.mode.weights, fit.precisions).fit
    fit = replace(fit, converged=bool(converged and fit.converged), n_rounds=n_moves)
    return Peak(fit, wider, nodes, held, root, shifts)


class _Trial(NamedTuple):
    scales: Floats
    fit: Laplace
    value: float


class _Marginal:
    """The log posterior of the scales: the logs of some precisions, and then some weights."""

    def __init__(self, cost: Cost) -> None:
        model, self.cost, self.parameters = cost.model, cost, cost.coordinates.parameters
        self.nodes = model.group_nodes
        self.held = self.parameters[model.baseline.name].index[0, model.scale_cells]

    def at(
        self, scales: Floats, start: Floats, precisions: Floats, tolerance: float = _MODE_TOLERANCE
    ) -> _Trial:
        """Find the mode, and the other precisions."""
        return self._solve(scales, start, precisions, self.nodes, tolerance)

    def derivatives(self, centre: _Trial, moves: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the gradient, minus the Hessian, and the mode's derivatives, along some rows."""
        weights, precisions = centre.fit.mode.weights, centre.fit.precisions
        everything = np.arange(len(precisions))

        def rise(move: Floats, start: Floats) -> tuple[float, Floats]:
            trial = self._solve(
                centre.scales + move, start, precisions, everything, _MODE_TOLERANCE
            )
            return trial.value - centre.value, trial.fit.mode.weights

        up, above = map(np.array, zip(*(rise(move, weights) for move in moves), strict=True))
        down, below = map(np.array, zip(*(rise(-move, weights) for move in moves), strict=True))
        bends = np.diag(-up - down)
        for a, b in combinations(range(len(moves)), 2):
            both = rise(moves[a] + moves[b], above[a] + above[b] - weights)[0]
            bends[a, b] = bends[b, a] = up[a] + up[b] - both
        return (up - down) / 2, bends, (above - below) / 2

    def _solve(
        self, scales: Floats, start: Floats, precisions: Floats, fixed: Integers, tolerance: float
    ) -> _Trial:
        start, precisions, hyperprior = start.copy(), precisions.copy(), self.parameters.hyperprior
        logs, start[self.held] = np.split(scales, [len(self.nodes)])
        precisions[self.nodes] = np.exp(logs)
        parameters = replace(self.parameters, hyperprior=hyperprior.holding(fixed))
        cost = _Holding(self.cost, parameters, self.held)
        search = NewtonSearch(cost, parameters, start, tolerance)
        fit = fit_laplace(parameters, search, precisions, 2 * tolerance, _MOST_ROUNDS)
        return _Trial(scales, fit, fit.log_evidence + hyperprior.log_density(fit.precisions))


@dataclass(frozen=True)
class _Holding:
    """A cost that keeps some weights where they are. Its Hessian links them to no others."""

    cost: Cost
    parameters: Parameters
    held: Integers

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        value, gradient = self.cost.evaluate(point)
        gradient[self.held] = -(self.parameters.fixed * point)[self.held]
        return value, gradient

    def curvature(self, point: Floats) -> Matrix:
        matrix = self.cost.curvature(point)
        corner = matrix.corner if isinstance(matrix, Arrow) else matrix
        corner[np.ix_(self.held, self.held)] = 0
        return matrix
