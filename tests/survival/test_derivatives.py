from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from leapnet._survival.fitting.units_cost import cost_of
from leapnet._survival.likelihood.exposure import dense_exposure
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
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
    log_rates, values, weights = rng.normal(size=n), rng.random((50, 3)), rng.random(50)
    assert_allclose(dense_exposure(start, stop, edges), dense)
    data = np.zeros((50, 0)), start, stop, np.ones(50), weights, edges
    kernel, expected = SurvivalLikelihood(*data), weights[:, None] * dense * np.exp(log_rates)
    assert_allclose(kernel.accumulate(weights, values), (dense.T * weights) @ values)
    assert_allclose(kernel.expand(log_rates)[2][:, 1], expected.sum(axis=1))
    assert_allclose(SurvivalLikelihood(*data, by_cell=True).expand(log_rates)[3][0], expected)


def test_a_huge_hazard_before_entry_does_not_cancel_the_rest():
    kernel = SurvivalLikelihood(np.zeros((2, 0)), [1, 0], [3, 1], [1, 1], None, np.arange(4.0))
    assert kernel.expand([40.0, 0.0, 0.0])[2][0, 1] == pytest.approx(2)
    assert kernel.accumulate(np.ones(2), np.array([[1e30], [1.0]]))[0, 0] == 1


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("n_hidden", [1, 2, 3])
def test_cost_matches_the_dense_likelihood_and_its_differences(n_hidden, late):
    model = simulated_model(n_hidden=n_hidden, late=late)
    cost, weights = (
        cost_of(model),
        np.random.default_rng(1).normal(0, 0.4, model.parameters.n_weights),
    )
    value, gradient = cost.evaluate(weights)

    def dense(point):
        return -dense_log_likelihood(model, model.coordinates.weights(point))[0]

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
    cost = cost_of(model)
    change = cost.evaluate(point + direction)[1] - cost.evaluate(point - direction)[1]
    assert_allclose(cost.curvature(point) @ direction, change / 2, atol=1e-8)


@pytest.mark.parametrize("n_hidden", [1, 2, 3, 4])
def test_expected_cost_matches_monte_carlo_and_its_own_differences(n_hidden):
    model, rng = simulated_model(40, n_hidden=n_hidden, late=True), np.random.default_rng(3)
    size = model.parameters.n_weights
    mean, root = rng.normal(-0.3, 0.3, size), rng.normal(0, 0.25 / np.sqrt(size), (size, size))
    covariance, cost = root.T @ root, cost_of(model)

    def averaged(mean, covariance):
        return cost.averaged(mean, SimpleNamespace(inverse_root=np.linalg.cholesky(covariance).T))

    value, gradient, hessian = averaged(mean, covariance)
    noise = rng.standard_normal((4000, size)) @ root
    costs = -sum(
        dense_log_likelihood(model, model.coordinates.weights(mean + s * noise)) for s in (1, -1)
    )
    assert abs(value - costs.mean() / 2) < 4 * costs.std() / 2 / np.sqrt(len(costs))

    slope = central_differences(lambda m: averaged(m, covariance)[0], mean)
    assert_allclose(gradient, slope, atol=1e-5)
    nudge = root.T @ rng.normal(0, 1e-5, (size, size)) @ root
    nudge += nudge.T
    above, below = (averaged(mean, covariance + s * nudge)[0] for s in (1, -1))
    assert_allclose(np.vdot(hessian.whole(), nudge), above - below, rtol=1e-4)
