"""The table of draws that every method produces."""

from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class Draws:
    """Draws in the model's own coordinates, as views of one (chain, draw, column) array.

    The columns are the weights, the prior precisions, the noise precision matrix of
    ``n_targets`` real targets and, for Markov chains only, the sampler's statistics.
    """

    values: Floats
    n_weights: int
    n_precisions: int
    n_targets: int = 0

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
        first, size = self.n_weights + self.n_precisions, self.n_targets
        return self.values[..., first : first + size**2].reshape(*self.values.shape[:2], size, size)

    @property
    def statistics(self) -> dict[str, Floats]:
        """The sampler's statistics by name, each (chain, draw); empty for independent draws.

        ``n_gradients``, ``diverging`` and ``moved`` are counts since the previous kept draw.
        """
        first = self.n_weights + self.n_precisions + self.n_targets**2
        columns = np.moveaxis(self.values[..., first:], -1, 0)
        return dict(zip(STATISTICS, columns, strict=False))

    def select(self, draws: slice) -> "Draws":
        """Return a view of the same range of draws from every chain."""
        return replace(self, values=self.values[:, draws])

    def _record(self) -> Record:
        sizes = pick(self, "n_weights", "n_precisions", "n_targets")
        return {"values": self.values, **sizes, "statistics": list(self.statistics)}

    @classmethod
    def _from_record(cls, record: Record) -> "Draws":
        sizes = (record[name] for name in ("n_weights", "n_precisions", "n_targets"))
        draws, statistics = cls(record["values"], *sizes), tuple(record["statistics"])
        width = draws.n_weights + draws.n_precisions + draws.n_targets**2 + len(statistics)
        if statistics not in ((), STATISTICS) or draws.values.shape[2:] != (width,):
            raise ValueError("its draws do not have the columns that it lists")
        return draws
