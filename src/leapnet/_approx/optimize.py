"""Minimisers of a smooth cost, for any model.

Costs are in nats (a negative log-likelihood or log posterior), so tolerances are absolute.
None of the minimisers ever lets the cost rise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import optimize

from leapnet._approx.curvature import Curvature
from leapnet._typing import Booleans, Floats

_SUFFICIENT_DECREASE = 1e-4
_MAX_HALVINGS = 60
_DRIFT = 1e-2
_DAMPING = 1e-2
# Just enough that the factorisation of a singular curvature seldom needs repair.
_LEAST_DAMPING = 1e-12

_Evaluate = Callable[[Floats], tuple[float, Floats]]


class Objective(Protocol):
    """A function to minimise."""

    def evaluate(self, point: Floats, /) -> tuple[float, Floats]:
        """Return the cost and a new array with its gradient. Overflow may give inf or NaN."""


class CurvedObjective(Objective, Protocol):
    """A cost with second derivatives."""

    def curvature(self, point: Floats, /) -> Floats:
        """Return the Hessian, which may be indefinite, or a Gauss-Newton stand-in for it."""


class DiagonalObjective(Objective, Protocol):
    """A cost with a cheap diagonal of its curvature."""

    def diagonal(self, point: Floats, /) -> Floats:
        """Return the non-negative diagonal of the curvature."""


class Preconditioner(Protocol):
    """A linear map T from ``size`` coordinates to changes of a point."""

    size: int

    def expand(self, coordinates: Floats, /) -> Floats:
        """Return T times the coordinates."""

    def contract(self, gradient: Floats, /) -> Floats:
        """Return the transpose of T times a gradient."""


@dataclass(frozen=True)
class Minimum:
    """Where a minimiser stopped.

    Attributes
    ----------
    point : (size,) float
    costs : (iterations + 1,) float
        The cost at the start and after each iteration.
    step : (size,) float
        The last step proposed, before any backtracking.
    converged : bool
        False if the iterations ran out first, or a cost that is not finite barred the way.
    damping : float
        Where Levenberg-Marquardt's damping ended, from which a later run can start.
    """

    point: Floats
    costs: Floats
    step: Floats
    converged: bool
    damping: float = _DAMPING

    @property
    def cost(self) -> float:
        """The final cost."""
        return float(self.costs[-1])

    @property
    def drifting(self) -> Booleans:
        """After :func:`newton`, the coordinates whose optimum is at infinity.

        Under separation the gradient vanishes while Newton's steps keep their length.
        Coordinates are taken to be on a scale of about one.
        """
        return np.abs(self.step) > _DRIFT


class _Watched:
    """A cost that remembers its lowest point, and how low that was when it last overflowed."""

    def __init__(self, cost: Objective, start: Floats) -> None:
        self._cost, self._when_barred = cost, math.inf
        point = np.array(start, dtype=float)
        value, gradient = cost.evaluate(point)
        if not _is_finite(value, gradient):
            raise FloatingPointError("The cost is not finite at the optimiser's starting point.")
        self.lowest = (point, value, gradient)

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient; the cost is infinite if either is not finite."""
        value, gradient = self._cost.evaluate(point)
        if not _is_finite(value, gradient):
            self._when_barred = self.lowest[1]
            return math.inf, gradient
        if value < self.lowest[1]:
            self.lowest = (point.copy(), value, gradient)
        return value, gradient

    def is_free(self, tolerance: float) -> bool:
        """Say whether the cost has fallen since it last overflowed, so that a halt is a minimum."""
        return bool(self._when_barred - self.lowest[1] > tolerance)


def backtrack(
    cost: Objective, point: Floats, value: float, gradient: Floats, step: Floats
) -> tuple[float, float, Floats]:
    """Halve a step until it lowers the cost enough (Armijo's rule).

    Returns the fraction of the step taken, zero if none helps, and the cost and gradient there.
    """
    slope, fraction = float(gradient @ step), 1.0
    for _ in range(_MAX_HALVINGS):
        if not value + fraction * slope < value:  # any gain would be lost in rounding
            break
        new_value, new_gradient = cost.evaluate(point + fraction * step)
        enough = value + _SUFFICIENT_DECREASE * fraction * slope
        if new_value <= enough and _is_finite(new_value, new_gradient):
            return fraction, new_value, new_gradient
        fraction /= 2
    return 0.0, value, gradient


def newton(
    cost: CurvedObjective, start: Floats, *, tolerance: float = 1e-8, max_iterations: int = 200
) -> Minimum:
    """Minimise by Newton or Gauss-Newton steps with backtracking.

    It stops after the first step that promises less than ``tolerance``.
    """
    watched = _Watched(cost, start)
    point, value, gradient = watched.lowest
    costs, step = [value], np.zeros_like(point)
    for _ in range(max_iterations):
        step = -Curvature(cost.curvature(point)).solve(gradient)
        promised = -float(gradient @ step) / 2
        fraction, value, gradient = backtrack(watched, point, value, gradient, step)
        point = point + fraction * step if fraction else point
        costs.append(value)
        if promised < tolerance or fraction == 0:
            is_free = math.isfinite(promised) and watched.is_free(tolerance)
            return Minimum(point, np.array(costs), step, promised < tolerance or is_free)
    return Minimum(point, np.array(costs), step, False)


def bfgs(
    cost: Objective, start: Floats, curvature: float, *, tolerance: float, max_iterations: int
) -> Minimum:
    """Minimise a convex cost whose Hessian is near ``curvature`` times the identity.

    It stops before a step that promises less than ``tolerance``. For a few cheap steps, SciPy's
    own work would outweigh the cost's.
    """
    watched = _Watched(cost, start)
    point, value, gradient = watched.lowest
    costs, inverse = [value], np.eye(len(point)) / curvature
    while (
        -gradient @ (step := -inverse @ gradient) / 2 > tolerance and len(costs) <= max_iterations
    ):
        fraction, value, new = backtrack(watched, point, value, gradient, step)
        moved, change = fraction * step, new - gradient
        point, gradient = point + moved, new
        costs.append(value)
        if not (bend := moved @ change) > 0:
            break
        image = inverse @ change / bend
        half = np.outer(moved, (1 + change @ image) / (2 * bend) * moved - image)
        inverse += half + half.T
    return Minimum(point, np.array(costs), step, bool(-gradient @ step / 2 <= tolerance))


def levenberg_marquardt(
    cost: CurvedObjective,
    start: Floats,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 200,
    damping: float = _DAMPING,
) -> Minimum:
    """Minimise by Newton steps on the curvature plus a multiple of the identity.

    The multiple starts at ``damping`` times the mean curvature. It rises on failure, and falls
    the more the better the quadratic model foretold the gain (H. B. Nielsen's rule).
    """
    watched = _Watched(cost, start)
    point, value, gradient = watched.lowest
    costs, step, unit = [value], np.zeros_like(point), 0.0
    for _ in range(max_iterations):
        matrix = np.array(cost.curvature(point))
        diagonal = matrix.diagonal().copy()
        unit = unit or float(np.abs(diagonal).mean()) or 1.0
        growth = 2.0
        while True:
            np.fill_diagonal(matrix, diagonal + damping * unit)
            step = -Curvature(matrix).solve(gradient)
            promised = float(step @ (damping * unit * step - gradient)) / 2
            if not value - promised < value:
                is_free = watched.is_free(tolerance)
                return Minimum(point, np.array(costs), step, is_free, min(damping, _DAMPING))
            new_value, new_gradient = watched.evaluate(point + step)
            if new_value < value:
                break
            damping, growth = damping * growth, 2 * growth
        gain = min((value - new_value) / promised, 1.0)
        damping = max(damping * max(1 / 3, 1 - (2 * gain - 1) ** 3), _LEAST_DAMPING)
        point, value, gradient = point + step, new_value, new_gradient
        costs.append(value)
        if _has_stalled(costs, tolerance, window=3):
            return Minimum(point, np.array(costs), step, watched.is_free(tolerance), damping)
    return Minimum(point, np.array(costs), step, False, damping)


def gradient_descent(
    cost: Objective, start: Floats, *, tolerance: float = 1e-8, max_iterations: int = 10_000
) -> Minimum:
    """Minimise by steepest descent with backtracking."""
    return _descend(cost, start, lambda _, gradient: -gradient, tolerance, max_iterations)


def pseudo_gauss_newton(
    cost: DiagonalObjective, start: Floats, *, tolerance: float = 1e-8, max_iterations: int = 10_000
) -> Minimum:
    """Minimise by Newton steps on the diagonal of the curvature, with backtracking."""

    def direction(point: Floats, gradient: Floats) -> Floats:
        diagonal = cost.diagonal(point)
        return -gradient / np.maximum(diagonal, 1e-10 * (diagonal.max() or 1.0))

    return _descend(cost, start, direction, tolerance, max_iterations)


def lbfgs(
    cost: Objective,
    start: Floats,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 10_000,
    precondition: Callable[[Floats], Preconditioner] | None = None,
) -> Minimum:
    """Minimise by SciPy's limited-memory BFGS.

    ``precondition(point)`` gives coordinates that suit the neighbourhood of a point. They are
    renewed at growing intervals.
    """
    watched = _Watched(cost, start)
    point, value, _ = watched.lowest
    costs = [value]

    def finite(trial: Floats) -> tuple[float, Floats]:
        # SciPy gives up at an infinite cost. A rise as large as the hoped-for fall turns it back.
        value, gradient = watched.evaluate(trial)
        if value < math.inf:
            return value, gradient
        lowest, _, slope = watched.lowest
        return costs[-1] + abs(float(slope @ (trial - lowest))), np.zeros_like(trial)

    def record(_: Floats) -> None:
        costs.append(watched.lowest[1])
        if _has_stalled(costs, tolerance):
            raise StopIteration

    def run(evaluate: _Evaluate, first: Floats, n: int) -> None:
        options = {"maxiter": n, "maxfun": 20 * n + 100, "ftol": 0, "gtol": 0}
        optimize.minimize(
            evaluate, first, jac=True, method="L-BFGS-B", callback=record, options=options
        )

    has_halted = False
    while not has_halted and (done := len(costs) - 1) < max_iterations:
        stage = max_iterations - done
        if precondition is None:
            run(finite, point, stage)
        else:
            stage, basis = min(stage, done + 20, 300), precondition(point)
            run(partial(_in_basis, finite, point, basis), np.zeros(basis.size), stage)
        has_halted = len(costs) - 1 < done + stage or _has_stalled(costs, tolerance)
        point, value, _ = watched.lowest
        if value < costs[-1]:  # SciPy abandons a line search that fails, with what it had gained
            has_halted = has_halted and costs[-1] - value < tolerance
            costs.append(value)
    converged = has_halted and watched.is_free(tolerance)
    return Minimum(point, np.array(costs), np.zeros_like(point), converged)


def _in_basis(
    evaluate: _Evaluate, origin: Floats, basis: Preconditioner, coordinates: Floats
) -> tuple[float, Floats]:
    value, gradient = evaluate(origin + basis.expand(coordinates))
    return value, basis.contract(gradient)


def _descend(
    cost: Objective,
    start: Floats,
    direction: Callable[[Floats, Floats], Floats],
    tolerance: float,
    max_iterations: int,
) -> Minimum:
    watched = _Watched(cost, start)
    point, value, gradient = watched.lowest
    costs, step, length = [value], np.zeros_like(point), 1.0
    for _ in range(max_iterations):
        step = length * direction(point, gradient)
        fraction, value, gradient = backtrack(watched, point, value, gradient, step)
        point = point + fraction * step
        # These directions have no natural length, so start from twice the last that worked.
        length *= 2 * fraction
        costs.append(value)
        if fraction == 0 or _has_stalled(costs, tolerance):
            return Minimum(point, np.array(costs), step, watched.is_free(tolerance))
    return Minimum(point, np.array(costs), step, False)


def _has_stalled(costs: list[float], tolerance: float, window: int = 10) -> bool:
    return len(costs) > window and costs[-window - 1] - costs[-1] < tolerance


def _is_finite(value: float, gradient: Floats) -> bool:
    return math.isfinite(value) and bool(np.isfinite(gradient).all())
