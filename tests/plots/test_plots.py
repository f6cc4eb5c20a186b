import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sksurv.nonparametric import kaplan_meier_estimator
from statsmodels.tsa.stattools import acf

from leapnet import (
    MultitaskRegressor,
    NetworkClassifier,
    NetworkRegressor,
    SurvivalNetwork,
    metrics,
    plots,
    survival_target,
)

SHORT = {"n_chains": 2, "n_draws": 200, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    age, sex = rng.normal(60, 10, 200), rng.choice(["f", "m"], 200)
    death = rng.exponential(np.exp(-0.05 * (age - 60) - (sex == "m")))
    end = rng.uniform(0.5, 3, 200)
    columns = {"age": age, "sex": sex, "noise": rng.normal(size=200)}
    return pd.DataFrame(columns | {"years": np.minimum(death, end), "died": death < end})


def fit_survival(data, **options):
    return SurvivalNetwork(**SHORT | options).fit(data, time="years", event="died")


@pytest.fixture(scope="module")
def survival(data):
    return fit_survival(data)


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 2)), columns=["idle", "dose"])
    y = pd.DataFrame({"a": np.sin(X["dose"]), "b": 50 * X["dose"]})
    y += rng.normal(0, [0.1, 5], y.shape)
    return NetworkRegressor(3, method="laplace", **SHORT).fit(X, y), X, y


def band_at(band, x):
    corners = band.get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return heights.min(), heights.max()


def tick_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bars(ax, axis):
    return np.array(ax.collections[0].get_segments())[:, :, axis].T


def test_survival_curves_are_group_means_over_kaplan_meier(survival, data, ax):
    assert plots.survival_curves(survival, data, by="sex", ax=ax) is ax
    assert legend(ax) == ["sex=f", "sex=m", "Kaplan-Meier"]
    men, (curve, steps) = data[data["sex"] == "m"], ax.lines[2:4]
    expected = survival.predict_survival(men, curve.get_xdata()).mean(axis=0)
    np.testing.assert_allclose(curve.get_ydata(), expected)
    times, estimate = kaplan_meier_estimator(men["died"], men["years"])
    drawn = steps.get_ydata()[np.searchsorted(steps.get_xdata(), times, "right") - 1]
    np.testing.assert_allclose(drawn, estimate)


def test_one_patients_band_is_the_survival_interval(survival, data, ax):
    patient = data[["age", "sex", "noise"]].iloc[:1]
    plots.survival_curves(survival, patient, times=[1, 0.2], prob=0.8, ax=ax)
    assert len(ax.lines) == 1
    expected = np.ravel(survival.survival_interval(patient, 1, 0.8))
    np.testing.assert_allclose(band_at(ax.collections[0], 1), expected)


def test_baseline_hazard_is_at_the_mean_input(survival, ax):
    plots.baseline_hazard(survival, prob=0.5, ax=ax)
    rates = np.exp(survival.posterior_["log_hazard"][:, :, 0])
    np.testing.assert_allclose(ax.lines[0].get_ydata()[::2], rates.mean(axis=(0, 1)))
    np.testing.assert_allclose(
        band_at(ax.collections[0], 0), np.quantile(rates[..., 0], [0.25, 0.75])
    )


@pytest.mark.parametrize("options", [{}, {"method": "ml"}, {"method": "laplace", "n_hidden": 2}])
def test_the_forest_shows_the_summary(data, options, ax):
    model = fit_survival(data, **options)
    plots.hazard_ratios(model, prob=0.8, ax=ax)
    table = model.summary(0.8)
    assert tick_labels(ax) == table.index
    np.testing.assert_allclose(ax.lines[0].get_xdata(), table["hazard_ratio"])
    np.testing.assert_allclose(bars(ax, 0), [table["lower"], table["upper"]])


def test_ratios_per_sd(survival, data, ax):
    plots.hazard_ratios(survival, per_sd=True, ax=ax)
    expected = np.exp(survival.coef_[0] * data["age"].std(ddof=0))
    assert ax.lines[0].get_xdata()[0] == pytest.approx(expected)


def test_a_separating_input_does_not_flatten_the_forest(data, ax):
    model = fit_survival(data.assign(cured=~data["died"]), method="ml", trust="cured")
    plots.hazard_ratios(model, ax=ax)
    assert ax.get_xlim()[0] > 1e-4 and ax.get_xlim()[1] < 1e4
    assert "<" in [line.get_marker() for line in ax.lines]


@pytest.mark.parametrize("options", [{"method": "ml"}, {"method": "map", "n_hidden": 2}])
def test_point_estimates_have_no_bands(data, options, ax):
    model = fit_survival(data, **options)
    plots.survival_curves(model, data, ax=ax)
    plots.baseline_hazard(model, ax=ax)
    assert len(ax.lines) == 4 and not ax.collections


def test_survival_calibration_is_the_metric(survival, data, ax):
    plots.calibration(survival, data, time=0.4, n_bins=4, ax=ax)
    y = survival_target(data["years"], data["died"])
    table = metrics.calibration(y, survival.predict_survival(data, 0.4), 0.4, n_bins=4)
    np.testing.assert_allclose(ax.lines[1].get_data(), [table.predicted, table.observed])
    np.testing.assert_allclose(bars(ax, 1), [table.lower, table.upper])


def test_class_calibration_has_exact_binomial_intervals(data, ax):
    X, y = data[["age", "years"]], data["sex"]
    model = NetworkClassifier(0, method="laplace", **SHORT).fit(X, y)
    plots.calibration(model, X, y, n_bins=2, prob=0.9, ax=ax)
    predicted = model.predict_proba(X)[:, 1]
    high = predicted > np.median(predicted)
    test = binomtest(int((y[high] == "m").sum()), 100)
    np.testing.assert_allclose(
        ax.lines[1].get_xydata()[1], [predicted[high].mean(), test.statistic]
    )
    np.testing.assert_allclose(bars(ax, 1)[:, 1], test.proportion_ci(0.9))


def test_regression_calibration_matches_targets_by_name(regression, ax):
    model, X, y = regression
    plots.calibration(model, X, y[["b", "a"]], n_bins=1, ax=ax)
    lower, upper = model.predict_interval(X, 0.5)
    assert legend(ax) == ["a", "b"]
    np.testing.assert_allclose(
        [line.get_ydata()[0] for line in ax.lines[1:]], ((lower <= y) & (y <= upper)).mean()
    )


def test_predictive_bands_follow_the_chosen_input_and_target(regression, ax):
    model, X, y = regression
    plots.predictive_bands(model, X, y, along="dose", target="b", prob=0.7, ax=ax)
    order, dose = np.argsort(X["dose"].to_numpy()), X["dose"][0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.predict(X)[order, 1])
    np.testing.assert_allclose(ax.lines[1].get_data(), [X["dose"][order], y["b"][order]])
    for band, noise in zip(ax.collections, (True, False), strict=True):
        expected = np.array(model.predict_interval(X, 0.7, noise=noise))[:, 0, 1]
        np.testing.assert_allclose(band_at(band, dose), expected)


def test_multitask_bands(ax):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.tile(np.arange(8.0), 10), "who": np.repeat(np.arange(10), 8)})
    y = X["day"] * rng.normal(1, 0.5, 10)[X["who"]] + rng.normal(size=80)
    model = MultitaskRegressor(1, random_state=0).fit(X, y, task="who")
    plots.predictive_bands(model, X[:8], y[:8], along="day", ax=ax)
    expected = np.array(model.predict_interval(X[:8]))[:, 3]
    np.testing.assert_allclose(band_at(ax.collections[0], 3), expected)


def test_relevance_is_sorted_and_cut(regression, ax):
    model = regression[0]
    plots.relevance(model, top=1, ax=ax)
    assert tick_labels(ax) == ["dose"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), model.relevance_[1:])


def test_trace_finds_an_element_by_its_label(survival, ax):
    plots.trace(survival, "coef[sex=m]", ax=ax)
    drawn = [line.get_ydata() for line in ax.lines]
    np.testing.assert_array_equal(drawn, survival.posterior_["coef"][:, :, 0, 1])


def test_trace_marks_divergences(data, ax):
    model = fit_survival(data, n_draws=20)
    model.posterior_.statistics["diverging"][1, [3, 11]] = 1
    plots.trace(model, ax=ax)
    assert list(ax.lines[-1].get_xdata()) == [3, 11]


def test_autocorrelation_matches_statsmodels_and_shows_a_stuck_chain(survival, ax):
    values = np.array([np.random.default_rng(0).normal(size=200).cumsum(), np.full(200, 0.1)])
    plots.autocorrelation(survival, values, max_lag=9, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), acf(values[0], nlags=9))
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), np.ones(10))


@pytest.mark.parametrize(("method", "measure"), [("laplace", "Bayes factor"), ("ml", "AIC")])
def test_elimination_path(data, method, measure, ax):
    path = fit_survival(data, method=method).eliminate()
    plots.elimination_path(path, ax=ax)
    assert tick_labels(ax) == list(path.dropped) and measure in ax.get_xlabel()
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], path.support)


def test_pruning_path_and_relevance_of_a_point_estimate(regression, ax):
    _, X, y = regression
    model = NetworkRegressor(2, method="map", weight_decay=0.01, pruning="obs", random_state=0)
    path = model.fit(X, y["a"]).pruning_path_
    plots.pruning_path(model, ax=ax)
    np.testing.assert_array_equal(ax.lines[1].get_data(), [path["n_weights"], path["score"]])
    assert ax.lines[2].get_xdata()[0] == path["n_weights"][path["chosen"]]
    assert not plots.relevance(model, ax=Figure().subplots()).collections


def test_labels_are_not_read_as_mathematics_or_hidden(survival, data, ax):
    plots.survival_curves(survival, data[:2], by=[r"$5 \to ^{ $9", "_low"], ax=ax)
    assert legend(ax)[:2] == [r"\$5 \to ^{ \$9", " _low"]


def test_without_an_axes_each_plot_makes_its_own_figure(survival):
    pyplot.switch_backend("Agg")
    first, second = plots.hazard_ratios(survival), plots.trace(survival)
    assert first.figure is not second.figure
    pyplot.close("all")


def test_refusals_say_what_to_pass_and_open_no_figure(survival, data, regression):
    model, X, _ = regression
    cases = [
        (NotFittedError, "not fitted", lambda: plots.hazard_ratios(SurvivalNetwork())),
        (TypeError, "needs a SurvivalNetwork", lambda: plots.baseline_hazard(model)),
        (TypeError, r"pipeline\[-1\]", lambda: plots.relevance(make_pipeline(model))),
        (TypeError, "one matplotlib Axes", lambda: plots.trace(survival, ax=[1, 2])),
        (TypeError, r"eliminate\(\)", lambda: plots.elimination_path(survival)),
        (ValueError, "qcut", lambda: plots.survival_curves(survival, data, by="age")),
        (ValueError, "prob must", lambda: plots.hazard_ratios(survival, prob=95)),
        (ValueError, r"coef\[age\]", lambda: plots.trace(survival, "coef")),
        (ValueError, "coef_precision", lambda: plots.trace(survival, "beta")),
        (ValueError, "chain, draw", lambda: plots.trace(survival, np.zeros(5))),
        (ValueError, "no draws", lambda: plots.trace(fit_survival(data, method="ml"))),
        (ValueError, "along=", lambda: plots.predictive_bands(model, X)),
        (ValueError, "target must", lambda: plots.predictive_bands(model, X, along=1)),
        (ValueError, "pruning=", lambda: plots.pruning_path(model)),
    ]
    figures = pyplot.get_fignums()
    for error, words, call in cases:
        with pytest.raises(error, match=words):
            call()
    assert pyplot.get_fignums() == figures


def test_a_missing_matplotlib_names_the_extra(survival, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match=r"leapnet\[plot\]"):
        plots.hazard_ratios(survival)


def test_importing_loads_no_extra():
    code = "import sys, leapnet.plots; print({'matplotlib', 'arviz', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
