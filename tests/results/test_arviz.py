"""These tests pass under ArviZ 0.23 and under ArviZ 1."""

import importlib.util
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm
from sklearn.exceptions import NotFittedError

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor, SurvivalNetwork, load
from leapnet._results.arviz import coordinate
from leapnet.priors import NetworkPrior

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
SHORT = {"n_chains": 2, "n_draws": 30, "random_state": 0, "n_threads": 1}


def patients(n_rows=150):
    rng = np.random.default_rng(0)
    age, sex = rng.normal(60, 10, n_rows), rng.choice(["female", "male"], n_rows)
    death = rng.exponential(np.exp(-0.1 * (age - 60)))
    return pd.DataFrame({"age": age, "sex": sex, "t": np.minimum(death, 2), "died": death < 2})


def fit_survival(data, **options):
    model = SurvivalNetwork(**{"intervals": [0, 0.5, 2], "random_state": 0} | options)
    return model.fit(data, time="t", event="died")


def elpd(loo):
    return float(loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd)


@pytest.fixture(scope="module")
def survival():
    return fit_survival(patients(), n_draws=500)


def test_each_arviz_gets_its_own_container(survival):
    expected = az.InferenceData if az.__version__.startswith("0.") else xr.DataTree
    exported, tree = survival.to_arviz(), survival.to_datatree()
    assert isinstance(exported, expected) and isinstance(tree, xr.DataTree)
    assert set(tree.children) == {"posterior", "sample_stats", "log_likelihood"}
    for group in tree.children:
        for name, values in tree[group].data_vars.items():
            xr.testing.assert_identical(exported[group][name], values)


def test_coordinates_are_named_and_the_draws_are_copies(survival):
    coef = survival.to_datatree()["posterior"]["coef"]
    assert coef.dims == ("chain", "draw", "unit", "input")
    np.testing.assert_array_equal(
        coef.sel(input="sex=male", unit=0), survival.posterior_["coef"][:, :, 0, 1]
    )
    coef *= 0
    assert survival.posterior_["coef"].all()


def test_arviz_summary_agrees_with_ours(survival):
    theirs = az.summary(survival.to_arviz(), var_names=["coef"], round_to="none")
    ours = survival.summary()
    assert list(theirs.index) == ["coef[0, age]", "coef[0, sex=male]"]
    for their_name, our_name in [("mean", "coef"), ("sd", "sd"), ("r_hat", "r_hat")]:
        np.testing.assert_allclose(theirs[their_name].astype(float), ours[our_name], rtol=1e-3)


def test_sampler_statistics_have_the_names_that_arviz_reads(survival):
    exported = survival.to_arviz()
    statistics = exported["sample_stats"]
    assert statistics["diverging"].dtype == bool
    assert statistics["n_steps"].min() >= 1
    assert 0.8 < statistics["acceptance_rate"].mean() <= 1
    np.testing.assert_allclose(
        statistics["total_log_likelihood"], exported["log_likelihood"]["y"].sum("row")
    )
    bfmi = az.bfmi(exported)
    assert np.min(bfmi if isinstance(bfmi, np.ndarray) else bfmi["energy"].values) > 0.3


def test_survival_log_likelihood_follows_from_the_exported_draws(survival):
    data, tree = patients(), survival.to_datatree()
    inputs = np.column_stack([data["age"], data["sex"] == "male"])
    draw = tree["posterior"].to_dataset().sel(chain=1, draw=7, unit=0)
    log_rates = ((inputs - inputs.mean(0)) @ draw["coef"].values)[:, None]
    log_rates = log_rates + draw["log_hazard"].values
    exposure = np.column_stack([data["t"].clip(upper=0.5), (data["t"] - 0.5).clip(lower=0)])
    at_exit = np.where(data["t"] > 0.5, log_rates[:, 1], log_rates[:, 0])
    expected = data["died"] * at_exit - (np.exp(log_rates) * exposure).sum(axis=1)
    np.testing.assert_allclose(tree["log_likelihood"]["y"][1, 7], expected)


def test_loo_agrees_with_refitting_without_each_row():
    data = patients(40)
    model = fit_survival(data, n_draws=2000)
    refitted = sum(
        fit_survival(data.drop(index=row), n_draws=250, random_state=row).log_predictive(
            data.loc[[row]]
        )[0]
        for row in data.index
    )
    # The Monte Carlo error is about 0.1, and the optimism of the training score is about 3.
    assert elpd(az.loo(model.to_arviz())) == pytest.approx(refitted, abs=0.5)
    assert model.log_predictive(data).sum() > refitted + 1.5


def test_compare_prefers_the_model_with_the_input_that_matters(survival):
    without_age = fit_survival(patients().drop(columns="age"), method="laplace")
    table = az.compare({"without": without_age.to_arviz(), "with": survival.to_arviz()})
    assert list(table.index) == ["with", "without"]


def test_rows_of_one_subject_are_left_out_together():
    data = patients(60).assign(start=0.0, who=np.arange(60))
    halves = [data.assign(t=data["t"] / 2, died=False), data.assign(start=data["t"] / 2)]
    model = SurvivalNetwork(method="laplace", intervals=[0, 0.5, 2], **SHORT)
    columns = {"time": "t", "event": "died", "entry": "start", "subject": "who"}
    whole = model.fit(data, **columns).to_datatree()["log_likelihood"]["y"]
    split = model.fit(pd.concat(halves), **columns).to_datatree()["log_likelihood"]["y"]
    assert split.sizes == {"chain": 2, "draw": 30, "subject": 60}
    np.testing.assert_allclose(split, whole, atol=0.05)


def test_network_log_likelihood_is_weighted_and_in_the_units_of_y():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(30, 2)), np.tile([1.0, 0.0, 2.5], 10)
    y = 500 + 100 * np.sin(X[:, 0]) + rng.normal(0, 10, 30)
    model = NetworkRegressor(2, n_warmup=50, **SHORT).fit(X, y, sample_weight=weight)
    tree = model.to_datatree()
    sd = tree["posterior"]["noise_sd"].values[..., None]
    expected = weight * norm.logpdf(y, model.predict_draws(X), sd)
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected[..., weight > 0])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("method", ["mcmc", "laplace", "variational"])
@pytest.mark.parametrize("kind", ["units", "targets", "classes", "hybrid"])
def test_every_model_and_method_exports(kind, method):
    data, options = patients(50), SHORT | {"method": method, "n_warmup": 30}
    X = data[["age", "sex"]]
    if kind == "units":
        model = fit_survival(data, n_hidden=2, **options)
    elif kind == "targets":
        prior = NetworkPrior(full_noise=method == "mcmc")
        targets = np.column_stack([data["t"], np.sin(data["age"])])
        model = NetworkRegressor((2, 2), prior=prior, **options).fit(X, targets)
    elif kind == "classes":
        model = NetworkClassifier(2, **options).fit(X, np.digitize(data["t"], [0.3, 1]))
    else:
        model = HybridNetwork(2, **options).fit(X, data[["t", "died"]])
    exported = model.to_arviz()
    assert set(exported["posterior"].data_vars) == set(model.posterior_)
    assert len(az.summary(exported, kind="stats")) == sum(
        values[0, 0].size for values in model.posterior_.values()
    )
    assert np.isfinite(elpd(az.loo(exported)))
    assert ("sample_stats" in model.to_datatree().children) == (method == "mcmc")


def test_a_loaded_model_exports_the_same(survival, tmp_path):
    survival.save(tmp_path / "model", data=True)
    assert load(tmp_path / "model").to_datatree().identical(survival.to_datatree())


def test_refusals_name_the_remedy(survival, monkeypatch):
    with pytest.raises(NotFittedError):
        SurvivalNetwork().to_arviz()
    with pytest.raises(ValueError, match="no draws to export"):
        fit_survival(patients(), method="ml").to_arviz()
    monkeypatch.setattr("leapnet._estimator.export.memory_limit", lambda: 1e6)
    with pytest.raises(ValueError, match="log_likelihood=False"):
        survival.to_datatree()
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match=r"leapnet\[arviz\]"):
        survival.to_arviz(log_likelihood=False)
    assert "log_likelihood" not in survival.to_datatree(log_likelihood=False).children


@pytest.mark.parametrize("name", ["mg/dl", "% fat ", "a\nb", "chain", "é" * 200])
def test_any_name_and_label_is_exported(name, tmp_path):
    data = patients().rename(columns={"age": name})
    data["g/h"] = [[1, "a/b", ("x", 2), 2.5][k % 4] for k in range(len(data))]
    data["g_h"] = np.arange(len(data)) % 3
    formula = f"s(`{name}`) + (1 | `g/h`) + (1 | g_h)"
    model = fit_survival(data, formula=formula, method="laplace", n_draws=5, n_threads=1)
    posterior = model.to_datatree()["posterior"]
    exported = {v.attrs.get("long_name", key): v for key, v in posterior.data_vars.items()}
    assert exported.keys() == set(model.posterior_)
    for key, values in exported.items():
        np.testing.assert_array_equal(values, model.posterior_[key])
    assert posterior["coef"].sel(input=name).size == 5 * model.posterior_.n_chains
    if importlib.util.find_spec("h5netcdf"):  # ArviZ 0.23 brings it.
        model.to_arviz().to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
        with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
            xr.testing.assert_equal(tree["posterior"].dataset, posterior.dataset)


def test_coordinates_are_distinct_and_of_one_type():
    assert coordinate([1, "1", "", (1, 2), None]).tolist() == ["1 (2)", "1", "", "(1, 2)", "None"]
    assert coordinate([3, 1]).tolist() == [3, 1]
