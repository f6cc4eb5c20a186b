"""The file of bases, and the rule for moving one."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

from bench.gate.decision import BROKEN, DEARER

FILE = Path(__file__).with_name("bases.toml")
_HEADER = """\
# The commit that each case of bench/cases.py is held to, and why. `python -m bench.gate move`
# writes this file. `carried` is a loss too small to need a reason, which still counts.

"""
# Even if the seeds leave it in doubt.
_NEEDS_A_REASON = 1.1


class Base(NamedTuple):
    commit: str
    reason: str
    carried: float = 1.0


def read():
    return {name: Base(**entry) for name, entry in tomllib.loads(FILE.read_text()).items()}


def write(bases):
    def line(name, base):
        entry = {key: value for key, value in base._asdict().items() if value != 1}
        pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
        return f"{name:27}= {{ {', '.join(pairs)} }}\n"

    FILE.write_text(_HEADER + "".join(line(name, base) for name, base in bases.items()))


def moved(base, commit, finding, reason=None):
    """Return a case's base at this commit, or None if that needs a reason and has none."""
    verdict, ratio = finding
    if verdict == BROKEN:
        return Base(commit, reason) if reason else None
    change = f"{ratio.mean:.2f} times {base.commit}."
    if verdict == DEARER or ratio.mean > _NEEDS_A_REASON:
        return Base(commit, f"{change} {reason}") if reason else None
    is_the_same = round(ratio.mean, 2) == 1
    return Base(commit, base.reason if is_the_same else change, round(max(ratio.low, 1.0), 4))
