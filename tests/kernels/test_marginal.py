import numpy as np
import pytest
from scipy.stats import multivariate_normal

from leapnet._kernels.marginal import OutputMarginal
from tests.kernels.twins import finite_differences, network_outputs

pytestmark = pytest.mark.usefixtures("simd_level")


@pytest.mark.parametrize(
    ("n_rows", "sizes", "n_targets"), [(1, (1, 1), 1), (70, (2, 7), 2), (33, (3, 4, 9), 1)]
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
