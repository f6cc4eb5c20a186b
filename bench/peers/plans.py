"""How long each workload's samplers run, and what its pilot tries."""

from typing import NamedTuple

_AIDED = [
    {"metric": "whitened", "n_warmup": 200},
    {"form": "partial", "metric": "diagonal", "n_warmup": 200},
    {"form": "partial", "metric": "whitened", "n_warmup": 200},
]
# More than a network's chain reaches in its time.
_ENDLESS = 100_000


class Plan(NamedTuple):
    """A workload's lengths.

    Attributes
    ----------
    pilot_seconds : float
        The CPU time after which a pilot's chain is stopped.
    seconds : float or None
        The CPU time of every sampler's whole run, if they are compared by test scores.
    n_draws : int
        A peer's draws in each chain.
    first : dict
        The settings that a pilot starts from, where they are not the defaults.
    stages : tuple of lists of dict
        The changes that it tries after those of form and metric.
    """

    pilot_seconds: float = 0.0
    seconds: float | None = None
    n_draws: int = 1000
    first: dict = {}  # noqa: RUF012
    stages: tuple = (_AIDED,)


def _at_equal_time(seconds, *lengths):
    """Each (tree depth, warm-up) leaves a peer some of its time for draws."""
    first, *others = ({"max_depth": depth, "n_warmup": n_warmup} for depth, n_warmup in lengths)
    return Plan(seconds=seconds, n_draws=_ENDLESS, first=first, stages=(others,))


PLANS = {
    "S1": Plan(1.5),
    "S2": Plan(4.0),
    "S3": Plan(1.5),
    "S4": Plan(3.0),
    "T1": Plan(3.5),
    "T2": Plan(1.0),
    "I1-bcdeter": Plan(0.5),
    "I1-visits": Plan(1.0),
    "R1": _at_equal_time(2.0, (7, 150), (5, 400)),
    "R1-warm": Plan(10.0, n_draws=500, stages=()),
    "R2": _at_equal_time(12.0, (5, 100), (7, 25)),
}
