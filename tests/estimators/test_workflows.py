"""Whole scripts, as a new user would write them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leapnet import NetworkRegressor, SurvivalNetwork, load, plots, survival_target
from leapnet.datasets import make_neal_regression, make_proportional_hazards
from leapnet.priors import NetworkPrior
from leapnet.samplers import HMC

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

SHORT = {"n_chains": 1, "n_warmup": 20, "n_draws": 20, "n_threads": 1, "random_state": 0}
SURVIVAL = make_proportional_hazards(80, random_state=0)
REGRESSION = make_neal_regression(40, random_state=0)


@pytest.fixture
def trial_file(tmp_path):
    """A table like R's lung data, in which treatment halves the hazard."""
    rng = np.random.default_rng(0)
    treated = rng.random(400) < 0.5
    death, end = rng.exponential(300 * (1 + treated)), rng.uniform(200, 1000, 400)
    table = {
        "time": np.ceil(np.minimum(death, end)),
        "status": 1 + (death < end),
        "arm": np.where(treated, "treated", "control"),
        "age": np.where(rng.random(400) < 0.05, np.nan, rng.normal(60, 9, 400)),
    }
    pd.DataFrame(table).to_csv(tmp_path / "trial.csv", index=False)
    return tmp_path / "trial.csv"


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
def test_each_error_leads_from_a_file_to_hazard_ratios(trial_file, read_csv):
    trial, model = read_csv(trial_file), SurvivalNetwork(random_state=0)
    with pytest.raises(ValueError, match="Give time= and event="):
        model.fit(trial)
    with pytest.raises(TypeError, match="as in time='time', event="):
        model.fit(trial, "time")
    with pytest.raises(ValueError, match="needs event="):
        model.fit(trial, time="time")
    with pytest.raises(ValueError, match="which has 'time', 'status'"):
        model.fit(trial, time="time", event="event")
    with pytest.raises(ValueError, match="event_value=2"):
        model.fit(trial, time="time", event="status")
    with pytest.raises(ValueError, match='create the estimator with missing="impute"'):
        model.fit(trial, time="time", event="status", event_value=2)

    model = SurvivalNetwork(missing="impute", random_state=0)
    model.fit(trial, time="time", event="status", event_value=2)
    assert "Missing values" in str(model.summary())
    assert abs(model.coef_[0] - np.log(0.5)) < 3 * model.coef_se_[0] < 0.5
    assert "Converged" in str(model.summary())
    axes = plots.hazard_ratios(model, ax=Figure().subplots())
    assert "arm=treated" in [label.get_text() for label in axes.get_yticklabels()]


def test_an_outcome_taken_from_the_table_and_left_in_it_is_refused(trial_file):
    trial = pd.read_csv(trial_file).dropna()
    y = survival_target(trial.time, trial.status, event_value=2)
    with pytest.raises(ValueError, match=r"as 'time', 'status'.* as column names"):
        SurvivalNetwork(method="laplace").fit(trial, y)


@pytest.mark.parametrize(
    ("model", "data", "option", "values"),
    [
        (SurvivalNetwork(**SHORT), SURVIVAL, "prior__coef_precision__rate", [1e-4, 1.0]),
        (SurvivalNetwork(sampler=HMC(), **SHORT), SURVIVAL, "sampler__n_steps", np.array([1, 5])),
        (NetworkRegressor(2, **SHORT), REGRESSION, "prior__output_biases", [0.1, 10.0]),
        (NetworkRegressor(2, prior="neal", **SHORT), REGRESSION, "prior__noise__width", [0.1, 9]),
    ],
)
def test_a_grid_search_reaches_nested_options(model, data, option, values):
    name = f"{type(model).__name__.lower()}__{option}"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {name: values},
        scoring=lambda fit, X, y: fit[-1].log_predictive(fit[0].transform(X), y).mean(),
        cv=2,
        error_score="raise",
    ).fit(*data)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.get_params()[name] in values


def test_a_nested_option_keeps_the_rest_of_a_preset():
    prior = NetworkRegressor(prior="neal").set_params(prior__output_biases=3.0).prior
    assert prior.get_params() == NetworkPrior.preset("neal").get_params() | {"output_biases": 3.0}


def test_a_nested_option_without_an_object_says_what_to_give():
    with pytest.raises(ValueError, match=r"sampler__n_steps .* sampler='auto'.* HMC\(\)"):
        SurvivalNetwork().set_params(sampler__n_steps=3)
    with pytest.raises(ValueError, match=r"NetworkPrior\.preset"):
        NetworkRegressor(prior="lyngby").set_params(prior__noise=1.0)


@pytest.mark.parametrize("method", ["mcmc", "variational", "laplace", "map", "ml"])
@pytest.mark.parametrize(
    ("kind", "data"), [(SurvivalNetwork, SURVIVAL), (NetworkRegressor, REGRESSION)]
)
def test_one_script_serves_every_method(kind, data, method, tmp_path):
    model = kind(1, method=method, thin=2, max_time=600, **SHORT)
    with pytest.raises(NotFittedError):
        _ = model.posterior_
    model.fit(*data).save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.log_predictive(*data), model.log_predictive(*data))
        assert str(twin.summary()) == str(model.summary())
        if method in ("map", "ml"):
            with pytest.raises(AttributeError, match=r"point estimate.*method='laplace'"):
                _ = twin.posterior_
        else:
            assert (twin.posterior_.n_chains, twin.posterior_.n_draws) == (1, 20)
