import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from leapnet._survival.cost import SurvivalCost
from numpy.testing import assert_allclose

from leapnet._survival.fitting.units_cost import ExpectedCost
from leapnet._survival.likelihood.exposure import Exposure, dense_exposure
from tests.survival.simulated import (
    central_differences,
    dense_log_likelihood,
    simulated_model,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(n=st.integers(1, 40), late=st.booleans(), seed=st.integers(0, 1000))
def test_exposure_products_match_the_dense_matrix(n, late, seed):
    rng = np.random.default_rng(seed)
    edges = np.append(0, np.cumsum(rng.integers(1, 4, n))).astype(float)
    # Half-integers fall on edges, between them and past the last.
    start = rng.integers(0, 2 * edges[-1] + 3, 50) / 2 * late
    stop = start + rng.integers(1, 2 * edges[-1] + 3, 50) / 2
    dense = np.diff(np.clip(np.append(edges[:-1], np.inf), start[:, None], stop[:, None]))
    rates, values, weights = rng.random((n, 2)), rng.random((50, 3)), rng.random(50)
    exposure = Exposure(start, stop, edges)
    assert_allclose(dense_exposure(start, stop, edges), dense)
    assert_allclose(exposure.integrate(rates), dense @ rates)
    assert_allclose(exposure.accumulate(values, weights), (dense.T * weights) @ values)


def test_a_huge_hazard_before_entry_does_not_cancel_the_rest():
    exposure = Exposure(np.array([1.0, 0.0]), np.array([3.0, 1.0]), np.arange(4.0))
    assert exposure.integrate(np.exp([[40.0], [0.0], [0.0]]))[0, 0] == 2
    assert exposure.accumulate(np.array([[1e30], [1.0]]))[0, 0] == 1


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("n_hidden", [1, 2, 3])
def test_cost_matches_the_dense_likelihood_and_its_differences(n_hidden, late):
    model = simulated_model(n_hidden=n_hidden, late=late)
    cost, weights = (
        SurvivalCost(model),
        np.random.default_rng(1).normal(0, 0.4, model.parameters.n_weights),
    )
    value, gradient = cost.evaluate(weights)

    def dense(point):
        return -dense_log_likelihood(model, model.whitened.weights(point))[0]

    assert_allclose(value, dense(weights))
    slope = central_differences(dense, weights)
    assert_allclose(gradient, slope, atol=1e-6)
    hessian = central_differences(lambda w: cost.evaluate(w)[1], weights)
    assert_allclose(cost.curvature(weights), hessian, atol=1e-6)


@pytest.mark.parametrize("exposure", ["exact", "interval"])
def test_the_curvature_matches_the_compiled_gradient_over_several_blocks(exposure):
    model = simulated_model(25_000, n_hidden=2, late=True, exposure=exposure)
    size = model.parameters.n_weights
    point, direction = np.random.default_rng(2).normal(0, 0.4, size), np.linspace(-1e-5, 1e-5, size)
    cost = SurvivalCost(model)
    change = cost.evaluate(point + direction)[1] - cost.evaluate(point - direction)[1]
    assert_allclose(cost.curvature(point) @ direction, change / 2, atol=1e-8)


@pytest.mark.parametrize("n_hidden", [1, 2, 3, 4])
def test_expected_cost_matches_monte_carlo_and_its_own_differences(n_hidden):
    model, rng = simulated_model(40, n_hidden=n_hidden, late=True), np.random.default_rng(3)
    size = model.parameters.n_weights
    mean, root = rng.normal(-0.3, 0.3, size), rng.normal(0, 0.25 / np.sqrt(size), (size, size))
    covariance, expected = root.T @ root, ExpectedCost(SurvivalCost(model))
    value, gradient, curvature = expected.expand(mean, covariance)

    noise = rng.standard_normal((4000, size)) @ root
    costs = -(dense_log_likelihood(model, mean + noise) + dense_log_likelihood(model, mean - noise))
    assert abs(value - costs.mean() / 2) < 4 * costs.std() / 2 / np.sqrt(len(costs))

    slope = central_differences(lambda m: expected.expand(m, covariance).value, mean)
    assert_allclose(gradient, slope, atol=1e-5)
    nudge = rng.normal(0, 1e-7, (size, size))
    nudge += nudge.T
    above, below = (expected.expand(mean, covariance + s * nudge).value for s in (1, -1))
    assert_allclose(np.vdot(curvature, nudge), above - below, rtol=1e-4)
