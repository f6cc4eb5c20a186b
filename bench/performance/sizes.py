"""The time and memory of one fit on large data, and of the default network."""

import re
import time
from functools import partial
from pathlib import Path

from bench.performance import simulated
from bench.performance.results import figure
from bench.timing import timed

_cox, _wide = (partial(simulated.cox, n_inputs=n_inputs) for n_inputs in (5, 20_000))
_laplace = partial(simulated.mixed, method="laplace")
# The label, the fit and the rows.
CASES = {
    "cox-large": ("Cox, 5 inputs", _cox, 100_000),
    "cox-million": ("Cox, 5 inputs", _cox, 1_000_000),
    "cox-wide": ("Cox, 20,000 inputs", _wide, 200),
    "mixed-large": ("Binary, groups of ten", simulated.mixed, 100_000),
    "mixed-million": ('The same, `method="laplace"`', _laplace, 1_000_000),
    "multitask": ("Multitask, 10,000 tasks", simulated.tasks, 500_000),
    "network-small": ("Network, 10 inputs", simulated.network, 300),
    "network-medium": ("Network, 10 inputs", simulated.network, 2000),
    "network-large": ("Network, 10 inputs", simulated.network, 15_000),
}
HEADER = "Model", "Rows", "Seconds", "Memory, MB"


def measure(name, plan):
    _, build, n_rows = CASES[name]
    fit = build(plan.rows(n_rows))
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    resident = _peak_bytes()
    seconds, _ = timed(lambda: fit(0), time.process_time)
    return {"rows": plan.rows(n_rows), "seconds": seconds, "bytes": _peak_bytes() - resident}


def _peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def cells(record):
    return [f"{record['rows']:,}", figure(record["seconds"]), figure(record["bytes"] / 1e6)]
