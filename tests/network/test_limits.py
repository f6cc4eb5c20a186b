"""Large networks: refused at once past a limit, and in proportion to the job below it."""

import time
import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import stats

from leapnet import NetworkClassifier, NetworkRegressor, load
from leapnet._network.likelihood.network_kernel import NetworkLikelihood
from leapnet._network.likelihood.output_layer import output_layer
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import NetworkPrior
from leapnet.sweep import Sweep, model_target

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ RNG.normal(size=(3, 4)) + RNG.normal(size=(60, 4)) * [0.1, 0.5, 1, 2]
SHORT = {"n_chains": 1, "n_draws": 4, "n_threads": 1, "random_state": 0}


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("estimator", "shape", "y", "message"),
    [
        (NetworkRegressor(10**9), (9, 2), (9,), "1,000,000,000 units, and the limit is 10,000"),
        (NetworkRegressor((2,) * 101), (9, 2), (9,), "101 layers, and the limit is 100"),
        (NetworkRegressor((9000, 9000), method="map"), (9, 2), (9,), "limit is 5,000,000"),
        (NetworkRegressor(), (9, 2), (9, 2001), "2,001 columns, and the limit is 2,000"),
        (NetworkRegressor(method="smc"), (9, 2), (9, 201), "201 real targets"),
        (NetworkRegressor(prior=NetworkPrior(full_noise=True)), (9, 2), (9, 201), "limit is 200"),
        (NetworkClassifier(method="map"), (5000, 2), (5000,), "5,000 classes"),
    ],
)
def test_past_a_limit_nothing_large_is_made(estimator, shape, y, message):
    inputs, y = np.random.default_rng(0).normal(size=shape), np.arange(np.prod(y)).reshape(y)
    with at_most(20), pytest.raises(ValueError, match=message):
        estimator.fit(inputs, y)


def test_hundreds_of_classes_fit_in_little_memory():
    rng, labels = np.random.default_rng(0), np.arange(1200) % 400
    centres = rng.normal(size=(400, 10))
    train, test = centres[labels] + 0.2 * rng.normal(size=(2, 1200, 10))
    model = NetworkClassifier(method="map", weight_decay=0.1, max_iter=30, **SHORT)
    with at_most(150):
        assert model.fit(train, labels).score(test, labels) > 0.95
    assert "Too many for intervals" in str(model.summary())


@pytest.mark.parametrize(
    ("n_targets", "options"),
    [(1000, {"n_warmup": 1}), (260, {"method": "variational", "max_iter": 2})],
)
def test_a_draw_is_linear_in_the_targets(n_targets, options):
    targets = np.random.default_rng(0).normal(size=(60, n_targets))
    model = NetworkRegressor(**SHORT | {"n_hidden": 0} | options).fit(X, targets)
    assert model.posterior_.draws.values.shape[2] < 5 * n_targets + 20
    assert model.predict_interval(X[:2])[0].shape == (2, n_targets)


@pytest.mark.parametrize("options", [{"n_warmup": 20}, {"method": "laplace"}])
def test_independent_noise_still_reads_as_matrices(options, tmp_path):
    NetworkRegressor(0, **SHORT | options).fit(X, Y).save(tmp_path / "model", data=True)
    model = load(tmp_path / "model").extend(200)
    noise, sds = model.posterior_.draws.noise, model.posterior_["noise_sd"]
    np.testing.assert_allclose(noise, np.eye(4) * (Y.std(axis=0) / sds)[..., None] ** 2)
    np.testing.assert_allclose(sds.mean(axis=(0, 1)), [0.1, 0.5, 1, 2], rtol=0.3)


def test_stored_diagonals_give_the_density_of_whole_matrices():
    estimator = NetworkRegressor(2, n_warmup=20, **SHORT)
    model = estimator.fit(X, Y)
    means, sds = model.predict_draws(X)[0], model.posterior_["noise_sd"][0, :, None]
    expected = np.log(stats.norm.pdf(Y, means, sds).prod(axis=-1).mean(axis=0))
    np.testing.assert_allclose(model.log_predictive(X, Y), expected)
    target = model_target(estimator, X, Y)
    by_hand = target.fitted(Sweep(target, target.updates, n_chains=1, random_state=0).run(3))
    assert by_hand.posterior_["noise_sd"].shape == (1, 3, 4)


@pytest.mark.parametrize("off_diagonal", [0.0, 0.2])
def test_the_kernels_short_cut_for_independent_noise_changes_nothing(off_diagonal):
    families = [family.compiled() for family in output_layer(4, ()).families]
    whole, short = (
        NetworkLikelihood(X, Y, families, (2,), None, correlated=correlated)
        for correlated in (True, False)
    )
    weights, noise = np.linspace(-1, 1, 20), np.diag([1.0, 2, 3, 4]) + off_diagonal
    for pair in zip(whole.evaluate(weights, noise), short.evaluate(weights, noise), strict=True):
        np.testing.assert_allclose(*pair)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mcmc", "smc"])
def test_the_time_limit_holds_with_thousands_of_inputs(method):
    wide = np.random.default_rng(0).normal(size=(200, 5000))
    model = NetworkRegressor(4, method=method, max_time=1, n_draws=200, n_threads=1)
    started = time.thread_time(), time.process_time()
    # On a busy machine the particles cannot even be weighed, which is an error.
    with (
        warnings.catch_warnings(action="error", category=ConvergenceWarning),
        pytest.raises((ConvergenceWarning, TimeoutError), match="max_time"),
    ):
        model.fit(wide, wide[:, 0] + wide[:, 1])
    # What the chains' threads used, which a busy machine cannot raise.
    assert time.process_time() - started[1] - (time.thread_time() - started[0]) < 2.5
