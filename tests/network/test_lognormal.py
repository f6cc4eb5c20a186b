"""``likelihood="lognormal"``, against a Gaussian fit to the logs and the closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leapnet import NetworkRegressor, load
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
Y = np.exp(3 + X @ [1, -0.3] + RNG.normal(0, 0.6, 80))
QUICK = {"n_chains": 2, "n_draws": 200, "random_state": 0}


def twins(n_hidden=0, y=Y, **options):
    return (
        NetworkRegressor(n_hidden, likelihood="lognormal", **QUICK | options).fit(X, y),
        NetworkRegressor(n_hidden, **QUICK | options).fit(X, np.log(y)),
    )


@pytest.mark.parametrize("method", ["mcmc", "smc", "laplace", "variational", "map", "ml"])
def test_it_is_the_gaussian_fit_to_the_logs_in_the_users_units(method, tmp_path):
    fitted, logs = twins(method=method)
    fitted.save(tmp_path / "model")
    for model in (fitted, load(tmp_path / "model")):
        assert_allclose(model.coef_, logs.coef_)
        assert_allclose(np.log(model.predict_interval(X)), logs.predict_interval(X), atol=1e-9)
        assert_allclose(model.log_predictive(X, Y), logs.log_predictive(X, np.log(Y)) - np.log(Y))
        for name in {"log_evidence_", "elbo_"} & vars(logs).keys():
            assert_allclose(getattr(model, name), getattr(logs, name) - np.log(Y).sum())


@pytest.mark.parametrize("method", ["mcmc", "laplace", "ml"])
def test_means_and_variances_are_those_of_new_targets(method):
    model, rows = twins(method=method, n_draws=2000)[0], X[:3]
    new = np.concatenate([model.sample_predictive(rows, random_state=k) for k in range(25)])
    mean, sd = model.predict(rows, return_std=True)
    # 100,000 draws leave errors of 0.2% and 0.6%. A point estimate's mean is 1% to 2% lower.
    assert_allclose(mean, new.mean(axis=(0, 1)), rtol=0.03)
    assert_allclose(sd, new.std(axis=(0, 1)), rtol=0.05)
    means = model.predict_draws(rows).reshape(-1, 3)
    assert_allclose(mean, means.mean(axis=0), rtol=0.03)
    ends = np.quantile(means, [0.05, 0.95], axis=0)
    assert_allclose(model.predict_interval(rows, noise=False), ends, rtol=0.04)


def test_maximum_likelihood_has_the_closed_form():
    design = np.column_stack([np.ones(len(X)), X])
    fitted = design @ np.linalg.lstsq(design, np.log(Y))[0]
    mean = np.exp(fitted + np.mean((np.log(Y) - fitted) ** 2) / 2)
    assert_allclose(twins(method="ml")[0].predict(X), mean, rtol=1e-6)


def test_several_targets_and_noise_that_varies():
    both = np.column_stack([Y, Y[::-1]])
    model, logs = twins(2, both, noise="input", n_warmup=20, n_draws=10)
    assert_allclose(np.log(model.predict_interval(X)), logs.predict_interval(X), atol=1e-9)
    assert_allclose(model.predict(X), model.predict_draws(X).mean(axis=(0, 1)))
    pointwise = logs._pointwise_log_likelihood() - np.log(both).sum(axis=1)
    assert_allclose(model._pointwise_log_likelihood(), pointwise)


def test_a_target_of_zero_is_refused():
    model, zero = twins(method="ml")[0], np.append(Y[:-1], 0)
    for call in (model.fit, model.log_predictive):
        with pytest.raises(ValueError, match="needs positive targets"):
            call(X, zero)


@pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")
def test_only_intervals_that_reach_below_zero_draw_the_advice():
    model = NetworkRegressor(0, method="laplace")
    with pytest.warns(DataWarning, match='skewed.*likelihood="lognormal"'):
        model.fit(X, Y)
    model.fit(np.exp(X), 10 + np.exp(X[:, 0]) + 0.1 * X[::-1, 1])
