"""``n_hidden="auto"``, with its direct path and its warm-up on mini-batches."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor, datasets, load
from leapnet._network import automatic
from leapnet._network.automatic import automatic_layers
from leapnet._network.smc import tempering
from leapnet.exceptions import DataWarning
from leapnet.priors import NetworkPrior

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
SHORT = {"n_hidden": "auto", "n_chains": 2, "n_warmup": 60, "n_draws": 20, "random_state": 0}


def curved(n_rows, seed=0):
    """Return inputs in odd units, targets with noise of sd 5, and their means."""
    rng = np.random.default_rng(seed)
    Z = rng.uniform(-2, 2, (n_rows, 2))
    mean = 300 + 50 * (np.sin(2 * Z[:, 0]) * Z[:, 1] + Z[:, 1])
    return Z * [10, 0.1] + [100, -3], rng.normal(mean, 5), mean


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_depth_needs_rows_and_a_chain():
    assert len(automatic_layers(599, 2, "mcmc")) == 1
    assert len(automatic_layers(600, 2, "mcmc")) > 2
    assert len(automatic_layers(600, 100, "mcmc")) == 1
    assert automatic_layers(10_000, 2, "laplace") == (16,)


def test_the_reported_weights_give_the_predictions_in_the_users_units():
    X, y, _ = curved(80)
    model = NetworkRegressor(noise="input", **SHORT).fit(X, y)
    w = {name: values[1, -1] for name, values in model.posterior_.items()}
    hidden = np.tanh(X @ w["input_weights"] + w["hidden_biases"])
    twin = hidden @ w["output_weights"] + X @ w["direct_weights"] + w["output_biases"]
    np.testing.assert_allclose(model.predict_draws(X)[1, -1], twin[:, 0], rtol=1e-8)


def test_a_short_batched_warm_up_finds_the_function_on_any_number_of_threads(tmp_path):
    (X, y, _), (new, _, truth) = curved(1100), curved(200, seed=1)
    one, two = (NetworkRegressor(**SHORT, n_threads=n).fit(X, y) for n in (1, 2))
    assert rms(one.predict(new) - truth) < 5
    np.testing.assert_array_equal(one.predict(new), two.predict(new))
    one.save(tmp_path / "model", data=True)
    longer = load(tmp_path / "model").extend(5)
    np.testing.assert_array_equal(longer.predict_draws(new), one.extend(5).predict_draws(new))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Constant inputs")
def test_the_batched_warm_up_does_not_run_away_on_separable_classes():
    X, y = load_digits(return_X_y=True)
    is_test = np.arange(len(y)) % 4 == 0
    model = NetworkClassifier("auto", n_chains=1, n_warmup=600, n_draws=100, random_state=0)
    # Logistic regression scores about -0.12. After a runaway it is far below -10.
    assert model.fit(X[~is_test], y[~is_test]).log_predictive(X[is_test], y[is_test]).mean() > -0.5


def test_the_direct_path_follows_a_trend_beyond_the_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 5))
    model = NetworkRegressor(**SHORT | {"n_warmup": 200}).fit(X, rng.normal(X.sum(axis=1), 0.3))
    assert model.predict(np.full((1, 5), 6.0))[0] == pytest.approx(30, rel=0.2)


@pytest.mark.parametrize("likelihood", ["gaussian", "student", "negative_binomial"])
def test_a_warm_start_keeps_the_function_when_the_scales_move(likelihood):
    (X, y, _), (new, _, truth) = curved(400), curved(200, seed=1)
    y, first = y.round(), np.argsort(X[:, 0] + 100 * X[:, 1])[np.r_[:250, 250:400:3]]
    options = SHORT | {"n_warmup": 200, "likelihood": likelihood, "warm_start": True}
    model = NetworkRegressor(**options).fit(X[first], y[first])
    before = rms(model.predict(new) - truth)
    model.set_params(n_warmup=2, n_draws=4).fit(X, y)
    assert rms(model.predict(new) - truth) < 2 * before < rms(truth - truth.mean())


@pytest.mark.parametrize("kind", [NetworkRegressor, NetworkClassifier])
def test_a_tiny_budget_still_gives_a_model(kind):
    X, y, _ = curved(3000)
    y = y if kind is NetworkRegressor else y > 300
    assert np.isfinite(kind("auto", max_time=0.05).fit(X, y).log_predictive(X[:9], y[:9])).all()


def test_noise_that_may_vary_follows_a_step_and_else_stays_level():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 250)
    for ratio in (1, 10):
        y = rng.normal(x, np.where(x > 0, 0.05 * ratio, 0.05))
        model = NetworkRegressor(noise="input", **SHORT | {"n_warmup": 300}).fit(x[:, None], y)
        left, right = np.ptp(model.predict_interval([[-0.5], [0.5]]), axis=0)
        assert ratio / 1.5 < right / left < ratio * 1.5


def test_no_chain_sticks_where_the_noise_may_vary():
    X, y = datasets.make_neal_regression(100, random_state=0)
    for seed in range(3):
        model = NetworkRegressor(random_state=seed)
        assert not model.fit(X, y).convergence_.stuck_chains


@pytest.mark.slow
def test_many_batches_do_not_heat_the_weights_until_their_precisions_collapse():
    X, y, _ = curved(30_000)
    y = np.random.default_rng(1).normal(y, 50)
    model = NetworkRegressor(**SHORT | {"n_chains": 1, "n_draws": 4}).fit(X, y)
    # They are held at 4 at first. With no thermostat the least of them ends under 0.1.
    assert min(model.posterior_[f"hidden_weights_{k}_precision"].mean() for k in (2, 3, 4)) > 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [NetworkRegressor, NetworkClassifier, HybridNetwork])
def test_the_call_without_arguments_is_quiet_small_and_good(kind, tmp_path):
    (X, y, _), (new, y_new, truth) = curved(120), curved(500, seed=1)
    targets = {
        NetworkRegressor: lambda y: y,
        NetworkClassifier: lambda y: y > 300,
        HybridNetwork: lambda y: pd.DataFrame({"y": y, "is_high": y > 300}),
    }[kind]
    model, line = kind(random_state=0).fit(X, targets(y)), kind(0, method="laplace")
    if kind is NetworkRegressor:
        assert rms(model.predict(new) - truth) < 5
        assert "t(20)" in str(model.summary())
    scores = [
        each.log_predictive(new, targets(y_new)).mean() for each in (model, line.fit(X, targets(y)))
    ]
    assert scores[0] > scores[1]
    model.save(tmp_path / "model", data=True)
    assert (tmp_path / "model").stat().st_size < 2e6
    before = model.posterior_.n_draws
    assert load(tmp_path / "model").extend(5).posterior_.n_draws == before + 5


@pytest.mark.parametrize(
    ("options", "noise", "n_draws"),
    [
        ({}, "input", "auto"),
        ({"n_draws": 7}, "input", 7),
        ({"noise": "constant"}, "constant", "auto"),
        ({"n_hidden": 16}, "constant", 1000),
        ({"n_hidden": 0}, "constant", 1000),
        ({"method": "laplace"}, "constant", "auto"),
        ({"likelihood": "poisson"}, "constant", "auto"),
        ({"prior": NetworkPrior(noise=0.1)}, "constant", "auto"),
        ({"prior": NetworkPrior(full_noise=True)}, "constant", "auto"),
    ],
)
def test_defaults_give_way_to_what_the_user_has_stated(options, noise, n_draws):
    model = NetworkRegressor(**options)
    assert (model._distribution.noise, model._wanted_draws) == (noise, n_draws)


def test_the_lyngby_recipe_has_no_direct_path():
    X, y, _ = curved(30)
    model = NetworkRegressor(method="map", prior="lyngby")._read(X, y).model
    assert (model.hidden, model.has_direct_path) == ((16,), False)


def test_a_run_ends_within_its_budget_and_keeps_few_draws(monkeypatch):
    monkeypatch.setattr(automatic, "_BUDGETS", ((500, 1.0),))
    X, y, _ = curved(40)
    model = NetworkRegressor(random_state=0).fit(X, y)
    assert model._fit.run.position.iteration == 100
    assert automatic.draws_to_keep(10_000) * 10_000 * 4 * 8 < 1e7


@pytest.mark.parametrize("method", ["mcmc", "smc", "laplace", "variational", "map"])
def test_every_method_follows_a_trend_into_the_tail_of_a_skewed_input(method):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(100, 1))
    y, far = rng.normal(X[:, 0]), [[3 * X.max()]]
    model = NetworkRegressor(method=method, n_draws=100, random_state=0).fit(X, y)
    line = np.polyval(np.polyfit(X[:, 0], y, 1), far[0])
    assert model.predict(far) == pytest.approx(line, rel=0.2)


def test_pruning_spares_the_output_bias_beside_a_direct_path():
    X, y, _ = curved(40)
    model = NetworkRegressor(method="map", weight_decay=1.0, pruning="obd", selection="fpe")
    last = model.set_params(random_state=0).fit(X[:, :1], y).pruning_path_["weights"][-1]
    bias = model._fit.problem.parameters["output_biases"].index
    assert not np.delete(last, bias).any() and model.pruning_path_["n_weights"][-1] == 1


def test_noise_that_varies_300_fold_is_covered_at_both_ends():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(6400, 1))
    y = rng.normal(X[:, 0], 300 ** X[:, 0] / 30)
    model = NetworkRegressor(random_state=0).fit(X[:400], y[:400])
    for own in (X[:, 0] < 0.1, X[:, 0] > 0.9):
        lower, upper = model.predict_interval(X[own][-300:])
        # The 40 training rows at each end and the 300 test rows leave an error of about 0.035.
        assert np.mean((lower < y[own][-300:]) & (y[own][-300:] < upper)) > 0.8
        assert np.median(upper - lower) < 2 * 3.3 * np.median(300 ** X[own] / 30)


def test_noise_that_varies_does_not_hide_gross_errors():
    X, y, _ = curved(100)
    y[:2] += 2000
    with pytest.warns(DataWarning, match="gross outliers.*student"):
        NetworkRegressor(n_chains=1, n_draws=50, random_state=0).fit(X, y - 300)


def test_particles_are_as_many_as_the_time_affords():
    X, y, _ = curved(3000)
    model = NetworkRegressor(method="smc", max_time=0.5, random_state=0).fit(X, y)
    assert model.posterior_.n_draws < 10


def test_particles_that_cannot_be_weighed_in_time_are_an_error(monkeypatch):
    monkeypatch.setattr(tempering, "_LAST_GRACE", 0.0)
    X, y, _ = curved(30)
    with pytest.raises(TimeoutError, match="lower n_draws"):
        NetworkRegressor(2, method="smc", max_time=1e-9).fit(X, y)
