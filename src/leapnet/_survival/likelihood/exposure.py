"""The time that each row spends at risk in each interval."""

import numpy as np

from leapnet._typing import Floats, Integers


def interval_of(times: Floats, edges: Floats) -> Integers:
    """Return k with ``edges[k] < time <= edges[k + 1]``; the outer intervals have no outer end."""
    return np.searchsorted(edges[1:-1], times, side="left")


def dense_exposure(start: Floats, stop: Floats, edges: Floats) -> Floats:
    """Return the (rows, intervals) matrix of the overlaps of (start, stop] with the intervals."""
    overlap = np.minimum(stop[:, None], np.append(edges[1:-1], np.inf))
    overlap -= np.maximum(start[:, None], edges[:-1])
    return np.maximum(overlap, 0.0, out=overlap)


def exposure_window(
    entry: Floats | None, exit: Floats, edges: Floats, exposure: str
) -> tuple[Floats, Floats]:
    """Return the start and stop of each row's exposure under the "exact" or "interval" convention.

    Times past the last edge are never rounded, since no edge follows them.
    """
    if exposure not in ("exact", "interval"):
        raise ValueError(f'exposure must be "exact" or "interval", not {exposure!r}.')
    start = np.full(len(exit), edges[0]) if entry is None else np.maximum(entry, edges[0])
    if exposure == "exact":
        return start, np.maximum(exit, start)
    rounded_up = edges[np.clip(np.searchsorted(edges, exit), 1, len(edges) - 1)]
    rounded_down = edges[np.searchsorted(edges, start, side="right") - 1]
    start = np.where(start > edges[-1], start, rounded_down)
    return start, np.maximum(np.maximum(exit, rounded_up), start)
