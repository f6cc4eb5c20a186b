"""The public sweep layer: stepping, state, Python updates, own densities and model targets."""

import _thread
import importlib.util
import pickle
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from leapnet import (
    HybridNetwork,
    NetworkClassifier,
    NetworkRegressor,
    SurvivalNetwork,
    load,
)
from leapnet._results.diagnostics import diagnose
from leapnet.datasets import make_proportional_hazards
from leapnet.priors import SurvivalPrior
from leapnet.samplers import HMC, NUTS, Anneal, During, Gibbs, Interweave, RandomWalk, Repeat
from leapnet.sweep import LogDensity, Sweep, density_target, model_target
from tests.network.linear import COVARIANCE, MEAN, OPTIONS, PRIOR, X, Y

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

LABELS = np.digitize(Y, [0.5, 1.5])
PATIENTS, OUTCOMES = make_proportional_hazards(60, random_state=0)
PROBLEMS = {
    "regressor": (NetworkRegressor(2), X, Y),
    "classifier": (NetworkClassifier((2, 2)), X, LABELS),
    "hybrid": (HybridNetwork(2, class_targets=[1]), X, np.column_stack([Y, LABELS])),
    "survival": (SurvivalNetwork(intervals=3), PATIENTS, OUTCOMES),
    "survival, two units": (SurvivalNetwork(2, intervals=3), PATIENTS, OUTCOMES),
}
# Between them these carry every kind of memory from one sweep to the next.
STATEFUL = [Anneal(), Gibbs(), Interweave(2), HMC(3, persistence=0.5), NUTS(max_depth=3)]


@pytest.fixture(scope="module")
def network():
    return model_target(*PROBLEMS["regressor"])


def normal(x):
    return -x @ x / 2, -x


def assert_same_state(first, second):
    np.testing.assert_equal(first.get_state(), second.get_state())


def assert_mean(values, expected):
    error = values.std(axis=(0, 1)) / np.sqrt(diagnose(values).ess_bulk)
    assert (diagnose(values).ess_bulk > 200).all()
    assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * error).all()


# Stepping, threads and state.


@pytest.mark.parametrize("name", ["regressor", "survival"])
def test_steps_equal_a_run(name):
    target = model_target(*PROBLEMS[name])
    stepped, run = (Sweep(target, STATEFUL, n_warmup=40, random_state=0) for _ in range(2))
    precisions = []
    for _ in range(50):
        stepped.step()
        precisions.append([chain.precisions.copy() for chain in stepped.chains])
    assert_array_equal(run.run(10).precisions, np.swapaxes(precisions[40:], 0, 1))
    assert_same_state(stepped, run)
    assert (run.iteration, run.n_gradients) == (50, stepped.n_gradients)


def test_thinning_and_several_runs_pick_from_the_same_chain(network):
    whole, cut = (Sweep(network, STATEFUL, n_warmup=7, random_state=0) for _ in range(2))
    parts = [cut.run(count, thin=3).weights for count in (2, 0, 3)]
    assert_array_equal(np.concatenate(parts, axis=1), whole.run(15).weights[:, 2::3])


@pytest.mark.parametrize(("n_chains", "copies"), [(3, 1), (1, 100)], ids=["chains", "row blocks"])
def test_threads_change_nothing(n_chains, copies):
    target = model_target(NetworkRegressor(8), np.tile(X, (copies, 1)), np.tile(Y, copies))
    assert (target.likelihood.n_blocks > 1) == (n_chains == 1)
    first, second = (
        Sweep(target, STATEFUL, n_chains=n_chains, n_warmup=5, random_state=0, n_threads=n).run(5)
        for n in (1, 2)
    )
    assert_array_equal(first.values, second.values)


def test_a_state_from_mid_warm_up_carries_on_in_another_sweep(network):
    first, second = (Sweep(network, STATEFUL, n_warmup=60, random_state=seed) for seed in (0, 1))
    for _ in range(25):
        first.step()
    state = first.get_state()
    expected = first.run(5).values
    second.set_state(pickle.loads(pickle.dumps(state)))
    assert_array_equal(second.run(5).values, expected)


def test_a_state_that_does_not_fit_is_refused_whole(network):
    sweep = Sweep(network, [HMC()], n_chains=2, random_state=0)
    twin = Sweep(network, [HMC()], n_chains=2, random_state=0)
    for other in [
        Sweep(network, [HMC()], n_chains=3),
        Sweep(network, [Gibbs(), HMC()], n_chains=2),
        Sweep(density_target(normal, [0.0]), [HMC()], n_chains=2),
    ]:
        with pytest.raises(ValueError, match="same target, updates and number of chains"):
            sweep.set_state(other.get_state())
    assert_same_state(sweep, twin)


def test_an_interrupt_leaves_the_chains_at_a_whole_sweep(network):
    updates = [Gibbs(), During([HMC(10**12, 1e-9)], start=3)]
    sweep, twin = (Sweep(network, updates, random_state=0) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        sweep.run(10)
    twin.run(sweep.iteration)
    assert_same_state(sweep, twin)


# Updates in Python.


def test_a_python_update_that_changes_nothing_leaves_the_draws_alone(network):
    first, second = (
        Sweep(network, updates, n_warmup=10, random_state=0).run(5)
        for updates in (STATEFUL, [*STATEFUL, lambda chain: chain.log_likelihood()])
    )
    assert_array_equal(first.weights, second.weights)


def test_changes_in_place_reach_the_likelihood_and_the_draws():
    target = model_target(NetworkRegressor(prior=PRIOR, **OPTIONS), X, Y)

    def place(chain):
        chain.weights[target.weight_index["input_weights"][:, 0]] = [1, 2, 3, chain.iteration]
        chain.weights[target.weight_index["output_biases"]] = -1
        chain.noise[0, 0] = 0.25

    draws = Sweep(target, [HMC(2), place], n_chains=1).run(3)
    expected = [stats.norm(X @ [1, 2, 3, last] - 1, 2).logpdf(Y).sum() for last in range(3)]
    assert_allclose(draws.statistics["log_likelihood"][0], expected)
    assert target.fitted(draws).noise_sd_ == pytest.approx(2)


def test_a_precision_set_in_python_governs_its_weights():
    target = model_target(NetworkRegressor(0, prior="neal", standardize=False), X, Y)

    def hold(chain):
        chain.precisions[target.precision_index["input_weights_precision"]] = 100.0
        chain.noise[:] = 4.0

    design = np.column_stack([X, np.ones(len(X))])
    mean = np.linalg.solve(4 * design.T @ design + np.diag([100] * 4 + [1e-4]), 4 * design.T @ Y)
    assert_mean(Sweep(target, [hold, NUTS()], n_warmup=200, random_state=0).run(500).weights, mean)


def test_a_metropolis_update_in_python_is_reproducible_and_right():
    def metropolis(chain):
        before, old = chain.log_likelihood(), chain.weights.copy()
        chain.weights[:] += 2 * chain.rng.standard_normal()
        if np.log(chain.rng.random()) > chain.log_likelihood() - before:
            chain.weights[:] = old

    first, second = (
        Sweep(density_target(normal, 0.0), [metropolis], random_state=0).run(n) for n in (1000, 9)
    )
    assert_array_equal(first.weights[:, :9], second.weights)
    assert_mean(first.weights**2, 1)


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("culprit", ["update", "density"])
def test_an_exception_propagates_and_the_chains_carry_on(culprit, kind):
    def build(failing_call):
        calls = iter(range(10**9))

        def count(who):
            if who == culprit and next(calls) == failing_call:
                raise kind("mine")

        target = density_target(lambda x: count("density") or normal(x), np.zeros(2))
        return Sweep(target, [HMC(3), lambda chain: count("update")], n_warmup=30, random_state=0)

    sweep, twin = build(failing_call=50), build(failing_call=None)
    with pytest.raises(kind, match="mine"):
        sweep.run(5)
    assert_array_equal(sweep.run(5).values, twin.run(5).values)


def test_a_density_s_exception_comes_out_of_log_likelihood():
    sweep = Sweep(density_target(lambda x: (1 / float(x[0]), x), 1.0), [HMC(1)], n_chains=1)
    (chain,) = sweep.chains
    chain.weights[:] = 0
    with pytest.raises(ZeroDivisionError):
        chain.log_likelihood()
    chain.weights[:] = 2
    assert chain.log_likelihood() == 0.5


def test_during_and_repeat_apply_on_the_stated_sweeps():
    seen = {"counts": [], "shares": [], "repeated": []}
    note = {name: lambda chain, at=at: at.append(chain.iteration) for name, at in seen.items()}
    updates = [
        During([note["counts"]], start=2, stop=4),
        During([During([note["shares"]], stop=1.0)], start=0.7),
        During([Repeat([note["repeated"]], 2)], start=11),
    ]
    Sweep(density_target(normal, 0.0), updates, n_chains=1, n_warmup=10).run(3)
    assert seen == {"counts": [2, 3], "shares": [7, 8, 9], "repeated": [11, 11, 12, 12]}


def test_gibbs_draws_only_the_chosen_precisions(network):
    chosen = network.precision_index["input_weights_unit_precision"]
    draws = Sweep(network, [Gibbs(precisions=chosen, noise=False)], n_chains=1).run(3)
    assert_array_equal(np.flatnonzero(np.ptp(draws.precisions[0], axis=0)), chosen)
    assert not np.ptp(draws.noise)


# Densities of one's own.


@pytest.mark.parametrize("update", [HMC(), NUTS()], ids=["hmc", "nuts"])
@pytest.mark.parametrize("scales", [[1e-6, 1e-6], [1e6, 1e6], [1e-2, 1e2]], ids=str)
def test_any_scale_adapts(update, scales):
    scales = np.array(scales)
    target = density_target(lambda x: (normal(x / scales)[0], -x / scales**2), scales)
    sweep = Sweep(target, [update], n_chains=2, n_warmup=400, random_state=0)
    draws = sweep.run(600)
    assert_mean((draws.weights / scales) ** 2, 1)
    assert draws.statistics["n_gradients"].mean() < 30


@pytest.mark.parametrize("outside", [-np.inf, np.nan, np.inf])
@pytest.mark.parametrize("update", [HMC(3), NUTS(), RandomWalk(3)], ids=["hmc", "nuts", "walk"])
def test_a_bounded_support_is_kept(update, outside):
    def gamma(x):
        return (2 * np.log(x[0]) - x[0], 2 / x - 1) if x[0] > 0 else (outside, [np.nan])

    target = density_target(gamma, lambda rng: rng.normal(1, 1))
    draws = Sweep(target, [update], n_chains=2, n_warmup=200, random_state=0).run(1000)
    assert draws.weights.min() > 0
    assert_mean(draws.weights, 3)


@pytest.mark.parametrize(
    ("density", "start", "error", "message"),
    [
        (lambda x: 0.0, [0, 0], TypeError, "pair"),
        (lambda x: (0.0, x[:1]), [0, 0], ValueError, r"shape \(2,\)"),
        (lambda x: (0.0, None), [0], ValueError, "gradient"),
        (lambda x: (0.0, x * np.nan), [0], ValueError, "gradient"),
        (lambda x: (x, x), [0, 0], TypeError, "one number"),
        (lambda x: (None, x), [0, 0], TypeError, "one number"),
        (lambda x: (-np.inf, x), [0, 0], ValueError, "not finite at the start"),
        (LogDensity(), [0, 0], ValueError, "not finite at the start"),
        ("normal", [0, 0], TypeError, "function or a LogDensity"),
        (normal, np.zeros((2, 2)), ValueError, "vector"),
        (normal, [], ValueError, "vector"),
        (normal, lambda rng: np.zeros(rng.integers(1, 100)), ValueError, "same length"),
    ],
)
def test_a_bad_density_is_refused_before_sampling(density, start, error, message):
    with pytest.raises(error, match=message):
        Sweep(density_target(density, start), [NUTS()], random_state=0)


def test_a_density_may_keep_or_overwrite_its_argument():
    def careless(x):
        value = -x @ x / 2
        x *= -1
        return value, x

    first, second = (
        Sweep(density_target(density, [1, 2]), [NUTS()], random_state=0).run(5)
        for density in (normal, careless)
    )
    assert_array_equal(first.values, second.values)


CYTHON_DENSITY = """
from leapnet.density cimport LogDensity

cdef class Normal(LogDensity):
    cdef double mean

    def __init__(self, mean):
        self.mean = mean

    cdef double evaluate(self, const double* x, double* gradient, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i
        cdef double value = 0
        for i in range(size):
            gradient[i] = self.mean - x[i]
            value -= gradient[i] * gradient[i] / 2
        return value
"""
CYTHON_SETUP = """
from pathlib import Path

import leapnet
from Cython.Build import cythonize
from setuptools import setup

setup(ext_modules=cythonize("own.pyx", include_path=[str(Path(leapnet.__file__).parents[1])]))
"""


@pytest.mark.slow
def test_a_cython_density_builds_against_the_installed_package(tmp_path):
    (tmp_path / "own.pyx").write_text(CYTHON_DENSITY)
    (tmp_path / "setup.py").write_text(CYTHON_SETUP)
    subprocess.run([sys.executable, "setup.py", "build_ext", "--inplace"], cwd=tmp_path, check=True)
    specification = importlib.util.spec_from_file_location("own", *tmp_path.glob("own.*.so"))
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)

    target = density_target(module.Normal(3.0), np.zeros(5))
    first, second = (
        Sweep(target, [NUTS()], n_warmup=200, random_state=0, n_threads=n).run(2000) for n in (1, 2)
    )
    assert_array_equal(first.values, second.values)
    assert_mean(first.weights, 3)
    assert_mean((first.weights - 3) ** 2, 1)


# Options.


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (HMC(0), "n_steps"),
        (HMC(2.5), "n_steps"),
        (HMC(step_size=0), "step_size"),
        (HMC(step_size="large"), "step_size"),
        (HMC(target_accept=1), "target_accept"),
        (HMC(max_steps=0), "max_steps"),
        (HMC(jitter=-1), "jitter"),
        (HMC(window=0), "window"),
        (HMC(5, window=4), "do not fit"),
        (HMC(persistence=1), "persistence"),
        (HMC(n_batches=0), "n_batches"),
        (HMC(order=3), "order"),
        (HMC(retries=-1), "retries"),
        (HMC(retries=1, n_batches=2), "do not combine"),
        (HMC(tempering=0.5), "tempering"),
        (NUTS(np.nan), "step_size"),
        (NUTS(max_depth=31), "max_depth"),
        (RandomWalk(0), "n_steps"),
        (Gibbs(overrelaxation=-1), "overrelaxation"),
        (Gibbs(precisions=[-1]), "precisions"),
        (Gibbs(precisions=[99]), "precisions"),
        (Interweave(0), "n_moves"),
        (Anneal(0), "first_power"),
        (During([], start=1.5), "start"),
        (During([], stop=-1), "stop"),
        (During([HMC(0)]), "n_steps"),
        (Repeat([], 0), "times"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_option_is_named(network, update, message):
    with pytest.raises(ValueError, match=message):
        Sweep(network, [update])


@pytest.mark.parametrize("updates", [NUTS(), [NUTS], ["nuts"], [During(NUTS())], [[NUTS()]]])
def test_what_is_not_a_list_of_updates_is_refused(network, updates):
    with pytest.raises(TypeError, match=r"NUTS\(\)"):
        Sweep(network, updates)


def test_bad_arguments_of_a_sweep_are_named(network):
    for name, value in [("n_chains", 0), ("n_warmup", -1), ("n_threads", 0), ("random_state", "")]:
        with pytest.raises(ValueError, match=name):
            Sweep(network, [], **{name: value})
    with pytest.raises(ValueError, match="thin"):
        Sweep(network, []).run(1, thin=0)
    with pytest.raises(TypeError, match="density_target"):
        Sweep(normal, [])
    with pytest.raises(ValueError, match="no rows"):
        Sweep(density_target(normal, 0.0), [HMC(n_batches=2)])


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "sampler",
    [
        HMC(6, window=3),
        HMC(1, persistence=0.9),
        HMC(6, n_batches=3),
        HMC(3, order=4),
        HMC(6, tempering=1.05),
        HMC(7, window=2, persistence=0.5, n_batches=2, order=4, tempering=1.01),
        HMC(6, retries=2),
        NUTS(max_depth=4),
        RandomWalk(10),
        [Anneal(), Gibbs(overrelaxation=5), Repeat([Interweave(), HMC(3)], 2)],
        [Gibbs(), HMC(3), lambda chain: None],
        "auto",
    ],
    ids=[
        *("windows", "persistence", "batches", "order", "tempering", "all", "retries"),
        *("nuts", "walk", "list", "python", "default"),
    ],
)
def test_every_variant_moves_every_model(name, sampler):
    estimator, inputs, y = PROBLEMS[name]
    options = {"n_chains": 3, "n_warmup": 80, "n_draws": 30, "random_state": 0, "n_threads": 1}
    fit = type(estimator)(**estimator.get_params() | options | {"sampler": sampler}).fit(inputs, y)
    assert np.isfinite(fit.log_predictive(inputs, y)).all()
    # With no retries about one chain in 150 meets a funnel, and which one depends on rounding.
    assert np.median(fit.posterior_.statistics["moved"].sum(axis=1)) > 5


# Models as targets.


def test_a_model_s_own_sweep_gives_its_posterior():
    estimator = NetworkRegressor(prior=PRIOR, method="laplace", **OPTIONS)
    target = model_target(estimator, X, Y)
    draws = Sweep(target, target.updates, n_warmup=target.n_warmup, random_state=0).run(500)
    assert_mean(draws.weights, MEAN)
    assert_mean((draws.weights - MEAN) ** 2, COVARIANCE.diagonal())
    assert_allclose(target.fitted(draws).predict(np.zeros((1, 4))), draws.weights[..., -1].mean())
    assert vars(estimator) == estimator.get_params(deep=False)


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_estimator_s_draws_give_back_that_estimator(name, tmp_path):
    estimator, inputs, y = PROBLEMS[name]
    options = {"sampler": HMC(3), "n_warmup": 20, "n_draws": 10}
    fit = type(estimator)(**estimator.get_params() | options).fit(inputs, y)
    target = model_target(fit, inputs, y)
    assert target.n_warmup == 20
    target.fitted(fit.posterior_.draws).save(tmp_path / "model", data=True)
    rebuilt = load(tmp_path / "model")
    assert_array_equal(rebuilt.log_predictive(inputs, y), fit.log_predictive(inputs, y))
    assert len(rebuilt.summary()) == len(fit.summary())
    findings = (str(model.convergence_).splitlines()[:2] for model in (rebuilt, fit))
    assert next(findings) == next(findings) and "extend" not in str(rebuilt.convergence_)
    with pytest.raises(ValueError, match="Sweep of your own"):
        rebuilt.extend(1)


@pytest.mark.parametrize(
    ("estimator", "inputs", "y"),
    [
        (NetworkRegressor((3, 2), prior="rasmussen", standardize=False), X, Y),
        (SurvivalNetwork(intervals=3), PATIENTS, OUTCOMES),
        (SurvivalNetwork(intervals=3, prior=SurvivalPrior("ard")), PATIENTS, OUTCOMES),
    ],
    ids=["network", "survival", "survival ard"],
)
def test_the_indices_name_what_the_posterior_names(estimator, inputs, y):
    target = model_target(estimator, inputs, y)
    sweep = Sweep(target, [Gibbs(), HMC(2, 0.01)], n_chains=1, random_state=0)
    posterior, (chain,) = target.fitted(sweep.run(2)).posterior_, sweep.chains
    named = np.concatenate([index.ravel() for index in target.precision_index.values()])
    assert_array_equal(np.sort(named), np.flatnonzero(target.prior.hyperprior.is_learnt))
    for name, index in target.precision_index.items():
        assert_array_equal(chain.precisions[index], posterior[name][0, -1], strict=True)
    for name, index in target.weight_index.items():
        assert_array_equal(chain.weights[index], posterior[name][0, -1], strict=True)


def test_a_target_takes_the_arguments_of_fit():
    frame = pd.DataFrame({"x": PATIENTS[:, 0], "days": OUTCOMES["time"], "dead": OUTCOMES["event"]})
    target = model_target(SurvivalNetwork(intervals=3), frame, time="days", event="dead")
    sweep = Sweep(target, target.updates, n_warmup=target.n_warmup, random_state=0)
    assert target.fitted(sweep.run(50)).score(frame) > 0.6
    with pytest.raises(TypeError, match="duration"):
        model_target(SurvivalNetwork(), frame, duration="days")


def test_what_a_model_target_cannot_take_is_refused(network):
    with pytest.raises(TypeError, match="model_target takes"):
        model_target(NUTS(), X, Y)
    with pytest.raises(ValueError, match="n_hidden"):
        model_target(NetworkRegressor(-1), X, Y)
    with pytest.raises(ValueError, match="another target"):
        network.fitted(Sweep(density_target(normal, 0.0), []).run(1))
    with pytest.raises(ValueError, match="no draws"):
        network.fitted(Sweep(network, []).run(0))
    with pytest.raises(TypeError, match=r"Sweep\.run"):
        network.fitted(np.zeros((4, 1, network.n_weights)))
