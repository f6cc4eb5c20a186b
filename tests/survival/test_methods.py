"""Each method against an independent answer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sksurv.linear_model import CoxPHSurvivalAnalysis

from leapnet import SurvivalNetwork, survival_target
from leapnet._additive.fitting import variational
from leapnet.datasets import load_support, make_crossing_hazards, make_proportional_hazards
from leapnet.exceptions import ConvergenceWarning, DataWarning
from leapnet.priors import Gamma, SurvivalPrior

REFERENCE = Path(__file__).parents[1] / "reference"


def cox():
    return SurvivalNetwork(method="ml", intervals="observed")


@pytest.mark.parametrize("exposure", ["exact", "interval"])
def test_maximum_likelihood_is_r_coxph(exposure):
    support, reference = load_support(600), pd.read_csv(REFERENCE / "support600_cox.csv")
    model = cox().set_params(exposure=exposure).fit(support.columns, time="time", event="event")
    assert model.input_names_ == tuple(reference["name"])
    assert_allclose(model.coef_, reference["coef"], atol=1e-8, rtol=1e-6)
    assert_allclose(model.coef_se_, reference["se"], rtol=1e-6)


def test_maximum_likelihood_with_weights_and_entry_is_statsmodels_on_repeated_rows():
    X, y = make_proportional_hazards(300, random_state=0)
    rng = np.random.default_rng(0)
    time, weight = np.ceil(20 * y["time"]), rng.integers(0, 4, 300)
    # statsmodels counts a row as at risk at its entry time, so entries avoid the event times.
    entry = np.floor(time * rng.random(300)) + 0.5
    model = cox().fit(X, time=time, event=y["event"], entry=entry, sample_weight=weight)
    rows = np.repeat(np.arange(300), weight)
    peer = sm.PHReg(time[rows], X[rows], y["event"][rows], entry[rows], ties="breslow").fit()
    assert_allclose(model.coef_, peer.params, atol=1e-7)
    assert_allclose(model.coef_se_, peer.bse, atol=1e-7)
    assert_allclose(model.summary()["p_value"], peer.pvalues, atol=1e-6)
    assert_allclose(np.log(model.summary()["lower"]), peer.conf_int()[:, 0], atol=1e-6)


@pytest.mark.parametrize("weight", [1e-8, 1e8])
def test_maximum_likelihood_does_not_depend_on_the_scale_of_the_weights(weight):
    support = load_support(200)
    data = support.data[:, :15], support.target
    scaled = cox().fit(*data, sample_weight=np.full(200, weight))
    assert_allclose(scaled.coef_, cox().fit(*data).coef_, rtol=1e-6)


def test_maximum_likelihood_curves_are_breslow_estimates():
    X, y = make_proportional_hazards(200, random_state=1)
    ours, peer = cox().fit(X, y), CoxPHSurvivalAnalysis().fit(X, y)
    curves = [model.predict_survival_function(X[:5], return_array=True) for model in (ours, peer)]
    assert_allclose(*curves, atol=1e-6)
    assert ours.log_likelihood_ == pytest.approx(ours.log_predictive(X, y).sum())


def test_maximum_likelihood_on_a_grid_is_poisson_regression():
    X, y = make_proportional_hazards(200, random_state=2)
    model = SurvivalNetwork(method="ml", baseline="smooth").fit(X, y)
    exposure = np.diff(np.minimum(model.edges_, y["time"][:, None]))
    rows, intervals = np.nonzero(exposure)
    died = y["event"][rows] & (y["time"][rows] <= model.edges_[intervals + 1])
    design = np.hstack([X[rows], np.eye(exposure.shape[1])[intervals]])
    peer = sm.GLM(died * 1.0, design, sm.families.Poisson(), exposure=exposure[rows, intervals])
    peer = peer.fit(tol=1e-12)
    assert_allclose(model.coef_, peer.params[:5], atol=1e-6)
    assert_allclose(model.coef_se_, peer.bse[:5], atol=1e-6)
    baseline = model.predict_hazard(np.zeros((1, 5)), model.edges_[1:])[0]
    assert_allclose(np.log(baseline), peer.params[5:], atol=1e-6)


def test_maximum_likelihood_takes_tens_of_thousands_of_distinct_times():
    X, y = make_proportional_hazards(50_000, random_state=3)
    model = cox().fit(X, y)
    assert len(model.edges_) > 49_000
    assert (np.abs(model.coef_ - [1, -0.5, 0.25, 0, 0]) < 4 * model.coef_se_).all()


@pytest.mark.parametrize("kind", ["indicator", "continuous"])
def test_maximum_likelihood_names_a_separating_column(kind):
    X, y = make_proportional_hazards(150, random_state=4)
    leak = y["event"] * 1.0 if kind == "indicator" else -y["time"]
    frame = pd.DataFrame(X).add_prefix("x").assign(leak=leak)
    with pytest.warns(ConvergenceWarning, match="coefficients of 'leak' grow"):
        model = cox().set_params(trust="leak").fit(frame, y)
    assert np.isfinite(model.predict_survival(frame, [0.5, 1, 50])).all()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "laplace"},
        {"method": "variational"},
        {"method": "variational", "covariance": "block"},
    ],
)
def test_approximations_are_near_the_stan_posterior(options):
    support, reference = load_support(600), pd.read_csv(REFERENCE / "support600_posterior.csv")[:31]
    model = SurvivalNetwork(
        intervals=30, prior=SurvivalPrior("covariance", Gamma(1, 0.01)), **options
    )
    model.set_params(random_state=0).fit(support.data, support.target)
    assert model.converged_
    assert (np.abs(model.coef_ - reference["mean"]) < 0.2 * reference["sd"]).all()
    assert_allclose(model.coef_se_, reference["sd"], rtol=0.1)
    draws = model.posterior_["coef"][:, :, 0]
    assert (np.abs(draws.mean(axis=(0, 1)) - model.coef_) < 5 * model.coef_se_ / 4000**0.5).all()


def test_a_fit_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(variational, "_MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="has not converged"):
        model = SurvivalNetwork(method="variational").fit(*make_crossing_hazards(random_state=0))
    assert not model.converged_
    assert "Not converged" in repr(model.summary())


def paired_gain(make_data, method):
    """Return the held-out log-likelihood gain of a second unit, in paired standard errors."""
    train, test = make_data(600, random_state=0), make_data(400, random_state=1)
    one, two = (
        SurvivalNetwork(n_hidden, method=method, n_draws=500, random_state=0)
        .fit(*train)
        .log_predictive(*test)
        for n_hidden in (1, 2)
    )
    return (two - one).mean() / ((two - one).std(ddof=1) / np.sqrt(len(one)))


@pytest.mark.parametrize("method", ["mcmc", "variational", "laplace", "map"])
def test_two_units_beat_one_when_hazards_cross(method):
    assert paired_gain(make_crossing_hazards, method) > 4


@pytest.mark.parametrize("intervals", ["auto", pytest.param("observed", marks=pytest.mark.slow)])
def test_two_units_by_maximum_likelihood_fit_their_data_best(intervals):
    data = make_crossing_hazards(300, random_state=0)
    one_unit, mode, best = (
        SurvivalNetwork(n_hidden, method=method, intervals=intervals, random_state=0).fit(*data)
        for n_hidden, method in [(1, "ml"), (2, "map"), (2, "ml")]
    )
    assert best.converged_
    assert best.log_likelihood_ == pytest.approx(best.log_predictive(*data).sum())
    assert best.log_likelihood_ > max(
        mode.log_predictive(*data).sum(), one_unit.log_likelihood_ + 10
    )


@pytest.mark.parametrize("method", ["mcmc", "variational"])
def test_a_second_unit_does_no_harm_when_hazards_are_proportional(method):
    assert abs(paired_gain(make_proportional_hazards, method)) < 2


@pytest.mark.parametrize("method", ["variational", "laplace", "ml"])
def test_elimination_drops_planted_noise_first(method):
    coef = np.array([0.8, 0, -0.6, 0, 0, 0.5, 0])
    X, y = make_proportional_hazards(500, coef=coef, random_state=5)
    model = SurvivalNetwork(method=method, n_draws=50, random_state=0).fit(X, y)
    before, path = model.coef_, model.eliminate()
    assert set(path.dropped[:4]) == {"x1", "x3", "x4", "x6"}
    assert {"x0", "x2", "x5"} <= set(path.inputs)
    assert (path.support[: path.n_dropped] > 0).all()
    assert path.support[path.n_dropped] < 0
    assert [np.count_nonzero(step.coef_) for step in path] == list(range(7, -1, -1))
    assert list(path.summary()["selected"]).index("*") == path.n_dropped
    assert_allclose(model.coef_, before)

    kept = sorted(int(name[1:]) for name in path.inputs)
    refit = SurvivalNetwork(method=method, random_state=0).fit(X[:, kept], y)
    assert_allclose(path.selected.predict(X), refit.predict(X[:, kept]), atol=1e-6)


def test_elimination_by_likelihood_ratio_reports_the_statistic():
    X, y = make_proportional_hazards(200, coef=(1.0, 0.1), random_state=6)
    full, reduced = (sm.PHReg(y["time"], x, y["event"]).fit().llf for x in (X, X[:, :1]))
    table = cox().fit(X, y).eliminate().summary()
    assert table["x1", "lr_statistic"] == pytest.approx(2 * (full - reduced))
    assert table["x1", "aic"] - table["(none)", "aic"] == pytest.approx(2 * (full - reduced) - 2)


@pytest.mark.parametrize("n_hidden", [1, 2])
def test_elimination_takes_categories_whole_and_leaves_out_aliased_inputs(n_hidden):
    X, y = make_proportional_hazards(300, coef=(1.0,), random_state=7)
    frame = pd.DataFrame({"age": X[:, 0], "twin": -X[:, 0], "ward": list("abc") * 100})
    model = SurvivalNetwork(n_hidden, prior=SurvivalPrior("covariance"), method="laplace")
    with pytest.warns(DataWarning, match="twin"):
        model.set_params(n_draws=20, random_state=0).fit(
            frame, survival_target(y["time"], y["event"])
        )
    path = model.eliminate()
    assert (path.redundant, path.dropped) == (("twin",), ("ward", "age"))
