"""Building CmdStan programs, and running one chain of one on the CPU's clock."""

import functools
import hashlib
import logging
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

from bench.timing import cache_folder, timed

_OPTIONS = {
    "STAN_NO_RANGE_CHECKS": True,
    "CXXFLAGS_OPTIM": "-march=native",
    # A suffix of its own makes CmdStan rebuild its main file, whose Eigen must align as ours does.
    "STAN_FLAGS": "_native",
    "PRECOMPILED_HEADERS": "false",
}


def is_installed():
    try:
        import cmdstanpy

        return os.path.isdir(cmdstanpy.cmdstan_path())
    except (ImportError, ValueError):
        return False


def version():
    import cmdstanpy

    return "{}.{}".format(*cmdstanpy.cmdstan_version()[:2])


@functools.cache
def build(name):
    """Return the executable of a program beside this file, built once for this CPU."""
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    source = Path(__file__).with_name(name)
    recipe = f"{source.read_text()}{cmdstanpy.cmdstan_path()}{_OPTIONS}"
    copy = cache_folder("stan", hashlib.sha256(recipe.encode()).hexdigest()[:16]) / source.name
    if not copy.exists():
        shutil.copy(source, copy)
    options = dict(_OPTIONS)
    # conda-forge's CmdStan links only with its own compiler, whose C++ library is newer.
    for compiler in Path(cmdstanpy.cmdstan_path()).parent.glob("*-conda-*-g++"):
        options["CXX"] = str(compiler)
    return cmdstanpy.compile_stan_file(copy, stanc_options={"O1": True}, cpp_options=options)


class Program:
    """A program with its data. Its times leave out starting up and reading the data."""

    def __init__(self, name, data, start):
        from cmdstanpy import write_stan_json

        self._executable, self._folder = build(name), tempfile.TemporaryDirectory()
        self._data, self._start, self._output = (
            Path(self._folder.name, file) for file in ("data.json", "start.json", "draws.csv")
        )
        write_stan_json(self._data, data)
        nothing = "num_samples=0 num_warmup=0 adapt engaged=0"
        self._start_up = min(self._run(nothing, start, 1, np.inf) for _ in range(2))

    def sample(self, options, start, seed, most_seconds):
        """Return the CPU seconds, the column names and the rows of one chain, with its warm-up."""
        seconds = self._run(f"save_warmup=1 {options}", start, seed, most_seconds + self._start_up)
        # A chain that was stopped may end in part of a line.
        whole = self._output.read_text().split("\n")[:-1]
        header, *rows = (line for line in whole if not line.startswith("#"))
        return seconds - self._start_up, header.split(","), np.loadtxt(rows, delimiter=",", ndmin=2)

    def _run(self, options, start, seed, most_seconds):
        from cmdstanpy import write_stan_json

        def set_alarm():
            if np.isfinite(most_seconds):
                signal.setitimer(signal.ITIMER_PROF, most_seconds)  # It outlives exec.

        write_stan_json(self._start, start)
        command = [self._executable, "sample", *options.split(), "random", f"seed={seed}"]
        command += ["data", f"file={self._data}", f"init={self._start}"]
        command += ["output", f"file={self._output}", "refresh=0", "sig_figs=6"]
        # JAX warns of every fork, though this one only sets the alarm.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            seconds, done = timed(
                lambda: subprocess.run(command, capture_output=True, preexec_fn=set_alarm),
                _children_time,
            )
        if done.returncode not in (0, -signal.SIGPROF):
            raise RuntimeError(f"CmdStan failed: {(done.stdout + done.stderr).decode()[-2000:]}")
        return seconds


def _children_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
