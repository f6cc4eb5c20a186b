import numpy as np
import pytest
from scipy.stats import multivariate_normal

from leapnet._network.likelihood.marginal import OutputMarginal
from tests.kernels.twins import finite_differences, network_outputs

pytestmark = pytest.mark.usefixtures("simd_level")


@pytest.mark.parametrize(
    ("n_rows", "sizes", "n_targets"),
    [(1, (1, 1), 1), (70, (2, 7), 2), (33, (3, 4, 9), 1), (20, (1, 23), 3)],
)
def test_matches_a_dense_gaussian_over_repeated_rows(n_rows, sizes, n_targets):
    rng = np.random.default_rng(n_rows)
    inputs, real = rng.normal(size=(n_rows, sizes[0])), rng.normal(size=(n_rows, n_targets))
    counts, noise = rng.integers(1, 3, n_rows), rng.uniform(1, 5, n_targets)
    marginal = OutputMarginal(inputs, real, sizes[1:], counts)
    weights, precision = rng.normal(size=marginal.n_weights), rng.uniform(1, 3, marginal.n_weights)
    variances = 1 / precision[-marginal.n_integrated :].reshape(-1, n_targets)

    def dense(point):
        units = np.tanh(network_outputs(point, inputs.repeat(counts, axis=0), sizes))
        features = np.column_stack([units, np.ones(len(units))])
        return sum(
            multivariate_normal.logpdf(y, cov=features * v @ features.T + np.eye(len(y)) / t)
            for y, v, t in zip(real.repeat(counts, axis=0).T, variances.T, noise, strict=True)
        )

    value, gradient = marginal.evaluate(weights, np.diag(noise), weight_precision=precision)
    assert value == pytest.approx(dense(weights), rel=1e-10)
    np.testing.assert_allclose(gradient, finite_differences(dense, weights), atol=1e-5)


def test_zero_inputs_that_make_the_table_too_large_for_the_cache_change_nothing():
    rng, n_zeros = np.random.default_rng(0), 300
    inputs, real, weights = (rng.normal(size=shape) for shape in [(1999, 2), (1999, 1), 3 * 4 + 5])
    value, gradient = OutputMarginal(inputs, real, [4], np.ones(1999)).evaluate(weights, [[1.0]])
    wide = OutputMarginal(np.pad(inputs, [(0, 0), (n_zeros, 0)]), real, [4], np.ones(1999))
    wide_value, wide_gradient = wide.evaluate(np.pad(weights, (4 * n_zeros, 0)), [[1.0]])
    assert wide_value == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(wide_gradient[4 * n_zeros :], gradient, atol=1e-8)


@pytest.mark.parametrize("n_rows", [5, 2000])
@pytest.mark.parametrize("noise_sd", [1, 0.1, 0.03, 0.01, 1e-3, 1e-5])
def test_the_float32_guide_stays_close_at_any_noise(n_rows, noise_sd):
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(n_rows, 2)), rng.normal(size=3 * 25 + 26)
    real = rng.normal(network_outputs(weights, inputs, (2, 25, 1)), noise_sd)
    (value, gradient), (guide_value, guide_gradient) = (
        OutputMarginal(inputs, real, [25], np.ones(n_rows), dtype).evaluate(
            weights, [[noise_sd**-2]]
        )
        for dtype in ("float64", "float32")
    )
    assert guide_value == pytest.approx(value, abs=0.1)  # the exact test then refuses little
    assert np.linalg.norm(guide_gradient - gradient) < 0.02 * np.linalg.norm(gradient)
    if noise_sd == 1:
        assert guide_value != value
