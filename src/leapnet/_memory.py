"""Keeping memory in bounds: passes in blocks, and refusing draws that cannot fit."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

# Reading the limits costs more than small requests are worth.
_ALWAYS_FITS = 1 << 26
_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def row_blocks(
    n_rows: int, width: int, *, at_least: int = 1, size: int = 1 << 16
) -> Iterator[slice]:
    """Split a pass that holds ``width`` numbers a row into blocks of ``size`` numbers."""
    step = max(size // max(width, 1), at_least)
    return (slice(first, first + step) for first in range(0, n_rows, step))


def check_draws_fit(n_chains: int, n_draws: int, width: int, *, can_stream: bool) -> None:
    """Raise a ValueError with the size and the remedies if the draws exceed the memory."""
    remedy = "Lower n_draws or n_chains."
    if can_stream:
        remedy = (
            "Lower n_draws and raise thin to run as long but keep fewer, or pass "
            "checkpoint='a folder' to keep them on disk."
        )
    what = f"{n_chains} chains of {n_draws:,} draws of {width:,} numbers"
    check_fits(8 * int(n_chains) * int(n_draws) * int(width), what, remedy)


def check_fits(n_bytes: int, what: str, remedy: str) -> None:
    """Raise a ValueError with the size and the remedy if ``what`` exceeds the memory."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} need {n_bytes / 1e9:,.1f} GB, but there is only {limit / 1e9:,.1f} GB of "
            f"memory. {remedy}"
        )


def draws_that_fit(n_chains: int, n_draws: int, width: int) -> int:
    """Trim a ceiling on the draws of each chain, to leave room for growing and using the table."""
    draw_bytes = 8 * n_chains * width
    if draw_bytes * n_draws <= _ALWAYS_FITS:
        return n_draws
    return max(1, int(min(n_draws, memory_limit() / 3 / draw_bytes)))


def memory_limit() -> float:
    """Return the bytes of physical memory, or what a cgroup or ``ulimit`` allows if less."""
    if os.name != "posix":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
        # The libraries alone take up hundreds of megabytes of it.
        n_pages = int(_read(Path("/proc/self/statm")).partition(" ")[0] or 0)
        limits.append(max(address_space - n_pages * resource.getpagesize(), 1))
    # A scheduler such as Slurm limits a group above the process's own, in version 2 or 1.
    for controller, path in re.findall(r"^\d+:(memory|):/(.*)", _read(_OWN_CGROUPS), re.MULTILINE):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        texts = (_read(_CGROUP / controller / p / name) for p in (path, *Path(path).parents))
        limits += map(int, filter(str.isdecimal, texts))
    return min(limit for limit in limits if limit > 0)


def _read(file: Path) -> str:
    return file.read_text().strip() if os.access(file, os.R_OK) else ""
