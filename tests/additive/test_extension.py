"""A new term serves every outcome, and a new likelihood takes every term."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_t

from leapnet import SurvivalNetwork, load
from leapnet._additive.design import Design
from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import estimate_by_laplace
from leapnet._additive.fitting.variational import estimate_by_elbo
from leapnet._additive.priors import PriorOptions, TermPriors
from leapnet._additive.sampling.choosing import plan_sampling
from leapnet._additive.terms import TERMS
from leapnet._mcmc.sweep import Sweep
from leapnet._results.diagnostics import diagnose
from leapnet.priors import Gamma
from tests.additive.toy_likelihood import Logistic
from tests.additive.toy_term import Wave

del TERMS["wave"]  # Other tests must not meet it.
GAMMA = Gamma(2.0, 2.0)


@pytest.fixture(autouse=True)
def wave_is_known(monkeypatch):
    monkeypatch.setitem(TERMS, "wave", Wave)


def table(n=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(n), "a": rng.integers(4, size=n), "b": np.arange(n) % 5})
    effects = rng.normal(0, 0.6, 4)[data.a] + rng.normal(0, 0.6, 5)[data.b]
    predictor = 1.2 * np.sin(2 * np.pi * data.x) + effects
    time = rng.exponential(np.exp(-predictor))
    return data.assign(y=1.0 * (rng.random(n) < expit(predictor)), time=time, event=1)


def logistic(formula, data):
    design, rows = Design.fit(formula, data)
    named = {term.name: GAMMA for term in design.groups}
    terms = TermPriors.of(
        design, rows.inputs, np.ones(len(rows)), PriorOptions(GAMMA, False, named), None
    )
    shape = {"input_names": design.names, "time_basis": np.zeros((0, 1))}
    return Logistic(rows=rows, terms=terms, y=data.y.to_numpy(), **shape)


def by_importance_sampling(model, data, formula, gaussian):
    """Return the weights' posterior means and sds, with the precisions integrated out by hand."""
    x, angle = data.x.to_numpy(), 2 * np.pi * data.x.to_numpy()
    waves = np.column_stack([np.sin(angle), np.cos(angle)])
    blocks = [((x - x.mean()) / x.std())[:, None], waves - waves.mean(axis=0), np.ones((len(x), 1))]
    blocks += [np.eye(4)[data.a], np.eye(5)[data.b]]
    blocks = blocks if "wave" in formula else [blocks[0], blocks[2]]
    proposal = multivariate_t(gaussian.mean, 1.5 * gaussian.root.T @ gaussian.root, df=8, seed=0)
    weights = proposal.rvs(30_000)
    predictors = weights @ np.hstack(blocks).T
    logs = predictors @ model.y - np.logaddexp(0, predictors).sum(axis=1) - proposal.logpdf(weights)
    parts = np.split(weights, np.cumsum([block.shape[1] for block in blocks])[:-1], axis=1)
    for block, part in zip(blocks, parts, strict=True):
        squares = np.square(part).sum(axis=1)
        if (block == 1).all():
            logs -= squares / (2 * 3.0**2)
        else:
            logs -= (GAMMA.shape + part.shape[1] / 2) * np.log(GAMMA.rate + squares / 2)
    shares = softmax(logs)
    mean = shares @ weights
    return mean, np.sqrt(shares @ (weights - mean) ** 2), 1 / (shares @ shares)


@pytest.mark.parametrize("formula", ["wave(x) + (1 | a) + (1 | b)", "x"])
def test_a_new_term_and_a_new_likelihood_are_fitted_by_every_method(formula):
    data = table()
    model = logistic(formula, data)
    laplace = estimate_by_laplace(Cost(model)).gaussian
    mean, sd, n_effective = by_importance_sampling(model, data, formula, laplace)
    for gaussian in (laplace, estimate_by_elbo(Cost(model), "full").gaussian):
        assert np.abs((gaussian.mean - mean) / sd).max() < 0.25
        np.testing.assert_allclose(gaussian.sds(), sd, rtol=0.25)

    plan = plan_sampling(model, "auto", "float64", np.random.SeedSequence(0), 1)
    sweep = Sweep(plan.target(), plan.steps, n_chains=2, n_warmup=plan.n_warmup, random_state=0)
    weights = sweep.run(500).weights
    ess = diagnose(weights).ess_bulk
    assert ess.min() > 200 and n_effective > 1000
    error = np.sqrt(1 / ess + 1 / n_effective)
    assert np.abs((weights.mean(axis=(0, 1)) - mean) / sd / error).max() < 4
    np.testing.assert_allclose(weights.std(axis=(0, 1)), sd, rtol=0.2)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_the_new_term_serves_survival_too(method, tmp_path):
    data = table()
    model = SurvivalNetwork(formula="wave(x) + (1 | a) + (1 | b)", method=method, random_state=0)
    model.fit(data, time="time", event="event").save(tmp_path / "model")
    grid = pd.DataFrame({"x": [0.25, 0.75], "a": 0, "b": 0})
    risks = load(tmp_path / "model").predict(grid)
    assert risks[0] - risks[1] == pytest.approx(2.4, abs=0.45)  # three posterior sds
    assert "wave(x)" in str(model.summary())
