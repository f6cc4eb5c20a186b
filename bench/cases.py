"""The cases of the gate and of pytest-benchmark.

The gate also runs this file against older versions of leapnet, so it uses no internal name, and
names an estimator that they lack only inside a function.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import leapnet
from bench.workloads import (
    Workload,
    fit,
    load,
    simulated_network,
    simulated_survival,
    small_terms,
)
from leapnet import SurvivalNetwork
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import HMC, NUTS, Gibbs
from leapnet.sweep import Sweep, model_target

INSTRUCTIONS, GRADIENTS = "instructions", "gradients"
_JUDGED_ROWS = 24
# Enough where the log of a count has an sd of 0.4 between seeds. Most cases settle within ten.
_MOST_SEEDS_FOR_GRADIENTS = 100
# Before there was a choice of baselines, it was always the smooth one.
_SMOOTH = {"baseline": "smooth"} if "baseline" in SurvivalNetwork().get_params() else {}


class Case(NamedTuple):
    """Some work, and what is counted of it.

    Attributes
    ----------
    build : callable
        Makes the data, and returns a function of a seed that does the work on one thread.
    measure : str
        The instructions of that function, or the gradients that it returns, for the whole fit or
        for each effective sample.
    most_seeds : int
    is_kernel : bool
        Whether it is brief enough to count at the widest SIMD level, where valgrind is slow.
    per_gradient : bool
        Whether instructions are divided by the fit's gradients, because chance settles its length.
        Another case then holds that length.
    """

    build: Callable
    measure: str = INSTRUCTIONS
    most_seeds: int = 6
    is_kernel: bool = False
    per_gradient: bool = False


@dataclass(frozen=True, eq=False)
class _Defaults(Workload):
    """Any estimator by its name, with the arguments of ``fit`` and the options that it needs."""

    name: str
    X: object
    arguments: dict
    options: dict = field(default_factory=dict)

    def estimator(self, **options):
        return getattr(leapnet, self.name)(**self.options | options)

    def fit_arguments(self):
        return self.arguments


class _DefaultNetwork(_Defaults):
    """Units can swap, so a network is judged by its predictions."""

    typical = staticmethod(np.mean)

    def quantities(self, fitted):
        draws = fitted.predict_draws(self.X[:_JUDGED_ROWS])
        parts = draws.values() if isinstance(draws, dict) else [draws]
        return np.dstack([part.reshape(*part.shape[:2], -1) for part in parts])


def _survival(data, **options):
    return _Defaults("SurvivalNetwork", data.X, {"y": data.y}, options)


def _cox():
    return _survival(load("S1"))


def _smooth():
    return _survival(load("S1"), **_SMOOTH)


def _cox_term(name):
    return replace(small_terms()[name], options={"baseline": "cox"})


def _smooth_term(name):
    workload = small_terms()[name]
    if not hasattr(workload, "formula"):
        return workload
    # The prior too is spelt out, so that every version samples the same posterior.
    prior = SurvivalPrior(terms={"(1 | id)": Gamma(0.5, 0.02)}) if name == "frailty" else None
    return replace(workload, options=_SMOOTH | {"prior": prior})


def _interval_censored():
    return replace(load("I1-bcdeter"), options={})


def _grouped_table(n_groups, size):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(n_groups), size)
    table = pd.DataFrame(rng.standard_normal((len(group), 3)), columns=["a", "b", "c"])
    y = rng.normal(table.a + 0.5 * table.b + rng.standard_normal(n_groups)[group])
    return table.assign(group=group, y=y, is_high=y > 0)


def _regression(formula, size=8, **options):
    table, options = _grouped_table(30, size), {"formula": formula} | options
    return _Defaults("Regression", table, {"sample_weight": None}, options)


def _multitask(n_tasks):
    table = _grouped_table(n_tasks, 8)
    return _Defaults("MultitaskRegressor", table[["a"]], {"y": table.y, "task": table.group})


def _network(name, n_rows=16, n_inputs=2):
    data = simulated_network(n_rows, n_inputs, "auto")
    is_high = np.random.default_rng(1).logistic(data.y) > 0
    targets = {
        "NetworkRegressor": data.y,
        "NetworkClassifier": is_high,
        "HybridNetwork": pd.DataFrame({"y": data.y, "is_high": is_high}),
    }
    return _DefaultNetwork(name, data.X, {"y": targets[name]})


def _kernel(make, dtype="float64"):
    def build():
        # Left to choose its sampler, a large float64 model would follow a float32 kernel.
        workload = make()
        estimator = workload.estimator(dtype=dtype, sampler=HMC(), n_threads=1)
        kernel = model_target(estimator, workload.X, **workload.fit_arguments()).likelihood
        weights = np.random.default_rng(0).normal(0, 0.1, kernel.n_weights)
        return lambda seed, shift=0: kernel.evaluate(weights + shift)

    return Case(build, is_kernel=True)


def _kernels(name, make):
    return {f"{name}_{dtype}": _kernel(make, dtype) for dtype in ("float64", "float32")}


def _sweeps(update):
    def build():
        target, updates = simulated_network(100, 1, 8).target(), [Gibbs(), update]
        return lambda seed: Sweep(target, updates, n_chains=1, random_state=seed, n_threads=1).run(
            20
        )

    return Case(build)


def _fit(make, **options):
    """A fit that options cut short can afford more seeds."""
    return Case(lambda: partial(fit, make(), **options), most_seeds=8 if options else 6)


def _open_ended_fit(make):
    return _fit(make)._replace(per_gradient=True, most_seeds=4)


def _predictions(name, make, calls, **options):
    @cache
    def fitted():
        workload = make()
        return fit(workload, **options), workload.X

    def build(predict):
        model, X = fitted()
        return lambda seed: predict(model, X)

    return {f"{name}_{what}": Case(partial(build, call)) for what, call in calls.items()}


def _length(make):
    def build():
        workload = make()
        return lambda seed: fit(workload, seed).posterior_.n_gradients

    return Case(build, GRADIENTS, _MOST_SEEDS_FOR_GRADIENTS)


def _mixing(make, **options):
    def build():
        from bench.mixing import bulk_ess  # ArviZ would take long to load under valgrind.

        def cost(seed):
            fitted = fit(workload, seed, **options)
            ess = workload.typical(bulk_ess(workload.quantities(fitted)))
            return fitted.posterior_.n_gradients / ess

        workload = make()
        return cost

    return Case(build, GRADIENTS, _MOST_SEEDS_FOR_GRADIENTS)


_S1 = partial(load, "S1")
_WIDE = partial(simulated_network, 1000, 8, 50)
_TERMS = ("smooth", "tv", "frailty", "ard", "two_units")
_BRIEFLY = {"n_chains": 1, "n_warmup": 20, "n_draws": 50}
_LINEAR = partial(_regression, "y ~ a + b + c")
_GROUPS = partial(_regression, "y ~ a + b + (1 | group)")
_BINARY_GROUPS = partial(_regression, "is_high ~ a + b + (1 | group)", family="binomial")
_NETWORKS = {
    "network_regressor": partial(_network, "NetworkRegressor"),
    "network_classifier": partial(_network, "NetworkClassifier"),
    "hybrid_network": partial(_network, "HybridNetwork"),
}
_TIMES = np.linspace(20, 1500, 20)
_OF_SURVIVAL = {
    "curves": lambda model, X: model.predict_survival(X[:100], _TIMES),
    "intervals": lambda model, X: model.survival_interval(X[:100], _TIMES),
    "contrast": lambda model, X: model.contrast(X[:100], 0, 50, 70),
}
_OF_TARGETS = {
    "prediction": lambda model, X: model.predict(X),
    "intervals": lambda model, X: model.predict_interval(X[:200]),
}

CASES = {
    **_kernels("survival_gradient", lambda: _survival(simulated_survival(4000), intervals=30)),
    "survival_gradient_4_units": _kernel(
        lambda: _survival(simulated_survival(4000), intervals=30, n_hidden=4)
    ),
    **_kernels("cox_gradient", lambda: _survival(simulated_survival(4000))),
    **_kernels(
        "regression_gradient", partial(_regression, "is_high ~ a + b + c", 200, family="binomial")
    ),
    **_kernels("network_gradient", _WIDE),
    "deep_network_gradient": _kernel(partial(_network, "NetworkRegressor", 1000, 8)),
    "hmc_sweeps": _sweeps(HMC(200, 0.01)),
    "nuts_sweeps": _sweeps(NUTS(0.001, max_depth=7)),
    "survival_fit_mcmc": _fit(_S1, n_draws=250),
    "survival_fit_laplace": _fit(_S1, method="laplace"),
    "survival_fit_ml": _fit(_S1, method="ml"),
    **{f"survival_fit_{name}": _fit(partial(_smooth_term, name), **_BRIEFLY) for name in _TERMS},
    "cox_fit_frailty": _fit(partial(_cox_term, "frailty"), **_BRIEFLY),
    "interval_censored_fit": _fit(_interval_censored, **_BRIEFLY),
    "default_cox": _fit(_cox),
    "default_smooth": _fit(_smooth),
    "default_regression": _fit(_LINEAR),
    "default_regression_groups": _fit(_GROUPS),
    "default_binomial_groups": _fit(_BINARY_GROUPS),
    **{f"default_{name}": _open_ended_fit(make) for name, make in _NETWORKS.items()},
    "default_multitask": _fit(partial(_multitask, 200)),
    "multitask_fit_few_tasks": _fit(partial(_multitask, 10), **_BRIEFLY),
    **_predictions("survival", _S1, _OF_SURVIVAL, n_draws=100),
    **_predictions("cox", _cox, _OF_SURVIVAL, n_draws=100),
    **_predictions("regression", _GROUPS, _OF_TARGETS, n_draws=100),
    **_predictions("network", _WIDE, _OF_TARGETS, sampler=HMC(2, 0.01), n_warmup=0, n_draws=25),
    **{f"length_{name}": _length(make) for name, make in _NETWORKS.items()},
    "mixing_survival": _mixing(_S1),
    **{f"mixing_{name}": _mixing(partial(_smooth_term, name)) for name in _TERMS},
    "mixing_interval_censored": _mixing(_interval_censored),
    "mixing_cox": _mixing(_cox),
    "mixing_cox_smooth": _mixing(partial(_cox_term, "smooth")),
    "mixing_cox_frailty": _mixing(partial(_cox_term, "frailty")),
    "mixing_regression": _mixing(_LINEAR),
    "mixing_regression_groups": _mixing(_GROUPS),
    "mixing_binomial_groups": _mixing(_BINARY_GROUPS),
    "mixing_multitask": _mixing(partial(_multitask, 10)),
    "mixing_network": _mixing(partial(simulated_network, 60, 4, 8), n_draws=300),
    # A default fit keeps too few of its draws to tell their ESS.
    **{
        f"mixing_{name}": _mixing(partial(make, 64), n_warmup=100, n_draws=200)
        for name, make in _NETWORKS.items()
    },
}
