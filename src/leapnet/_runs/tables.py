"""Where draws go as they are made: an array in memory, or a file that only grows."""

import os
import zlib
from pathlib import Path

import numpy as np

from leapnet._io.disk import for_owner, sync_file
from leapnet._typing import Floats

_NUMBER = np.dtype("<f8")
_READ_BYTES = 1 << 22

# Draws up to this size are handed out as a compact array of their own. Larger ones are a view or
# a map, because a copy would cost too much memory, and too much time after Ctrl-C.
_COPIED_BYTES = 1 << 24


class MemoryTable:
    """An array that has room for ``capacity`` draws of each chain, and grows when it must."""

    def __init__(self, values: Floats, capacity: int, most: int) -> None:
        self._values = values
        self._capacity, self._most = capacity, most

    def write(self, first: int, values: Floats) -> None:
        """Put (chain, draw, column) values after the first ``first`` draws."""
        n_chains, room, width = self._values.shape
        last = first + values.shape[1]
        if last > room:
            room = max(last, self._capacity, min(2 * room, self._most))
            grown = np.empty((n_chains, room, width))
            grown[:, :first] = self._values[:, :first]
            self._values = grown
        if last > first:
            self._values[:, first:last] = values

    def read(self, n_draws: int) -> Floats:
        """Return the first draws of each chain."""
        values = self._values[:, :n_draws]
        return np.ascontiguousarray(values) if values.nbytes <= _COPIED_BYTES else values


class FileTable:
    """Little-endian doubles in (draw, chain, column) order, without a header.

    The file is never shortened, because another process may have mapped it. What lies past the
    last checkpoint is ignored, and overwritten on resume.
    """

    def __init__(self, path: Path, n_chains: int, width: int) -> None:
        self._path = path
        self._shape = (n_chains, width)
        self._draw_bytes = n_chains * width * _NUMBER.itemsize

    def write(self, first: int, values: Floats, before: int) -> int:
        """Put (chain, draw, column) values after ``first`` draws, and carry on their CRC-32."""
        if not values.size:
            return before
        data = np.ascontiguousarray(values.transpose(1, 0, 2), dtype=_NUMBER).data
        with open(for_owner(self._path, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.seek(first * self._draw_bytes)
            file.write(data)
        return zlib.crc32(data, before)

    def holds(self, n_draws: int) -> bool:
        """Say whether the file is long enough for so many draws."""
        size = self._path.stat().st_size if self._path.exists() else 0
        return size >= n_draws * self._draw_bytes

    def read(self, n_draws: int) -> Floats:
        """Return the first draws of each chain; many draws are mapped from the file."""
        shape = (n_draws, *self._shape)
        if n_draws * self._draw_bytes > _COPIED_BYTES:
            mapped = np.memmap(self._path, dtype=_NUMBER, mode="r", shape=shape)
            return np.asarray(mapped).transpose(1, 0, 2)
        count = int(np.prod(shape))
        values = np.fromfile(self._path, dtype=_NUMBER, count=count) if count else np.empty(0)
        return np.ascontiguousarray(values.reshape(shape).transpose(1, 0, 2))

    def checksum(self, first: int, last: int, before: int) -> int | None:
        """Carry a CRC-32 over a range of draws; return None if the file lacks some of them."""
        if not self.holds(last):
            return None
        left = (last - first) * self._draw_bytes
        if not left:
            return before
        with open(self._path, "rb") as file:
            file.seek(first * self._draw_bytes)
            while left and (data := file.read(min(left, _READ_BYTES))):
                before, left = zlib.crc32(data, before), left - len(data)
        return None if left else before

    def sync(self) -> None:
        """Wait until all that was written is on the disk."""
        with open(self._path, "ab") as file:
            sync_file(file.fileno())
