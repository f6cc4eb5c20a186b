"""How much a run measures, and the file that keeps one machine's records."""

import json
import platform
import re
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import leapnet
from bench.timing import processor, timed, usable_cores
from leapnet._core import simd


class Plan(NamedTuple):
    data: Path | None
    is_quick: bool

    @property
    def seeds(self):
        return range(1 if self.is_quick else 3)

    def rows(self, n_rows):
        """Return the rows to simulate."""
        return max(n_rows // 100, 200) if self.is_quick else n_rows

    def seconds(self, work, clock=time.process_time):
        """Return the time of ``work(seed)`` for each seed."""
        return [timed(lambda seed=seed: work(seed), clock)[0] for seed in self.seeds]


class Results:
    """Records by name. Figures of different machines are never put together."""

    def __init__(self, path, machine, fresh=False):
        self.path, self.machine, self.records = path, machine, {}
        if path.exists() and not fresh:
            stored = json.loads(path.read_text())
            if stored["machine"] != machine:
                raise SystemExit(
                    f"{path} is from {stored['machine']}, but this is {machine}. "
                    "Pass --fresh to start again."
                )
            self.records = stored["records"]

    def keep(self, name, record):
        self.records[name] = record
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps({"machine": self.machine, "records": self.records}, indent=1))
        draft.replace(self.path)


def this_machine():
    # A virtual machine's CPU often has one name for several generations.
    numbers = re.findall(
        r"^(?:cpu family|model)\s*: (\d+)", Path("/proc/cpuinfo").read_text(), re.M
    )
    generation = " (family {}, model {})".format(*numbers) if numbers else ""
    return {
        "host": platform.node(),
        "processor": processor() + generation,
        "cores": len(usable_cores()),
        "simd": simd.current_level(),
        "leapnet": leapnet.__version__,
    }


def figure(value, digits=2):
    """Word a number to as many significant digits as its noise deserves."""
    rounded = float(f"{value:.{digits}g}")
    decimals = digits - 1 - int(np.floor(np.log10(rounded))) if rounded > 0 else 0
    return f"{rounded:,.{max(decimals, 0)}f}"


def median(values):
    return figure(np.median(values))


def ratio(top, bottom):
    return np.median(top) / np.median(bottom)
