"""Sequential Monte Carlo against posteriors and evidences that are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, logsumexp, softmax

from leapnet import NetworkClassifier, NetworkRegressor
from leapnet._approx.particles import Particles, draw_from_prior
from leapnet._model.noise import NoisePrior
from leapnet._network.layers import Layout
from leapnet._network.prior.hierarchy import network_parameters
from leapnet._results.draws import Draws
from leapnet.datasets import make_neal_regression
from leapnet.priors import NetworkPrior
from leapnet.samplers import NUTS
from tests.network.linear import COVARIANCE, LOG_EVIDENCE, MEAN, OPTIONS, PRIOR, X, Y

# From seed to seed the log evidence has a standard deviation of 0.05, and more in batches.
EVIDENCE_TOLERANCE = 0.4


def in_batches(estimator, X, y, size, **arguments):
    for first in range(0, len(X), size):
        estimator.partial_fit(X[first : first + size], y[first : first + size], **arguments)
    return estimator


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("batch", "options"),
    [(40, {}), (15, {"dtype": "float32"}), (1, {}), (40, {"sampler": NUTS()})],
    ids=["at once", "batches", "row by row", "nuts"],
)
def test_linear_model_has_the_exact_mean_covariance_and_evidence(batch, options):
    fit = in_batches(NetworkRegressor(prior=PRIOR, method="smc", **OPTIONS, **options), X, Y, batch)
    draws, sd = fit.posterior_.draws.weights.reshape(-1, 5), np.sqrt(COVARIANCE.diagonal())
    assert np.abs((draws.mean(axis=0) - MEAN) / sd).max() < 0.15
    assert np.abs((np.cov(draws.T) - COVARIANCE) / np.outer(sd, sd)).max() < 0.2
    assert fit.log_evidence_ == pytest.approx(LOG_EVIDENCE, abs=EVIDENCE_TOLERANCE)
    assert 0 < fit.log_evidence_se_ < EVIDENCE_TOLERANCE


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [40, 7])
def test_heavy_tailed_precisions_and_weighted_rows_match_quadrature(batch):
    """Given both precisions the evidence is Gaussian, which leaves a double integral."""
    weight = 1 + np.arange(40) % 2
    inputs, y = np.repeat(X, weight, axis=0), np.repeat(Y, weight)
    coef, noise = np.meshgrid(*[np.exp(np.linspace(-8, 8, 300))] * 2, indexing="ij")
    design = np.column_stack([inputs, np.ones(len(y))])
    prior_precision = np.stack([coef] * 4 + [np.full_like(coef, 1e-4)], axis=-1)
    precision = noise[..., None, None] * (design.T @ design) + prior_precision[..., None] * np.eye(
        5
    )
    pull = noise[..., None] * (y @ design)
    explained = np.sum(pull * np.linalg.solve(precision, pull[..., None])[..., 0], axis=-1)
    log_joint = len(y) * np.log(noise / (2 * np.pi)) - noise * (y @ y) + explained
    log_joint = (log_joint + np.log(prior_precision).sum(-1) - np.linalg.slogdet(precision)[1]) / 2
    for value in (coef, noise):
        log_joint += stats.gamma.logpdf(value, 0.25, scale=1600) + np.log(value * 16 / 299)

    fit = NetworkRegressor(prior="neal", method="smc", **OPTIONS)
    for rows in np.array_split(np.arange(40), range(batch, 40, batch)):
        fit.partial_fit(X[rows], Y[rows], sample_weight=weight[rows])
    assert fit.log_evidence_ == pytest.approx(logsumexp(log_joint), abs=2 * EVIDENCE_TOLERANCE)
    assert fit.noise_sd_ == pytest.approx(np.sum(softmax(log_joint) * noise**-0.5), rel=0.015)


@pytest.mark.filterwarnings("error")
def test_logistic_regression_matches_quadrature():
    x, labels = X[:, :1], np.where(Y > 1, "high", "low")
    slope, bias = np.meshgrid(*[np.linspace(-6, 6, 401)] * 2)
    sign = np.where(labels == "low", 2, -2)
    log_joint = log_expit(sign * (slope[..., None] * x[:, 0] + bias[..., None])).sum(axis=-1)
    log_joint += stats.norm.logpdf(slope, 0, 0.7) + stats.norm.logpdf(bias, 0, 2) + np.log(0.03**2)

    fit = NetworkClassifier(prior=PRIOR, method="smc", **OPTIONS)
    in_batches(fit, x, labels, 1, classes=["low", "high"])
    assert fit.log_evidence_ == pytest.approx(logsumexp(log_joint), abs=EVIDENCE_TOLERANCE)
    expected = np.sum(softmax(log_joint) * np.exp(log_expit(2 * (slope + bias))))
    assert fit.predict_proba([[1.0]])[0, 1] == pytest.approx(expected, abs=0.015)


def test_the_evidence_is_in_the_units_of_y():
    fits = [
        NetworkRegressor(0, prior=PRIOR, method="smc", n_draws=200, random_state=0).fit(X, Y * unit)
        for unit in (1, 1024)
    ]
    assert fits[0].log_evidence_ - fits[1].log_evidence_ == pytest.approx(40 * np.log(1024))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("batch", [100, 10])
def test_a_network_predicts_as_well_as_by_mcmc(batch):
    inputs, y = make_neal_regression(1100, random_state=0)
    options = {"n_hidden": 8, "prior": "neal", "standardize": False, "random_state": 0}
    fits = [
        NetworkRegressor(n_draws=300, **options).fit(inputs[:100], y[:100]),
        in_batches(NetworkRegressor(method="smc", **options), inputs[:100], y[:100], batch),
    ]
    # Beyond the training inputs the score hangs on a rare mode, which a short run may never visit.
    inside = 100 + np.flatnonzero(np.abs(inputs[100:, 0]) < 2)
    by_mcmc, by_smc = (fit.log_predictive(inputs[inside], y[inside]).mean() for fit in fits)
    assert by_smc == pytest.approx(by_mcmc, abs=0.03)


def test_first_particles_follow_the_prior():
    prior = network_parameters(NetworkPrior(input_weights="0.5:1:3"), Layout((2, 1)), 1)
    names = {named.name: named.index for named in prior.precisions}
    noise = NoisePrior(np.full(3, 1.5), np.array([1.0, 4.0, 9.0]), full=True)
    draws = draw_from_prior(replace(prior, noise=noise), (1, 20_000), entropy=0).draws
    top = draws.precisions[0, :, names["input_weights_precision"]]
    unit = draws.precisions[0, :, names["input_weights_unit_precision"][1]]
    wishart = stats.wishart(5, np.diag(noise.mean / 3)).rvs(20_000, random_state=1)
    direction = np.array([1.0, -0.5, 0.4])
    for sample, reference in [
        (top, stats.gamma(0.5, scale=8).cdf),
        (unit / top, stats.gamma(1.5, scale=1 / 1.5).cdf),
        (draws.weights[0, :, 1] * np.sqrt(unit), stats.norm.cdf),
        (draws.noise[0] @ direction @ direction, wishart @ direction @ direction),
        (np.linalg.det(draws.noise[0]), np.linalg.det(wishart)),
    ]:
        assert stats.kstest(sample, reference).pvalue > 1e-4


@pytest.mark.parametrize("offset", [0.0, 0.5, 1 - 1e-9])
def test_resampling_follows_the_weights_within_each_population(offset):
    values = np.arange(8.0).reshape(2, 4, 1)
    log_weights = np.array([[-np.inf, 0, 0, -np.inf], 500 + np.log([1, 1, 2, 4])])
    picked = Particles(Draws(values, 1, 0), log_weights, 0, 1.0).resample(800, offset).values
    counts = np.bincount(picked.astype(int).ravel(), minlength=8)
    assert counts[0] == counts[3] == 0
    assert np.abs(counts - [0, 400, 400, 0, 100, 100, 200, 400]).max() <= 1
