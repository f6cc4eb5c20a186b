"""The families of all a network's targets, side by side."""

from collections.abc import Iterator, Sequence

import numpy as np

from leapnet._families.families import Binary, Family, Softmax
from leapnet._families.numeric import GaussianNoise, Numeric, StudentNoise
from leapnet._network.layers import Layout, Sizes
from leapnet._typing import Floats


class OutputLayer:
    """Families that each take the next outputs and the next columns of the targets.

    One with constants must stand alone, so that those follow its outputs.

    Attributes
    ----------
    n_outputs, n_constants : int
    n_real : int
        The targets with a noise precision, which come first.
    numeric : Numeric or None
        The family of the targets that are numbers, which come first.
    """

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = tuple(families)
        self.numeric = next((each for each in families if isinstance(each, Numeric)), None)
        self._parts: list[tuple[Family, slice, slice]] = []
        self.n_outputs = self.n_constants = self.n_real = n_columns = 0
        for family in families:
            tiles = family.compiled()
            outputs = slice(self.n_outputs, self.n_outputs + tiles.n_outputs + tiles.n_constants)
            columns = slice(n_columns, n_columns + tiles.n_columns)
            self._parts.append((family, outputs, columns))
            self.n_outputs, n_columns = self.n_outputs + tiles.n_outputs, columns.stop
            self.n_constants += tiles.n_constants
            self.n_real += tiles.n_noisy

    def __iter__(self) -> Iterator[tuple[Family, slice]]:
        """Yield each family with its outputs."""
        return ((family, outputs) for family, outputs, _ in self._parts)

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
        n_scales = (
            self.n_real if isinstance(self.numeric, StudentNoise) and self.numeric.varies else 0
        )
        n_direct = has_direct_path * (self.n_outputs - n_scales)
        return Layout((n_inputs, *hidden, self.n_outputs), n_direct, n_scales, self.n_constants)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return the (draws, rows) log density of all the targets."""
        total = np.zeros(outputs.shape[:2])
        for family, own, columns in self._parts:
            total += family.log_likelihood(outputs[..., own], targets[:, columns], noise)
        return total

    def means(self, outputs: Floats) -> Floats:
        """Return the families' means side by side."""
        return np.concatenate([family.mean(outputs[..., own]) for family, own in self], axis=-1)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Return the families' new targets side by side."""
        parts = [family.sample(outputs[..., own], noise, rng) for family, own in self]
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
        for family, own, columns in self._parts:
            data = (outputs[:, own], targets[:, columns])
            root[own] = family.curvature_root(*data, noise, mixing[own])
        return root


def output_layer(n_real: int, n_classes: Sequence[int]) -> OutputLayer:
    """Return the layer for real targets with Gaussian noise, followed by class targets."""
    real = [GaussianNoise(n_real)] if n_real else []
    return OutputLayer([*real, *(Binary() if n == 2 else Softmax(n) for n in n_classes)])
