"""The families of all a network's targets, side by side."""

from collections.abc import Iterator, Sequence

import numpy as np

from leapnet._families.families import Binary, Family, Softmax
from leapnet._families.family_tiles import TileFamily
from leapnet._families.numeric import GaussianNoise, Numeric, StudentNoise
from leapnet._network.layers import Layout, Sizes
from leapnet._typing import Floats, Integers


class OutputLayer:
    """Families that each take the next outputs and the next columns of the targets.

    The logs of a noise's scale come after all the other outputs. A family with constants must
    stand alone, so that those follow its outputs.

    Attributes
    ----------
    n_outputs, n_scales, n_constants : int
    n_real : int
        The targets with a noise precision, which come first.
    numeric : Numeric or None
        The family of the targets that are numbers, which come first.
    """

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = tuple(families)
        self.numeric = next((each for each in families if isinstance(each, Numeric)), None)
        tiles = [family.compiled() for family in families]
        self.n_outputs, self.n_constants, self.n_real = (
            sum(getattr(each, name) for each in tiles)
            for name in ("n_outputs", "n_constants", "n_noisy")
        )
        self.n_scales = tiles[0].n_outputs - self.n_real if self.n_real else 0
        self._parts: list[tuple[Family, slice, slice]] = []
        n_outputs = n_columns = 0
        for family, each in zip(families, tiles, strict=True):
            outputs = slice(n_outputs, n_outputs + (each.n_noisy or each.n_outputs))
            columns = slice(n_columns, n_columns + each.n_columns)
            self._parts.append((family, outputs, columns))
            n_outputs, n_columns = outputs.stop, columns.stop

    def __iter__(self) -> Iterator[tuple[Family, slice]]:
        """Yield each family with its outputs, log scales aside."""
        return ((family, outputs) for family, outputs, _ in self._parts)

    def compiled(self) -> list[TileFamily]:
        """Return the families as the kernel takes them."""
        tiles = [family.compiled() for family in self.families]
        if isinstance(self.numeric, StudentNoise) and self.n_scales:
            tiles[0] = self.numeric.compiled(self.n_outputs - self.n_scales - self.n_real)
        return tiles

    @property
    def classes(self) -> "OutputLayer":
        """The families of the class targets."""
        return OutputLayer(self.families[1:] if self.numeric else self.families)

    @property
    def is_gaussian(self) -> bool:
        """Whether all the targets have Gaussian noise of constant size."""
        return isinstance(self.numeric, GaussianNoise) and len(self.families) == 1

    def layout(self, n_inputs: int, hidden: Sizes, has_direct_path: bool = False) -> Layout:
        """Return the order of the weights of a network that ends in this layer."""
        n_direct = has_direct_path * (self.n_outputs - self.n_scales)
        sizes = (n_inputs, *hidden, self.n_outputs)
        return Layout(sizes, n_direct, self.n_scales, self.n_constants)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return the (draws, rows) log density of all the targets."""
        total = np.zeros(outputs.shape[:2])
        for family, own, columns in self._whole_parts():
            total += family.log_likelihood(outputs[..., own], targets[:, columns], noise)
        return total

    def means(self, outputs: Floats) -> Floats:
        """Return the families' means side by side."""
        return np.concatenate([family.mean(outputs[..., own]) for family, own in self], axis=-1)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Return the families' new targets side by side."""
        parts = [each.sample(outputs[..., own], noise, rng) for each, own, _ in self._whole_parts()]
        return np.concatenate(parts, axis=-1)

    def residuals(self, outputs: Floats, real: Floats, noise: Floats) -> Floats:
        """Return the residuals of the real targets, as they enter the residual products."""
        if isinstance(self.numeric, StudentNoise):
            return self.numeric.residuals(outputs, real, noise.diagonal())
        return real - outputs[..., : self.n_real]

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats | None = None
    ) -> Floats:
        """Return the families' block-diagonal root (outputs, outputs, rows), times any mixing."""
        mixing = np.eye(outputs.shape[1])[..., None] if mixing is None else mixing
        root = np.empty((*mixing.shape[:2], len(outputs)))
        for family, own, columns in self._whole_parts():
            data = (outputs[:, own], targets[:, columns])
            root[own] = family.curvature_root(*data, noise, mixing[own])
        return root

    def _whole_parts(self) -> Iterator[tuple[Family, slice | Integers, slice]]:
        """Yield each family with all its outputs and constants, and with its columns."""
        last = np.arange(self.n_outputs - self.n_scales, self.n_outputs + self.n_constants)
        for family, own, columns in self._parts:
            has_more = family is self.numeric and last.size
            yield family, np.r_[own, last] if has_more else own, columns


def output_layer(n_real: int, n_classes: Sequence[int]) -> OutputLayer:
    """Return the layer for real targets with Gaussian noise, followed by class targets."""
    real = [GaussianNoise(n_real)] if n_real else []
    return OutputLayer([*real, *(Binary() if n == 2 else Softmax(n) for n in n_classes)])
