"""A process that holds one version of leapnet, and counts cases on request.

It starts in that version's folder, with the names of its cases as arguments. Each line of input is
a name and a seed. Each line of output is a count, or the error that the case raised, in JSON.
"""

import ctypes
import gc
import json
import sys
import threading
import time
import warnings
from importlib.machinery import PathFinder
from pathlib import Path

REQUESTS, DUMP = "callgrind.so", "callgrind.out"


class _FolderFinder:
    """Finds leapnet in this folder. ``sys.path`` would lose to an editable install's finder."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != "leapnet":
            return None
        # Paths that are the same for every version leave memory laid out more nearly alike.
        folder = "/proc/self/cwd/src" if sys.platform == "linux" else "src"
        if spec := PathFinder.find_spec(name, path or [folder]):
            return spec
        raise ModuleNotFoundError(f"This version has no {name}.", name=name)


def _stop_the_clock():
    """Chains size their rounds by the clock, and a thread that waits for them wakes by it."""
    from leapnet import _threads

    def run_here(work, daemon=None):
        work()
        return threading.Thread()

    time.perf_counter = time.monotonic = lambda: 0.0
    _threads.start_thread = run_here


def _under_callgrind(cases):
    """Build and warm up the cases, which is not counted, and return a counter of instructions."""
    from leapnet._core import simd

    def choose_level(case):
        simd.set_level(simd.supported_levels()[-1 if case.is_kernel else 0])

    def count(name, seed):
        case, call = cases[name], calls[name]
        if isinstance(call, Exception):
            raise call
        choose_level(case)
        gc.collect()
        zero()
        result = call(seed)
        dump()
        (profile,) = Path().glob(f"{DUMP}.*")
        with profile.open() as lines:
            total = next(int(line.split()[1]) for line in lines if line.startswith("summary:"))
        profile.unlink()
        return total / (result.posterior_.n_gradients if case.per_gradient else 1)

    _stop_the_clock()
    callgrind, calls = ctypes.CDLL(f"./{REQUESTS}"), {}
    zero, dump = callgrind.zero, callgrind.dump
    for name, case in cases.items():
        choose_level(case)
        try:
            calls[name] = case.build()
            calls[name](0)
        except Exception as error:
            calls[name] = error
    gc.freeze()
    callgrind.instrument()
    return count


def main(names):
    replies, sys.stdout = sys.stdout, sys.stderr
    sys.meta_path.insert(0, _FolderFinder())
    sys.modules["pyarrow"] = None  # pandas would load it, and it has threads of its own.
    warnings.simplefilter("ignore")
    gc.disable()
    from bench.cases import CASES, INSTRUCTIONS

    def run(name, seed):
        gc.collect()
        return cases[name].build()(seed)

    cases = {name: CASES[name] for name in names}
    gc.freeze()
    count = _under_callgrind(cases) if cases[names[0]].measure == INSTRUCTIONS else run
    for name, seed in map(str.split, sys.stdin):
        try:
            reply = float(count(name, int(seed)))
        except Exception as error:
            reply = repr(error)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
