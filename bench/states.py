"""Measure models with several states: the coverage of their bands, and their speed.

    python -m bench.states speed
    python -m bench.states coverage [--designs weibull years] [--replicates 200] [--baseline smooth]

Each design has 200 subjects who begin well, half of them treated. Coverage is that of 95% bands
for a treated subject: on each state at three times, on the states after being ill at the first of
those, and on the times in the states; and that of the treatment's contrast in the time spent well.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.timing import against_target, best_time, use_one_core
from leapnet import SurvivalNetwork

SPELLS = {"entry": "tstart", "time": "tstop", "state": "from", "event": "to", "subject": "id"}
MGUS = Path(__file__).parents[1] / "tests" / "clinical" / "mgus2_states.csv"
N_SUBJECTS, END, TIMES = 200, 8, [1, 3, 5]
EFFECTS = np.array([[0, -0.5, 0], [0.3, 0, -0.3], [0, 0, 0]])
# The steps in a unit of time, the rates among well, ill and dead, and their powers of time.
DESIGNS = {
    "weibull": (
        200,
        [[0, 0.15, 0.08], [0, 0, 0.4], [0, 0, 0]],
        [[1, 1.4, 0.7], [1, 1, 1], [1] * 3],
    ),
    "reversible": (200, [[0, 0.4, 0.05], [0.6, 0, 0.25], [0, 0, 0]], 1),
    "years": (1, [[0, 0.3, 0.08], [0, 0, 0.4], [0, 0, 0]], 1),
    "rare": (200, [[0, 0.02, 0.15], [0, 0, 0.3], [0, 0, 0]], 1),
}


def step_matrices(design):
    """Return the (arms, steps, from, to) chances. A subject moves at most once in a step."""
    fineness, rates, powers = DESIGNS[design]
    clock = np.arange(END * fineness + 1)[:, None, None] / fineness
    hazards = (
        np.diff(rates * clock ** np.array(powers), axis=0) * np.exp([0 * EFFECTS, EFFECTS])[:, None]
    )
    exits = hazards.sum(axis=-1, keepdims=True)
    return np.exp(-exits) * np.eye(3) - np.expm1(-exits) * hazards / np.maximum(exits, 1e-300)


def simulate(matrices, rng):
    n_steps, arm = matrices.shape[1], np.arange(N_SUBJECTS) % 2
    last, below = rng.integers(n_steps // 2, n_steps + 1, N_SUBJECTS), matrices.cumsum(axis=-1)
    state, since, rows = np.zeros(N_SUBJECTS, int), np.zeros(N_SUBJECTS), []
    for step in range(n_steps):
        to = (rng.random((N_SUBJECTS, 1)) > below[arm, step, state, :2]).sum(axis=1)
        now = (step + 1) * END / n_steps
        for k in np.flatnonzero((state < 2) & (step < last) & ((to != state) | (step + 1 == last))):
            rows.append((k, arm[k], since[k], now, state[k], to[k]))
            since[k] = now
        state = to
    return pd.DataFrame(rows, columns=["id", "x", "tstart", "tstop", "from", "to"])


def truths(matrices):
    """Return the true quantities, in the order of `bands`."""
    fineness = matrices.shape[1] // END

    def path(arm, start, given):
        chances = [np.eye(3)[start]] * (given * fineness + 1)
        for matrix in matrices[arm, given * fineness : TIMES[-1] * fineness]:
            chances.append(chances[-1] @ matrix)
        return np.array(chances)

    areas = [np.trapezoid(path(arm, 0, 0), dx=1 / fineness, axis=0) for arm in (0, 1)]
    return {
        "states": path(1, 0, 0)[np.multiply(TIMES, fineness)].ravel(),
        "from ill": path(1, 1, TIMES[0])[np.multiply(TIMES[1:], fineness), 1:].ravel(),
        "time in state": areas[1],
        "contrast": areas[1][:1] - areas[0][:1],
    }


def bands(model):
    row = {"x": [1]}
    later = model.states_interval(row, TIMES[1:], 0.95, start=1, given=TIMES[0])
    contrast = model.contrast(row, "x", 0, 1, what="time_in_state", cause=0, at=TIMES[-1])
    return {
        "states": model.states_interval(row, TIMES, 0.95),
        "from ill": np.array(later)[..., 1:],
        "time in state": model.time_in_state_interval(row, TIMES[-1], 0.95),
        "contrast": [contrast["lower"], contrast["upper"]],
    }


def coverage(design, replicates, baseline):
    matrices = step_matrices(design)
    truth, hits = truths(matrices), {}
    for seed in range(replicates):
        spells = simulate(matrices, np.random.default_rng(seed))
        model = SurvivalNetwork(formula="x", baseline=baseline, n_draws=250, random_state=seed)
        for name, ends in bands(model.fit(spells, **SPELLS, causes=[0, 1, 2])).items():
            lower, upper = np.reshape(ends, (2, -1))
            hits.setdefault(name, []).append((lower <= truth[name]) & (truth[name] <= upper))
    for name, own in hits.items():
        each = np.mean(own, axis=0)
        detail = f"from {each.min():.3f} to {each.max():.3f}"
        against_target(f"{design}: {name}", each.mean(), least=0.92, style=".3f", detail=detail)


def speed(baseline):
    spells = pd.read_csv(MGUS)
    make = partial(SurvivalNetwork, formula="age + sex", baseline=baseline, random_state=0)

    def apart():
        for source, target in (("mgus", "pcm"), ("mgus", "death"), ("pcm", "death")):
            rows = spells[spells["from"] == source]
            make().fit(rows, entry="tstart", time="tstop", event=rows.to == target)

    parts = best_time(apart, 5)[0]
    whole, model = best_time(lambda: make().fit(spells, **SPELLS, causes=["pcm", "death"]), 5)
    detail = f"{whole:.3f} s against {parts:.3f} s"
    against_target(f"{baseline}: fit over its transitions'", whole / parts, most=1, detail=detail)
    rng = np.random.default_rng(0)
    rows = {"age": rng.uniform(40, 90, 1000), "sex": rng.choice(["F", "M"], 1000)}
    for end in (240, 424):
        seconds = best_time(partial(model.predict_states, rows, np.linspace(0, end, 50)), 2)[0]
        against_target(f"{baseline}: 1,000 rows at 50 times up to {end}, seconds", seconds, most=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "coverage"])
    parser.add_argument("--designs", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--baseline", choices=["cox", "smooth"], default="cox")
    options = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore")
    if options.what == "speed":
        speed(options.baseline)
    for design in options.designs * (options.what == "coverage"):
        coverage(design, options.replicates, options.baseline)


if __name__ == "__main__":
    main()
