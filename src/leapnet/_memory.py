"""Keeping memory in bounds: passes in blocks, and refusing draws that cannot fit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Reading the limits costs more than small requests are worth.
_ALWAYS_FITS = 1 << 26
_CGROUP = Path("/sys/fs/cgroup")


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
    limits = [_address_space_left()]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _cgroup_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def _address_space_left() -> float:
    if os.name != "posix":
        return float("inf")
    import resource

    limit, used = resource.getrlimit(resource.RLIMIT_AS)[0], 0
    if limit == resource.RLIM_INFINITY:
        return float("inf")
    with suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return max(limit - used, 0)


def _cgroup_files() -> list[Path]:
    """List the limits of this process's cgroup and its ancestors, in versions 2 and 1."""
    files = []
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in ("", "memory"):
                name = "memory.limit_in_bytes" if controller else "memory.max"
                group = Path(path.lstrip("/"))
                files += [_CGROUP / controller / part / name for part in (group, *group.parents)]
    return files
