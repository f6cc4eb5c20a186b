"""The timed cases of the gate and of pytest-benchmark.

Each builds its data and returns a call of at most some tens of milliseconds, on one thread. The
gate also runs this file against an older leapnet, so a case imports no internal name.
Samplers take a set number of steps: what tuning changes is judged by the counts.
"""

from functools import partial

import numpy as np

from bench.workloads import fit, load, simulated_network, simulated_survival, small_terms
from leapnet import SurvivalNetwork
from leapnet.samplers import HMC, NUTS, Gibbs
from leapnet.sweep import Sweep, model_target


def _survival_gradient(**options):
    data = simulated_survival(4000)
    kernel = model_target(SurvivalNetwork(intervals=30, **options), data.X, data.y).likelihood
    weights = np.full(kernel.n_weights, 0.01)
    return lambda: kernel.evaluate(weights)


def _network_gradient(dtype):
    target = simulated_network(1000, 8, 50).target(dtype)
    weights = target.start(np.random.default_rng(0)).weights
    return lambda: target.likelihood.evaluate(weights)


def _small_network_sweeps(update, n_sweeps):
    target = simulated_network(100, 1, 8).target()

    def run():
        Sweep(target, [Gibbs(), update], n_chains=1, random_state=0, n_threads=1).run(n_sweeps)

    return run


def _survival_fit(**options):
    workload = load("S1")
    return lambda: fit(workload, **options)


def _term_fit(name):
    workload = small_terms()[name]
    return lambda: fit(workload, n_chains=1, n_warmup=20, n_draws=50)


def _survival_prediction(method):
    workload = load("S1")
    predict, times = getattr(fit(workload, n_draws=100), method), np.linspace(20, 1500, 20)
    return lambda: predict(workload.X[:100], times)


def _network_prediction(method, n_rows):
    workload = simulated_network(1000, 8, 50)
    fitted = fit(workload, sampler=HMC(2, 0.01), n_warmup=0, n_draws=25)
    return lambda: getattr(fitted, method)(workload.X[:n_rows])


CASES = {
    "survival_gradient": _survival_gradient,
    "survival_gradient_4_units": lambda: _survival_gradient(n_hidden=4),
    "network_gradient_float64": lambda: _network_gradient("float64"),
    "network_gradient_float32": lambda: _network_gradient("float32"),
    "hmc_sweeps": lambda: _small_network_sweeps(HMC(200, 0.01), 50),
    "nuts_sweeps": lambda: _small_network_sweeps(NUTS(0.001, max_depth=7), 50),
    "survival_fit_mcmc": lambda: _survival_fit(n_draws=250),
    "survival_fit_laplace": lambda: _survival_fit(method="laplace"),
    "survival_fit_ml": lambda: _survival_fit(method="ml"),
    **{f"survival_fit_{name}": partial(_term_fit, name) for name in small_terms()},
    "survival_curves": lambda: _survival_prediction("predict_survival"),
    "survival_intervals": lambda: _survival_prediction("survival_interval"),
    "network_prediction": lambda: _network_prediction("predict", 1000),
    "network_intervals": lambda: _network_prediction("predict_interval", 200),
}
