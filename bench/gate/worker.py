"""A process that holds one version of leapnet and times cases on request."""

import gc
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.machinery import PathFinder

from bench.timing import timed, use_one_core

_calls = {}


def start(folder):
    """Return a process with the leapnet in ``folder`` or, for None, the installed one."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=_set_up, initargs=(folder,))


class _FolderFinder:
    """Finds leapnet in one folder. ``sys.path`` would lose to an editable install's finder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != "leapnet":
            return None
        if spec := PathFinder.find_spec(name, path or [self.folder]):
            return spec
        raise ModuleNotFoundError(f"{self.folder} has no {name}.", name=name)


def _set_up(folder):
    if "leapnet" in sys.modules:
        raise RuntimeError("leapnet was imported before its version was chosen.")
    use_one_core()
    if folder is not None:
        sys.meta_path.insert(0, _FolderFinder(folder))


def prepare(name):
    """Build a case, and return the seconds of one warm call."""
    from bench.cases import CASES

    _calls[name] = CASES[name]()
    gc.freeze()  # Or a collection that walks every imported module lands in some round.
    return min(measure(name, 1) for _ in range(3))


def measure(name, n_calls, slowdown=1.0):
    """Return the CPU seconds of some calls, with busy work planted to make ``slowdown``."""
    call = _calls[name]

    def work():
        started = time.process_time()
        for _ in range(n_calls):
            call()
        until = started + slowdown * (time.process_time() - started)
        while time.process_time() < until:
            pass

    return timed(work, time.process_time)[0]
