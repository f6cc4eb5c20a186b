"""The table of draws that every method produces."""

import mmap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapnet._io.tree import Record, pick
from leapnet._typing import Floats

# The order of the last columns of a chain's record; `_mcmc/chain.pxd` has the same order.
STATISTICS = (
    "log_likelihood",
    "acceptance",
    "moved",
    "step_size",
    "n_gradients",
    "diverging",
    "energy",
)
_COUNTS = ("moved", "n_gradients", "diverging")


def mapped_file(array: Any) -> mmap.mmap | None:
    """Return the read-only map of a file that an array is a view of, if there is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array.base if array.mode == "r" else None
        array = array.base
    return None


@dataclass(frozen=True)
class Draws:
    """Draws in the model's own coordinates, as views of one (chain, draw, column) array.

    The columns are the weights, the prior precisions, the noise precision matrix of
    ``n_targets`` real targets and, for Markov chains only, the sampler's statistics. With
    ``diagonal_noise`` they hold that matrix's diagonal alone, since the rest is zero.
    """

    values: Floats
    n_weights: int
    n_precisions: int
    n_targets: int = 0
    diagonal_noise: bool = False

    def __getattribute__(self, name: str) -> Any:
        # To touch a mapped page that its file has lost would kill the process.
        if name in ("values", "__reduce_ex__"):
            file = mapped_file(super().__getattribute__("values"))
            if file is not None and file.size() < len(file):
                raise ValueError(
                    "The draws are read from the checkpoint's draws.f64, which was cut short after "
                    "the fit. Restore that file from a copy, or fit again."
                )
        return super().__getattribute__(name)

    @property
    def weights(self) -> Floats:
        """The weights, of shape (chain, draw, weight)."""
        return self.values[..., : self.n_weights]

    @property
    def precisions(self) -> Floats:
        """The prior precisions, of shape (chain, draw, precision)."""
        return self.values[..., self.n_weights : self.n_weights + self.n_precisions]

    @property
    def noise(self) -> Floats:
        """The noise precision matrices, of shape (chain, draw, target, target)."""
        noise = self._stored_noise
        return noise[..., None] * np.eye(self.n_targets) if self.diagonal_noise else noise

    @property
    def statistics(self) -> dict[str, Floats]:
        """The sampler's statistics by name, each (chain, draw); empty for independent draws.

        ``n_gradients``, ``diverging`` and ``moved`` are counts since the previous kept draw.
        """
        columns = np.moveaxis(self.values[..., self._noise_columns.stop :], -1, 0)
        return dict(zip(STATISTICS, columns, strict=False))

    def select(self, draws: slice) -> "Draws":
        """Return a view of the same range of draws from every chain."""
        return replace(self, values=self.values[:, draws])

    def centre(self) -> "Draws":
        """Return the means as a table of one draw."""
        return replace(self, values=self.values.mean(axis=(0, 1), keepdims=True))

    def thinned(self, n_draws: int) -> "Draws":
        """Return at most ``n_draws`` of each chain, evenly spaced and ending with the last."""
        if (total := self.values.shape[1]) <= n_draws:
            return self
        ends = np.arange(n_draws + 1) * total // n_draws
        kept = replace(self, values=self.values[:, ends[1:] - 1])
        for name, values in kept.statistics.items():
            if name in _COUNTS:
                values[...] = np.add.reduceat(self.statistics[name], ends[:-1], axis=1)
        return kept

    @property
    def _noise_columns(self) -> slice:
        first = self.n_weights + self.n_precisions
        return slice(first, first + self.n_targets ** (1 if self.diagonal_noise else 2))

    @property
    def _stored_noise(self) -> Floats:
        """The noise precision matrices, or only their diagonals."""
        shape = (self.n_targets,) * (1 if self.diagonal_noise else 2)
        return self.values[..., self._noise_columns].reshape(*self.values.shape[:2], *shape)

    def _noise_variances(self) -> Floats:
        """Return the (chain, draw, target) variances of the noise."""
        if self.diagonal_noise:
            return 1 / self._stored_noise
        return np.linalg.inv(self.noise).diagonal(axis1=2, axis2=3)

    def _laid_out_like(self, other: "Draws") -> "Draws":
        """Return the same draws, with only the noise's diagonal if ``other`` keeps only that."""
        if self.diagonal_noise or not other.diagonal_noise:
            return self
        before, _, after = np.split(
            self.values, [self._noise_columns.start, self._noise_columns.stop], axis=2
        )
        values = np.concatenate([before, self.noise.diagonal(axis1=2, axis2=3), after], axis=2)
        return replace(self, values=values, diagonal_noise=True)

    def _record(self) -> Record:
        sizes = pick(self, "n_weights", "n_precisions", "n_targets", "diagonal_noise")
        return {"values": self.values, **sizes, "statistics": list(self.statistics)}

    @classmethod
    def _from_record(cls, record: Record) -> "Draws":
        sizes = (record["n_weights"], record["n_precisions"], record["n_targets"])
        draws = cls(record["values"], *sizes, record["diagonal_noise"])
        statistics = tuple(record["statistics"])
        width = draws._noise_columns.stop + len(statistics)
        if statistics not in ((), STATISTICS) or draws.values.shape[2:] != (width,):
            raise ValueError("its draws do not have the columns that it lists")
        return draws
