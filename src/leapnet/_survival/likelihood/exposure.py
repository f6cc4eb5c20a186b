"""The time that each row spends at risk in each interval, without the dense matrix."""

import numpy as np
from scipy import sparse

from leapnet._typing import Floats, Integers


def interval_of(times: Floats, edges: Floats) -> Integers:
    """Return k with ``edges[k] < time <= edges[k + 1]``; the outer intervals have no outer end."""
    return np.searchsorted(edges[1:-1], times, side="left")


def dense_exposure(start: Floats, stop: Floats, edges: Floats) -> Floats:
    """Return the (rows, intervals) matrix of the overlaps of (start, stop] with the intervals."""
    overlap = np.minimum(stop[:, None], np.append(edges[1:-1], np.inf))
    overlap -= np.maximum(start[:, None], edges[:-1])
    return np.maximum(overlap, 0.0, out=overlap)


class Exposure:
    """Products with the matrix of :func:`dense_exposure`, in time linear in rows plus intervals.

    A row's window is a few *segments*: part of its last interval, and either all the intervals
    before that one or, after a late entry, part of its first interval and the nodes of a binary
    tree that cover the whole intervals in between. Nothing is subtracted, so a huge hazard
    outside a window cannot spoil the sum inside it.

    The segments are numbered: single intervals, then prefixes, then the nodes of the tree. Each
    stratum has intervals of its own, which follow the previous stratum's.
    """

    def __init__(
        self,
        start: Floats,
        stop: Floats,
        edges: Floats,
        stratum: Integers | None = None,
        n_strata: int = 1,
    ) -> None:
        self._widths = np.diff(edges)
        n = len(self._widths)
        self._size = size = n * n_strata
        last = interval_of(stop, edges).astype(np.int32)
        shift = np.zeros_like(last) if stratum is None else n * stratum
        self.last_interval = cell = shift + last
        late = start > edges[0]
        lengths = np.column_stack([stop - np.maximum(start, edges[last]), ~late])
        pointers = np.arange(0, lengths.size + 1, 2)
        self._segments = sparse.csr_array(
            (lengths.ravel(), np.column_stack([cell, size + cell]).ravel(), pointers),
            shape=(len(stop), 2 * size),
        )
        self._tree = None
        if late.any():
            self._tree = sparse.kron(sparse.eye_array(n_strata), _tree_of(self._widths), "csr")
            self._segments.resize(len(stop), 4 * size)
            self._segments += _late_segments(start, last, shift, edges, self._segments.shape)
        self._transposed = self._segments.T

    def integrate(self, rates: Floats) -> Floats:
        """Return each row's integral of rates of shape (intervals, columns): ``E @ rates``."""
        prefixes = np.zeros(rates.shape)
        spent = self._by_stratum(rates)[:, :-1] * self._widths[:-1, None]
        np.cumsum(spent, axis=1, out=self._by_stratum(prefixes)[:, 1:])
        table = [rates, prefixes] if self._tree is None else [rates, prefixes, self._tree @ rates]
        return self._segments @ np.concatenate(table)

    def accumulate(self, values: Floats, weights: Floats | None = None) -> Floats:
        """Return ``E.T @ (weights[:, None] * values)`` without forming the product in brackets."""
        matrix, size = self._transposed, self._size
        if weights is not None:
            scaled = matrix.data * np.repeat(weights, np.diff(matrix.indptr))
            matrix = sparse.csc_array((scaled, matrix.indices, matrix.indptr), shape=matrix.shape)
        table = matrix @ values
        totals = table[:size].copy()
        later = np.cumsum(self._by_stratum(table[size : 2 * size])[:, :0:-1], axis=1)[:, ::-1]
        self._by_stratum(totals)[:, :-1] += later * self._widths[:-1, None]
        return totals if self._tree is None else totals + self._tree.T @ table[2 * size :]

    def _by_stratum(self, table: Floats) -> Floats:
        return table.reshape(self._size // len(self._widths), len(self._widths), table.shape[1])


def _tree_of(widths: Floats) -> sparse.csr_array:
    """Return the widths under each node: interval i is leaf n + i, and node k's parent k // 2."""
    n = len(widths)
    nodes = (n + np.arange(n)) >> np.arange((2 * n).bit_length())[:, None]
    levels, intervals = np.nonzero(nodes)
    return sparse.csr_array(
        (widths[intervals], (nodes[levels, intervals], intervals)), shape=(2 * n, n)
    )


def _late_segments(
    start: Floats, last: Integers, shift: Integers, edges: Floats, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return the segments that rows with a late entry pass before their last interval."""
    n = len(edges) - 1
    rows = np.flatnonzero((start > edges[0]) & (start < edges[last])).astype(np.int32)
    first = interval_of(start[rows], edges).astype(np.int32)
    partial = sparse.csr_array(
        (edges[first + 1] - start[rows], (rows, shift[rows] + first)), shape=shape
    )
    low, high = n + first + 1, n + last[rows]
    found = [np.zeros((2, 0), dtype=np.int32)]
    while (remaining := low < high).any():
        rows, low, high = rows[remaining], low[remaining], high[remaining]
        odd_low, odd_high = low % 2 == 1, high % 2 == 1
        found.append(np.array([rows[odd_low], low[odd_low]]))
        found.append(np.array([rows[odd_high], high[odd_high] - 1]))
        low, high = (low + 1) // 2, high // 2
    owners, nodes = np.hstack(found)
    return partial + sparse.csr_array(
        (np.ones(len(nodes)), (owners, shape[1] // 2 + 2 * shift[owners] + nodes)), shape=shape
    )
