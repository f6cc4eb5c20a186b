import numpy as np
import pytest
from scipy import stats

from leapnet import NetworkRegressor
from leapnet._network.optimising.training import Trainer
from leapnet._network.optimising.variational import Ascent, FullGaussian
from leapnet.datasets import make_neal_regression
from leapnet.priors import NetworkPrior
from tests.network.linear import COVARIANCE, LOG_EVIDENCE, MEAN, OPTIONS, PRIOR, X, Y


def test_the_full_form_is_exact_on_a_linear_model():
    fitted = NetworkRegressor(method="variational", prior=PRIOR, **OPTIONS).fit(X, Y)
    fit = fitted._fit.estimate.gaussian
    np.testing.assert_allclose(fit.mean, MEAN, atol=1e-8)
    np.testing.assert_allclose(fit.root.T @ fit.root, COVARIANCE, atol=1e-8)
    assert fitted.elbo_ == pytest.approx(LOG_EVIDENCE)


def test_the_ascent_finds_it_from_a_distant_start():
    model = NetworkRegressor(prior=PRIOR, **OPTIONS)._read(X, Y).model
    gaussian, rng = FullGaussian(np.full(5, 3.0), np.eye(5)), np.random.default_rng(0)
    precisions = model.parameters.hyperprior.typical()
    trace, levelled = Ascent(Trainer(model), gaussian, precisions, np.eye(1) * 4, rng).run(5000)
    assert levelled and trace[-1] == pytest.approx(LOG_EVIDENCE)
    np.testing.assert_allclose(gaussian.mean, MEAN, atol=1e-8)
    np.testing.assert_allclose(gaussian.root.T @ gaussian.root, COVARIANCE, atol=1e-8)


def test_the_diagonal_form_is_the_mean_field_solution():
    fitted = NetworkRegressor(method="variational", covariance="diagonal", prior=PRIOR, **OPTIONS)
    fit, precision = fitted.fit(X, Y)._fit.estimate.gaussian, np.linalg.inv(COVARIANCE)
    np.testing.assert_allclose(fit.mean, MEAN, atol=1e-6)
    np.testing.assert_allclose(fit.root, precision.diagonal() ** -0.5, rtol=0.05)
    gap = (np.log(precision.diagonal()).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert fitted.elbo_ == pytest.approx(LOG_EVIDENCE - gap, abs=0.35)


@pytest.mark.parametrize("full", [False, True])
def test_the_elbo_with_factors_matches_monte_carlo(full):
    targets = np.column_stack([Y, Y + np.random.default_rng(1).normal(size=40)])
    prior = NetworkPrior(input_weights="1:2", output_biases=2.0, noise="0.5:4", full_noise=full)
    fitted = NetworkRegressor(method="variational", prior=prior, **OPTIONS).fit(X, targets)
    fit, draws = fitted._fit.estimate.gaussian, fitted.posterior_.draws
    weights, precision = draws.weights.reshape(-1, 10), draws.precisions[..., 0].ravel()
    noise = draws.noise.reshape(-1, 2, 2)
    terms = fitted._pointwise_log_likelihood().sum(axis=2).ravel()
    terms += stats.norm.logpdf(weights[:, :8], scale=precision[:, None] ** -0.5).sum(axis=1)
    terms += stats.norm.logpdf(weights[:, 8:], scale=2).sum(axis=1)
    terms -= stats.multivariate_normal(fit.mean, fit.root.T @ fit.root).logpdf(weights)
    terms += stats.gamma.logpdf(precision, 1)
    terms -= stats.gamma.logpdf(precision, 5, scale=fit.precisions[0] / 5)
    if full:
        terms += stats.wishart.logpdf(noise.T, 5, np.eye(2))
        terms -= stats.wishart.logpdf(noise.T, 45, fit.noise / 45)
    else:
        each = noise.diagonal(axis1=1, axis2=2)
        terms += stats.gamma.logpdf(each, 2, scale=2).sum(axis=1)
        terms -= stats.gamma.logpdf(each, 22, scale=fit.noise.diagonal() / 22).sum(axis=1)
    assert fitted.elbo_ == pytest.approx(terms.mean(), abs=0.15)


@pytest.mark.slow
def test_a_network_fits_neals_problem_and_full_bounds_diagonal():
    X, y = make_neal_regression(1100, random_state=0)
    full, diagonal = (
        NetworkRegressor(6, method="variational", covariance=form, random_state=0).fit(
            X[:100], y[:100]
        )
        for form in ("full", "diagonal")
    )
    assert full.elbo_ > diagonal.elbo_
    for fitted in (full, diagonal):
        assert np.median(fitted.log_predictive(X[100:], y[100:])) > 0.9  # the truth has 1.16
