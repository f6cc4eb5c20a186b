"""The distributions of targets given a network's outputs.

A family is a class here and its tile function in ``outputs.pyx``. Outputs have shape (..., rows,
the family's outputs), and targets (rows, its columns).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leapnet._network.outputs import BinaryTiles, GaussianTiles, SoftmaxTiles, TileFamily
from leapnet._typing import Floats


class Family(ABC):
    """The likelihood of some columns of the targets.

    Attributes
    ----------
    unit : float
        What an output is multiplied by to be on the family's customary scale.
    has_free_shift : bool
        Whether adding a constant to all its outputs changes nothing.
    """

    unit = 1.0
    has_free_shift = False

    @abstractmethod
    def compiled(self) -> TileFamily:
        """Return the tile function, which also gives the numbers of outputs and columns."""

    @abstractmethod
    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return the (draws, rows) log density, given each draw's noise precision matrix."""

    @abstractmethod
    def mean(self, outputs: Floats) -> Floats:
        """Return the expected targets, or the classes' probabilities."""

    @abstractmethod
    def curvature_root(self, outputs: Floats, noise: Floats, mixing: Floats) -> Floats:
        """Return R times ``mixing`` (outputs, mixtures, rows), where RR' is Fisher's matrix."""


@dataclass(frozen=True)
class Normal(Family):
    """Real targets with Gaussian noise, whose precision matrix is a parameter of the model."""

    n_targets: int

    def compiled(self) -> TileFamily:
        return GaussianTiles(self.n_targets)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        return gaussian_log_density(targets - outputs, noise)

    def mean(self, outputs: Floats) -> Floats:
        return outputs

    def curvature_root(self, outputs: Floats, noise: Floats, mixing: Floats) -> Floats:
        return np.tensordot(np.linalg.cholesky(noise), mixing, axes=1)


@dataclass(frozen=True)
class Softmax(Family):
    """A class target, numbered from zero, with an output for each class."""

    has_free_shift = True

    n_classes: int

    def compiled(self) -> TileFamily:
        return SoftmaxTiles(self.n_classes)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        labels = targets[:, 0].astype(np.intp)
        return self._log_probabilities(outputs)[:, np.arange(len(labels)), labels]

    def mean(self, outputs: Floats) -> Floats:
        return np.exp(self._log_probabilities(outputs))

    def curvature_root(self, outputs: Floats, noise: Floats, mixing: Floats) -> Floats:
        shares = self.mean(outputs).T[:, None]
        scaled = np.sqrt(shares) * mixing
        return scaled - shares * scaled.sum(axis=0)

    def _log_probabilities(self, outputs: Floats) -> Floats:
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Binary(Softmax):
    """Two classes, with one output that is half the log odds of the second."""

    unit = 2.0
    has_free_shift = False

    n_classes: int = 2

    def compiled(self) -> TileFamily:
        return BinaryTiles()

    def curvature_root(self, outputs: Floats, noise: Floats, mixing: Floats) -> Floats:
        return 2 * np.sqrt(self.mean(outputs).prod(axis=-1)) * mixing

    def _log_probabilities(self, outputs: Floats) -> Floats:
        return super()._log_probabilities(np.concatenate([-outputs, outputs], axis=-1))


class OutputLayer:
    """Families side by side, each with the next outputs and the next columns of the targets.

    Attributes
    ----------
    n_outputs : int
    n_real : int
        The targets with Gaussian noise, which come first.
    """

    def __init__(self, families: Sequence[Family]) -> None:
        self.families = tuple(families)
        self._parts: list[tuple[Family, slice, slice]] = []
        self.n_outputs = self.n_real = n_columns = 0
        for family in families:
            tiles = family.compiled()
            outputs = slice(self.n_outputs, self.n_outputs + tiles.n_outputs)
            columns = slice(n_columns, n_columns + tiles.n_columns)
            self._parts.append((family, outputs, columns))
            self.n_outputs, n_columns = outputs.stop, columns.stop
            self.n_real += tiles.n_noisy

    def __iter__(self) -> Iterator[tuple[Family, slice]]:
        """Yield each family with its outputs."""
        return ((family, outputs) for family, outputs, _ in self._parts)

    @property
    def noiseless(self) -> "OutputLayer":
        """The families after the real targets."""
        return OutputLayer(self.families[1:] if self.n_real else self.families)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return the (draws, rows) log density of all the targets."""
        total = np.zeros(outputs.shape[:2])
        for family, own, columns in self._parts:
            total += family.log_likelihood(outputs[..., own], targets[:, columns], noise)
        return total

    def means(self, outputs: Floats) -> Floats:
        """Return the families' means side by side."""
        return np.concatenate([family.mean(outputs[..., own]) for family, own in self], axis=-1)

    def curvature_root(
        self, outputs: Floats, noise: Floats, mixing: Floats | None = None
    ) -> Floats:
        """Return the families' block-diagonal root (outputs, outputs, rows), times any mixing."""
        mixing = np.eye(self.n_outputs)[..., None] if mixing is None else mixing
        root = np.empty((*mixing.shape[:2], len(outputs)))
        for family, own in self:
            root[own] = family.curvature_root(outputs[:, own], noise, mixing[own])
        return root


def output_layer(n_real: int, n_classes: Sequence[int]) -> OutputLayer:
    """Return the layer for real targets followed by class targets."""
    real = [Normal(n_real)] if n_real else []
    return OutputLayer([*real, *(Binary() if n == 2 else Softmax(n) for n in n_classes)])


def gaussian_log_density(residuals: Floats, precision: Floats) -> Floats:
    """Return the (a, b) log density of residuals (a, b, K) under precision matrices (a, K, K).

    Precisions of shape (a, K) are the diagonals of such matrices.
    """
    if precision.ndim == 2:
        constant = np.log(precision / (2 * math.pi)).sum(axis=1)
        return (
            constant[:, None] - np.einsum("abk,abk,ak->ab", residuals, residuals, precision)
        ) / 2
    constant = np.linalg.slogdet(precision)[1] - precision.shape[-1] * math.log(2 * math.pi)
    return (constant[:, None] - np.einsum("abk,abk->ab", residuals @ precision, residuals)) / 2
