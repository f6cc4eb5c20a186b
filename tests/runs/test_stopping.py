"""n_draws="auto"."""

from types import SimpleNamespace

import numpy as np
import pytest

from leapnet import MultitaskRegressor, NetworkClassifier
from leapnet._results.monitoring import Monitored, Predictions
from leapnet._runs.stopping import _MOST_FOR_PREDICTIONS, draws_needed
from leapnet.datasets import load_sleepstudy
from leapnet.samplers import HMC
from tests.runs.fits import assert_same_draws, build, data, fit


def is_enough(means, sd, *, for_prediction=True, climb=0.0):
    n_draws = means.shape[1]
    noise = np.random.default_rng(1).normal(size=means.shape[:2])
    monitored = Monitored(
        {"log_likelihood": noise + np.linspace(0, climb, n_draws), "means": means},
        str,
        lambda: Predictions(means, np.full(means.shape[2], sd), str),
        "",
        for_prediction,
    )
    return draws_needed(monitored, n_draws, SimpleNamespace(target_ess=None)) == n_draws


def draws(n_draws, between=0.0, n_rows=200):
    rng = np.random.default_rng(0)
    return rng.normal(size=(4, n_draws, n_rows)) + between * rng.normal(size=(4, 1, n_rows))


@pytest.mark.parametrize("n_chains", [1, 4])
def test_the_error_is_that_of_a_mean(n_chains):
    error = Predictions(draws(100, n_rows=2000)[:n_chains], np.full(2000, 2.0), str).errors()[0]
    assert error == pytest.approx(1 / (2 * np.sqrt(100 * n_chains)), rel=0.03)


def test_the_error_of_unmixed_chains_is_their_spread():
    error = Predictions(draws(100, 3.0, 2000), np.ones(2000), str).errors()[0]
    assert error == pytest.approx(3 / np.sqrt(4), rel=0.03)


def test_predictions_stop_when_precise_or_stalled_but_not_while_the_fit_improves():
    assert is_enough(draws(400), sd=1.0)
    assert not is_enough(draws(400), sd=0.2)
    assert is_enough(draws(400, between=0.5), sd=1.0)
    assert is_enough(draws(250), sd=1.0)
    assert not is_enough(draws(250), sd=1.0, climb=10.0)
    assert is_enough(draws(400), sd=1.0, climb=10.0)  # an endless climb is cut off


def test_summaries_need_mixing_until_it_has_stalled():
    assert is_enough(draws(400, n_rows=5), 1.0, for_prediction=False)
    assert not is_enough(draws(400, 0.5, 5), 100.0, for_prediction=False)
    assert is_enough(draws(1000, 0.5, 5), 100.0, for_prediction=False)


def test_a_network_stops_early_and_quietly_with_the_draws_of_a_fixed_length(tmp_path):
    options = {"n_warmup": "auto", "n_draws": "auto", "n_chains": 4, "checkpoint": tmp_path}
    model = build("network-hmc", **options).fit(*data("network"))
    n_draws = model.posterior_.n_draws
    assert n_draws < _MOST_FOR_PREDICTIONS and not model.posterior_.partial
    # One run's length is a matter of chance, and differs between CPUs.
    unsaved = options | {"checkpoint": None}
    others = [fit("network-hmc", **unsaved, random_state=seed) for seed in range(1, 6)]
    assert np.median([other.posterior_.n_draws for other in others]) < 500
    assert_same_draws(model, fit("network-hmc", n_chains=4, n_warmup=100, n_draws=n_draws))
    assert_same_draws(model, fit("network-hmc", **options))
    longer = fit("network-hmc", n_chains=4, n_warmup=100, n_draws=n_draws + 5)
    assert_same_draws(fit("network-hmc", **options | {"n_draws": n_draws + 5}), longer)


def test_classes_are_judged_against_a_new_outcome():
    X = np.linspace(-1, 1, 30)[:, None]
    model = NetworkClassifier(2, sampler=HMC(10), n_draws="auto", random_state=0, n_threads=1)
    model.fit(X, np.arange(30) % 3 > X[:, 0] + 1)
    predictions = model._fit.problem.monitored(model.posterior_, 1).predictions()
    np.testing.assert_allclose(predictions.sd[:, 0] ** 2, model.predict_proba(X).prod(axis=1))


def test_survival_and_multitask_fits_converge():
    sleep = load_sleepstudy()
    tasks = MultitaskRegressor(method="mcmc", n_draws="auto", random_state=0, n_threads=1)
    for model in fit(n_draws="auto"), tasks.fit(sleep.data, sleep.target, task=sleep.task):
        verdict = model.convergence_
        assert verdict.converged and min(verdict.ess_bulk, verdict.ess_tail) >= 400
        assert model.posterior_.n_draws < 1000


@pytest.mark.parametrize(("kind", "method"), [("survival", "laplace"), ("network", "map")])
def test_other_methods_take_a_thousand(kind, method):
    model = fit(kind, method=method, n_draws="auto")
    shown = model.posterior_["coef"] if kind == "survival" else model.predict_draws(data(kind)[0])
    assert shown.shape[:2] == (2, 1000)
