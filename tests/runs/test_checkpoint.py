import errno
import os
import resource
import shutil
import signal
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

from leapnet import load
from leapnet._mcmc import sweep
from leapnet._runs import tables
from leapnet.priors import SurvivalPrior
from leapnet.samplers import NUTS
from tests.runs import fits
from tests.runs.fits import KINDS, N_WARMUP, assert_same_draws, build, data, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


def position(folder):
    return load(folder)._fit.run.position


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def sweeps_run(monkeypatch):
    """The numbers of sweeps that checkpointed runs ask for, to tell a resume from a restart."""
    asked, rounds = [], sweep.Sweep._rounds

    def counting(self, n_sweeps, thin=1):
        asked.append(n_sweeps)
        return rounds(self, n_sweeps, thin)

    monkeypatch.setattr(sweep.Sweep, "_rounds", counting)
    return asked


@pytest.mark.slow
def test_twenty_kills_change_no_bit(tmp_path, sweeps_run):
    rng = np.random.default_rng(7)
    reached = []
    for kind in KINDS:
        resumed = []
        moments = [*rng.integers(1, N_WARMUP - 40, size=3), *rng.integers(N_WARMUP + 20, 400, 2)]
        for number, iteration in enumerate(moments):
            folder = tmp_path / f"{kind}-{number}"
            delay = rng.uniform(0, 0.003)
            child = fits.start_child(fits.fit_until_killed, kind, folder, iteration, delay)
            child.join(120)
            assert child.exitcode == -signal.SIGKILL
            left = position(folder)
            reached.append(left.iteration)
            sweeps_run.clear()
            n_draws = left.n_draws + 50
            resumed.append(fit(kind, checkpoint=folder, n_draws=n_draws, random_state=None))
            assert sweeps_run == [N_WARMUP + n_draws - left.iteration]
        whole = fit(kind, n_draws=max(model.n_draws for model in resumed)).posterior_.draws.values
        for model in resumed:
            np.testing.assert_array_equal(model.posterior_.draws.values, whole[:, : model.n_draws])
    assert len(reached) == 20
    assert any(0 < i < N_WARMUP for i in reached) and any(i > N_WARMUP for i in reached)


def test_resuming_with_other_controls_equals_one_run(tmp_path, sweeps_run):
    fit(checkpoint=tmp_path, n_draws=40, thin=3, n_threads=1)
    sweeps_run.clear()
    resumed = fit(checkpoint=tmp_path, thin=3, n_threads=2, max_time=600, progress=False)
    assert sweeps_run == [3 * 60]
    assert_same_draws(resumed, fit(thin=3))


def test_asking_for_fewer_draws_keeps_the_rest_for_later(tmp_path, sweeps_run):
    fit(checkpoint=tmp_path)
    sweeps_run.clear()
    short = fit(checkpoint=tmp_path, n_draws=30)
    assert not sweeps_run and load(tmp_path).posterior_.n_draws == 100
    assert_same_draws(short, fit(n_draws=30))
    assert_same_draws(short.extend(90), fit(n_draws=120))


def test_an_unseeded_run_keeps_its_seed(tmp_path):
    first = fit(checkpoint=tmp_path, random_state=None, n_draws=50)
    second = fit(checkpoint=tmp_path, random_state=None)
    assert_same_draws(first.set_params(checkpoint=None).extend(50), second)


def test_an_unseeded_run_stays_out_of_a_seeds_empty_folder(tmp_path):
    fit(checkpoint=tmp_path)
    for path in tmp_path.glob("*/*"):
        path.unlink()
    fit(checkpoint=tmp_path, random_state=None)
    assert_same_draws(fit(checkpoint=tmp_path), fit())


def test_other_runs_get_folders_of_their_own(tmp_path):
    fit(checkpoint=tmp_path)
    before = contents(tmp_path)
    X, y = data()
    nudged = X.copy()
    nudged[7, 0] += 1e-8
    others = [
        ({}, nudged),
        ({}, 2 * X),
        ({"random_state": 1}, X),
        ({"prior": SurvivalPrior(width=3.0)}, X),
        ({"n_chains": 3}, X),
        ({"n_warmup": 20}, X),
        ({"thin": 2}, X),
        ({"dtype": "float32"}, X),
    ]
    for options, inputs in others:
        model = build(checkpoint=tmp_path, **options).fit(inputs, y)
        assert_same_draws(model, build(**options).fit(inputs, y))
    assert len(list(tmp_path.iterdir())) == 1 + len(others)
    assert before.items() <= contents(tmp_path).items()
    with pytest.raises(ValueError, match="holds 9 runs"):
        load(tmp_path)


def test_inputs_that_round_differently_still_resume(tmp_path, sweeps_run):
    X, y = data()
    build(checkpoint=tmp_path, n_draws=60).fit(X, y)
    sweeps_run.clear()
    resumed = build(checkpoint=tmp_path).fit(np.nextafter(X, np.inf), y)
    assert sweeps_run == [40]
    assert_same_draws(resumed, fit())


def test_folds_do_not_collide(tmp_path):
    scores = cross_val_score(build(checkpoint=tmp_path), *data(), cv=3, error_score="raise")
    np.testing.assert_array_equal(scores, cross_val_score(build(), *data(), cv=3))
    assert len(list(tmp_path.iterdir())) == 3


def test_a_live_run_can_be_read_but_not_written(tmp_path):
    child = fits.start_child(fits.fit_slowly, tmp_path)
    try:
        n_draws = 0
        while not n_draws and child.is_alive():
            time.sleep(0.02)
            with suppress(ValueError):
                n_draws = load(tmp_path).posterior_.n_draws
        with pytest.raises(RuntimeError, match="Another fit is running"):
            fit(checkpoint=tmp_path, thin=20)
        so_far = load(tmp_path)
    finally:
        child.kill()
        child.join()
    assert so_far.posterior_.partial and "partial" in str(so_far.summary())
    assert np.isfinite(so_far.predict(data()[0])).all()
    # The dead writer's lock is gone.
    assert_same_draws(so_far.extend(5), fit(thin=20, n_draws=so_far.posterior_.n_draws))


def test_a_moved_folder_is_extended_where_it_is(tmp_path):
    fit(checkpoint=tmp_path / "old", n_draws=50)
    (tmp_path / "old").rename(tmp_path / "new")
    loaded = load(tmp_path / "new")
    assert not loaded.posterior_.partial
    loaded.extend(50)
    assert_same_draws(load(tmp_path / "new"), fit())
    assert not (tmp_path / "old").exists()


def test_a_run_in_memory_can_move_to_a_folder(tmp_path):
    fit(n_draws=50).set_params(checkpoint=tmp_path).extend(50)
    assert_same_draws(load(tmp_path), fit())


def test_extend_does_not_adopt_another_run(tmp_path):
    fit(checkpoint=tmp_path, random_state=None)
    with pytest.raises(ValueError, match="holds other draws"):
        fit(random_state=None).set_params(checkpoint=tmp_path).extend(10)


def test_mapped_draws_behave_like_any_others(tmp_path, monkeypatch):
    plain = fit(n_draws=150)
    monkeypatch.setattr(tables, "_COPIED_BYTES", 0)
    mapped = fit(checkpoint=tmp_path / "run").extend(50)
    assert not mapped.posterior_.draws.values.flags.writeable
    assert mapped.convergence_ == plain.convergence_
    np.testing.assert_allclose(mapped.predict(data()[0]), plain.predict(data()[0]), atol=1e-12)
    shutil.rmtree(tmp_path / "run")
    mapped.save(tmp_path / "model", data=True)
    assert_same_draws(load(tmp_path / "model"), plain)


@contextmanager
def files_limited_to(size):
    """Make the system refuse to grow a file past a size, in mid-write, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    model = fit(checkpoint=tmp_path)
    size = next(tmp_path.glob("*/draws.f64")).stat().st_size
    with pytest.raises(OSError, match="disk is full"), files_limited_to(size + 1001):
        model.extend(200)
    assert model.posterior_.n_draws == 100
    assert_same_draws(load(tmp_path), model)
    assert_same_draws(model.extend(200), fit(n_draws=300))


def test_no_state_is_written_after_draws_that_were_not(tmp_path, monkeypatch):
    model = fit(checkpoint=tmp_path)
    monkeypatch.setenv("LEAPNET_CHECKPOINT_SECONDS", "0")
    write = tables.FileTable.write

    def fail_once(self, first, values, before):
        monkeypatch.setattr(tables.FileTable, "write", write)
        write(self, first, 0 * values, before)
        time.sleep(0.05)  # Later rounds and their states queue up meanwhile.
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(tables.FileTable, "write", fail_once)
    with pytest.raises(OSError, match="Cannot write the checkpoint"):
        model.extend(200)
    assert_same_draws(load(tmp_path), model)


def test_draws_cut_short_during_a_run_are_not_padded(tmp_path, monkeypatch):
    model, write = fit(checkpoint=tmp_path), tables.FileTable.write

    def write_and_cut(self, first, values, before):
        monkeypatch.setattr(tables.FileTable, "write", write)
        checksum = write(self, first, values, before)
        path = next(tmp_path.glob("*/draws.f64"))
        os.truncate(path, path.stat().st_size - 8)
        return checksum

    monkeypatch.setattr(tables.FileTable, "write", write_and_cut)
    with pytest.raises(OSError, match="cut short during the run"):
        model.extend(200)
    assert_same_draws(load(tmp_path), model)


@pytest.mark.parametrize("n_allowed", [0, 1])
def test_a_disk_that_fills_during_a_checkpoint(tmp_path, monkeypatch, n_allowed):
    model = fit(checkpoint=tmp_path)
    calls = iter(range(100))

    def fsync(descriptor):
        if next(calls) >= n_allowed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="disk is full"):
        model.extend(10)
    assert_same_draws(load(tmp_path), model)
    assert not list(tmp_path.rglob("*.tmp"))


def test_python_updates_are_refused_before_sampling(tmp_path, sweeps_run):
    with pytest.raises(TypeError, match=r"sampler.*Python function"):
        fit(checkpoint=tmp_path, sampler=[NUTS(), lambda chain: None])
    assert not sweeps_run and not list(tmp_path.iterdir())


def test_bad_folders_and_settings_are_refused(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no checkpoint"):
        load(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="is a file"):
        fit(checkpoint=tmp_path / "file")
    monkeypatch.setenv("LEAPNET_CHECKPOINT_SECONDS", "often")
    with pytest.raises(ValueError, match="number of seconds"):
        fit(checkpoint=tmp_path)


@pytest.fixture(scope="module")
def two_states(tmp_path_factory):
    """A folder with states after 20 and 40 draws, and the run's first 60."""
    folder = tmp_path_factory.mktemp("whole")
    fit(checkpoint=folder, n_draws=20).extend(20)
    return folder, fit(n_draws=60)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    damages=st.lists(
        st.tuples(
            st.sampled_from(["setup.leapnet", "state-0.leapnet", "state-1.leapnet", "draws.f64"]),
            st.sampled_from(["truncate", "flip", "zero", "delete"]),
            st.floats(0, 1, exclude_max=True),
        ),
        min_size=1,
        max_size=2,
        unique_by=lambda damage: damage[0],
    )
)
def test_damage_gives_an_error_or_an_earlier_checkpoint(two_states, tmp_path_factory, damages):
    whole, reference = two_states
    folder = tmp_path_factory.getbasetemp() / "damaged-run"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(whole, folder)
    for name, how, share in damages:
        (path,) = folder.glob(f"*/{name}")
        content = bytearray(path.read_bytes())
        where = int(share * len(content))
        if how == "flip":
            content[where] ^= 1
        else:
            content[where:] = bytes(len(content) - where if how == "zero" else 0)
        path.unlink() if how == "delete" else path.write_bytes(content)
    before = contents(folder)
    try:
        resumed = fit(checkpoint=folder, n_draws=60)
    except ValueError as error:
        assert "delete it to start" in str(error) and contents(folder) == before
        assert len(damages) > 1 or not damages[0][0].startswith("state")
    else:
        assert_same_draws(resumed, reference)
        assert_same_draws(load(folder), reference)


@pytest.mark.parametrize("name", ["state-1.leapnet", "draws.f64"])
def test_a_damaged_last_checkpoint_falls_back_to_the_one_before(two_states, tmp_path, name):
    shutil.copytree(two_states[0], tmp_path / "copy")
    (path,) = tmp_path.glob(f"copy/*/{name}")
    path.write_bytes(path.read_bytes()[:-30])
    assert_same_draws(load(tmp_path / "copy"), fit(n_draws=20))


@pytest.mark.parametrize("n_draws", [3, 4])
def test_sweeps_past_the_last_thinned_draw_are_not_counted(tmp_path, n_draws):
    fit(checkpoint=tmp_path, thin=20, n_draws=4)
    fit(checkpoint=tmp_path, thin=20, n_draws=5, max_time=1e-9)
    assert 0 < position(tmp_path).iteration - (N_WARMUP + 4 * 20) < 20
    resumed = fit(checkpoint=tmp_path, thin=20, n_draws=n_draws)
    assert_same_draws(resumed, fit(thin=20, n_draws=n_draws))
