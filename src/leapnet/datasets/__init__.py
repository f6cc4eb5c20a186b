"""Real data sets that come with leapnet, and simulators whose truth is known."""

from leapnet.datasets._bundled import load_sleepstudy, load_support, load_table
from leapnet.datasets._simulated import (
    make_crossing_hazards,
    make_neal_regression,
    make_proportional_hazards,
)

__all__ = [
    "load_sleepstudy",
    "load_support",
    "load_table",
    "make_crossing_hazards",
    "make_neal_regression",
    "make_proportional_hazards",
]
