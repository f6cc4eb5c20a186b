"""The kernel of a regression, against SciPy's densities and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leapnet._additive.fitting.cost import Cost
from tests.regression.twin import FAMILIES, distribution, log_likelihood, model_of

TERMS = "x + offset(o) + (1 + z | a) + (1 | c)"


def differences(function, point):
    steps = 1e-5 * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in steps]) / 2e-5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("terms", [TERMS, "x + (1 | a)", "0 + x"])
def test_the_value_and_the_gradient(family, terms):
    if family == "ordinal":
        terms = terms.removeprefix("0 + ")
    rng = np.random.default_rng(0)
    model = model_of(family, terms, 701, weight=rng.integers(1, 4, 701))
    weights, make = rng.normal(0, 0.4, model.parameters.n_weights), model.kernel_maker()

    def twin(point):
        return log_likelihood(model, model.targets, distribution(model, point))

    expected = differences(twin, weights)
    for dtype, tolerance in ("float64", 1e-8), ("float32", 1e-5):
        value, gradient = make(dtype).evaluate(weights)
        assert value == pytest.approx(twin(weights), rel=tolerance)
        assert_allclose(gradient, expected, atol=tolerance * abs(value))


def test_blocks_of_rows_add_up_alike_on_any_threads():
    model = model_of("binomial", TERMS, 30_000)
    kernel, weights = (
        model.kernel_maker()("float64"),
        np.linspace(-1, 1, model.parameters.n_weights),
    )
    (value, gradient), threaded = (kernel.evaluate(weights, n_threads=n) for n in (1, 3))
    assert kernel.n_blocks > 1 and value == threaded[0] and (gradient == threaded[1]).all()
    assert value == pytest.approx(
        log_likelihood(model, model.targets, distribution(model, weights))
    )


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "negative_binomial", "ordinal"]
)
def test_the_hessian(family):
    model = model_of(family, TERMS)
    cost = Cost(model)
    point = np.random.default_rng(0).normal(0, 0.3, len(cost.start()))
    expected = differences(lambda point: cost.evaluate(point)[1], point)
    own = cost.coordinates.parameters["own"].index[0]
    if family == "ordinal":  # The curvature is that in the gaps, taken to their logarithms.
        expected[own[1:], own[1:]] -= cost.evaluate(point)[1][own[1:]]
    kept = np.delete(np.arange(len(point)), own[model.scale_cells])
    assert_allclose(
        cost.curvature(point)[kept][:, kept], expected[kept][:, kept], atol=2e-3, rtol=1e-3
    )
