from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from leapnet._additive.fitting import variational
from leapnet._additive.fitting.laplace import LOOSE, estimate_by_laplace
from leapnet._survival.fitting.elimination import log_bayes_factors
from leapnet._survival.fitting.units_cost import cost_of
from leapnet.priors import Gamma, SurvivalPrior
from tests.survival.simulated import (
    central_differences,
    dense_log_likelihood,
    simulated_model,
    with_inputs,
)

KINDS = ["ridge", "covariance", "ard"]


def rng():
    return np.random.default_rng(0)


def flattened(estimate):
    figures = estimate.figures
    evidence = figures.get("elbo_", figures.get("log_evidence_"))
    return SimpleNamespace(
        **vars(estimate.gaussian),
        draws=estimate.gaussian.draws,
        require_root=estimate.gaussian.require_root,
        log_evidence=evidence,
        converged=figures["converged_"],
    )


def fit_variational(model, covariance="full"):
    return flattened(variational.estimate_by_elbo(cost_of(model), covariance))


def fit_survival_laplace(model):
    return flattened(estimate_by_laplace(cost_of(model)))


@pytest.fixture
def elbo_trace(monkeypatch):
    """The bound of the state that each iteration starts from."""
    trace, update = [], variational._Bound.mackay_update

    def recording(self, state, precisions):
        trace.append(state.elbo)
        return update(self, state, precisions)

    monkeypatch.setattr(variational._Bound, "mackay_update", recording)
    return trace


def log_prior(model, weights, precisions):
    """Return the normalised log prior density of (draws, weights), from the published formulas."""
    n, outcome = model.n_cells, model.outcome
    structure = (model.inputs.T * outcome.weight) @ model.inputs / outcome.weight.sum()
    if model.prior.coef != "covariance":
        structure = np.diag(structure.diagonal())
    ties = np.exp(-(np.subtract.outer(range(n), range(n)) ** 2) / model.prior.width)
    smooth = np.diag(ties.sum(axis=1)) - ties
    at_risk = outcome.exit - (0 if outcome.entry is None else outcome.entry)
    level = np.log(outcome.weight @ outcome.event / (model.n_hidden * outcome.weight @ at_risk))
    coef, log_hazard = model.split(weights)
    level_matrix = (n * model.prior.level_sd) ** -2.0
    total = 0.0
    for values, matrix in [
        (coef, precisions[:, :-1, None] * structure),
        (log_hazard - level, precisions[:, -1:, None] * smooth + level_matrix),
    ]:
        total += model.n_hidden * np.linalg.slogdet(matrix / (2 * np.pi))[1] / 2
        total -= np.einsum("djk,dkl,djl->d", values, matrix, values) / 2
    return total


def log_importance_weights(model, fit, n_draws):
    draws = fit.draws(0, 1, n_draws)
    weights, precisions = draws.weights[0], draws.precisions[0]
    priors = [model.prior.coef_precision] * (len(fit.precisions) - 1) + [model.prior.smoothness]
    gammas = stats.gamma.logpdf(
        precisions, [g.shape for g in priors], scale=[1 / g.rate for g in priors]
    )
    gammas -= stats.gamma.logpdf(
        precisions, fit.precision_shape, scale=fit.precisions / fit.precision_shape
    )
    joint = dense_log_likelihood(model, weights) + log_prior(model, weights, precisions)
    gaussian = stats.multivariate_normal(fit.mean, fit.root.T @ fit.root)
    return joint + gammas.sum(axis=1) - gaussian.logpdf(weights)


@pytest.mark.parametrize("covariance", ["full", "block"])
@pytest.mark.parametrize(
    ("n_hidden", "kind"), [(1, "ridge"), (1, "covariance"), (1, "ard"), (2, "ard"), (3, "ridge")]
)
def test_elbo_never_falls_and_matches_monte_carlo(n_hidden, kind, covariance, elbo_trace):
    model = simulated_model(n_hidden=n_hidden, late=True, prior=SurvivalPrior(kind))
    fit = fit_variational(model, covariance)
    assert fit.converged
    assert (np.diff(elbo_trace) >= 0).all()
    assert fit.log_evidence > elbo_trace[0]
    terms = log_importance_weights(model, fit, 4000)
    assert abs(fit.log_evidence - terms.mean()) < 4 * terms.std() / np.sqrt(len(terms))


def test_block_bound_is_below_the_full_one_and_that_below_the_evidence():
    model = simulated_model()
    block, full = (fit_variational(model, form) for form in ("block", "full"))
    evidence = logsumexp(log_importance_weights(model, full, 10_000)) - np.log(10_000)
    assert block.log_evidence < full.log_evidence < evidence
    assert not (block.root.T @ block.root)[: model.n_inputs, model.n_inputs :].any()


@pytest.mark.parametrize("n_hidden", [1, 2])
def test_variational_fit_is_a_maximum_of_the_bound(n_hidden):
    """At the optimum, the log joint's slope and curvature under the fit match the Gaussian's."""
    model = simulated_model(n_hidden=n_hidden)
    fit = fit_variational(model)
    noise = rng().standard_normal((20_000, model.parameters.n_weights))
    weights = fit.mean + noise @ fit.root
    precisions = np.tile(fit.precisions, (len(noise), 1))
    joint = dense_log_likelihood(model, weights) + log_prior(model, weights, precisions)
    residual = joint + (noise**2).sum(axis=1) / 2
    scores = (residual - residual.mean())[:, None] * np.hstack([noise, noise**2 - 1])
    assert (np.abs(scores.mean(axis=0)) < 4.5 * scores.std(axis=0) / np.sqrt(len(noise))).all()


def test_variational_fit_survives_weak_smoothing_of_empty_intervals(elbo_trace):
    prior = SurvivalPrior(smoothness=Gamma(1e4, 1e7))
    fit = fit_variational(simulated_model(20, n_intervals=25, prior=prior))
    assert fit.converged
    assert (np.diff(elbo_trace) >= 0).all()
    assert np.isfinite(fit.root).all()


@pytest.mark.parametrize("n_hidden", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_laplace_fit_is_the_expansion_at_the_mode_of_its_own_precisions(kind, n_hidden):
    model = simulated_model(200, n_hidden=n_hidden, late=True, prior=SurvivalPrior(kind))
    fit = fit_survival_laplace(model)
    precisions = fit.precisions[None]

    def log_joint(weights):
        weights = weights[None]
        return (dense_log_likelihood(model, weights) + log_prior(model, weights, precisions))[0]

    def slope(weights):
        return central_differences(log_joint, weights, 1e-3)

    assert fit.converged
    assert_allclose(fit.root @ slope(fit.mean), 0, atol=1e-3)
    hessian = central_differences(slope, fit.mean, 1e-3)
    assert_allclose(-fit.root @ hessian @ fit.root.T, np.eye(model.parameters.n_weights), atol=2e-3)
    volume = np.linalg.slogdet(-hessian / (2 * np.pi))[1] / 2
    assert fit.log_evidence == pytest.approx(log_joint(fit.mean) - volume, abs=2e-3)


def test_the_loose_mode_is_near_the_exact_one_and_takes_few_passes():
    model = simulated_model(300)
    cost, fit = cost_of(model), fit_survival_laplace(model)
    weights = model.coordinates.weights(cost.find_mode(LOOSE).mode.weights)
    assert np.abs(np.linalg.solve(fit.root.T, weights - fit.mean)).max() < 0.2
    assert cost.n_passes < 40


def log_evidence_by_quadrature(model, precision):
    """Integrate over the coefficients and the one log hazard of a model with one interval."""
    fit = fit_survival_laplace(model)
    axes = np.meshgrid(*[np.linspace(-6, 6, 17)] * model.parameters.n_weights)
    weights = fit.mean + np.reshape(axes, (model.parameters.n_weights, -1)).T @ fit.root
    precisions = np.full((len(weights), 2), precision)
    joint = dense_log_likelihood(model, weights) + log_prior(model, weights, precisions)
    return logsumexp(joint) + np.linalg.slogdet(0.75 * fit.root)[1]


@pytest.mark.parametrize("fit_model", [fit_survival_laplace, fit_variational])
@pytest.mark.parametrize("kind", KINDS)
def test_log_bayes_factors_match_quadrature(kind, fit_model):
    prior = SurvivalPrior(kind, coef_precision=Gamma(1e6, 1e6 / 4))
    model = simulated_model(400, (0.15, 0.0), n_intervals=1, prior=prior)
    found = log_bayes_factors(model, fit_model(model), [np.array([0]), np.array([1])])
    reduced = [with_inputs(model, [kept]) for kept in (1, 0)]
    exact = [log_evidence_by_quadrature(smaller, 4.0) for smaller in reduced]
    assert_allclose(found, np.array(exact) - log_evidence_by_quadrature(model, 4.0), atol=0.1)


def test_excluding_an_input_is_the_same_as_not_having_it():
    model = simulated_model(prior=SurvivalPrior("covariance"))
    excluded = fit_survival_laplace(replace(model, excluded=(1,)))
    absent = fit_survival_laplace(with_inputs(model, [0, 2]))
    assert_allclose(excluded.mean, np.insert(absent.mean, 1, 0.0))
    assert excluded.log_evidence == pytest.approx(absent.log_evidence)
