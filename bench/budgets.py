"""How closely fits keep max_time, and what warm starts save.

Run ``python -m bench.budgets``.
"""

import time
import warnings

import numpy as np
from sklearn.datasets import load_diabetes, make_friedman1

from leapnet import MultitaskRegressor, NetworkRegressor, SurvivalNetwork
from leapnet.datasets import load_sleepstudy, make_proportional_hazards
from leapnet.exceptions import ConvergenceWarning

COMMON = {"n_threads": 1, "random_state": 0, "progress": False}
LIMIT = 5.0


def report(title, model, *data, **keywords):
    """Fit, and print the seconds and what they bought."""
    started = time.monotonic()
    model.fit(*data, **keywords)
    seconds, posterior = time.monotonic() - started, model.posterior_
    kind = "provisional states" if posterior.provisional else "draws"
    status = model.convergence_.status if model.method == "mcmc" else "no verdict"
    print(
        f"{title:<42}{seconds:6.2f} s, {posterior.n_draws:,} {kind}, "
        f"{posterior.n_gradients:,} gradients, {status}, score {model.score(*data, **keywords):.3f}"
    )
    return model


def time_limits():
    """Ask each estimator for more than the limit allows."""
    limited = COMMON | {"max_time": LIMIT}
    endless = limited | {"n_draws": 10**9}
    friedman, sleep = make_friedman1(5000, noise=1.0, random_state=0), load_sleepstudy()
    rng = np.random.default_rng(0)
    wide, times = rng.normal(size=(6000, 2500)), rng.exponential(size=6000)
    outcome = {"time": times * np.exp(-wide[:, :20].sum(axis=1) / 5), "event": np.ones(6000)}
    print(f"max_time={LIMIT}")
    report("network (32, 32), 5,000 rows", NetworkRegressor((32, 32), **limited), *friedman)
    report(
        "network by SMC, 442 rows",
        NetworkRegressor(8, method="smc", **limited),
        *load_diabetes(return_X_y=True),
    )
    report(
        "survival, 300 rows",
        SurvivalNetwork(**endless),
        *make_proportional_hazards(300, random_state=0),
    )
    report(
        "multitask, sleepstudy",
        MultitaskRegressor(method="mcmc", **endless),
        sleep.data,
        sleep.target,
        task=sleep.task,
    )
    report("survival, 6,000 rows of 2,500 inputs", SurvivalNetwork(**limited), wide, **outcome)


def lengths():
    """Compare a cold fit with a warm refit."""
    X, y = load_diabetes(return_X_y=True)
    print("diabetes")
    report("default", NetworkRegressor(**COMMON), X, y)
    model = NetworkRegressor(warm_start=True, **COMMON).fit(X[:-1], y[:-1])
    report("the same, warm, after one more row", model, X, y)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    lengths()
    time_limits()
