"""Simulated trials with a known truth."""

import numpy as np
import pandas as pd
import pytest

from leapnet import SurvivalNetwork

EXACT = {"time": "time", "event": "event"}
VISITS = {"time": "lower", "time_upper": "upper"}
ARMS = pd.DataFrame({"arm": [0, 1]})


def fit(table, formula, outcome=EXACT, **options):
    options = {"method": "laplace", "n_chains": 2, "n_draws": 500} | options
    model = SurvivalNetwork(formula=formula, n_threads=1, random_state=0, **options)
    return model.fit(table, **outcome)


def censored(columns, death, end):
    return pd.DataFrame(columns).assign(time=np.minimum(death, end), event=death < end)


def delayed_effect(rng, n_rows=600):
    """A median of a year in controls; no effect for four months, and then a ratio of 0.45."""
    arm = np.arange(n_rows) % 2
    death = rng.exponential(12 / np.log(2), n_rows)
    death = np.where((arm == 1) & (death > 4), 4 + (death - 4) / 0.45, death)
    return censored({"arm": arm}, death, rng.uniform(18, 36, n_rows))


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["laplace", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_a_varying_effect_recovers_both_phases_of_a_delayed_one(method):
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        model = fit(delayed_effect(rng), "tv(arm)", method=method)
        ratios = model.contrast(ARMS, "arm", 0, 1, what="hazard_ratio", at=[2, 12])
        found.append([ratios[column] for column in ("estimate", "lower", "upper")])
    estimate, lower, upper = np.moveaxis(found, 1, 0)
    truth = np.array([1, 0.45])
    covered = ((lower < truth) & (truth < upper)).sum(axis=0)
    assert (covered >= 52).all()
    # Smoothing blurs the step, but by less than one trial's own error of about 0.2.
    np.testing.assert_allclose(np.log(estimate).mean(axis=0), np.log(truth), atol=0.2)


@pytest.mark.slow
def test_intervals_on_a_restricted_mean_contrast_cover_the_truth():
    rng, n_trials, n_rows, covered = np.random.default_rng(0), 400, 200, 0
    grid = np.linspace(0, 12, 241)
    for _ in range(n_trials):
        arm, x = np.arange(n_rows) % 2, rng.normal(size=n_rows)
        death = 10 * (rng.exponential(size=n_rows) / np.exp(0.5 * x - 0.5 * arm)) ** (1 / 1.3)
        table = censored({"arm": arm, "x": x}, death, rng.uniform(8, 24, n_rows))
        curves = np.exp(-np.exp(np.add.outer([0, -0.5], 0.5 * x))[..., None] * (grid / 10) ** 1.3)
        (truth,) = np.diff(np.trapezoid(curves[:, :20].mean(axis=1), grid))
        found = fit(table, "arm + x").contrast(table[:20], "arm", 0, 1, at=12)
        covered += found[12, "lower"] < truth < found[12, "upper"]
    assert 0.92 <= covered / n_trials <= 0.98


def weibull_trial(n_rows):
    """A log ratio of 0.7 on the baseline survival exp(-(t / 10) ** 1.5)."""
    rng, arm = np.random.default_rng(0), np.arange(n_rows) % 2
    death = 10 * (rng.exponential(size=n_rows) / np.exp(0.7 * arm)) ** (1 / 1.5)
    return censored({"arm": arm, "phase": rng.random(n_rows)}, death, 16.0)


def seen_at_visits(table, gap):
    """Each patient is seen at regular visits from a first one of their own, and at the end."""
    visit = gap * (np.floor(table.time / gap - table.phase) + table.phase)
    upper = np.where(table.event, np.minimum(visit + gap, 16), np.inf)
    return table.assign(lower=np.where(table.event, np.maximum(visit, 0), 16), upper=upper)


@pytest.mark.parametrize("method", ["laplace", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_sparse_visits_recover_the_ratio_and_the_curve(method):
    table, times = seen_at_visits(weibull_trial(3000), gap=6), np.array([1, 2, 4, 8, 14])
    model = fit(table, "arm", VISITS, method=method, n_draws=1500)
    assert abs(model.coef_[0] - 0.7) < 3 * model.coef_se_[0] < 0.15
    truth = np.exp(-np.outer([1, np.exp(0.7)], (times / 10) ** 1.5))
    draws = model.predict_draws(ARMS, times)
    assert (abs(draws.mean(axis=(0, 1)) - truth) < 3.5 * draws.std(axis=(0, 1))).all()
    assert draws.std(axis=(0, 1)).max() < 0.025


def test_the_fit_to_visits_tends_to_the_exact_one():
    table, options = weibull_trial(400), {"method": "map", "intervals": np.linspace(0, 16, 9)}

    def answers(data, outcome):
        model = SurvivalNetwork(formula="arm", **options).fit(data, **outcome)
        return np.hstack([model.coef_, model.coef_se_, *model.predict_survival(ARMS, [3, 9])])

    exact = answers(table, EXACT)
    errors = [abs(answers(seen_at_visits(table, g), VISITS) - exact).max() for g in (4, 0.1, 1e-6)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-4
