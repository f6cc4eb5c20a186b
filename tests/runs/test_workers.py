import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

from leapnet import load
from leapnet._runs import workers
from tests.runs.fits import assert_same_draws, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


@pytest.fixture
def batches(monkeypatch):
    """The iterations that batches of remote tasks were sent for."""
    sent, submit = [], workers.RemoteChains._submit

    def recording(self, iteration, *arguments):
        sent.append(iteration)
        return submit(self, iteration, *arguments)

    monkeypatch.setattr(workers.RemoteChains, "_submit", recording)
    return sent


@pytest.mark.parametrize("kind", ["survival", "network"])
def test_workers_give_the_local_draws(kind, batches):
    local = fit(kind, n_chains=3, thin=3)
    assert not batches
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert_same_draws(fit(kind, n_chains=3, thin=3), local)
    assert len(batches) > 1


def test_a_run_moves_between_workers_and_this_process(tmp_path):
    fit(checkpoint=tmp_path, n_draws=30)
    with joblib.parallel_config(backend="threading"):
        fit(checkpoint=tmp_path, n_draws=60, n_jobs=2)
    assert_same_draws(fit(checkpoint=tmp_path), fit())


def test_the_target_ess_stops_at_the_same_draw_on_workers():
    options = {"target_ess": 500, "n_draws": 10_000}
    with joblib.parallel_config(backend="threading"):
        assert_same_draws(fit(n_jobs=2, **options), fit(**options))


def kill_during_third_batch(monkeypatch, pick_process):
    """Kill a worker while it has a task, and return the list that will hold its id."""
    killed, calls, submit = [], iter(range(10**6)), workers.RemoteChains._submit

    def submit_and_kill(self, *arguments):
        if next(calls) != 2:
            return submit(self, *arguments)
        # A stopped process cannot finish the task that it is handed.
        victim = pick_process()
        os.kill(victim, signal.SIGSTOP)

        def kill():
            time.sleep(0.5)
            os.kill(victim, signal.SIGKILL)
            killed.append(victim)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(kill)
            return submit(self, *arguments)

    monkeypatch.setattr(workers.RemoteChains, "_submit", submit_and_kill)
    return killed


@pytest.mark.slow
def test_a_local_worker_process_may_die(monkeypatch):
    local = fit(n_chains=4, n_draws=2000)
    # With other options than the fit's, joblib would replace its pool, and a kill during that
    # shutdown can leave the surviving worker waiting for ever.
    pool = joblib.Parallel(n_jobs=2, mmap_mode="c")
    killed = kill_during_third_batch(monkeypatch, lambda: pool([joblib.delayed(os.getpid)()])[0])
    assert_same_draws(fit(n_chains=4, n_draws=2000, n_jobs=2), local)
    assert killed


@pytest.mark.slow
def test_a_dask_worker_may_die(monkeypatch, tmp_path):
    from distributed import Client, LocalCluster

    local = fit(n_chains=4, n_draws=2000)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        killed = kill_during_third_batch(monkeypatch, lambda: min(client.run(os.getpid).values()))
        remote = fit(n_chains=4, n_draws=2000, n_jobs=-1, checkpoint=tmp_path / "run")
    assert killed
    assert_same_draws(remote, local)
    assert_same_draws(load(tmp_path / "run"), local)
