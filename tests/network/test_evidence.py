import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from leapnet import NetworkClassifier, NetworkRegressor, load
from leapnet._approx.gaussian import Gaussian
from leapnet._network.optimising.evidence import _log_mirror_modes
from leapnet._network.optimising.training import NetworkCost, Trainer
from leapnet.datasets import make_neal_regression
from leapnet.exceptions import ConvergenceWarning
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


def simulated(truth, n_rows, n_inputs, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(n_rows + 3000, n_inputs))
    targets = truth(inputs.T) + rng.normal(size=len(inputs))
    return inputs[:n_rows], targets[:n_rows], inputs[n_rows:], targets[n_rows:]


def error_and_coverage(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)), np.mean((lower < y) & (y < upper))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("method", "n_rows", "n_inputs", "n_hidden"),
    [
        ("laplace", 300, 20, 16),
        ("laplace", 80, 6, 8),
        slow("laplace", 150, 10, (8, 8)),
        slow("variational", 120, 10, 8),
    ],
)
def test_a_linear_truth_is_fitted_as_well_as_by_a_line(method, n_rows, n_inputs, n_hidden):
    X, y, *test = simulated(lambda x: 2 * x[0] - 1.5 * x[1] + x[2], n_rows, n_inputs, seed=0)
    line = NetworkRegressor(0, method="ml").fit(X, y)
    network = NetworkRegressor(n_hidden, method=method, n_draws=100, random_state=0).fit(X, y)
    error, coverage = error_and_coverage(network, *test)
    assert error < 1.1 * error_and_coverage(line, *test)[0]
    assert coverage > 0.85


@pytest.mark.filterwarnings("error")
def test_an_interaction_that_no_line_sees_is_found_among_nulls():
    X, y, *test = simulated(lambda x: 2 * x[0] * x[1], 300, 10, seed=0)
    network = NetworkRegressor(method="laplace", n_draws=10, random_state=0).fit(X, y)
    assert error_and_coverage(network, *test)[0] < 1.25  # the noise gives 1, and a line 2.2


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_nearly_exact_line_is_not_bent(n_targets):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2120, 6))
    y = X @ rng.normal(size=(6, n_targets)) + 0.03 * rng.normal(size=(2120, n_targets))
    line, network = (
        error_and_coverage(model.fit(X[:120], y[:120]), X[120:], y[120:])[0]
        for model in (
            NetworkRegressor(0, method="ml"),
            NetworkRegressor(8, method="laplace", n_draws=10, random_state=0),
        )
    )
    assert network < 1.1 * line


def test_interpolation_is_reported():
    X, y, *_ = simulated(lambda x: 5 * x.sum(axis=0), 20, 40, seed=0)
    with pytest.warns(ConvergenceWarning, match="interpolates.* on 20 rows.*method='mcmc'"):
        NetworkRegressor(0, method="laplace", n_draws=10).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_confident_classes_are_not_blurred(tmp_path):
    X, test, y, labels = train_test_split(*load_wine(return_X_y=True), random_state=0)
    NetworkClassifier(method="laplace", random_state=0).fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert -model.log_predictive(test, labels).mean() < 0.1
    # Four thousand draws leave a standard error under 0.008.
    by_draws = model.predict_draws(test).mean(axis=(0, 1))
    np.testing.assert_allclose(by_draws, model.predict_proba(test), atol=0.03)
    assert "of the Gaussian's width" in str(model.summary())


def test_a_gaussian_far_too_wide_for_the_classes_is_reported():
    prior = NetworkPrior(input_weights=1e5)
    with pytest.warns(ConvergenceWarning, match="times as wide.*method='mcmc'"):
        NetworkClassifier(0, method="laplace", prior=prior, n_draws=10).fit(X, X[:, 0] > 0)
