"""Time limits, on a clock that only the sweeps move."""

import re
import threading
import time
import warnings
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from scipy.stats import spearmanr

from leapnet import MultitaskRegressor, NetworkRegressor, SurvivalNetwork, load
from leapnet._mcmc.sweep import Sweep
from leapnet._network.smc.moves import Mover
from leapnet._runs import driver
from leapnet._runs.run import Run
from leapnet.datasets import load_sleepstudy, make_proportional_hazards
from leapnet.exceptions import ConvergenceWarning
from leapnet.samplers import HMC, During, Gibbs
from tests.runs.fits import assert_same_draws, data, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
KIND = "network-hmc"
CLOCK_READERS = (
    *("_runs.budget", "_runs.driver", "_runs.workers", "_mcmc.sweep"),
    *("_estimator.sampling", "_network.smc.tempering"),
)


@pytest.fixture
def clock(monkeypatch):
    """Sweep number k of all the chains takes ``clock.cost(k)`` seconds."""
    clock = SimpleNamespace(now=time.monotonic(), cost=lambda k: 1.0, sweeps=[], times=[])
    clock.start, advance = clock.now, Sweep._advance

    def advance_and_tick(self, n_sweeps, *arguments):
        for k in range(self.iteration, self.iteration + n_sweeps):
            clock.now += clock.cost(k)
            clock.sweeps.append(k)
            clock.times.append(clock.now - clock.start)
        advance(self, n_sweeps, *arguments)

    fake = SimpleNamespace(monotonic=lambda: clock.now, perf_counter=time.perf_counter)
    for module in CLOCK_READERS:
        monkeypatch.setattr(f"leapnet.{module}.time", fake)
    monkeypatch.setattr(Sweep, "_advance", advance_and_tick)
    return clock


@pytest.mark.parametrize(
    "cost", [lambda k: 1.0, lambda k: 0.01 if k < 60 else 1.0, lambda k: 4.0 if k < 30 else 1.0]
)
def test_a_warm_up_that_would_not_fit_takes_half_and_keeps_its_shape(clock, cost):
    clock.cost = cost
    model = fit(KIND, n_chains=9, n_warmup="auto", n_draws=1000, max_time=200)
    sweeps, times = np.array(clock.sweeps), np.array(clock.times)
    assert times[sweeps == 299] == pytest.approx(100, abs=12)
    assert times[-1] == pytest.approx(200, abs=1)
    assert np.histogram(sweeps, np.arange(0, 301, 30))[0].min() >= 3
    assert model.posterior_.n_draws == (sweeps >= 300).sum() and not model.posterior_.provisional
    assert f"cut {300 - (sweeps < 300).sum()} sweeps" in " ".join(model.summary().notes)
    # One chain in fifty ends so short a warm-up badly tuned, so the middle one is judged.
    acceptance = model.posterior_.statistics["acceptance"].mean(axis=1)
    assert np.median(acceptance) == pytest.approx(0.8, abs=0.18)  # four sds over seeds


def test_shares_of_the_warm_up_are_compressed_with_it(clock):
    seen = []
    steps = [
        During([lambda chain: seen.append(chain.iteration)], start=0.5, stop=0.7),
        Gibbs(),
        HMC(5),
    ]
    fit("network", sampler=steps, n_chains=1, n_warmup="auto", n_draws=1000, max_time=200)
    assert 15 <= len(seen) <= 25 and min(seen) >= 150 and max(seen) < 210


@pytest.mark.parametrize("n_draws", [20, 400])
def test_a_run_that_only_just_fits_is_not_changed(clock, n_draws):
    options = {"n_warmup": "auto", "n_draws": n_draws}
    assert_same_draws(fit(KIND, max_time=301 + n_draws, **options), fit(KIND, **options))


def test_a_shortened_run_extends_without_more_warm_up(clock, tmp_path):
    model = fit(KIND, n_warmup="auto", n_draws=1000, max_time=100)
    before = model.posterior_.draws.values.copy()
    model.save(tmp_path / "model", data=True)
    clock.sweeps.clear()
    again = load(tmp_path / "model").set_params(max_time=None).extend(7)
    assert len(clock.sweeps) == 7
    np.testing.assert_array_equal(again.posterior_.draws.values[:, :-7], before)


def test_slices_in_a_checkpoint_predict_and_add_up_to_one_run(clock, tmp_path):
    options = {"n_warmup": "auto", "n_draws": 50}
    slices = [fit(KIND, checkpoint=tmp_path, max_time=125, **options) for _ in range(3)]
    assert [model.posterior_.provisional for model in slices] == [True, True, False]
    X, y = data(KIND)
    assert slices[1].score(X, y) > 0.5 and slices[1].convergence_.status == "unusable"
    assert_same_draws(slices[2], fit(KIND, **options))


def test_a_given_warm_up_is_never_shortened(clock):
    model = fit(KIND, max_time=100)
    assert clock.sweeps == list(range(100)) and model.posterior_.provisional
    assert "Allow about 150 s" in str(model.convergence_)


@pytest.mark.slow
def test_workers_shorten_a_warm_up_too(clock):

    with joblib.parallel_config(backend="threading"):
        model = fit(KIND, n_warmup="auto", n_draws=1000, max_time=400, n_jobs=2, n_threads=1)
    assert model.posterior_.n_draws > 40 and model._fit.run.n_skipped > 100
    assert not model.convergence_.stuck_chains


@pytest.mark.parametrize(("options", "total"), [({}, 450), ({"max_time": 200}, 200)])
def test_the_estimated_finish_is_honest(clock, monkeypatch, options, total):
    estimates = []
    monkeypatch.setattr("leapnet._mcmc.sweep.ROUND_SECONDS", 0)
    monkeypatch.setattr(
        driver.Progress,
        "update",
        lambda self, done, stage, left, hedge: estimates.append(
            (done, clock.times[-1] + left, hedge)
        ),
    )
    clock.cost = lambda k: 0.1 if k < 30 else 1.0
    fit(KIND, n_warmup="auto", n_draws=177, **options)
    assert clock.times[-1] == pytest.approx(total, abs=1)
    assert all(end == pytest.approx(total, rel=0.03) for done, end, _ in estimates if done > 70)
    assert all(hedge == "roughly" for _, end, hedge in estimates if end < 0.9 * total)


def test_an_open_end_is_shown_as_one(capsys):
    fit(KIND, n_draws="auto", n_warmup=20, progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert "at least" in lines[0] and re.search(r"\(100%\), took", lines[-1])


def test_a_sweep_that_outlasts_the_limit_is_abandoned(monkeypatch):
    monkeypatch.setattr("leapnet._runs.budget._GRACE_SECONDS", 0.05)
    monkeypatch.setattr(driver, "_LEAST_SETUP_SECONDS", 0)
    model = fit("network", sampler=HMC(10**12, step_size=1e-12), max_time=0.05)
    assert model.posterior_.provisional and np.isfinite(model.predict(data(KIND)[0])).all()


@pytest.fixture
def endless_setup(monkeypatch):
    def endless(*_):
        while True:
            time.sleep(0.01)

    monkeypatch.setattr(driver, "_LEAST_SETUP_SECONDS", 0)
    monkeypatch.setattr(driver, "_LEAST_PROVISIONAL_SECONDS", 600)
    return lambda: monkeypatch.setattr(Run, "planned", endless)


@pytest.mark.parametrize(
    ("options", "causes"),
    [({}, None), ({"n_hidden": 2}, None), ({"formula": "auto"}, None), ({}, [1, 2])],
)
def test_a_survival_set_up_that_is_cut_still_predicts(endless_setup, options, causes, tmp_path):
    X, y = make_proportional_hazards(150, random_state=0)
    event = y["event"] * (1 + np.arange(150) % 2 * bool(causes))
    given = {"time": y["time"], "event": event, "causes": causes}
    times = [np.median(y["time"])]
    right = SurvivalNetwork(method="laplace").fit(X, y).predict_survival(X, times)
    endless_setup()
    model = SurvivalNetwork(max_time=0.01, n_chains=2, n_threads=1, random_state=0, **options)
    with pytest.warns(ConvergenceWarning, match="set-up.*provisional"):
        model.fit(X, **given)
    model.save(tmp_path / "model", data=True)
    rough = load(tmp_path / "model").predict_survival(X, times)
    assert spearmanr(rough, right).statistic > 0.8 and abs(rough.mean() - right.mean()) < 0.05
    assert "provisional" in str(model.summary())


def test_a_set_up_that_is_cut_does_not_run_on():
    # It would keep a core busy, and the program from ending.
    release, threads = threading.Event(), []

    def endless():
        threads.append(threading.current_thread())
        while not release.is_set():
            time.sleep(0.001)

    assert driver.finished_by(time.monotonic() + 0.2, endless) is None
    threads[0].join(20)
    runs_on = threads[0].is_alive()
    release.set()
    assert not runs_on


def test_a_multitask_set_up_that_is_cut_still_predicts(endless_setup):
    sleep = load_sleepstudy()
    endless_setup()
    model = MultitaskRegressor(method="mcmc", max_time=0.01, n_threads=1, random_state=0)
    model.fit(sleep.data, sleep.target, task=sleep.task)
    # lme4 gives a slope of 10.47, with a standard error of 1.55.
    assert model.posterior_.provisional and model.coef_ == pytest.approx(10.47, abs=1.55)


def test_particles_that_would_not_finish_are_hurried_to_the_whole_likelihood(clock, monkeypatch):
    clock.cost, powers, move = lambda k: 0.0, [], Mover.move

    def slow_move(self, particles, model, size, deadline):
        moved = move(self, particles, model, size)
        clock.now += 1
        powers.append(model.weight[0])
        return moved

    monkeypatch.setattr(Mover, "move", slow_move)
    X = np.linspace(-1, 1, 100)[:, None]
    y = X[:, 0] + np.random.default_rng(0).normal(0, 0.05, 100)
    model = NetworkRegressor(0, method="smc", n_draws=50, n_chains=2, max_time=6, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.set_params(n_threads=1).fit(X, y)
    assert "hurried" in str(caught[0].message) and len(powers) == 6 and powers[-1] == 1
    assert model.score(X, y) > 0.95
