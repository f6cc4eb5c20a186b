"""Mean curves from moments, against the mean of every draw's curve."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from leapnet._additive.rows import Rows
from leapnet._results.draws import Draws
from leapnet._survival.predicting.curve_moments import ERROR_SHARE, close_means
from leapnet._survival.predicting.predictor import Predictor, all_draws, mean_of_draws
from leapnet._survival.predicting.score_moments import ScoreMoments
from tests.survival.simulated import simulated_model
from tests.survival.trials import EXACT, problem_of, trial

pytestmark = pytest.mark.filterwarnings("error")

N_DRAWS, N_ROWS = 610, 520
TIMES = np.array([0, 1e-9, 0.2, 0.5, 0.9, 1.4, 1.5, 3.0])
SHAPES = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "skewed": lambda rng, size: rng.exponential(size=size),
    "heavy": lambda rng, size: rng.standard_t(3, size),
    "two modes": lambda rng, size: np.sign(rng.standard_normal((size[0], 1))) * np.ones(size),
    "one wild draw": lambda rng, size: rng.standard_normal(size) + 40 * np.eye(size[0], 1),
}


def draws_of(model, shape="normal", sd=0.03):
    rng, n_weights = np.random.default_rng(0), model.parameters.n_weights
    weights = rng.normal(0, 0.5, n_weights) + sd * SHAPES[shape](rng, (N_DRAWS, n_weights))
    return Draws(weights[None], n_weights, 0)


def compare(model, draws, rows, given, times=TIMES):
    """Check the bound, and return where moments were used, with their errors in standard errors."""
    predictor = Predictor(model, draws)
    each = predictor.survival(rows, times, given, all_draws)
    found = predictor.survival(rows, times, given, mean_of_draws)[..., 0]
    is_used = ~np.isnan(close_means(predictor.hazards, rows, times, given, 1))
    assert_allclose(found[~is_used], each.mean(axis=-1)[~is_used], rtol=1e-10, atol=1e-300)
    assert (np.diff(found) <= 0).all() and (found >= 0).all() and (found <= 1).all()
    error = np.maximum(np.abs(found - each.mean(axis=-1)) - 1e-15, 0)[is_used]
    shares = error / (each.std(axis=-1)[is_used] / np.sqrt(N_DRAWS) + 1e-300)
    assert (shares < ERROR_SHARE).all()
    return is_used[:, 1:], shares


@pytest.mark.parametrize("sd", [0.003, 0.03, 0.1])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_error_is_within_its_bound_whatever_the_draws(shape, sd):
    model = simulated_model(N_ROWS)
    is_used, shares = compare(model, draws_of(model, shape, sd), model.rows, np.zeros(N_ROWS))
    if sd == 0.003:
        assert is_used.mean() > 0.8
    if (shape, sd) in (("normal", 0.03), ("skewed", 0.003)):
        assert is_used.mean() > 0.8 and shares.max() < 0.005


def test_the_third_moments_are_exact():
    """With skewed draws they are most of what the second moments leave."""
    model = simulated_model(N_ROWS)
    skewed = SHAPES["skewed"](np.random.default_rng(1), (1, N_DRAWS, 1)) * np.linspace(-1, 2, 8)
    draws = draws_of(model, sd=0)
    draws = replace(draws, values=draws.values + 0.002 * skewed)
    is_used, shares = compare(model, draws, model.rows, np.zeros(N_ROWS))
    assert is_used.mean() > 0.9 and np.median(shares) < 2e-6


def test_extreme_rows_and_tiny_probabilities_are_exact():
    model = simulated_model(N_ROWS)
    scale = np.append(np.geomspace(1, 100, N_ROWS - 3), [1e6, 1e30, 1e200])
    rows, draws = Rows.plain(model.inputs * scale[:, None]), draws_of(model)
    is_used = compare(model, draws, rows, np.zeros(N_ROWS))[0]
    found = Predictor(model, draws).survival(rows, TIMES[1:], np.zeros(N_ROWS), mean_of_draws)
    is_tiny = (found[..., 0] < 1e-4) & (found[..., 0] > 0)
    assert is_used.any() and is_tiny.any() and not is_used[is_tiny].any()
    assert not is_used[-3:].any()


def test_collinear_inputs_with_a_loose_prior_lose_no_digits():
    model = simulated_model(N_ROWS)
    draws, rows = draws_of(model), Rows.plain(model.inputs[:, [0, 0, 2]])
    draws.values[..., :2] += np.random.default_rng(1).normal(0, 1e3, (N_DRAWS, 1)) * [1, -1]
    is_used, shares = compare(model, draws, rows, np.zeros(N_ROWS))
    assert is_used.mean() > 0.5 and shares.max() < 0.01


@pytest.mark.parametrize("formula", ["s(age) + arm + offset(known) + strata(sex)", "1"])
def test_each_stratum_and_landmark_has_its_own_baseline(formula):
    model = problem_of(trial(2400), EXACT, formula=formula, intervals=4).model
    given = np.where(np.arange(2400) % 2, 0.0, 0.5)
    given[:20] = np.linspace(0.01, 0.4, 20)
    is_used = compare(model, draws_of(model, sd=0.005), model.rows, given)[0]
    assert is_used[20:].mean() > 0.5 and not is_used[:20].any()


@pytest.mark.parametrize("formula", ["age + tv(sex)", "age + (1 | centre)"])
def test_other_models_use_every_draw(formula):
    model = problem_of(trial(N_ROWS), EXACT, formula=formula, intervals=4).model
    values = np.pad(draws_of(model).values, [(0, 0), (0, 0), (0, 9)], constant_values=1)
    draws = Draws(values, model.parameters.n_weights, model.parameters.n_precisions)
    assert not compare(model, draws, model.rows, np.zeros(N_ROWS))[0].any()


def test_threads_change_nothing_and_the_order_of_rows_and_times_only_rounding():
    model, rng = simulated_model(3000), np.random.default_rng(0)
    draws, given, times = draws_of(model), np.zeros(3000), np.linspace(0, 3, 70)
    one, two = (
        Predictor(model, draws, n).survival(model.rows, times, given, mean_of_draws) for n in (1, 3)
    )
    assert_array_equal(one, two)
    rows, columns = rng.permutation(3000)[:700], rng.integers(70, size=20)
    some = Predictor(model, draws).survival(
        model.rows.take(rows), times[columns], given[rows], mean_of_draws
    )
    assert_allclose(some, one[rows][:, columns], atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 0, 1), (70, 3, 80), (130, 9, 101)])
def test_the_moments_of_the_scores_are_numpys(shape):
    rng = np.random.default_rng(0)
    inputs, deviations = rng.normal(size=shape[:2]), rng.exponential(size=shape[1:])
    scores = inputs @ deviations
    third, fourth, top = ScoreMoments(deviations)(inputs.astype(np.float32))
    assert_allclose(third, np.mean(scores**3, axis=1), rtol=1e-4, atol=1e-4)
    assert_allclose(fourth, np.mean(scores**4, axis=1), rtol=1e-5)
    assert (top >= (1 - 1e-5) * np.max(scores**4, axis=1)).all()
