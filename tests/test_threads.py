import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from leapnet._threads import one_blas_thread, resolve_threads
from tests.runs.fits import assert_same_draws, fit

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


def test_blas_is_limited_until_its_last_user_leaves():
    blas = ThreadpoolController().select(user_api="blas")

    def counts():
        return [library["num_threads"] for library in blas.info()]

    with threadpool_limits(2, user_api="blas"):
        before = counts()
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == [1] * len(before)
        second.__exit__(None, None, None)
        assert counts() == before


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
