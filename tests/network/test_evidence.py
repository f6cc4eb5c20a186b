import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

from leapnet import NetworkClassifier, NetworkRegressor
from leapnet._approx.gaussian import Gaussian
from leapnet._network.optimising.evidence import _log_mirror_modes
from leapnet._network.optimising.training import NetworkCost, Trainer
from leapnet.datasets import make_neal_regression
from leapnet.priors import NetworkPrior
from tests.network import linear
from tests.network.cases import differences, hybrid_case
from tests.network.linear import DESIGN, OPTIONS, X, Y, coefficients


def test_a_linear_model_is_exact():
    fitted = NetworkRegressor(method="laplace", prior=linear.PRIOR, **OPTIONS).fit(X, Y)
    assert fitted.log_evidence_ == pytest.approx(linear.LOG_EVIDENCE)
    np.testing.assert_allclose(coefficients(fitted), linear.MEAN)
    mean, sd = fitted.predict(X, return_std=True)
    np.testing.assert_allclose(sd**2, 0.25 + np.diag(DESIGN @ linear.COVARIANCE @ DESIGN.T))
    np.testing.assert_allclose(fitted.log_predictive(X, Y), stats.norm.logpdf(Y, mean, sd))


def test_ard_precisions_and_noise_maximise_the_exact_marginal_posterior():
    def cost(logs):
        top, each, noise = np.exp(logs[0]), np.exp(logs[1:5]), np.exp(logs[5])
        marginal = stats.multivariate_normal(cov=X / each @ X.T + 4 + np.eye(40) / noise)
        priors = stats.gamma.logpdf(top, 0.5, scale=2) + stats.gamma.logpdf(noise, 1, scale=4)
        priors += stats.gamma.logpdf(each, 1.5, scale=top / 1.5).sum()
        return -(marginal.logpdf(Y) + priors + logs.sum())

    prior = NetworkPrior(input_weights="1:1:3", output_biases=2.0, noise="0.5:2")
    fit = (
        NetworkRegressor(method="laplace", prior=prior, **OPTIONS).fit(X, Y)._fit.estimate.gaussian
    )
    expected = np.exp(optimize.minimize(cost, np.zeros(6)).x)
    np.testing.assert_allclose([*fit.precisions[:5], fit.noise[0, 0]], expected, rtol=1e-3)


@pytest.mark.parametrize("full", [False, True])
def test_noise_of_several_targets_is_the_unbiased_estimate(full):
    targets = np.column_stack([Y, Y + np.random.default_rng(1).normal(size=40)])
    prior = NetworkPrior(
        input_weights=np.inf, output_biases=np.inf, noise="1:1e-8", full_noise=full
    )
    fitted = NetworkRegressor(method="laplace", prior=prior, **OPTIONS).fit(X, targets)
    residuals = targets - DESIGN @ np.linalg.lstsq(DESIGN, targets)[0]
    expected = residuals.T @ residuals / 36 if full else np.diag((residuals**2).sum(axis=0) / 35)
    np.testing.assert_allclose(
        np.linalg.inv(fitted._fit.estimate.gaussian.noise), expected, rtol=1e-5
    )


def test_the_evidence_is_in_the_users_units():
    one, other = (
        NetworkRegressor(0, method="laplace").fit(X, k * Y).log_evidence_ for k in (1, 10)
    )
    assert one - other == pytest.approx(40 * np.log(10))


def test_class_probabilities_are_moderated():
    fitted = NetworkClassifier(method="laplace", **OPTIONS).fit(X, Y > 1)
    fit, row = fitted._fit.estimate.gaussian, 3 * DESIGN[0] - [0, 0, 0, 0, 2]
    log_odds = stats.norm(2 * row @ fit.mean, 2 * np.linalg.norm(fit.root @ row))
    expected = integrate.quad(lambda u: expit(log_odds.ppf(u)), 0, 1)[0]
    assert fitted.predict_proba(row[None, :4])[0, 1] == pytest.approx(expected, abs=1e-3)
    assert abs(expected - expit(log_odds.mean())) > 0.01


def test_neals_problem_gives_noise_coverage_and_size():
    X, y = make_neal_regression(4300, random_state=0)
    small, fitted = (
        NetworkRegressor(size, method="laplace", random_state=0).fit(X[:300], y[:300])
        for size in (1, 8)
    )
    lower, upper = fitted.predict_interval(X[300:])
    assert fitted.noise_sd_ == pytest.approx(0.1, rel=0.2)
    assert 0.84 < np.mean((lower < y[300:]) & (y[300:] < upper)) < 0.95
    assert fitted.log_evidence_ > small.log_evidence_ + 50


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2150, 5)), rng.normal(size=2150)
    fitted = NetworkRegressor(8, method="laplace", random_state=0).fit(X[:150], y[:150])
    assert fitted.score(X[150:], y[150:]) > -0.2


def test_only_distinct_mirror_modes_are_counted():
    model = NetworkRegressor(4)._read(X[:, :1], Y).model
    precisions, none = model.parameters.hyperprior.typical(), np.zeros(0)

    def count(slopes, outputs):
        weights = np.array([*slopes, 0, 0, 0, 0, *outputs, 0.0])
        fit = Gaussian(weights, None, precisions, none, np.eye(1) * 100, none, False)
        return np.exp(_log_mirror_modes(Trainer(model), fit))

    assert count([1, 2, 3, 4], [1, 2, 3, 4]) == pytest.approx(2**4 * 24)
    assert count([1, -1, 3, 0], [1, -1, 3, 0]) == pytest.approx(2**3 * 12)


def test_bands_widen_in_a_gap():
    X, y = make_neal_regression(200, random_state=0)
    kept = np.abs(X[:, 0]) > 0.7
    fitted = NetworkRegressor(8, method="laplace", random_state=0).fit(X[kept], y[kept])
    left, gap, right = np.sqrt(fitted.predict_variance([[-1.0], [0.0], [1.0]]).model)
    assert gap > 2 * max(left, right)


def test_it_stays_finite_where_the_exact_hessian_is_indefinite():
    model, weights, noise = hybrid_case()
    cost = NetworkCost(Trainer(model), np.full(len(weights), 0.01), noise)
    assert np.linalg.eigvalsh(differences(lambda w: cost.evaluate(w)[1], weights))[0] < -1
    gaussian = cost.gaussian(weights)
    assert np.isfinite(gaussian.root).all() and not gaussian.curvature.indefinite


def test_too_many_weights_are_refused():
    with pytest.raises(ValueError, match="at most 3,000 weights"):
        NetworkRegressor(600, method="laplace").fit(X, Y)
