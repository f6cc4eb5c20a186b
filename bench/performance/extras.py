"""What one more feature costs: the same fit without it and with it."""

from functools import partial

from bench.performance import simulated
from bench.performance.results import figure, median, ratio

_ROWS = 5000
_cox, _gaussian, _binary = (
    partial(simulated.study, family=family) for family in ("cox", "gaussian", "binomial")
)
# The label, the fit, and its arguments without the feature and with it.
CASES = {
    "weights": ("Cox: sampling weights", _cox, {}, {"weights": True}),
    "gaps-cox": ("Cox: gaps", _cox, {}, {"gaps": True}),
    "gaps-gaussian": ("Gaussian mixed model: gaps", _gaussian, {}, {"gaps": True}),
    "gaps-binary": ("Binary mixed model: gaps", _binary, {}, {"gaps": True}),
    "causes": (
        "Cox: 3 causes, from 1",
        simulated.causes,
        {"event_value": 1},
        {"causes": [1, 2, 3]},
    ),
    "smooths": ("Cox: 30 smooths, from 3", simulated.smooths, {"n_smooths": 3}, {"n_smooths": 30}),
}
HEADER = f"On {_ROWS:,} rows", "Seconds without", "With", "Times as long"


def measure(name, plan):
    _, build, *arguments = CASES[name]
    plain, extra = (build(plan.rows(_ROWS), **each) for each in arguments)
    plain(0)  # Leaves out imports.
    return {"without": plan.seconds(plain), "with": plan.seconds(extra)}


def cells(record):
    without, including = record["without"], record["with"]
    return [median(without), median(including), figure(ratio(including, without))]
