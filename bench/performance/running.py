"""The sections, and the processes in which they are measured."""

import os
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from bench.peers import comparison
from bench.performance import bandwidth, cores, estimates, extras, predictions, samplers, sizes
from bench.timing import pin, usable_cores, use_one_core

SECTIONS = {
    section.__name__.rpartition(".")[2]: section
    for section in (samplers, estimates, extras, predictions, sizes, cores, bandwidth)
}
SECTION_OF = {name: title for title, section in SECTIONS.items() for name in section.CASES}


def _prepare(title):
    warnings.simplefilter("ignore")
    if title == "cores":
        pin(usable_cores()[-2:])
    else:
        use_one_core()


def _measure(name, plan, search):
    if search and SECTION_OF[name] == "samplers":
        comparison.search(name, plan.data)
    return SECTIONS[SECTION_OF[name]].measure(name, plan)


def measure_all(names, plan, search, results):
    """Measure each section in a new process, keep each record at once, and return what failed."""
    # Two cores are timed as a user would have them, with no library held to one thread.
    for variable in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        del os.environ[variable]
    failed = []
    for title, section in SECTIONS.items():
        # A peak of memory means most in a process that has done nothing else.
        limit = {"max_tasks_per_child": 1} if title == "sizes" else {}
        with ProcessPoolExecutor(1, get_context("spawn"), _prepare, (title,), **limit) as pool:
            for name in [name for name in section.CASES if name in names]:
                started = time.monotonic()
                try:
                    results.keep(name, pool.submit(_measure, name, plan, search).result())
                except Exception:
                    traceback.print_exc()
                    failed.append(name)
                    continue
                line = " | ".join(section.cells(results.records[name]))
                print(f"{name:22}{line}  [{time.monotonic() - started:.0f} s]", flush=True)
    return failed
