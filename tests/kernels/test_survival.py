import numpy as np
import pytest

from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from tests.kernels.twins import finite_differences, survival_log_likelihood

pytestmark = pytest.mark.usefixtures("simd_level")


def problem(n_rows, n_inputs, n_intervals, n_hidden, delayed=True, weighted=True):
    """Rows that include exits and entries on edges, at zero and past the last edge."""
    rng = np.random.default_rng(n_rows)
    edges = np.append(0, np.cumsum(rng.uniform(0.5, 1.5, n_intervals))) / n_intervals
    exit = rng.uniform(0, 1.2 * edges[-1], n_rows)
    exit[::5] = rng.choice(edges[delayed:], len(exit[::5]))
    entry = None
    if delayed:
        entry = exit * rng.uniform(0, 1, n_rows) * (rng.random(n_rows) < 0.7)
        entry[::3] = edges[np.searchsorted(edges, entry[::3], side="right") - 1]
    weight = rng.choice([0, 0.5, 1, 3], n_rows) if weighted else np.ones(n_rows)
    inputs = rng.normal(size=(n_rows, n_inputs))
    data = (inputs, entry, exit, rng.random(n_rows) < 0.6, weight, edges)
    return data, rng.normal(0, 0.3, n_hidden * (n_inputs + n_intervals))


@pytest.mark.parametrize("exposure", ["exact", "interval"])
@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 1), (7, 0, 2, 2), (64, 3, 5, 1), (65, 7, 17, 3), (129, 2, 33, 7), (333, 11, 3, 2)],
)
def test_matches_the_twin_and_its_finite_differences(shape, delayed, exposure):
    data, weights = problem(*shape, delayed=delayed, weighted=shape[0] % 2 and shape[0] > 1)

    def twin(point):
        return survival_log_likelihood(point, *data, exposure)

    slope = finite_differences(twin, weights)
    for dtype, tolerance in [("float64", 1e-7), ("float32", 1e-4)]:
        value, gradient = SurvivalLikelihood(*data, shape[3], exposure, dtype).evaluate(weights)
        assert value == pytest.approx(twin(weights), rel=1e-12 if dtype == "float64" else 1e-5)
        np.testing.assert_allclose(gradient, slope, atol=tolerance * (1 + abs(slope).max()))


@pytest.mark.parametrize("n_hidden", [1, 2])
def test_blocks_give_equal_bits_on_any_number_of_threads(n_hidden):
    data, weights = problem(30011, 9, 12, n_hidden)
    likelihood = SurvivalLikelihood(*data, n_hidden)
    assert likelihood.n_blocks > 1
    value, gradient = likelihood.evaluate(weights)
    assert value == pytest.approx(survival_log_likelihood(weights, *data), rel=1e-12)
    for n_threads in (2, 3):
        threaded = likelihood.evaluate(weights, n_threads=n_threads)
        assert threaded[0] == value
        np.testing.assert_array_equal(threaded[1], gradient)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
@pytest.mark.parametrize("n_hidden", [1, 2])
def test_a_table_too_large_for_the_cache_equals_its_small_batches(n_hidden, dtype, tolerance):
    data, weights = problem(40013, 40, 12, n_hidden)
    whole = SurvivalLikelihood(*data, n_hidden, dtype=dtype)
    value, gradient = whole.evaluate(weights)
    values, gradients = zip(*(part.evaluate(weights) for part in whole.split(4)), strict=True)
    assert value == pytest.approx(sum(values), rel=tolerance)
    np.testing.assert_allclose(gradient, sum(gradients), atol=tolerance * abs(gradient).max())


def test_batches_add_up_to_the_whole():
    data, weights = problem(100, 3, 5, 2)
    whole = SurvivalLikelihood(*data, 2)
    values, gradients = zip(*(batch.evaluate(weights) for batch in whole.split(3)), strict=True)
    assert sum(values) == pytest.approx(whole.evaluate(weights)[0])
    np.testing.assert_allclose(sum(gradients), whole.evaluate(weights)[1])


def test_splitting_a_row_in_time_changes_nothing():
    edges, weights = np.array([0.0, 1, 2, 3]), np.array([0.3, -0.2, 0.5, 0.1])
    whole = SurvivalLikelihood([[1.5]], None, [2.5], [1], None, edges).evaluate(weights)
    for cut in (1.0, 1.7):
        parts = SurvivalLikelihood([[1.5], [1.5]], [0, cut], [cut, 2.5], [0, 1], None, edges)
        assert parts.evaluate(weights)[0] == pytest.approx(whole[0])
        np.testing.assert_allclose(parts.evaluate(weights)[1], whole[1])


def test_a_huge_hazard_before_entry_cancels_nothing():
    likelihood = SurvivalLikelihood(np.zeros((1, 0)), [1.0], [4.0], [0], None, [0.0, 1, 2, 3, 4])
    value, gradient = likelihood.evaluate([200.0, 0, 0, 0])
    assert value == pytest.approx(-3)
    np.testing.assert_allclose(gradient, [0, -1, -1, -1])


@pytest.mark.parametrize("n_hidden", [1, 2])
def test_factors_that_overflow_alone_give_a_finite_product(n_hidden):
    likelihood = SurvivalLikelihood([[1.0]], None, [1.0], [1], None, [0.0, 1], n_hidden)
    value, _ = likelihood.evaluate([800.0, -800.0] * n_hidden)
    assert value == pytest.approx(np.log(n_hidden) - n_hidden)


@pytest.mark.parametrize("n_hidden", [1, 2])
def test_an_interval_without_events_may_have_no_hazard(n_hidden):
    likelihood = SurvivalLikelihood(
        np.zeros((2, 0)), None, [1.0, 2.0], [1, 0], None, [0.0, 1, 2], n_hidden
    )
    value, gradient = likelihood.evaluate([0, -np.inf] * n_hidden)
    assert value == pytest.approx(np.log(n_hidden) - 2 * n_hidden)
    np.testing.assert_allclose(gradient, [1 / n_hidden - 2, 0] * n_hidden)


def test_wrong_shapes_are_refused():
    data, weights = problem(10, 2, 3, 1)
    with pytest.raises(ValueError, match="weights must have shape"):
        SurvivalLikelihood(*data).evaluate(weights[1:])
    with pytest.raises(ValueError, match="exit must have shape"):
        SurvivalLikelihood(data[0][1:], *data[1:])
    with pytest.raises(ValueError, match="edges must be"):
        SurvivalLikelihood(*data[:-1], [0.0, 1, 1])
