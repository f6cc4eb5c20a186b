"""The default network on skewed targets, ties, copied rows and skewed inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from leapnet import HybridNetwork, NetworkRegressor, load
from leapnet._families.mixture_quantiles import mixture_quantile
from leapnet._network.automatic import distinct_share
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2080, 4))
Y = np.sin(X[:, 0]) + X[:, 1] + RNG.normal(0, 0.5, len(X))
SHORT = {"n_chains": 2, "n_draws": 50, "random_state": 0}
UNTUNED = SHORT | {"n_warmup": 2, "n_draws": 2}


def coverage(model, inputs, y):
    lower, upper = model.predict_interval(inputs)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.filterwarnings("ignore:y has gross outliers")
@pytest.mark.parametrize("zeros", [0.1, 0.7])
def test_the_fitted_means_add_up_to_skewed_targets(zeros, tmp_path):
    rng, rows = np.random.default_rng(0), X[:250]
    y = rng.lognormal(rows[:, 0] / 2) * (rng.random(len(rows)) > zeros)
    model = NetworkRegressor(**SHORT).fit(rows, y)
    # The centre of the t alone falls a quarter short, or nearly all the way.
    assert model.predict(rows).mean() == pytest.approx(y.mean(), abs=stats.sem(y))
    assert coverage(model, rows, y) > 0.87
    mean, sd = model.predict(rows[:3], return_std=True)
    new = np.concatenate([model.sample_predictive(rows[:3], random_state=k) for k in range(200)])
    assert_allclose(new.mean(axis=(0, 1)), mean, atol=4 * sd.max() / 20_000**0.5)
    assert_allclose(new.std(axis=(0, 1)), sd, rtol=0.05)
    pointwise = logsumexp(model._pointwise_log_likelihood(), axis=(0, 1)) - np.log(100)
    assert_allclose(pointwise, model.log_predictive(rows, y))
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(rows), model.predict(rows))


@pytest.mark.parametrize("kind", ["weights", "bootstrap"])
def test_copies_of_rows_leave_the_noise_as_it_is(kind):
    rows = np.random.default_rng(0).integers(80, size=80) if kind == "bootstrap" else np.arange(80)
    weight = 1 + rows % 3 if kind == "weights" else None
    model = NetworkRegressor(**SHORT).fit(X[rows], Y[rows], weight)
    # Counted in full, they take it to about 0.001.
    assert 0.3 < model.noise_sd_ < 0.7 and "Copies" in str(model.summary())
    assert model.log_predictive(X[80:], Y[80:]).mean() > -1.3  # the truth scores -0.73


def test_a_network_of_given_size_warns_if_it_passes_through_copies():
    with pytest.warns(DataWarning, match="repeated.*n_hidden=.auto"):
        NetworkRegressor(16, **SHORT).fit(X[:40], Y[:40], np.full(40, 2))


def test_only_rows_that_repeat_their_targets_too_are_copies():
    twice, ones, y = np.r_[:100, :25], np.ones(125), Y[:, None]
    assert distinct_share(X[:125], y[:125], ones) == 1
    assert distinct_share(X[twice], y[twice], ones) == pytest.approx(0.8)
    assert distinct_share(X[:100], y[:100], np.bincount(twice) * 1.0) == pytest.approx(0.8)
    assert distinct_share(X[twice], y[:125], ones) == 1
    assert distinct_share(np.sign(X[:125, :2]), y[:125].round(), 30 * ones) == 1


@pytest.mark.parametrize(
    ("n_copies", "n_zeros", "noise", "words"),
    [
        (0, 0, "auto", "square."),
        (5, 0, "auto", "20-fold"),
        (50, 0, "input", "20-fold"),
        (50, 0, "auto", None),
        (0, 30, "auto", None),
    ],
)
def test_the_more_ties_the_less_the_noise_may_vary(n_copies, n_zeros, noise, words):
    rows = np.r_[:100, :n_copies]
    y = Y[rows] * (rows >= n_zeros)
    notes = NetworkRegressor(noise=noise, **UNTUNED).fit(X[rows], y).summary().notes
    notes = [note for note in notes if "depends on the inputs" in note]
    assert words in notes[0][-60:] if words else not notes


@pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")
@pytest.mark.parametrize("likelihood", ["lognormal", "negative_binomial"])
def test_a_skewed_input_does_not_blow_up_the_means_under_a_log_link(likelihood, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"body": np.exp(np.linspace(-1.7, 2.1, 60) ** 3)})
    truth = 20 * table.body**0.75
    y = truth * rng.lognormal(-0.125, 0.5, 60)
    y = y if likelihood == "lognormal" else rng.poisson(y)
    model = NetworkRegressor(likelihood=likelihood, trust="body", **SHORT).fit(table[:-2], y[:-2])
    ratios = model.predict(table[30:]) / truth[30:]  # The last is seven times the largest seen.
    assert ratios.min() > 0.2 and ratios.max() < 5
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict(table) == model.predict(table)).all()
    values = model._fit.problem.input_map.columns(model._fit.problem.model.inputs)
    np.testing.assert_allclose(values[:, 0], table.body[:-2], rtol=1e-6)


@pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")
def test_aliased_inputs_do_not_trouble_the_default():
    inputs = np.c_[X[:50], X[:50].sum(axis=1)]
    NetworkRegressor(**SHORT).fit(inputs, Y[:50])
    with pytest.warns(DataWarning, match="Aliased"):
        NetworkRegressor(0, method="map").fit(inputs, Y[:50])


def test_a_hybrids_noise_varies_beside_its_classes():
    sd, rng = np.exp(X[:, 2]), np.random.default_rng(0)
    y = pd.DataFrame({"high": X[:, 1] > 0, "y": rng.normal(X[:, 0], sd)})
    model = HybridNetwork(**SHORT).fit(X[:200], y[:200])
    for own in (sd < 0.4, sd > 2.5):  # constant noise covers all of one and half of the other
        lower, upper = model.predict_interval(X[own])
        assert 0.8 < np.mean((lower[:, 0] < y.y[own]) & (y.y[own] < upper[:, 0])) < 0.99
    assert np.mean(model.predict(X)[:, 0] == y.high) > 0.95


@pytest.mark.parametrize("method", ["mcmc", "smc", "variational", "laplace"])
def test_a_hybrids_lognormal_target_is_the_gaussian_one_of_the_logs(method):
    y = pd.DataFrame({"k": np.sign(Y[:40].round()), "y": np.exp(Y[:40])})
    options = SHORT | {"method": method, "class_targets": "k", "n_warmup": 20, "n_draws": 10}
    options["noise"] = "constant" if method == "laplace" else "input"
    model = HybridNetwork(0, likelihood="lognormal", **options).fit(X[:40], y)
    logs = HybridNetwork(0, **options).fit(X[:40], in_logs := y.assign(y=np.log(y.y)))
    assert_allclose(np.log(model.predict_interval(X[:5])), logs.predict_interval(X[:5]))
    assert_allclose(model.predict_draws(X[:5])["k"], logs.predict_draws(X[:5])["k"])
    expected = logs.log_predictive(X[:40], in_logs) - in_logs.y
    assert_allclose(model.log_predictive(X[:40], y), expected)
    assert set(model.sample_predictive(X[:5])["k"].ravel()) <= {-1, 0, 1}


@pytest.mark.parametrize("level", [1e-9, 1e-5, 0.05, 0.7])
def test_quantiles_by_the_series_for_students_t_are_scipys(level):
    means, scales = X[:50, :2], np.exp(X[:50, 2:])
    quantiles = mixture_quantile(means, scales, level, 20.0)
    assert_allclose(stats.t.cdf(quantiles, 20, means, scales).mean(axis=0), level, rtol=1e-6)
