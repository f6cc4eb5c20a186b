import os
import pickle
import re
import signal
import threading
import warnings

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from leapnet import _memory, load
from leapnet._mcmc import sweep
from leapnet._runs import driver
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.tables import MemoryTable
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning
from leapnet.samplers import HMC, NUTS
from tests.runs.fits import KINDS, N_WARMUP, assert_same_draws, build, data, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("kind", KINDS)
def test_500_draws_extended_by_500_equal_1000(kind, tmp_path):
    whole, half = fit(kind, n_draws=1000), fit(kind, n_draws=500)
    half.save(tmp_path / "half", data=True)
    for model in (load(tmp_path / "half"), pickle.loads(pickle.dumps(half)), half):
        assert_same_draws(model.extend(500), whole)
        np.testing.assert_array_equal(model.predict(data(kind)[0]), whole.predict(data(kind)[0]))
        assert model.convergence_ == whole.convergence_


def test_independent_draws_extend_too():
    half = fit(method="laplace", n_draws=130)
    assert_same_draws(half.extend(170), fit(method="laplace", n_draws=300))
    assert len(np.unique(half.posterior_.draws.weights[..., 0])) == 2 * 300
    assert not hasattr(half, "convergence_") and not half.posterior_.statistics


def test_thinning_keeps_every_nth_draw():
    thinned, whole = fit(thin=4, n_draws=25).posterior_, fit().posterior_
    np.testing.assert_array_equal(thinned["coef"], whole["coef"][:, 3::4])
    assert thinned.n_gradients == whole.n_gradients


def test_the_posterior_is_a_read_only_mapping():
    posterior = fit().posterior_
    assert "coef" in posterior and "nothing" not in posterior
    assert all(values.shape[:2] == (2, 100) for values in posterior.values())
    assert tuple(map(len, posterior.dims("coef").values())) == posterior["coef"].shape[2:]
    with pytest.raises(KeyError, match="choose from"):
        posterior["nothing"]
    with pytest.raises(ValueError, match="read-only"):
        posterior["coef"][0] = 0


@pytest.mark.parametrize("make", [int, np.int64, np.random.default_rng, np.random.RandomState])
def test_every_kind_of_seed_repeats(make):
    first = fit(random_state=make(3))
    assert_same_draws(first, fit(random_state=make(3)))
    assert not np.array_equal(first.coef_, fit(random_state=make(4)).coef_)


def test_no_seed_differs_each_time():
    assert not np.array_equal(fit(random_state=None).coef_, fit(random_state=None).coef_)


def test_a_target_ess_stops_the_run():
    model = fit(target_ess=600, n_draws=10**9)
    assert min(model.convergence_.ess_bulk, model.convergence_.ess_tail) >= 600
    assert model.posterior_.n_draws < 3000 and not model.posterior_.partial
    assert_same_draws(model, fit(n_draws=model.posterior_.n_draws))


def test_progress_counts_towards_the_target_ess(capsys):
    fit(target_ess=600, n_draws=10**9, progress=True)
    assert int(re.findall(r"\((\d+)%\)", capsys.readouterr().err)[-1]) > 30


def test_a_target_ess_that_is_missed_is_reported():
    with pytest.warns(ConvergenceWarning, match="short of target_ess=50000. Raise n_draws"):
        assert build(target_ess=50_000).fit(*data()).posterior_.n_draws == 100


def test_a_time_limit_stops_the_run():
    model = fit(max_time=0.05, n_draws=10**9, n_warmup=0)
    assert model.posterior_.partial
    assert_same_draws(model, fit(n_draws=model.posterior_.n_draws, n_warmup=0))


def test_a_time_limit_in_warm_up_leaves_a_run_to_extend(monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.warns(ConvergenceWarning, match="during warm-up"):
        patch.setattr(sweep, "ROUND_SECONDS", 1e-6)
        model = build(max_time=1e-9, n_warmup=3000).fit(*data())
    assert model.posterior_.provisional and model.convergence_.status == "unusable"
    model.save(tmp_path / "model", data=True)
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict(data()[0]), model.predict(data()[0])
    )
    assert "provisional" in str(model.summary())
    finished = load(tmp_path / "model").set_params(max_time=None).extend(100)
    assert_same_draws(finished, fit(n_warmup=3000))


def interrupt_after(monkeypatch, n_draws, interrupt, table=MemoryTable):
    write = table.write

    def write_and_interrupt(self, first, values):
        write(self, first, values)
        if first >= n_draws:
            monkeypatch.setattr(table, "write", write)
            interrupt()

    monkeypatch.setattr(table, "write", write_and_interrupt)
    monkeypatch.setattr(sweep, "ROUND_SECONDS", 0.002)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("kind", ["survival", "network"])
@pytest.mark.parametrize("delay", [None, 0.003])
def test_ctrl_c_leaves_partial_draws_to_use_and_extend(kind, delay, monkeypatch):
    # At once, the signal falls between storing a round and counting it; later, inside a round.
    later = threading.Timer(delay or 0, os.kill, (os.getpid(), signal.SIGINT))
    interrupt_after(monkeypatch, 10, later.start if delay else ctrl_c)
    model = build(kind, n_draws=10**5)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data(kind))
    assert model.posterior_.partial and "partial" in str(model.summary())
    assert np.isfinite(model.predict(data(kind)[0])).all()
    assert not model.extend(20).posterior_.partial
    assert_same_draws(model, fit(kind, n_draws=model.posterior_.n_draws))


def test_ctrl_c_writes_a_last_checkpoint(monkeypatch, tmp_path):
    interrupt_after(monkeypatch, 10, ctrl_c, Checkpoint)
    model = build(n_draws=10**5, checkpoint=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data())
    assert_same_draws(load(tmp_path), model)
    assert load(tmp_path).posterior_.partial
    assert_same_draws(model.extend(20), fit(n_draws=model.posterior_.n_draws))


def test_ctrl_c_in_warm_up_keeps_an_earlier_fit(monkeypatch):
    model = fit()
    interrupt_after(monkeypatch, 0, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data(seed=1))
    assert_same_draws(model, fit())


def test_a_failed_fit_loses_nothing_and_a_new_one_keeps_nothing():
    model = fit()
    X, y = data()
    with pytest.raises(ValueError):
        model.fit(np.full_like(X, np.nan), y)
    assert_same_draws(model.extend(10), fit(n_draws=110))
    model.set_params(method="laplace").fit(X, y)
    assert not hasattr(model, "convergence_")


def test_warnings_point_at_the_caller_and_as_errors_spare_the_draws():
    model = build(n_draws=10)
    with pytest.warns(ConvergenceWarning, match="extend") as caught:
        model.fit(*data())
    assert caught[0].filename == __file__
    with warnings.catch_warnings(), pytest.raises(ConvergenceWarning):
        warnings.simplefilter("error")
        model.extend(10)
    assert model.posterior_.n_draws == 20


def test_a_sampler_that_cannot_move_is_reported():
    with pytest.warns(ConvergenceWarning) as caught:
        model = build(sampler=HMC(n_steps=5, step_size=50.0)).fit(*data())
    assert model.convergence_.stuck_chains == (0, 1)
    assert any("stuck" in str(warning.message) for warning in caught)


def test_long_chains_are_diagnosed_from_a_thinning(monkeypatch):
    monkeypatch.setattr(driver, "_DIAGNOSED_DRAWS", 100)
    assert "one draw in 5" in str(fit(n_draws=500).convergence_)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_draws_that_cannot_fit_are_refused(method):
    with pytest.raises(ValueError, match=r"need [\d,.]+ GB.*Lower n_draws"):
        fit(method=method, n_draws=10**12)


def test_an_open_ended_run_stops_before_memory_does(monkeypatch):
    monkeypatch.setattr(_memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(_memory, "memory_limit", lambda: 300_000)
    with pytest.warns(ConvergenceWarning, match="fit in memory"):
        model = build(max_time=600, n_draws=10**9).fit(*data())
    assert model.posterior_.partial and 0 < model.posterior_.draws.values.nbytes < 300_000


def test_options_that_a_method_ignores_are_named(tmp_path):
    with pytest.warns(IgnoredOptionWarning) as caught:
        build(method="laplace", sampler=NUTS(), checkpoint=tmp_path, thin=2).fit(*data())
    assert [str(warning.message).split()[-1] for warning in caught] == ["checkpoint.", "sampler."]
    assert caught[0].filename == __file__ and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_draws", 0), ("n_draws", 10.5), ("n_chains", True), ("thin", None)],
        *[("n_warmup", -1), ("n_warmup", "long"), ("max_time", 0), ("target_ess", np.nan)],
        *[("n_jobs", 0), ("n_threads", 0), ("n_threads", "2"), ("dtype", "float16")],
        *[("checkpoint", 5), ("random_state", -1), ("random_state", 0.5), ("progress", "yes")],
        ("method", "nuts"),
    ],
)
def test_bad_options_are_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        fit(**{name: value})


def test_there_is_nothing_to_extend_or_save_before_a_fit(tmp_path):
    with pytest.raises(NotFittedError):
        build().extend(10)
    with pytest.raises(NotFittedError):
        build().save(tmp_path / "model")
    with pytest.raises(OSError, match="Cannot save to"):
        fit().save(tmp_path / "no" / "model")


def test_progress_is_silent_in_a_short_run_unless_asked_for(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(progress=True)
    assert f"{N_WARMUP + 100} of {N_WARMUP + 100} sweeps" in capsys.readouterr().err
