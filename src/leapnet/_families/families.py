"""The distributions of targets given a network's outputs.

A family is a class and its compiled tile function; ``numeric.py`` has those for numbers. Outputs
have shape (..., rows, the family's outputs and constants), and targets (rows, its columns).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from leapnet._families.family_tiles import BinaryTiles, SoftmaxTiles, TileFamily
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
    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        """Return R times ``mixing`` (outputs, mixtures, rows), where RR' is Fisher's matrix."""

    @abstractmethod
    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Return (draws, rows, targets) new targets."""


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

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        shares = self.mean(outputs).T[:, None]
        scaled = np.sqrt(shares) * mixing
        return scaled - shares * scaled.sum(axis=0)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        below = self.mean(outputs).cumsum(axis=-1)[..., :-1]
        return np.sum(
            rng.random((*below.shape[:2], 1)) > below, axis=-1, keepdims=True, dtype=float
        )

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

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        return 2 * np.sqrt(self.mean(outputs).prod(axis=-1)) * mixing

    def _log_probabilities(self, outputs: Floats) -> Floats:
        return super()._log_probabilities(np.concatenate([-outputs, outputs], axis=-1))
