"""method="smc" and partial_fit, as a user meets them."""

import _thread
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor, load
from leapnet._approx.particles import Particles
from leapnet._network.smc.tempering import degeneracy
from leapnet._results.draws import STATISTICS, Draws
from leapnet.exceptions import ConvergenceWarning, DataWarning, IgnoredOptionWarning
from leapnet.priors import NetworkPrior
from leapnet.samplers import HMC, Gibbs
from tests.network.linear import PRIOR, X, Y

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning"),
]

SMALL = {"method": "smc", "n_chains": 2, "n_draws": 60, "random_state": 0}
LABELS = np.array(["a", "b", "c"])[np.digitize(Y, [0.5, 1.5])]


def assert_same_fit(first, second):
    assert_array_equal(first.posterior_.draws.values, second.posterior_.draws.values)
    assert first.log_evidence_ == second.log_evidence_


@pytest.mark.parametrize("kind", [NetworkRegressor, NetworkClassifier, HybridNetwork])
def test_partial_fit_exists_only_with_smc(kind):
    assert not hasattr(kind(), "partial_fit")
    assert hasattr(kind(method="smc"), "partial_fit")


def test_fit_starts_afresh_and_partial_fit_carries_on_from_it():
    streamed = NetworkRegressor(2, **SMALL).partial_fit(X[:20], Y[:20]).partial_fit(X[20:], Y[20:])
    refitted = clone(streamed).fit(X, -Y).fit(X[:20], Y[:20])
    assert_same_fit(refitted.partial_fit(X[20:], Y[20:]), streamed)


def test_threads_change_nothing():
    assert_same_fit(*(NetworkRegressor(2, n_threads=n, **SMALL).fit(X, Y) for n in (1, 2)))


def test_a_stream_carries_on_after_saving_or_pickling(tmp_path):
    fit = NetworkRegressor(2, **SMALL | {"random_state": None}).fit(X[:20], Y[:20])
    fit.partial_fit(X[20:21], Y[20:21]).save(tmp_path / "model", data=True)
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))]
    fit.partial_fit(X[21:], Y[21:])
    for other in copies:
        assert_same_fit(other.partial_fit(X[21:], Y[21:]), fit)


def test_reports_predictions_and_extend():
    prior = NetworkPrior(full_noise=True)
    y = np.column_stack([Y, 100 * (Y + np.random.default_rng(1).normal(X[:, 3], 0.5))])
    fit = NetworkRegressor(3, prior=prior, **SMALL).fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    assert fit.posterior_["noise_covariance"].shape == (2, 60, 2, 2)
    lower, upper = fit.predict_interval(X)
    assert np.mean((lower < y) & (y < upper)) > 0.8
    assert fit.score(X, y) > 0.7
    for words in ("sequential Monte Carlo", "40 rows", "log_evidence_se_"):
        assert words in str(fit.summary())
    evidence = fit.log_evidence_
    assert fit.extend(15).predict_draws(X).shape == (2, 75, 40, 2)
    assert fit.log_evidence_ == pytest.approx(evidence)


def test_an_unsurprising_row_costs_no_gradient():
    fit = NetworkRegressor(0, prior=PRIOR, **SMALL).fit(X, Y).extend(1)
    n_gradients, evidence, row = fit.posterior_.n_gradients, fit.log_evidence_, X[:1] * 0
    y = fit.predict(row)
    expected = fit.log_predictive(row, y)[0]
    assert fit.partial_fit(row, y).posterior_.n_gradients == n_gradients
    assert fit.log_evidence_ - evidence == pytest.approx(expected, abs=0.02)


def test_classes_come_up_front():
    fit, first = NetworkClassifier(2, **SMALL), LABELS == "c"
    with pytest.raises(ValueError, match="classes must be passed"):
        fit.partial_fit(X, LABELS)
    with pytest.raises(ValueError, match="'b'"):
        fit.partial_fit(X, LABELS, classes=["a", "c"])
    fit.partial_fit(X[first], LABELS[first], classes=["c", "a", "b"])
    with pytest.raises(ValueError, match="not the same"):
        fit.partial_fit(X, LABELS, classes=["a", "b"])
    fit.partial_fit(X[~first], LABELS[~first])
    assert fit.classes_.tolist() == ["a", "b", "c"]
    assert fit.score(X, LABELS) > 0.6


def test_hybrid_targets_and_frames_whose_levels_arrive_late():
    site = pd.Categorical(["north"] * 20 + ["north", "south"] * 10)
    frame = pd.DataFrame({"x": X[:, 0], "site": site, "count": 2.0})
    y = pd.DataFrame({"size": X[:, 0] + 3 * (site == "south") + 0.1 * X[:, 1], "kind": LABELS})
    fit = HybridNetwork(0, **SMALL)
    with pytest.raises(ValueError, match="each of y's 1 class targets"):
        fit.partial_fit(frame, y, classes=["a", "b", "c"])
    fit.partial_fit(frame[:20], y[:20], classes=[["a", "b", "c"]], sample_weight="count")
    fit.partial_fit(frame[20:].iloc[:, ::-1], y[20:].iloc[:, ::-1], sample_weight="count")
    assert fit.input_names_.tolist() == ["x", "site=south"]
    assert fit.posterior_["input_weights"][..., 1, 0].mean() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(("n_first", "message"), [(1, "only 1 row"), (20, "do not vary.*x1")])
def test_an_input_that_is_constant_at_first_counts_later(n_first, message):
    inputs = np.column_stack([X[:, 0], np.where(np.arange(40) < 20, 0, X[:, 1])])
    y = inputs @ [1.0, 2.0] + 0.05 * X[:, 2]
    fit = NetworkRegressor(0, **SMALL)
    with pytest.warns(DataWarning, match=message):
        fit.partial_fit(inputs[:n_first], y[:n_first])
    fit.partial_fit(inputs[n_first:], y[n_first:])
    assert fit.posterior_["input_weights"][..., 1, 0].mean() == pytest.approx(2, abs=0.1)
    assert fit.relevance_[1] > 0


def test_rows_of_weight_zero_do_not_count():
    fit = NetworkRegressor(0, **SMALL).fit(X[:20], Y[:20])
    other = clone(fit).fit(X[:20], Y[:20]).partial_fit(X[20:30], Y[20:30])
    assert_same_fit(fit.partial_fit(X[20:], Y[20:], sample_weight=np.arange(20) < 10), other)


@pytest.mark.parametrize(
    ("inputs", "y", "message"),
    [
        (X[:, :2], Y, "2 features"),
        (X, Y * np.nan, "missing"),
        (X, Y * 1e200, "extreme values"),
        (X[:0], Y[:0], "no rows"),
    ],
    ids=["columns", "gaps", "overflow", "empty"],
)
def test_a_bad_batch_changes_nothing(inputs, y, message):
    fit, twin = (NetworkRegressor(0, **SMALL).fit(X[:20], Y[:20]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        fit.partial_fit(inputs, y)
    assert_same_fit(fit.partial_fit(X[20:], Y[20:]), twin.partial_fit(X[20:], Y[20:]))


def test_an_interrupt_loses_only_its_batch():
    fit, twin = (NetworkRegressor(2, **SMALL).fit(X[:20], Y[:20]) for _ in range(2))
    fit.set_params(thin=10**9)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        fit.partial_fit(X[20:], Y[20:])
    fit.set_params(thin=1)
    assert_same_fit(fit.partial_fit(X[20:], Y[20:]), twin.partial_fit(X[20:], Y[20:]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_draws": 5}, "too small"),
        ({"sampler": HMC(3, step_size=1e3)}, "differ from the one before"),
        ({"max_time": 1e-9}, "max_time"),
    ],
)
def test_degenerate_particles_give_a_warning(options, message):
    with pytest.warns(ConvergenceWarning, match=message):
        NetworkRegressor(0, prior=PRIOR, **SMALL | options).fit(X, Y)


def test_populations_that_disagree_are_reported():
    values = np.random.default_rng(0).random((2, 200, len(STATISTICS)))
    chains = Draws(values, 0, 0)
    particles = Particles(chains, np.zeros((2, 200)), entropy=0, step_size=1.0)
    assert not degeneracy(particles, chains)
    assert "log evidence" in degeneracy(particles.reweighted(np.array([[0], [9]])), chains)[0]
    values[0, :, STATISTICS.index("log_likelihood")] += 1
    assert "log-likelihood" in degeneracy(particles, chains)[0]


def test_hyperpriors_whose_draws_overflow_do_no_harm():
    vague = "1:0.002"
    prior = NetworkPrior(vague, vague, output_weights=vague, noise=vague)
    fit = NetworkRegressor(2, prior=prior, **SMALL).fit(X, Y)
    assert np.isfinite(fit.log_predictive(X, Y)).all() and np.isfinite(fit.log_evidence_)


def test_what_smc_cannot_do_is_said(tmp_path):
    with pytest.raises(ValueError, match="flat"):
        NetworkRegressor(0, prior=NetworkPrior(output_biases=np.inf), **SMALL).fit(X, Y)
    with pytest.raises(TypeError, match="sampler must be"):
        NetworkRegressor(0, sampler=[Gibbs()], **SMALL).fit(X, Y)
    with pytest.warns(IgnoredOptionWarning, match="checkpoint"):
        NetworkRegressor(0, checkpoint=tmp_path, **SMALL).fit(X, Y)
    by_map = NetworkRegressor(0, method="map").fit(X, Y)
    with pytest.raises(ValueError, match="another method"):
        by_map.set_params(method="smc").partial_fit(X, Y)
