"""Counting the same cases in two versions of leapnet, side by side."""

import contextlib
import json
import math
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.cases import CASES, INSTRUCTIONS
from bench.gate import worker
from bench.gate.decision import BROKEN, Ratio
from bench.gate.versions import COMPILER, ROOT


class Finding(NamedTuple):
    verdict: str
    ratio: Ratio | None = None


def compare(head, base, carried, rules):
    """Print and return each case's finding, for the folders of two versions, which may be one.

    ``carried`` names the cases, each with the loss that its base carries.
    """
    findings = {}
    for measure, rule in rules.items():
        if names := [name for name in carried if CASES[name].measure == measure]:
            print(f"\n{measure:28}{'head':>14}{'base':>14} seeds  head over base", flush=True)
            # Both do the same work in the same order, so that they warm up alike.
            with contextlib.ExitStack() as stack:
                folders = [head] if base == head else [head, base]
                workers = [stack.enter_context(_start(folder, names)) for folder in folders]
                for name in names:
                    findings[name] = _judge(name, workers, rule, carried[name])
    return findings


def _judge(name, workers, rule, carried):
    counts = []
    for seed in range(CASES[name].most_seeds):
        for process in workers:
            print(name, seed, file=process.stdin, flush=True)
        replies = [_reply(process) for process in workers]
        counts.append([replies[0], replies[-1]])
        for role, count in zip(("head", "base"), counts[-1], strict=True):
            if isinstance(count, str) or not 0 < count < math.inf:
                print(f"{name:28}{BROKEN}: the {role} gives {count}", flush=True)
                return Finding(BROKEN)
        ratio = rule.ratio(*np.transpose(counts), carried)
        if rule.is_settled(ratio):
            break
    style = "14,.0f" if CASES[name].measure == INSTRUCTIONS else "14.1f"
    means = "".join(f"{mean:{style}}" for mean in np.exp(np.log(counts).mean(axis=0)))
    bounds = f"({ratio.low:.3f} to {ratio.high:.3f})" if len(counts) > 1 else ""
    verdict = rule.verdict(ratio)
    print(f"{name:28}{means}{len(counts):6}  {ratio.mean:.3f} {bounds:18}{verdict}", flush=True)
    return Finding(verdict, ratio)


def _reply(process):
    if not (line := process.stdout.readline()):
        sys.exit(f"A counting process ended with status {process.wait()}.")
    return json.loads(line)


@contextlib.contextmanager
def _start(folder, names):
    command = [sys.executable, "-P", "-m", worker.__name__, *names]
    variables = {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"}
    variables |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    if CASES[names[0]].measure == INSTRUCTIONS:
        command, variables = _callgrind(folder) + command, variables | _narrow_vectors()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def _callgrind(folder):
    if not shutil.which("valgrind"):
        sys.exit("Counting instructions needs valgrind. Install it, or see --only.")
    source = Path(__file__).with_name("callgrind.c")
    subprocess.run(
        [*COMPILER, "-shared", "-fPIC", source, "-o", folder / worker.REQUESTS], check=True
    )
    options = ["--quiet", "--tool=callgrind", "--instr-atstart=no"]
    if platform.machine() == "aarch64":
        options.append("--sim-hints=fallback-llsc")  # Or an atomic update may retry for ever.
    return ["valgrind", *options, f"--callgrind-out-file={worker.DUMP}"]


def _narrow_vectors():
    """Pin the libraries' code, and keep it off x86's fused multiply-add, where valgrind crawls."""
    levels = np.show_config(mode="dicts")["SIMD Extensions"]
    return {
        "NPY_ENABLE_CPU_FEATURES": " ".join(levels["baseline"]),
        "OPENBLAS_CORETYPE": "Nehalem" if platform.machine() == "x86_64" else "ARMV8",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-FMA4",
    }
