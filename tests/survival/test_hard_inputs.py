"""Inputs on which the optimiser or the sampler's set-up could go wrong with no sign."""

import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leapnet import SurvivalNetwork
from leapnet._approx.curvature import Curvature
from leapnet._runs import driver
from leapnet._runs.run import Run
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import Gamma, SurvivalPrior


def outcome(log_risk, rng):
    death = rng.exponential(size=len(log_risk)) * np.exp(-np.maximum(log_risk, -500))
    censoring = rng.uniform(0, 3, len(death))
    return {"time": np.minimum(death, censoring), "event": death < censoring}


@pytest.mark.filterwarnings("error::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("spread", [3, 4, 5, 6])
@pytest.mark.parametrize("intervals", ["auto", "observed"])
def test_cox_finds_the_effect_of_a_very_skewed_input(seed, spread, intervals):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.lognormal(0, spread, 2000), rng.standard_normal(2000)])
    model = SurvivalNetwork(method="ml", intervals=intervals)
    model.fit(X, **outcome(X @ [-0.5, 0.3], rng))
    assert (np.abs(model.coef_ - [-0.5, 0.3]) < 4 * model.coef_se_).all()
    assert model.coef_se_.max() < 0.1
    assert_allclose(model.predict_survival([[0.0, 0.0]], 1.0), np.exp(-1), atol=0.07)


@pytest.mark.filterwarnings("error::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rate", [1.5, 0.01])
@pytest.mark.parametrize("n_carriers", [1, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_input_without_events_is_sampled(seed, n_carriers, rate):
    X, y = rare_input(seed, n_carriers)
    prior = SurvivalPrior(coef_precision=Gamma(1, rate))
    model = SurvivalNetwork(prior=prior, random_state=seed).fit(X, **y)
    assert model.convergence_.ess_tail > 400 and model.coef_[-1] < 0


def rare_input(seed, n_carriers):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.standard_normal((300, 3)), np.zeros(300)])
    y = outcome(X @ [0.7, -0.5, 0, 0], rng)
    X[rng.choice(np.flatnonzero(~y["event"]), n_carriers, replace=False), -1] = 1
    return X, y


def test_a_long_set_up_keeps_the_deadline_and_can_start_again(monkeypatch):
    X, y = rare_input(0, 5)
    ended, planned = threading.Event(), Run.planned

    def endless(*_):
        try:
            while True:
                time.sleep(0.01)
        finally:
            ended.set()

    monkeypatch.setattr(driver, "_LEAST_SETUP_SECONDS", 0)
    monkeypatch.setattr(Run, "planned", endless)
    with pytest.warns(ConvergenceWarning, match="set-up"):
        model = SurvivalNetwork(max_time=0.05, random_state=0).fit(X, **y)
    assert ended.wait(60) and model.posterior_.provisional
    monkeypatch.setattr(Run, "planned", planned)
    model.set_params(max_time=None).extend(1000)
    assert_allclose(model.coef_, SurvivalNetwork(random_state=0).fit(X, **y).coef_)


def test_large_curvatures_are_factorised_like_small_ones(monkeypatch):
    root = np.random.default_rng(0).standard_normal((23, 23))
    matrices = root @ root.T, root + root.T
    expected = [Curvature(matrix).inverse for matrix in matrices]
    monkeypatch.setattr("leapnet._approx.curvature._SMALL", 4)
    for matrix, inverse in zip(matrices, expected, strict=True):
        assert_allclose(Curvature(matrix).inverse, inverse, atol=1e-8 * np.abs(inverse).max())


def test_many_strata_beside_many_groups_are_refused():
    rng, rows = np.random.default_rng(0), np.arange(20_000)
    table = {"x": rng.normal(size=len(rows)), "g": rows // 2, "s": rows % 100}
    network = SurvivalNetwork(formula="x + strata(s) + (1 | g)", baseline="smooth", intervals=20)
    with pytest.raises(ValueError, match="10,000 weights of groups or strata beside 2,001 others"):
        network.fit(table, time=rng.exponential(size=len(rows)), event=rows % 3 > 0)
