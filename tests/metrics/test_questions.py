"""Landmarks, causes, intervals and slopes. Stored figures are from R's survival package."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from scipy.special import ndtri
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leapnet import SurvivalNetwork, metrics, survival_target
from leapnet.datasets import make_proportional_hazards
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

CLINICAL = Path(__file__).parents[1] / "clinical"


def test_concordance_intervals_match_r():
    veteran, cgd = (pd.read_csv(CLINICAL / f"{name}.csv") for name in ("veteran", "cgd"))
    z = np.array([-1, 1]) * ndtri(0.975)
    y, risk = survival_target(veteran.time, veteran.status), -veteran.karno.to_numpy()
    expected = 0.7092798727851 + z * 0.0225587171917
    np.testing.assert_allclose(metrics.concordance_interval(y, risk), expected)
    weight = np.arange(len(y)) % 3
    np.testing.assert_allclose(
        metrics.concordance_interval(y, risk, sample_weight=weight),
        metrics.concordance_interval(y.repeat(weight), risk.repeat(weight)),
    )
    y, risk = (
        survival_target(cgd.tstop, cgd.status, cgd.tstart),
        cgd.enum + (cgd.treat == "placebo"),
    )
    expected = 0.6758002898169 + z * 0.0367540971748
    np.testing.assert_allclose(metrics.concordance_interval(y, risk, subject=cgd.id), expected)


@pytest.mark.parametrize(
    ("cause", "time", "expected"),
    [
        ("progression", 240, [0.0998137159355, 0.0816899507074, 0.1200191317174]),
        ("death", 60, [0.320367010268, 0.295871610783, 0.345092906957]),
        (None, 240, [0.176158307922, 0.148684582364, 0.205584033640]),
    ],
)
def test_observed_incidences_match_r(cause, time, expected):
    data = pd.read_csv(CLINICAL / "mgus2.csv")
    y = survival_target(data.time, data.outcome, causes=["progression", "death"])
    table = metrics.calibration(y, np.full(len(y), 0.1), time, cause=cause)
    np.testing.assert_allclose(np.ravel([table.observed, table.lower, table.upper]), expected)
    assert np.isnan(table.slope)


def test_a_cause_scores_as_it_would_without_censoring():
    rng, n = np.random.default_rng(0), 40_000
    rate = rng.lognormal(-1, 0.8, n)
    time, is_first = rng.exponential(1 / (rate + 0.7)), rng.random(n) < rate / (rate + 0.7)
    limit, incidence = rng.uniform(0, 3, n), rate / (rate + 0.7) * -np.expm1(-(rate + 0.7))
    y = survival_target(np.minimum(time, limit), (2 - is_first) * (time < limit), causes=[1, 2])
    truth = np.mean(((is_first & (time <= 1)) - incidence) ** 2)
    assert metrics.brier_score(y, incidence, 1, cause=1) == pytest.approx(truth, abs=0.003)
    table = metrics.calibration(y, incidence, 1, cause=1)
    assert table.error < 0.012 and table.slope == pytest.approx(1, abs=0.06)
    with pytest.raises(ValueError, match="does not occur in y"):
        metrics.brier_score(y, incidence, 1, cause=3)
    with pytest.raises(ValueError, match=r"causes=\[...\]"):
        metrics.brier_score(y[["event", "time"]], incidence, 1, cause=1)


@pytest.mark.parametrize("given", [42, 50])
def test_under_delayed_entry_both_sides_share_a_landmark(given):
    rng, n = np.random.default_rng(0), 100_000
    rate = rng.lognormal(-4.2, 0.5, n)
    time, entry = rng.exponential(1 / rate), rng.uniform(40, 60, n)
    truth = np.mean(((time > 65) - np.exp(-rate * (65 - given)))[time > given] ** 2)
    seen, limit = time > entry, entry + rng.uniform(0, 60, n)
    y = survival_target(np.minimum(time, limit)[seen], (time < limit)[seen], entry[seen])
    survival = np.exp(-rate[seen] * (65 - given))
    table = metrics.calibration(y, survival, 65, given=given)
    assert table.error < 0.02 and table.slope == pytest.approx(1, abs=0.12)
    for y_train in (None, y[::2]):
        score = metrics.brier_score(y, survival, 65, given=given, y_train=y_train)
        assert score == pytest.approx(truth, abs=0.006)
    with pytest.warns(DataWarning, match="at risk before time 40.*given="):
        metrics.calibration(y, np.exp(-rate[seen] * 65), 65)
    with pytest.warns(DataWarning, match="nobody is at risk until well after time 20"):
        metrics.calibration(y, survival, 65, given=20)
    with pytest.raises(ValueError, match="before given"):
        metrics.brier_score(y, survival, 41, given=given)


def test_without_censoring_the_slope_is_a_binomial_regressions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    time = rng.exponential(np.exp(-x))
    family = sm.families.Binomial(sm.families.links.CLogLog())
    expected = sm.GLM(1.0 * (time <= 1), sm.add_constant(0.5 * x), family).fit(tol=1e-12).params[1]
    table = metrics.calibration(survival_target(time, np.ones(500)), np.exp(-np.exp(0.5 * x)), 1)
    assert table.slope == pytest.approx(expected, rel=1e-5)


def test_rising_curves_are_flagged_and_rounded_times_are_not_missed():
    y = survival_target([0.1 + 0.2, 1, 2], [1, 1, 1])
    assert metrics.brier_score(y, [0, 1, 1], 0.3) == 0
    with pytest.warns(DataWarning, match="survival rises with time in 1 row"):
        metrics.brier_score(y, [[0.6, 0.2], [0.1, 0.2], [0.1, 0.2]], [1.5, 0.5])
    with pytest.raises(ValueError, match="survival rises with time in 3 rows"):
        metrics.brier_score(y, [[0.6, 0.2]] * 3, [1.5, 0.5])


def test_the_likelihood_scores_pipelines_and_routed_weights():
    X, y = make_proportional_hazards(120, random_state=0)
    weight, folds = np.arange(120) % 3, KFold(2)
    options = {"scoring": metrics.predictive_log_likelihood, "cv": folds, "error_score": "raise"}
    model = SurvivalNetwork(method="ml", intervals=1, n_threads=1)
    plain = cross_val_score(model, X, y, **options)
    pipeline = make_pipeline(StandardScaler(), model)
    for wrapped in (pipeline, GridSearchCV(pipeline, {}, **options)):
        np.testing.assert_allclose(cross_val_score(wrapped, X, y, **options), plain)
    expected = [
        model.fit(X[a], y[a], sample_weight=weight[a]).log_predictive(X[b], y[b]) @ weight[b]
        for a, b in folds.split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
        scores = cross_val_score(model, X, y, params={"sample_weight": weight}, **options)
    np.testing.assert_allclose(scores, expected)
