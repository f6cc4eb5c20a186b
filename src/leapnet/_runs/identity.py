"""Which subfolder of a checkpoint folder belongs to a job.

A run's subfolder is named ``run-<options>-<data>-<seed>`` after digests of those three, so runs
that differ never meet.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from leapnet._io.tree import encode
from leapnet._runs.records import Job

# Standardised inputs may round differently on another CPU; they are still the same data.
_ROUNDING = 1e-12
_UNSEEDED = "unseeded"


def find_folder(
    root: Path, job: Job, entropy: int | None, read_job: Callable[[Path], Job | None]
) -> Path:
    """Return the subfolder of an earlier run of this job, or else the name for a new one.

    Without a seed, any seed's run will do: one that began without a seed, or else the latest.
    """
    options, data = _digest(job.options)[:8], _digest([job.model, job.readout])[:16]
    seed = _UNSEEDED if entropy is None else f"seed{_digest(entropy)[:12]}"
    own = root / f"run-{options}-{data}-{seed}"
    if own.is_dir():
        return own

    def preference(folder: Path) -> tuple[bool, bool, float]:
        return data in folder.name, folder.name.endswith(_UNSEEDED), folder.stat().st_mtime

    pattern = f"run-{options}-*-{'*' if entropy is None else seed}"
    for folder in sorted(root.glob(pattern), key=preference, reverse=True):
        # A run that failed before writing anything has no seed to lend.
        if not any(folder.glob("*.leapnet")):
            continue
        if data in folder.name or same_job(job, read_job(folder)):
            return folder
    return own


def same_job(job: Job, other: Job | None) -> bool:
    """Say whether two jobs are equal but for rounding."""
    (tree, arrays), (other_tree, other_arrays) = encode(job), encode(other)

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return abs(a - b) <= _ROUNDING * abs(a)
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and all(map(same, a, b))
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            if a.keys() == {"array"}:
                return _same_array(arrays[a["array"]], other_arrays[b["array"]])
            return all(same(a[key], b[key]) for key in a)
        return bool(a == b)

    return same(tree, other_tree)


def _same_array(a: Any, b: Any) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    # Blocks keep the temporaries small, and let other data fail at its first rows.
    for first in range(0, a.size, 1 << 16):
        x, y = a.flat[first : first + (1 << 16)], b.flat[first : first + (1 << 16)]
        size = np.abs(x[np.isfinite(x)]).max(initial=0)
        if not np.allclose(x, y, rtol=0, atol=_ROUNDING * size, equal_nan=True):
            return False
    return True


def _digest(value: Any) -> str:
    tree, arrays = encode(value, where="the estimator")
    digest = hashlib.sha256(json.dumps(tree).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
