"""Which subfolder of a checkpoint folder belongs to a run.

A run is the user's options, data and seed. Its subfolder is named ``run-<options>-<data>-<seed>``
after digests of the three. Another version or CPU may digest the same run differently, so where
no name matches, the contents decide.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from leapnet._contracts import Problem
from leapnet._data.messages import warn
from leapnet._io.archive import UnreadableFileError, read_archive, refusing_damage
from leapnet._io.tree import Encoder, Record
from leapnet._options import is_option_object
from leapnet._runs.run import Run
from leapnet.exceptions import ResumeWarning

SETUP = "setup.leapnet"

# Standardised inputs may round differently on another CPU; they are still the same data.
_ROUNDING = 1e-12
_UNSEEDED = "unseeded"
_DIFFERENCES = {
    "encoding": "the names, levels, means or spreads of the columns",
    "data": "the rows",
}


def find_folder(root: Path, problem: Problem, run: Run) -> Path:
    """Return the subfolder of an earlier start of this run, or else the name for a new one.

    Without a seed, any seed's run will do: one that began without a seed, or else the latest.
    """
    ours = problem.identity()
    options = _digest(_parts(run.options, run.defaults))[:8]
    data = _digest(ours)[:16]
    seed = f"seed{_digest(run.entropy)[:12]}" if run.seeded else _UNSEEDED
    own = root / f"run-{options}-{data}-{seed}"
    if own.is_dir():
        return own

    def preference(folder: Path) -> tuple[bool, bool, float]:
        return data in folder.name, folder.name.endswith(_UNSEEDED), folder.stat().st_mtime

    near_miss = None
    folders = root.glob(f"run-*-{seed if run.seeded else '*'}")
    for folder in sorted(folders, key=preference, reverse=True):
        # A damaged run of this name must be reported, not passed over.
        if folder.name.startswith(f"run-{options}-{data}-") and any(folder.glob("*.leapnet")):
            return folder
        with suppress(UnreadableFileError, OSError), refusing_damage(folder):
            if not _has_options(folder, run):
                continue
            stored = read_archive(folder / SETUP, "checkpoint_setup").durable
            theirs = problem.from_record(stored).identity()
            differing = [
                word for key, word in _DIFFERENCES.items() if not _same(ours[key], theirs[key])
            ]
            if not differing:
                return folder
            near_miss = (
                near_miss or f"{folder.name} has the same options and seed, but {differing[0]}"
            )
    if near_miss:
        warn(
            f"Starting a new run, {own.name}, in the checkpoint {root}: {near_miss} differ. If the "
            "data should be the same, stop and check them.",
            ResumeWarning,
        )
    return own


def changed_options(old: Run, new: Run) -> list[str]:
    """Name the options in which two runs differ."""
    names = sorted(old.options.keys() | new.options.keys())
    return [name for name in names if not _same(old.options.get(name), new.options.get(name))]


def _has_options(folder: Path, run: Run) -> bool:
    """Compare options, but for parts that the user left to the defaults of both versions."""
    stored = read_archive(folder / SETUP, "checkpoint_setup", only="fit").durable["fit"]["run"]
    skipped = [part for part in run.defaults if part in stored["defaults"]]
    # What the user chose may have been the default then, which a run does not list.
    theirs = {k: v for k, v in stored["options"].items() if f"{k}={v!r}" not in run.defaults}
    if unlisted := run.options.keys() - theirs.keys():
        every = read_archive(folder / SETUP, "checkpoint_setup", only="options").durable["options"]
        theirs |= {name: every[name] for name in unlisted & every.keys()}
    return _same(_parts(run.options, skipped), _parts(theirs, skipped))


def _parts(options: Record, skipped: list[str]) -> Record:
    parts = dict(options)
    for name, option in options.items():
        if is_option_object(option):
            parts[name] = type(option).__name__
            parts |= {f"{name}.{key}": part for key, part in option.get_params(deep=False).items()}
    return {name: part for name, part in parts.items() if name not in skipped}


def _same(a: Any, b: Any) -> bool:
    """Say whether two stored values are equal but for rounding."""
    if is_option_object(a) and type(a) is type(b):
        return _same(a.get_params(deep=False), b.get_params(deep=False))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    x, y = np.asarray(a), np.asarray(b)
    if x.shape != y.shape or x.dtype.kind != "f" or y.dtype.kind != "f":
        return bool(np.array_equal(x, y))
    # Blocks keep the temporaries small, and let other data fail at its first rows.
    for first in range(0, x.size, 1 << 16):
        left, right = x.flat[first : first + (1 << 16)], y.flat[first : first + (1 << 16)]
        size = np.abs(left[np.isfinite(left)]).max(initial=0)
        if not np.allclose(left, right, rtol=0, atol=_ROUNDING * size, equal_nan=True):
            return False
    return True


def _digest(value: Any) -> str:
    encoder = Encoder()
    digest = hashlib.sha256(json.dumps(encoder.encode(value, "the estimator")).encode())
    for array in encoder.arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
