import _thread
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from leapnet import NetworkRegressor, _threads, build_info
from leapnet._core import openmp
from leapnet._data import features
from leapnet._mcmc import sweep
from leapnet._runs.workers import uses_workers
from leapnet._threads import map_on_threads, one_blas_thread, resolve_threads, threads_for_rows
from leapnet.samplers import HMC
from leapnet.sweep import Sweep, model_target
from tests.runs.fits import assert_same_draws, build, data, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8, user_api="openmp"):
        yield


def test_threadpoolctl_caps_the_default(eight_cores):
    with threadpool_limits(3, user_api="openmp"):
        assert resolve_threads(None) == 3


@pytest.mark.parametrize(
    ("setting", "expected"), [("3", 3), ("2,1", 2), ("64", 8), ("", 8), ("0", 8)]
)
def test_omp_num_threads_caps_the_default(eight_cores, monkeypatch, setting, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert resolve_threads(None) == resolve_threads(-1) == expected
    assert resolve_threads(5) == 5


def test_the_default_is_within_the_affinity():
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("This system has no CPU affinity.")
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert resolve_threads(None) == 1
    finally:
        os.sched_setaffinity(0, before)


def test_an_absurd_request_is_trimmed():
    assert resolve_threads(10**9) <= max(os.cpu_count(), 16)


def test_joblib_threads_do_not_multiply(eight_cores):
    tasks = [joblib.delayed(resolve_threads)(None)] * 2
    assert joblib.Parallel(n_jobs=2, backend="threading")(tasks) == [1, 1]
    assert joblib.Parallel(n_jobs=1)(tasks) == [8, 8]


@pytest.mark.slow
def test_joblib_processes_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shares = joblib.Parallel(n_jobs=2)([joblib.delayed(resolve_threads)(None)] * 2)
    assert shares == [max(joblib.cpu_count() // 2, 1)] * 2


@pytest.mark.slow
def test_dask_tasks_do_not_multiply_threads_or_send_their_chains_on(eight_cores, tmp_path):
    from distributed import Client

    def choices():
        return resolve_threads(None), uses_workers(None)

    client = Client(
        processes=False,
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with client, joblib.parallel_config(backend="dask"):
        assert joblib.Parallel(n_jobs=2)([joblib.delayed(choices)()] * 2) == [(1, False)] * 2


def blas_limits():
    libraries = ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries}


@pytest.fixture
def other_thread():
    """Call functions on one thread that lives through the test."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_blas_is_limited_until_its_last_user_leaves(other_thread):
    with threadpool_limits(2, user_api="blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        other_thread(second.__enter__)
        first.__exit__(None, None, None)
        assert other_thread(blas_limits) == {1}
        other_thread(second.__exit__, None, None, None)
        assert blas_limits() == {2}


def test_a_fit_leaves_blas_to_the_limits_of_other_threads(other_thread):
    def limited():
        with threadpool_limits(3, user_api="blas"):
            return blas_limits()

    with one_blas_thread():
        pass
    assert other_thread(limited) == {3}


def test_blas_is_limited_while_another_thread_holds_it(other_thread):
    with threadpool_limits(2, user_api="blas"):
        assert other_thread(one_blas_thread()(blas_limits)) == {1}
        assert blas_limits() == {2}


def test_a_limit_that_belongs_to_a_thread_is_lifted_when_that_thread_leaves(
    other_thread, monkeypatch
):
    class LikeMKL(threading.local):
        user_api, internal_api, num_threads = "blas", "mkl", 4
        check_symbols = ("MKL_Set_Num_Threads_Local",)

        def set_num_threads(self, n_threads):
            self.num_threads = n_threads

    library = LikeMKL()
    monkeypatch.setattr(_threads, "_libraries", lambda: SimpleNamespace(lib_controllers=[library]))
    theirs = one_blas_thread()
    with one_blas_thread():
        other_thread(theirs.__enter__)
        assert library.num_threads == 1
    other_thread(theirs.__exit__, None, None, None)
    assert library.num_threads == other_thread(getattr, library, "num_threads") == 4


@pytest.mark.parametrize(
    "read",
    [
        lambda: fit("survival", n_warmup=0, n_draws=5, n_threads=1),
        lambda: fit("network", n_warmup=0, n_draws=5, n_threads=1),
        lambda: model_target(build(), *data()),
        lambda: NetworkRegressor(0, method="smc", random_state=0).partial_fit(*data("network")),
    ],
    ids=["survival", "network", "model_target", "partial_fit"],
)
def test_reading_the_data_keeps_blas_to_one_thread(read, monkeypatch):
    seen, find_aliased = [], features.aliased_columns

    def watched(*arguments):
        seen.append(blas_limits())
        return find_aliased(*arguments)

    monkeypatch.setattr(features, "aliased_columns", watched)
    with threadpool_limits(2, user_api="blas"):
        read()
    assert seen == [{1}]


def test_items_are_mapped_at_once_and_in_order():
    together = threading.Barrier(2, timeout=60)

    def square(number):
        together.wait()
        return number**2

    assert map_on_threads(square, range(6), 2) == [0, 1, 4, 9, 16, 25]


def test_a_map_raises_the_error_of_an_item():
    with pytest.raises(ZeroDivisionError):
        map_on_threads(lambda number: 1 / number, [1, 0, 2], 2)


def test_an_interrupted_map_waits_for_the_item_in_hand_and_begins_no_other():
    stop, done = threading.Event(), []

    def work(item):
        _thread.interrupt_main()
        assert stop.wait(60)
        time.sleep(0.02)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        map_on_threads(work, "ab", 1, interrupt=stop.set)
    assert done == ["a"]


def test_chains_run_on_python_threads_with_equal_bits(monkeypatch):
    target, together, met = model_target(build(), *data()), threading.Barrier(2, timeout=60), []

    def draws(n_threads):
        return Sweep(target, [HMC()], n_chains=2, random_state=0, n_threads=n_threads).run(5).values

    class MeetingRunner(sweep.Runner):
        def advance(self, *arguments):
            met.append(together.wait())
            return super().advance(*arguments)

    expected = draws(1)
    monkeypatch.setattr(sweep, "Runner", MeetingRunner)
    np.testing.assert_array_equal(draws(2), expected)
    assert met


@pytest.mark.filterwarnings("error")
def test_cores_left_idle_for_want_of_openmp_are_reported(monkeypatch):
    monkeypatch.setattr(_threads, "HAS_OPENMP", False)
    assert threads_for_rows(8, n_chains=8, n_blocks=64) == 1
    assert threads_for_rows(8, n_chains=1, n_blocks=4) == 1
    with pytest.warns(RuntimeWarning, match="without OpenMP.* only 2 of 8"):
        assert threads_for_rows(8, n_chains=2, n_blocks=64) == 1


def test_the_build_says_whether_a_team_has_several_threads():
    team = set()
    openmp.on_team(lambda: team.add(threading.get_ident()), 2)
    assert len(team) == (2 if build_info()["openmp"] else 1)


def test_fits_in_several_python_threads_equal_fits_in_turn():
    jobs = [(kind, seed) for kind in ("survival", "network") for seed in range(3)]

    def run(job):
        return fit(job[0], random_state=job[1], n_threads=2)

    with ThreadPoolExecutor(6) as pool:
        for job, model in zip(jobs, pool.map(run, jobs), strict=True):
            assert_same_draws(model, run(job))


def fit_in_child():
    return fit(n_threads=2).posterior_.draws.values


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_hang():
    expected = fit_in_child()  # This starts OpenMP's threads in the parent.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_in_child).get(120), expected)


def printed_by(script, **environment):
    command, environment = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout.split()


BOUND = """
import os
cores = os.sched_getaffinity(0)
import sklearn.ensemble
from leapnet._core.openmp import on_team
from leapnet._threads import map_on_threads, resolve_threads

def masks(_):
    found = []
    on_team(lambda: found.append(os.sched_getaffinity(0)), 2)
    return found

print(resolve_threads(None))
print(all(mask == cores for team in map_on_threads(masks, "ab", 2, team=2) for mask in team))
print(len(set.union(*masks(0))))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux pins threads.")
def test_threads_spread_though_openmp_pinned_the_importing_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    n_threads, are_free, team_cores = printed_by(BOUND, OMP_PROC_BIND="true")
    assert (int(n_threads), are_free) == (joblib.cpu_count(), "True")
    assert int(team_cores) >= min(joblib.cpu_count(), 1 + build_info()["openmp"])


IMPORTED_AFTER_A_FORK = """
import ctypes, os, signal, sys
for path in os.environ["RUNTIMES"].split(os.pathsep):
    nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL(path).GOMP_parallel(nothing, None, 2, 0)
if os.fork():
    sys.exit(os.wait()[1] != 0)
signal.alarm(100)
from leapnet._core.openmp import on_team
from leapnet._threads import resolve_threads
on_team(print, resolve_threads(2))
print("finished")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only GNU OpenMP hangs.")
def test_a_child_that_imports_after_its_parent_used_openmp_does_not_hang():
    runtimes = ThreadpoolController().select(prefix="libgomp").info()
    paths = os.pathsep.join(runtime["filepath"] for runtime in runtimes)
    assert printed_by(IMPORTED_AFTER_A_FORK, RUNTIMES=paths) == ["finished"]


AFTER_THE_MAIN_THREAD = """
import os, threading
from leapnet import SurvivalNetwork
from leapnet.datasets import load_support

def survivor():
    threading.main_thread().join()
    support = load_support(2000)
    model = SurvivalNetwork(n_threads=2, checkpoint=os.environ["FOLDER"], random_state=0)
    model.fit(support.data, support.target)
    print(*model.predict_survival(support.data, [10, 100, 1000]).shape)

threading.Thread(target=survivor).start()
"""


@pytest.mark.slow
def test_a_fit_works_on_a_thread_that_outlives_the_main_one(tmp_path):
    assert printed_by(AFTER_THE_MAIN_THREAD, FOLDER=str(tmp_path)) == ["2000", "3"]


def test_no_module_uses_an_executor():
    """Those refuse work once the main thread has ended: see `start_thread`."""
    sources = Path(_threads.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "PoolExecutor" in path.read_text(encoding="utf-8")]
