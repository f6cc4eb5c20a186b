import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from leapnet._additive.rows import Rows
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._results.draws import Draws
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.over_draws import Quantiles
from leapnet._survival.predicting.predictor import Predictor, all_draws, mean_of_draws
from tests.survival.simulated import dense_log_likelihoods, simulated_model

N_ROWS = 9


def as_draws(weights):
    return Draws(weights[None], weights.shape[1], 0)


@pytest.fixture(params=[1, 2])
def case(request):
    model = simulated_model(N_ROWS, n_hidden=request.param, late=True)
    weights = np.random.default_rng(0).normal(-0.2, 0.5, (7, model.parameters.n_weights))
    return model, weights, Predictor(model, as_draws(weights))


def dense_at(model, weights, start, stop, event=False):
    """Return the likelihood, (rows, draws), of following every row from start to stop."""
    ones = np.ones(N_ROWS)
    outcome = SurvivalOutcome(start * ones, stop * ones, event * ones > 0, ones)
    return np.exp(dense_log_likelihoods(replace(model, outcome=outcome), weights)).T


@pytest.mark.parametrize("given", [np.zeros(N_ROWS), np.linspace(0, 3, N_ROWS)])
def test_survival_is_the_likelihood_of_being_censored(case, given):
    model, weights, predictor = case
    times = np.array([4.0, 0.0, 0.5, 0.73, 2.5])
    expected = [dense_at(model, weights, given, np.maximum(time, given)) for time in times]
    found = predictor.survival(model.rows, times, given, all_draws)
    assert_allclose(found, np.stack(expected, axis=1))


def test_hazard_is_the_density_over_the_survival(case):
    model, weights, predictor = case
    times = np.array([4.0, 0.5, 0.73, 0.1])
    expected = [
        dense_at(model, weights, 0, t, True) / dense_at(model, weights, 0, t) for t in times
    ]
    assert_allclose(predictor.hazard(model.rows, times, all_draws), np.stack(expected, axis=1))


@pytest.mark.parametrize("given", [np.zeros(N_ROWS), np.linspace(0, 3, N_ROWS)])
def test_half_survive_to_the_median(case, given):
    model, weights, predictor = case
    medians = predictor.median(model.rows, given, all_draws)
    for draw, median in zip(weights, medians.T, strict=True):
        assert_allclose(dense_at(model, draw, given, median), 0.5)


@pytest.mark.parametrize("horizon", [0.8, 4.0])
def test_restricted_mean_is_the_area_under_the_curve(case, horizon):
    model, _, predictor = case
    given, times = np.linspace(0, 3, N_ROWS), np.linspace(0, horizon, 4001)
    area = np.trapezoid(predictor.survival(model.rows, times, given, all_draws), times, axis=1)
    found = predictor.restricted_means(model.rows, np.array([9, horizon, 0.1]), given, all_draws)[
        :, 1
    ]
    assert_allclose(found, area, rtol=1e-4)


def test_slopes_are_the_derivatives_of_the_log_hazard(case):
    model, weights, predictor = case
    times, steps = np.array([0.2, 1.9]), 1e-6 * np.eye(3)
    ratio = predictor.hazard(Rows.plain(steps), times, all_draws) / predictor.hazard(
        Rows.plain(-steps), times, all_draws
    )
    assert_allclose(
        Predictor(model, as_draws(weights)).hazards.log_hazard_slopes(times),
        np.log(ratio) / 2e-6,
        atol=1e-7,
    )


def test_log_likelihoods_are_averaged_over_draws_and_summed_within_subjects(case):
    model = case[0]
    weights = np.random.default_rng(1).normal(
        0, 0.5, (9000, model.parameters.n_weights)
    )  # several blocks
    predictor, dense = Predictor(model, as_draws(weights)), dense_log_likelihoods(model, weights)
    found = predictor.log_predictive(model.rows, model.outcome)
    assert_allclose(found, logsumexp(dense, axis=0) - np.log(len(weights)))
    outcome = replace(model.outcome, subject=np.repeat([0, 2, 5], 3))
    summed = (dense * outcome.weight).reshape(-1, 3, 3).sum(axis=2)
    assert_allclose(predictor.pointwise(model.rows, outcome), summed)


def test_blocks_and_threads_do_not_change_predictions():
    model = simulated_model(300)
    weights = np.random.default_rng(0).normal(0, 0.3, (4000, model.parameters.n_weights))
    times, given = np.linspace(0, 3, 4), np.linspace(0, 1, 300)
    one, two = (
        Predictor(model, as_draws(weights), n).survival(model.rows, times, given, mean_of_draws)
        for n in (1, 2)
    )
    assert_array_equal(one, two)
    alone = Predictor(model, as_draws(weights)).survival(
        model.rows.take([-1]), times, given[-1:], mean_of_draws
    )
    assert_allclose(alone[0], one[-1])


@pytest.mark.parametrize("n_draws", [1, 2, 41, 240, 1001])
def test_quantiles_match_numpy_whatever_the_values(n_draws):
    normal = np.random.default_rng(0).standard_normal((20, n_draws))
    kinds = [normal, np.sort(normal), normal.round(), 0 * normal, np.exp(50 * normal)]
    values = np.stack([*kinds, 1 + 1e-15 * normal, 1e-310 * normal, 1 / normal])
    for ends in [(0.05, 0.95), (0, 1), (0.5,), (0.499, 0.501)]:
        expected = np.moveaxis(np.quantile(values, ends, axis=-1), 0, -1)
        assert_allclose(Quantiles(*ends)(values), expected, rtol=1e-12, atol=1e-320)


def test_quantiles_keep_infinity():
    assert Quantiles(0.5)(np.array([np.inf])) == np.inf
    values = np.append(np.arange(60.0), np.full(41, np.inf))[::-1]
    assert_array_equal(Quantiles(0.3, 0.955)(values), [30, np.inf])


@pytest.mark.parametrize("level", [-700, -30, -12, -7, 0, 12])
def test_small_and_large_hazards_keep_their_digits(level):
    """Under constant hazards of two causes, everything has a closed form."""
    model, rng = simulated_model(N_ROWS), np.random.default_rng(0)
    logs = level + rng.normal(0, 1, (11, 2, 1))
    weights = np.concatenate([np.zeros((11, 2, 3)), np.repeat(logs, 5, axis=2)], axis=2)
    predictor, rates = Predictor(model, as_draws(weights.reshape(11, -1))), np.exp(logs[..., 0])
    total, row, zero, end = rates.sum(axis=1), model.rows.take([0]), np.zeros(1), np.array([3.3])
    lived = -np.expm1(-3.3 * total) / total
    assert_allclose(predictor.restricted_means(row, end, zero, all_draws)[0, 0], lived, rtol=1e-10)
    found = predictor.incidence(row, end, zero, 1, all_draws)[0, 0]
    assert_allclose(found, rates[:, 1] * lived, rtol=1e-10)
    assert_allclose(predictor.median(row, zero, all_draws)[0], np.log(2) / total, rtol=1e-10)
    bracket = SurvivalOutcome(None, zero + 0.7, zero > 0, zero + 1, upper=end)
    expected = np.log(-np.expm1(-2.6 * total)) - 0.7 * total
    assert_allclose(predictor.pointwise(row, bracket)[:, 0], expected, rtol=1e-10, atol=1e-15)
    assert_allclose(predictor.log_predictive(row, bracket), logsumexp(expected) - np.log(11))


def test_memory_follows_the_result():
    model = simulated_model(3000)
    weights = np.random.default_rng(0).normal(0, 0.3, (2000, model.parameters.n_weights))
    predictor, rows, given = Predictor(model, as_draws(weights)), model.rows, np.zeros(3000)
    outcome, times = replace(model.outcome, subject=np.arange(3000) % 7), np.linspace(0, 2, 4)
    tracemalloc.start()
    predictor.survival(rows, times, given, mean_of_draws)
    predictor.survival(rows, times, given, Quantiles(0.1, 0.9))
    predictor.mean_over_rows(Curves.survival, rows, outcome.weight, times, given)
    predictor.pointwise(rows, outcome)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 2000 / 2


@pytest.mark.parametrize("level", [-30, -3, 0, 4, 40])
@pytest.mark.parametrize("n_hidden", [1, 2])
def test_the_mean_curve_at_many_times_is_the_mean_of_the_draws(level, n_hidden):
    model, rng = simulated_model(N_ROWS, n_hidden=n_hidden), np.random.default_rng(0)
    weights = rng.normal(0, 0.5, (37, model.parameters.n_weights))
    weights[:, model.parameters["log_hazard"].index] += level
    predictor, given = Predictor(model, as_draws(weights)), np.linspace(0, 3, N_ROWS)
    times = np.concatenate([rng.uniform(0, 6, 300), model.edges, model.edges, given])
    expected = predictor.survival(model.rows, times, given, all_draws).mean(axis=-1)
    found = predictor.survival(model.rows, times, given, mean_of_draws)[..., 0]
    # At the highest level, the draws' own curves lose their digits to the time already survived.
    is_clear = (level < 40) | (np.abs(times - given[:, None]) > 1e-3)
    assert_allclose(found[is_clear], expected[is_clear], rtol=1e-9, atol=1e-300)
