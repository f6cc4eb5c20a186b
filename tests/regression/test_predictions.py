"""Predictions against SciPy's distributions, at the draws that ``posterior_`` shows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from leapnet._regression.targets import FAMILIES
from tests.regression.fits import fitted, quick, simulated, table


@cache
def fit(family):
    return quick("y ~ x + arm + (1 + x | g)", family).fit(simulated(family))


def predictors(posterior, frame, effects=None):
    """Return (chain, draw, row) linear predictors, as a user would work them out."""
    x, g = frame.x.to_numpy(), frame.get("g")
    total = posterior["coef"] @ [x, frame.arm == "b"]
    total += posterior["intercept"][..., None] if "intercept" in posterior else 0
    level, slope = effects or (posterior["(1 | g)"][..., g], posterior["(0 + x | g)"][..., g])
    return total + level + slope * x


def new_effects(posterior, n_groups, rng):
    first, second = rng.normal(size=(2, *posterior["sd(g)"].shape, n_groups))
    a, b, r = (posterior[name][..., None] for name in ("sd(g)", "sd(x | g)", "cor(1, x | g)"))
    return a * first, b * (r * first + np.sqrt(1 - r**2) * second)


class Levels:
    def __init__(self, thresholds, eta):
        self.scores = np.array([1, 2, 4, 7])
        self.shares = np.diff(expit(thresholds[:, :, None] - eta[..., None]), prepend=0, append=1)

    def mean(self):
        return self.shares @ self.scores

    def var(self):
        return self.shares @ self.scores**2 - self.mean() ** 2

    def logpmf(self, y):
        return np.log(np.sum(self.shares * (y[:, None] == self.scores), axis=-1))

    def cdf(self, y):
        return np.sum(self.shares * (y[:, None] >= self.scores), axis=-1)


def distribution(family, posterior, eta):
    def own(name):
        return posterior[name][..., None]

    return {
        "gaussian": lambda: stats.norm(eta, own("sigma")),
        "student": lambda: stats.t(own("df"), eta, own("sigma")),
        "binomial": lambda: stats.bernoulli(expit(eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(
            own("dispersion"), 1 / (1 + np.exp(eta) / own("dispersion"))
        ),
        "ordinal": lambda: Levels(posterior["thresholds"], eta),
    }[family]()


@pytest.mark.parametrize("family", FAMILIES)
def test_known_groups(family):
    model, frame = fit(family), simulated(family)[::9]
    truth = distribution(family, model.posterior_, predictors(model.posterior_, frame))
    means, is_real = truth.mean(), family in ("gaussian", "student")
    mean, sd = model.predict(frame, return_std=True)
    np.testing.assert_allclose(model.predict_draws(frame), means)
    np.testing.assert_allclose(mean, means.mean(axis=(0, 1)))
    np.testing.assert_allclose(sd**2, means.var(axis=(0, 1)) + truth.var().mean(axis=(0, 1)))
    logs = (truth.logpdf if is_real else truth.logpmf)(frame.y.to_numpy())
    np.testing.assert_allclose(model.log_predictive(frame), logsumexp(logs, (0, 1)) - np.log(1000))
    ends = model.predict_interval(frame, 0.8, noise=False)
    np.testing.assert_allclose(ends, np.quantile(means, [0.1, 0.9], axis=(0, 1)))
    for end, level in zip(model.predict_interval(frame, 0.8), (0.1, 0.9), strict=True):
        assert (truth.cdf(end).mean(axis=(0, 1)) > level - 1e-5).all()
        assert (truth.cdf(end - (not is_real)).mean(axis=(0, 1)) < level + 1e-5).all()
    new = model.sample_predictive(frame, random_state=0)
    assert np.mean(new <= mean) == pytest.approx(truth.cdf(mean).mean(), abs=0.012)
    assert np.mean(new <= mean + sd) == pytest.approx(truth.cdf(mean + sd).mean(), abs=0.012)
    assert hasattr(model, "predict_proba") == (family in ("binomial", "ordinal"))
    if family == "ordinal":
        np.testing.assert_allclose(model.predict_proba(frame), truth.shares.mean(axis=(0, 1)))


@pytest.mark.parametrize("family", FAMILIES)
def test_new_groups_are_averaged_over(family):
    model, n = fit(family), 400
    row = simulated(family)[3:4].drop(columns="g").assign(x=4.5)
    effects = new_effects(model.posterior_, n, np.random.default_rng(0))
    eta = predictors(model.posterior_, pd.concat([row] * n), effects)
    truth = distribution(family, model.posterior_, eta)
    means = truth.mean().mean(axis=-1)
    error = truth.mean().std(axis=-1) / np.sqrt(n)
    scores = (model.predict_draws(row)[..., 0] - means) / error
    assert abs(np.median(scores)) < 0.2 and scores.std() < 1.3
    centre = means.mean()
    if family in ("poisson", "negative_binomial"):
        centre = min(centre, np.quantile(means, 0.75))
    y = np.full(n, row.y.iloc[0])
    logs = (truth.logpdf if family in ("gaussian", "student") else truth.logpmf)(y)
    for rows in (row, row.assign(g=99)):
        assert model.predict(rows)[0] == pytest.approx(centre, rel=0.02)
        expected = logsumexp(logs) - np.log(logs.size)
        assert model.log_predictive(rows)[0] == pytest.approx(expected, abs=0.1)
    new = model.sample_predictive(pd.concat([row] * 20), random_state=0)
    assert np.mean(new <= y[0]) == pytest.approx(truth.cdf(y).mean(), abs=0.012)


def test_a_new_groups_intercept_and_slope_are_drawn_jointly():
    model = fit("gaussian")
    rows = pd.DataFrame({"x": [0.0, 3.0, 6.0, 3.0], "arm": "a", "g": [98, 98, 98, 99]})
    own = model.predict_draws(rows) - model.predict_draws(rows.drop(columns="g"))
    a, b, r = (model.posterior_[name] for name in ("sd(g)", "sd(x | g)", "cor(1, x | g)"))
    first, second = own[..., 0] / a, (own[..., 2] - own[..., 0]) / 6 / b
    white = np.reshape([first, (second - r * first) / np.sqrt(1 - r**2)], (2, -1))
    np.testing.assert_allclose(np.cov(white), np.eye(2), atol=0.15)
    np.testing.assert_allclose(own[..., 1], (own[..., 0] + own[..., 2]) / 2, atol=1e-9)
    assert abs(np.corrcoef(own[..., 1].ravel(), own[..., 3].ravel())[0, 1]) < 0.12


def test_a_known_batch_keeps_its_effect_in_a_new_cask():
    model = fitted("pastes")
    expected = model.intercept_ + model.group_effects("batch")["A", "coef"]
    assert model.predict({"batch": ["A"]})[0] == pytest.approx(expected)
    assert model.predict({"batch": ["A"], "cask": ["z"]})[0] == pytest.approx(expected)


def test_a_column_of_groups_in_another_case_is_not_taken_as_absent():
    with pytest.raises(ValueError, match=r"'Batch'.*'batch'"):
        fitted("pastes").predict({"Batch": ["A"], "cask": ["a"]})


def test_counts_of_trials():
    model, herds = fitted("cbpp"), table("cbpp")
    chance, size = model.predict_draws(herds), herds["size"].to_numpy()
    logs = stats.binom.logpmf(herds.incidence, size, chance)
    expected = logsumexp(logs, (0, 1)) - np.log(chance[..., 0].size)
    np.testing.assert_allclose(model.log_predictive(herds), expected)
    upper = model.predict_interval(herds.drop(columns="incidence"))[1]
    assert (stats.binom.cdf(upper, size, chance).mean(axis=(0, 1)) >= 0.95).all()
    assert (stats.binom.cdf(upper - 1, size, chance).mean(axis=(0, 1)) < 0.95).all()
    bare = herds[["herd", "period"]]
    new = model.sample_predictive(bare, trials=1000, random_state=0)
    np.testing.assert_allclose(new.mean(axis=(0, 1)) / 1000, model.predict(bare), atol=0.003)
    with pytest.raises(ValueError, match="Pass trials="):
        model.sample_predictive(bare)


def test_contrasts_are_means_of_predictions():
    model, frame = fit("binomial"), simulated("binomial")
    frame = frame.assign(half=np.where(frame.x > 3, "high", "low"), w=frame.index % 3)
    before, after = (model.predict_draws(frame.assign(arm=arm)) for arm in "ab")
    whole = model.contrast(frame, "arm", "a", "b", sample_weight="w")
    ends = np.quantile(np.average(after - before, -1, frame.w), [0.5, 0.025, 0.975])
    np.testing.assert_allclose([whole["all", end] for end in ("estimate", "lower", "upper")], ends)
    parts = model.contrast(frame, "arm", "a", "b", what="ratio", by="half")
    high, low = (
        after[..., rows].mean(-1) / before[..., rows].mean(-1)
        for rows in (frame.x > 3, frame.x <= 3)
    )
    np.testing.assert_allclose(parts["estimate"], [np.median(high), np.median(low)])
    assert parts["low", "p_exceeds_first"] == np.mean(low > high)
    assert parts["low", "p_greater"] == np.mean(low > 1)
    additive = fit("gaussian").contrast(frame.drop(columns="g"), "arm", "a", "b", by="half")
    assert additive["low", "p_exceeds_first"] == 0.5
    with pytest.raises(ValueError, match="saw no 'c'"):
        model.contrast(frame, "arm", "a", "c")
    with pytest.raises(ValueError, match="saw no 'z'"):
        fitted("pastes").contrast(table("pastes"), "cask", "a", "z")


@pytest.mark.parametrize("family", FAMILIES)
def test_no_rows_and_any_threads(family):
    frame = simulated(family).drop(columns="g")
    assert fit(family).predict(frame[:0]).shape == (0,)
    assert fit(family).predict_interval(frame[:0])[0].shape == (0,)
    one, two = (
        fit(family).set_params(n_threads=n).sample_predictive(frame, random_state=1) for n in (1, 2)
    )
    np.testing.assert_array_equal(one, two)
