"""``n_hidden="auto"``, with its direct path and its warm-up on mini-batches."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from leapnet import NetworkClassifier, NetworkRegressor, datasets, load
from leapnet._network.architecture import automatic_layers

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
    assert len(automatic_layers(599, 2, "mcmc")[0]) == 1
    assert len(automatic_layers(600, 2, "mcmc")[0]) > 2
    assert len(automatic_layers(600, 100, "mcmc")[0]) == 1
    assert automatic_layers(10_000, 2, "laplace") == ((16,), False)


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
    for seed in range(5):
        model = NetworkRegressor("auto", noise="input", n_draws="auto", random_state=seed)
        assert not model.fit(X, y).convergence_.stuck_chains


@pytest.mark.slow
def test_many_batches_do_not_heat_the_weights_until_their_precisions_collapse():
    X, y, _ = curved(30_000)
    y = np.random.default_rng(1).normal(y, 50)
    model = NetworkRegressor(**SHORT | {"n_chains": 1, "n_draws": 4}).fit(X, y)
    # They are held at 4 at first. With no thermostat the least of them ends under 0.1.
    assert min(model.posterior_[f"hidden_weights_{k}_precision"].mean() for k in (2, 3, 4)) > 1
