import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor, load
from leapnet._results.diagnostics import diagnose
from leapnet.exceptions import IgnoredOptionWarning
from leapnet.priors import NetworkPrior

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

QUICK = {
    "mcmc": {"n_warmup": 60},
    "laplace": {},
    "variational": {"max_iter": 100},
    "map": {"weight_decay": [0.01, 1.0]},
    "ml": {"max_iter": 30},
}
every_method = pytest.mark.parametrize("method", QUICK)

_rng = np.random.default_rng(0)
X = _rng.normal(size=(80, 3))
Y = 5 + 2 * np.tanh(2 * X[:, 0]) + X[:, 1] + 0.3 * _rng.normal(size=80)
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y + _rng.normal(size=80), [4, 6])]
TARGETS = pd.DataFrame({"grade": LABELS, "size": Y, "big": Y + _rng.normal(size=80) > 5})


def quick(kind, method, n_hidden=2, **options):
    options = {"n_chains": 2, "n_draws": 50, "random_state": 0, **QUICK[method], **options}
    return kind(n_hidden, method=method, **options)


@every_method
def test_regressor(method, tmp_path):
    fitted = quick(NetworkRegressor, method).fit(X, Y)
    mean, sd = fitted.predict(X, return_std=True)
    lower, upper = fitted.predict_interval(X)
    inner = fitted.predict_interval(X, noise=False)
    assert fitted.score(X, Y) > 0.9 and 0.2 < fitted.noise_sd_ < 0.5
    assert ((lower < inner[0]) & (inner[0] < mean) & (mean < inner[1]) & (inner[1] < upper)).all()
    np.testing.assert_allclose(sum(fitted.predict_variance(X)), sd**2)
    np.testing.assert_allclose(
        fitted.log_predictive(X, Y), stats.norm.logpdf(Y, mean, sd), atol=1.5
    )
    np.testing.assert_allclose(fitted.predict(X[7:8]), mean[7:8])
    assert fitted.predict_draws(X).shape == fitted._pointwise_log_likelihood().shape == (2, 50, 80)
    assert fitted.predict(X[:0]).shape == fitted.predict_interval(X[:0])[0].shape == (0,)
    assert fitted.relevance_.argmin() == 2
    assert fitted.summary()["noise_sd", "mean"] == pytest.approx(fitted.noise_sd_)
    fitted.save(tmp_path / "fit")
    for copy in (load(tmp_path / "fit"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.predict_draws(X), fitted.predict_draws(X))


@every_method
@pytest.mark.parametrize("y", [LABELS, TARGETS["big"]], ids=["softmax", "binary"])
def test_classifier(method, y):
    fitted = quick(NetworkClassifier, method).fit(X, y)
    shares, position = fitted.predict_proba(X), np.searchsorted(fitted.classes_, y)
    assert fitted.score(X, y) > 0.65
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(fitted.log_predictive(X, y), np.log(shares[np.arange(80), position]))
    assert fitted.predict_draws(X).shape == (2, 50, *shares.shape)
    assert fitted.predict(X[:0]).shape == (0,)
    assert "relevance[x0]" in fitted.summary().index


@every_method
def test_hybrid(method, tmp_path):
    fitted = quick(HybridNetwork, method, (3, 2)).fit(X, TARGETS)
    predicted = fitted.predict(X)
    assert np.mean(predicted[:, 0] == LABELS) > 0.6
    assert np.corrcoef(predicted[:, 1].astype(float), Y)[0, 1] > 0.9
    assert [shares.shape for shares in fitted.predict_proba(X)] == [(80, 3), (80, 2)]
    shapes = {name: draws.shape[2:] for name, draws in fitted.predict_draws(X).items()}
    assert shapes == {"grade": (80, 3), "size": (80,), "big": (80, 2)}
    assert fitted.predict_interval(X)[0].shape == (80, 1)
    fitted.save(tmp_path / "fit")
    assert load(tmp_path / "fit").score(X, TARGETS.iloc[:, ::-1]) == fitted.score(X, TARGETS)


@every_method
def test_correlated_noise_is_recovered(method):
    noise = np.random.default_rng(1).normal(size=(80, 2)) @ [[1, 8], [0, 6]]
    prior = NetworkPrior(full_noise=True)
    fitted = quick(NetworkRegressor, method, 0, prior=prior).fit(X, X[:, :2] + noise)
    np.testing.assert_allclose(fitted.noise_covariance_, np.cov(noise.T), rtol=0.2)
    assert fitted.predict_draws(X).shape == (2, 50, 80, 2)


def test_posterior_weights_are_in_the_users_units_and_labelled():
    inputs = 100 + X * [1, 10, 0.1]
    prior = NetworkPrior(input_weights="1:1:1:1", hidden_biases="1:1:1", hidden_weights="1::2")
    fitted = quick(NetworkRegressor, "variational", (3, 2), prior=prior).fit(inputs, Y)
    posterior = fitted.posterior_
    draw = {name: values[1, 3] for name, values in posterior.items()}
    units = np.tanh(inputs @ draw["input_weights"] + draw["hidden_biases"])
    units = np.tanh(units @ draw["hidden_weights_2"] + draw["hidden_biases_2"])
    outputs = units @ draw["output_weights"] + draw["output_biases"]
    np.testing.assert_allclose(outputs[:, 0], fitted.predict_draws(inputs)[1, 3])
    for name, values in posterior.items():
        assert tuple(map(len, posterior.dims(name).values())) == values.shape[2:], name


@pytest.mark.parametrize("method", ["laplace", "map"])
def test_units_weights_and_containers_do_not_change_a_fit(method):
    def predict(X, y, weight=None, at=X):
        fitted = quick(NetworkRegressor, method).fit(X, y, weight)
        return np.array(fitted.predict(at, return_std=True))

    weight = np.arange(80) % 3
    repeated = predict(X.repeat(weight, axis=0), Y.repeat(weight))
    np.testing.assert_allclose(predict(X, Y, weight), repeated, rtol=1e-5)
    far = 1e9 + 1e6 * X
    np.testing.assert_allclose(1e6 * predict(far, 1e-6 * Y, weight, at=far), repeated, rtol=1e-5)
    frame = pl.DataFrame(X).with_columns(count=weight)
    np.testing.assert_allclose(predict(frame, Y, "count", at=frame), repeated, rtol=1e-5)


@every_method
@pytest.mark.parametrize("n_hidden", [0, 3])
@pytest.mark.parametrize("case", ["noiseless", "collinear", "constant", "wide", "one row"])
@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_data_gives_finite_results(method, n_hidden, case):
    inputs, y = {
        "noiseless": (X, X[:, 0] + 1e-12 * Y),
        "collinear": (np.column_stack([X, X[:, 0], X[:, 1] + 1e-9 * Y, np.ones(80)]), Y),
        "constant": (X, np.full(80, 3.0)),
        "wide": (X.reshape(8, 30), Y[:8]),
        "one row": (X[:1], Y[:1]),
    }[case]
    options = {"weight_decay": 0.01} if method == "map" else {}
    fitted = quick(NetworkRegressor, method, n_hidden, trust="x0", **options).fit(inputs, y)
    results = [*fitted.predict_interval(inputs), fitted.log_predictive(inputs, y)]
    assert np.isfinite(results).all() and np.isfinite(fitted.summary()["upper"]).all()
    if case == "noiseless":
        assert fitted.score(inputs, y) > 0.99


def test_a_huge_point_estimate_predicts_but_explains_its_lack_of_error_bars():
    fitted = NetworkRegressor(700, method="map", weight_decay=0.1, max_iter=40).fit(X, Y)
    assert fitted.score(X, Y) > 0.9 and np.isfinite(fitted.summary()["mean"]).all()
    with pytest.raises(ValueError, match="too large for Wald"):
        fitted.predict_interval(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_hidden": -1}, "n_hidden"),
        ({"n_hidden": (3, 0)}, "n_hidden"),
        ({"n_hidden": 2.5}, "n_hidden"),
        ({"prior": "0.05:0.5"}, "goes inside"),
        ({"prior": NetworkPrior(hidden_biases=np.inf)}, "flat prior"),
        ({"weight_decay": [1, -1]}, "weight_decay"),
        ({"selection": 1}, "selection"),
        ({"method": "map", "selection": 81}, "too few"),
        ({"pruning": True}, "pruning"),
        ({"optimizer": "adam"}, "optimizer"),
        ({"method": "laplace", "n_draws": 10**12}, "GB"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        NetworkRegressor(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("method", "option"),
    [("laplace", {"weight_decay": 1.0}), ("map", {"prior": "neal"}), ("ml", {"checkpoint": "x"})],
)
def test_an_ignored_option_warns(method, option):
    with pytest.warns(IgnoredOptionWarning, match=next(iter(option))):
        quick(NetworkRegressor, method, 0, **option).fit(X, Y)


def test_a_hybrid_never_guesses_that_numbers_are_classes():
    y = np.column_stack([Y, Y > 5])
    with pytest.raises(ValueError, match="class_targets"):
        quick(HybridNetwork, "map").fit(X, y)
    with pytest.raises(ValueError, match="neither the name nor the position"):
        quick(HybridNetwork, "map", class_targets=[2]).fit(X, y)
    with pytest.raises(ValueError, match="1,5"):
        quick(HybridNetwork, "map").fit(X, TARGETS.assign(size=["1,5", "2,5"] * 40))


def test_flat_output_biases_give_the_posterior_of_very_wide_ones():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 1))
    targets = np.tanh(2 * inputs[:, 0]) + 0.3 * rng.normal(size=40)
    flat, wide = (
        NetworkRegressor(2, prior=NetworkPrior(output_biases=width), n_draws=300, random_state=0)
        .fit(inputs, targets)
        .predict_draws(inputs[:5])
        for width in ("inf", 1000.0)
    )
    ess = np.minimum(diagnose(flat).ess_bulk, diagnose(wide).ess_bulk)
    assert (ess > 300).all()
    gap = np.abs(flat.mean(axis=(0, 1)) - wide.mean(axis=(0, 1))) / wide.std(axis=(0, 1))
    assert (gap < 4.5 * np.sqrt(2 / ess)).all()
