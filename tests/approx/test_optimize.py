"""Minimisers that meet a cost which is not finite."""

import numpy as np
import pytest

from leapnet._approx import optimize

MINIMISERS = [
    optimize.lbfgs,
    optimize.newton,
    optimize.levenberg_marquardt,
    optimize.gradient_descent,
    optimize.pseudo_gauss_newton,
]
SCALES = np.array([1.0, 3.0])


class Walled:
    """A hyperbolic bowl at (0.1, 0.1), which overflows where the first coordinate passes a wall."""

    def __init__(self, wall, fault):
        self.wall, self.fault, self.n_faults = wall, fault, 0

    def evaluate(self, point):
        roots = np.hypot(point - 0.1, 0.1)
        value, gradient = SCALES @ roots, SCALES * (point - 0.1) / roots
        if point[0] <= self.wall:
            return value, gradient
        self.n_faults += 1
        return (value, gradient * np.nan) if self.fault is None else (self.fault, gradient)

    def diagonal(self, point):
        return SCALES * 0.01 / np.hypot(point - 0.1, 0.1) ** 3

    def curvature(self, point):
        return np.diag(self.diagonal(point))


@pytest.mark.parametrize("fault", [np.inf, -np.inf, np.nan, None])
@pytest.mark.parametrize("minimise", MINIMISERS)
def test_an_overflow_beyond_the_minimum_is_stepped_back_from(minimise, fault):
    cost = Walled(0.12, fault)
    result = minimise(cost, np.array([-0.3, -0.1]))
    assert cost.n_faults and result.converged
    np.testing.assert_allclose(result.point, 0.1, atol=1e-4)


@pytest.mark.parametrize("fault", [np.inf, -np.inf, np.nan, None])
@pytest.mark.parametrize("start", [-0.3, 0.0])
@pytest.mark.parametrize("minimise", MINIMISERS)
def test_an_overflow_before_the_minimum_is_not_convergence(minimise, start, fault):
    cost = Walled(0.0, fault)
    result = minimise(cost, np.array([start, -0.1]))
    assert not result.converged
    assert result.cost == cost.evaluate(result.point)[0] <= result.costs[0]
