"""Small, quick fits of each kind of chain, for tests here and in child processes."""

import multiprocessing
import os
import signal
import threading
import warnings

import numpy as np

from leapnet import NetworkRegressor, SurvivalNetwork
from leapnet._mcmc import sweep
from leapnet._runs.checkpoint import Checkpoint
from leapnet.datasets import make_neal_regression, make_proportional_hazards
from leapnet.exceptions import ConvergenceWarning
from leapnet.samplers import HMC, NUTS

KINDS = {
    "survival": lambda: SurvivalNetwork(intervals=4),
    "survival-nuts": lambda: SurvivalNetwork(intervals=4, sampler=NUTS()),
    "network": lambda: NetworkRegressor(n_hidden=2),
    "network-hmc": lambda: NetworkRegressor(n_hidden=2, sampler=HMC(n_steps=10)),
}
N_WARMUP = 150


def build(kind="survival", **options):
    defaults = {"n_chains": 2, "n_warmup": N_WARMUP, "n_draws": 100, "random_state": 0}
    return KINDS[kind]().set_params(**defaults | options)


def data(kind="survival", n=60, seed=0):
    make = make_proportional_hazards if kind.startswith("survival") else make_neal_regression
    return make(n if kind.startswith("survival") else n // 3, random_state=seed)


def fit(kind="survival", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return build(kind, **options).fit(*data(kind))


def assert_same_draws(first, second):
    """Compare every bit, the sampler's statistics included."""
    np.testing.assert_array_equal(first.posterior_.draws.values, second.posterior_.draws.values)
    assert first.posterior_.n_gradients == second.posterior_.n_gradients


def start_child(function, *arguments):
    # A server that has done the imports starts a child in milliseconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["leapnet", "leapnet.datasets"])
    child = context.Process(target=function, args=arguments, daemon=True)
    child.start()
    return child


def checkpoint_often():
    os.environ["LEAPNET_CHECKPOINT_SECONDS"] = "0"
    sweep.ROUND_SECONDS = 0.0005


def fit_until_killed(kind, folder, iteration, delay):
    """Fit without end, and get SIGKILL ``delay`` seconds after passing an iteration."""
    checkpoint_often()
    commit = Checkpoint.commit
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def commit_and_arm(self, run, position, **options):
        if position.iteration >= iteration and timer.ident is None:
            timer.start()
        commit(self, run, position, **options)

    Checkpoint.commit = commit_and_arm
    fit(kind, checkpoint=folder, n_draws=10**7)


def fit_slowly(folder):
    """Fit without end, and keep one draw in many."""
    os.environ["LEAPNET_CHECKPOINT_SECONDS"] = "0"
    sweep.ROUND_SECONDS = 0.02
    fit(checkpoint=folder, n_draws=10**7, thin=20)
