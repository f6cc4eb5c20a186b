"""Time survival predictions: the whole job against scikit-survival, and two cores against one.

    python -m bench.predictions

The whole job fits all of SUPPORT by default, and predicts every row's curve at 50 times. The peer
gives a point answer, in its fastest form: one power of its baseline curve for each row. Rivals take
turns, and each figure is the best of its repeats.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.linear_model import CoxPHSurvivalAnalysis

from bench.timing import against_target, pin, processor, timed, usable_cores, use_one_core
from leapnet import SurvivalNetwork
from leapnet.datasets import load_support

CLINICAL = Path(__file__).parents[1] / "tests" / "clinical"
N_TIMES = 50
_LEAST_SPEED_UP = 1.85


def best_of_turns(works, repeats, clock):
    """Return the least seconds of each piece of work."""
    return np.min([[timed(work, clock)[0] for work in works] for _ in range(repeats)], axis=0)


def whole_job(X, y, repeats):
    """Compare a fit and its curves with the peer's, in CPU time on one core."""
    times = np.linspace(y["time"].min(), y["time"].max(), N_TIMES)
    ours, peer = SurvivalNetwork(n_threads=1, random_state=0), CoxPHSurvivalAnalysis()
    steps = {
        "leapnet, fit": lambda: ours.fit(X, y),
        "leapnet, curves": lambda: ours.predict_survival(X, times),
        "scikit-survival, fit": lambda: peer.fit(X, y),
        "scikit-survival, curves": lambda: (
            peer.baseline_survival_(times) ** np.exp(peer.predict(X))[:, None]
        ),
        "scikit-survival, curves by predict_survival_function": lambda: [
            curve(times) for curve in peer.predict_survival_function(X)
        ],
    }
    seconds = best_of_turns(steps.values(), repeats, time.process_time)
    for name, spent in zip(steps, seconds, strict=True):
        print(f"{name:52}{1000 * spent:9.0f} CPU ms")
    ratio = seconds[:2].sum() / seconds[2:4].sum()
    against_target("Fit and curves, time over the peer's", ratio, most=1)
    some = slice(None, None, 40)
    draws = ours.predict_draws(X[some], times).reshape(-1, len(X[some]), N_TIMES)
    error = np.abs(ours.predict_survival(X, times)[some] - draws.mean(axis=0))
    share = error / draws.std(axis=0) * np.sqrt(len(draws))
    print(
        f"The curves' largest error is {error.max():.1e}; in Monte Carlo errors, {share.max():.1e}."
    )


def predictions(X, y):
    """Yield a label, a fitted model, and a call that predicts from it."""
    model = SurvivalNetwork(n_threads=1, random_state=0).fit(X, y)
    times, few = np.linspace(0, y["time"].max(), N_TIMES), X[:2000]
    yield "SUPPORT: curves", model, partial(model.predict_survival, X, times)
    yield "SUPPORT: hazards", model, partial(model.predict_hazard, X, times)
    yield "SUPPORT: medians", model, partial(model.predict_median, X)
    yield "SUPPORT: log predictive", model, partial(model.log_predictive, X, y)
    yield "2,000 rows: intervals", model, partial(model.survival_interval, few, times)
    yield "2,000 rows: restricted means", model, partial(model.predict_restricted_mean, few)
    yield "2,000 rows: contrast", model, partial(model.contrast, few, 1, 0, 1)
    model = SurvivalNetwork(n_hidden=2, method="laplace", n_threads=1, random_state=0)
    model.fit(X[:600], y[:600])
    yield "2,000 rows, two units: curves", model, partial(model.predict_survival, few, times / 2)

    model, table, times = _clinical("rotterdam", "s(age) + tv(nodes) + strata(meno)", event="event")
    yield "rotterdam, tv and strata: curves", model, partial(model.predict_survival, table, times)
    causes = {"event": "outcome", "causes": ["progression", "death"]}
    model, table, times = _clinical("mgus2", "age + sex", **causes)
    yield "mgus2: incidences", model, partial(model.predict_incidence, table, times, "death")
    model, table, times = _clinical("diabetic", "trt + risk + (1 | id)", event="status")
    new = pd.concat([table] * 5).assign(id=-1 - np.arange(5 * len(table)))
    yield "diabetic, 1,970 new subjects: curves", model, partial(model.predict_survival, new, times)


def _clinical(name, formula, **outcome):
    table = pd.read_csv(CLINICAL / f"{name}.csv")
    model = SurvivalNetwork(formula=formula, method="laplace", n_threads=1, random_state=0)
    model.fit(table, time="time", **outcome)
    return model, table, np.linspace(0, table["time"].max(), N_TIMES)


def two_cores(X, y, repeats):
    """Compare each kind of prediction on two threads and on one, in wall time."""
    print("\nTwo cores against one: times as fast, under 4,000 draws")
    for label, model, predict in predictions(X, y):

        def on(n_threads, model=model, predict=predict):
            model.set_params(n_threads=n_threads)
            predict()

        one, two = best_of_turns([partial(on, 1), partial(on, 2)], repeats, time.perf_counter)
        against_target(
            label, one / two, least=_LEAST_SPEED_UP, detail=f"{1000 * one:.0f} ms on one"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["job", "cores"])
    arguments, cores = parser.parse_args(), usable_cores()
    support = load_support(as_frame=True)
    X, y = support.data.to_numpy(), support.target
    warnings.filterwarnings("ignore", "The median lies past")
    print(processor())
    use_one_core()
    if arguments.only != "cores":
        whole_job(X, y, arguments.repeats)
    if arguments.only != "job" and len(cores) > 1:
        pin(cores[-2:])
        two_cores(X, y, arguments.repeats)


if __name__ == "__main__":
    main()
