import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from leapnet._approx.gaussian import Gaussian
from leapnet._families.mixture_quantiles import mixture_quantile
from leapnet._network.predicting.predictor import DrawPredictor, NetworkRows, TangentPredictor
from tests.network.cases import hybrid_case


def gaussian_case(hidden, noise_shape=np.inf):
    model, weights, noise = hybrid_case(hidden)
    root = np.random.default_rng(1).normal(size=(len(weights),) * 2) / 20
    none, shape = np.zeros(0), np.full(2, noise_shape)
    return model, Gaussian(weights, root, none, none, noise, shape, full_noise=True)


@pytest.mark.parametrize("level", [1e-6, 0.05, 0.5, 0.95])
def test_mixture_quantiles_invert_the_distribution_function(level):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(7, 40)) * np.logspace(-3, 3, 40)
    sds = np.exp(2 * rng.normal(size=means.shape))
    reached = stats.norm.cdf(mixture_quantile(means, sds, level), means, sds).mean(axis=0)
    np.testing.assert_allclose(reached, level, rtol=1e-5)


def test_pointwise_log_likelihood_sums_to_the_kernels():
    model, fit = gaussian_case((4,), noise_shape=5.0)
    draws = fit.draws(0, 2, 3)
    pointwise = DrawPredictor(model, draws).pointwise_log_likelihood(draws)
    expected, _ = model.likelihood().evaluate(draws.weights[1, 2], draws.noise[1, 2])
    assert pointwise[1, 2] @ model.weight == pytest.approx(expected)


def test_tangent_and_draws_agree_on_a_linear_model():
    model, fit = gaussian_case(())
    draws = fit.draws(0, 4, 5000)
    exact, sampled, X = (
        TangentPredictor(model, fit, False, 1),
        DrawPredictor(model, draws),
        model.inputs[:6],
    )
    np.testing.assert_allclose(
        exact.mean_draws(NetworkRows(X), draws),
        sampled.mean_draws(NetworkRows(X), draws),
        atol=1e-10,
    )
    np.testing.assert_allclose(
        exact.probabilities(NetworkRows(X)), sampled.probabilities(NetworkRows(X)), atol=0.01
    )
    np.testing.assert_allclose(
        exact.moments(NetworkRows(X)), sampled.moments(NetworkRows(X)), atol=0.04
    )
    for noise in (True, False):
        ends = [p.quantiles(NetworkRows(X), np.array([0.1, 0.8]), noise) for p in (exact, sampled)]
        np.testing.assert_allclose(*ends, atol=0.05)


@pytest.mark.parametrize("full", [True, False])
def test_noise_draws_have_the_moments_of_their_factor(full):
    _, fit = gaussian_case((), noise_shape=3.0)
    fit = fit if full else replace(fit, full_noise=False, noise=np.diag([2.0, 1.0]))
    noise = fit.draws(0, 1, 40_000).noise[0]
    wishart = stats.wishart(6, fit.noise / 6)
    np.testing.assert_allclose(noise.mean(axis=0), wishart.mean(), atol=0.03)
    np.testing.assert_allclose(noise.var(axis=0), wishart.var() * (fit.noise != 0), rtol=0.06)


def test_memory_does_not_follow_draws_times_rows():
    model, fit = gaussian_case((2,))
    predictor = DrawPredictor(model, fit.draws(0, 1, 500))
    tracemalloc.start()
    predictor.moments(NetworkRows(np.zeros((10_000, 3))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * 10_000 * 6 / 10
