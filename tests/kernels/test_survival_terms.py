import numpy as np
import pytest

from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet._survival.likelihood.kernel_terms import KernelTerms
from tests.kernels.term_twin import log_likelihood
from tests.kernels.twins import finite_differences

pytestmark = pytest.mark.usefixtures("simd_level")

KINDS = ("offset", "strata", "varying", "groups", "brackets")
STEADY = ("offset", "strata", "groups", "brackets")


def problem(n_rows, n_inputs, n_intervals, kinds, delayed=True):
    """Rows that include times on edges and past the last, and a stratum and a group of none."""
    rng = np.random.default_rng(n_rows)
    edges = np.append(0, np.cumsum(rng.uniform(0.5, 1.5, n_intervals))) / n_intervals
    exit = rng.uniform(0, 1.2 * edges[-1], n_rows)
    exit[::5] = rng.choice(edges[1:], len(exit[::5]))
    entry, weight, event = None, np.ones(n_rows), rng.random(n_rows) < 0.6
    if delayed:
        entry = exit * rng.random(n_rows) * (rng.random(n_rows) < 0.7)
        entry[::3] = edges[np.searchsorted(edges, entry[::3], side="right") - 1]
        weight = rng.choice([0, 0.5, 1, 3], n_rows)
    terms, n_weights = {}, n_inputs + n_intervals
    if "offset" in kinds:
        terms["offset"] = rng.normal(size=n_rows)
    if "strata" in kinds:
        terms |= {"stratum": rng.choice([0, 1, 3], n_rows), "n_strata": 4}
        n_weights += 3 * n_intervals
    if "varying" in kinds:
        terms["varying"] = rng.normal(size=(n_rows, 2))
        terms["time_basis"] = rng.normal(0, 0.7, (3, n_intervals))
        n_weights += 6
    if "groups" in kinds:
        terms["groups"] = rng.integers([0, 5], [4, 8], (n_rows, 2))
        terms["slopes"] = np.column_stack([np.ones(n_rows), rng.normal(size=n_rows)])
        terms["n_effects"] = 8
        n_weights += 8
    if "brackets" in kinds:
        is_bracketed = rng.random(n_rows) < 0.5
        event &= ~is_bracketed
        is_left_censored = is_bracketed & (rng.random(n_rows) < 0.3)
        exit = np.where(is_left_censored, entry if delayed else 0, exit)
        upper = exit + rng.choice([1e-12, 1e-6, 0.03, 0.4, 2], n_rows)
        next_edge = np.append(edges, 9)[np.searchsorted(edges, exit, side="right")]
        upper[::4] = next_edge[::4]
        terms["upper"] = np.where(is_bracketed, upper, np.inf)
    data = (rng.normal(size=(n_rows, n_inputs)), entry, exit, event, weight, edges)
    return data, terms, rng.normal(0, 0.3, n_weights)


def compiled(data, terms, dtype="float64"):
    return SurvivalLikelihood(*data, dtype=dtype, terms=KernelTerms(**terms))


@pytest.mark.parametrize("kinds", [*zip(KINDS), STEADY, KINDS], ids="+".join)
@pytest.mark.parametrize("delayed", [False, True])
def test_terms_match_the_twin_and_its_finite_differences(kinds, delayed):
    for shape in [(1, 1, 1), (7, 0, 2), (64, 3, 5), (129, 2, 9), (333, 5, 3)]:
        data, terms, weights = problem(*shape, kinds, delayed)

        def twin(point, data=data, terms=terms):
            return log_likelihood(point, *data, terms)

        slope = finite_differences(twin, weights)
        for dtype, tolerance in [("float64", 1e-7), ("float32", 1e-4)]:
            value, gradient = compiled(data, terms, dtype).evaluate(weights)
            assert value == pytest.approx(twin(weights), rel=1e-12 if dtype == "float64" else 1e-5)
            np.testing.assert_allclose(gradient, slope, atol=tolerance * (1 + abs(slope).max()))


@pytest.mark.parametrize("kinds", [STEADY, KINDS], ids="+".join)
def test_blocks_of_terms_give_equal_bits_on_any_number_of_threads(kinds):
    data, terms, weights = problem(20011, 9, 12, kinds)
    likelihood = compiled(data, terms)
    assert likelihood.n_blocks > 1
    value, gradient = likelihood.evaluate(weights)
    assert value == pytest.approx(log_likelihood(weights, *data, terms), rel=1e-12)
    direction = np.random.default_rng(0).normal(size=len(weights))
    (slope,) = finite_differences(
        lambda step: log_likelihood(weights + step * direction, *data, terms), np.zeros(1), 1e-6
    )
    assert gradient @ direction == pytest.approx(slope, rel=1e-6)
    for n_threads in (2, 3):
        threaded = likelihood.evaluate(weights, n_threads=n_threads)
        assert threaded[0] == value
        np.testing.assert_array_equal(threaded[1], gradient)


def test_batches_of_terms_add_up_to_the_whole():
    data, terms, weights = problem(100, 3, 5, KINDS)
    whole = compiled(data, terms)
    values, gradients = zip(*(batch.evaluate(weights) for batch in whole.split(3)), strict=True)
    assert sum(values) == pytest.approx(whole.evaluate(weights)[0])
    np.testing.assert_allclose(sum(gradients), whole.evaluate(weights)[1], atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
@pytest.mark.parametrize("kinds", [("strata",), ("varying", "groups")], ids="+".join)
def test_a_very_short_bracket_is_an_exact_event(kinds, dtype, tolerance):
    (inputs, entry, exit, event, weight, edges), terms, weights = problem(90, 2, 4, kinds)
    exact = compiled((inputs, entry, exit, event, weight, edges), terms).evaluate(weights)
    lower = np.where(event, exit - 1e-12, exit)
    terms["upper"] = np.where(event, exit, np.inf)
    data = (inputs, entry, lower, np.zeros(90, bool), weight, edges)
    value, gradient = compiled(data, terms, dtype).evaluate(weights)
    widths = weight[event] @ np.log((exit - lower)[event])
    assert value - widths == pytest.approx(exact[0], rel=tolerance)
    np.testing.assert_allclose(gradient, exact[1], atol=10 * tolerance)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("varying", [{}, {"varying": [[1.0]], "time_basis": [[1.0]]}])
@pytest.mark.parametrize(("log_risk", "expected"), [(-40, (-40, 1)), (40, (0, 0))])
def test_a_bracket_is_stable_under_a_tiny_and_a_huge_hazard(log_risk, expected, varying, dtype):
    data = ([[1.0]], None, [0.0], [0], None, [0.0, 1])
    weights = np.append(log_risk, np.zeros(1 + bool(varying)))
    value, gradient = compiled(data, {"upper": [1.0]} | varying, dtype).evaluate(weights)
    assert value == pytest.approx(expected[0], abs=1e-4)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"stratum": np.full(10, 4)},
        {"stratum": np.full(10, -1)},
        {"stratum": np.zeros(9, int)},
        {"n_strata": 0},
        {"groups": np.full((10, 2), 8)},
        {"groups": np.full((10, 2), -1)},
        {"groups": np.zeros(10, int)},
        {"n_effects": 0},
        {"slopes": np.ones((10, 1))},
        {"time_basis": np.ones((3, 4))},
        {"time_basis": None},
        {"varying": np.ones((9, 2))},
        {"varying": np.ones(10)},
        {"offset": np.ones(11)},
        {"upper": np.ones(9)},
    ],
)
def test_terms_that_do_not_fit_the_rows_are_refused(change):
    data, terms, _ = problem(10, 2, 3, KINDS)
    with pytest.raises(ValueError, match=r"out of range|must have shape|needs time_basis"):
        compiled(data, terms | change)


def test_several_units_take_no_terms():
    data, terms, _ = problem(10, 2, 3, ["offset"])
    with pytest.raises(ValueError, match="1 with terms"):
        SurvivalLikelihood(*data, 2, terms=KernelTerms(**terms))
