"""A model's weights as named blocks, and every sum that their Gaussian prior calls for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from leapnet._model.hyperprior import Hyperprior
from leapnet._model.noise import NO_NOISE, NoisePrior
from leapnet._model.ties import Tie
from leapnet._typing import Floats, Integers

Axes = Mapping[str, Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Named:
    """Some positions in a vector, with their name, their shape, and each axis's labels."""

    name: str
    index: Integers
    axes: Axes = field(default_factory=dict)

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return this part of the last axis, in its own shape."""
        return values[..., self.where].reshape(values.shape[:-1] + self.index.shape)

    @cached_property
    def where(self) -> slice | Integers:
        """The flattened positions; a slice where possible, since that copies nothing."""
        flat = self.index.ravel()
        is_run = len(flat) and (np.diff(flat) == 1).all()
        return slice(int(flat[0]), int(flat[-1]) + 1) if is_run else flat


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(Named):
    """Weights that are Gaussian about ``mean``, with a penalty times a precision.

    Attributes
    ----------
    precision : int or array of int
        Each weight's position among the precisions.
    penalty : float or array of float
        What that precision is multiplied by. Zero gives a flat prior.
    fixed : float or array of float
        For a weight without a penalty, a precision that is not learnt.
    """

    precision: Integers | int = 0
    penalty: Floats | float = 1.0
    fixed: Floats | float = 0.0
    mean: Floats | float = 0.0


class Covariance(Protocol):
    """What the prior's sums read of a Gaussian over the weights."""

    @property
    def variances(self) -> Floats:
        """The variance of each weight."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """All that a model leaves unknown, with its prior.

    Attributes
    ----------
    blocks : tuple of Block
        Between them they hold each weight once.
    hyperprior : Hyperprior
    precisions : tuple of Named
        Those that users see.
    anchors : (anchors, weights) float, optional
        More of the prior, which only samplers read: each element of ``anchors @ weights`` is
        standard normal.
    noise : NoisePrior
    ties : tuple of Tie
    """

    blocks: tuple[Block, ...]
    hyperprior: Hyperprior
    precisions: tuple[Named, ...] = ()
    anchors: Floats | None = None
    noise: NoisePrior = NO_NOISE
    ties: tuple[Tie, ...] = ()

    def __getitem__(self, name: str) -> Block:
        return {block.name: block for block in self.blocks}[name]

    @cached_property
    def named_precisions(self) -> dict[str, Named]:
        """The precisions that users see, by name."""
        return {named.name: named for named in self.precisions}

    def axes(self, name: str) -> Axes:
        """Return the name and the labels of each axis of a block or a named precision."""
        return (self.named_precisions.get(name) or self[name]).axes

    @cached_property
    def n_weights(self) -> int:
        """The number of weights."""
        return sum(block.index.size for block in self.blocks)

    @property
    def n_precisions(self) -> int:
        """The number of precisions, fixed ones included."""
        return len(self.hyperprior.shape)

    @cached_property
    def group(self) -> Integers:
        """Each weight's position among the precisions."""
        return self._joined([block.precision for block in self.blocks], np.intp)

    @cached_property
    def penalty(self) -> Floats:
        """Each weight's penalty."""
        return self._joined([block.penalty for block in self.blocks], float)

    @cached_property
    def fixed(self) -> Floats:
        """Each weight's precision that is not learnt."""
        return self._joined([block.fixed for block in self.blocks], float)

    @cached_property
    def mean(self) -> Floats:
        """Each weight's prior mean."""
        return self._joined([block.mean for block in self.blocks], float)

    @cached_property
    def ranks(self) -> Floats:
        """The number of Gaussian terms that each precision governs."""
        return self._by_precision(self.penalty > 0)

    @cached_property
    def tied(self) -> list[tuple[Tie, Integers]]:
        """Each tie, with its (sets, k) weights."""
        owners = np.where(self.penalty > 0, self.group, -1)
        return [
            (tie, np.column_stack([np.flatnonzero(owners == node) for node in tie.nodes]))
            for tie in self.ties
        ]

    def weight_precisions(self, precisions: Floats) -> Floats:
        """Return each weight's own precision, for precisions of shape (..., precisions)."""
        return self.penalty * precisions[..., self.group] + self.fixed

    def cost(self, weights: Floats, precisions: Floats) -> tuple[float, Floats]:
        """Return minus the log prior density, less its value at the mean, and the gradient."""
        offset = weights - self.mean
        gradient = self.weight_precisions(precisions) * offset
        for tie, index in self.tied:
            gradient[index] += offset[index] @ tie.excess(precisions)
        return float(offset @ gradient) / 2, gradient

    def squares(self, weights: Floats) -> Floats:
        """Return each precision's penalised sum of squares."""
        return self._by_precision(self.penalty * (weights - self.mean) ** 2)

    def traces(self, gaussian: Covariance) -> Floats:
        """Return what a Gaussian's spread adds to the expectation of :meth:`squares`."""
        return self._by_precision(self.penalty * gaussian.variances)

    def determined(self, precisions: Floats, gaussian: Covariance) -> Floats:
        """Return how many of each precision's weights the data determine (MacKay's gamma)."""
        # A mirrored or indefinite curvature can push the count below zero.
        return np.maximum(self.ranks - precisions * self.traces(gaussian), 0.0)

    def log_normaliser(self, precisions: Floats) -> float:
        """Return the log density at the mean, counting flat directions as density one."""
        own = self.weight_precisions(precisions)
        volume = sum(len(index) * tie.log_volume(precisions) for tie, index in self.tied)
        return float(np.log(own[own > 0] / (2 * math.pi)).sum()) / 2 - volume

    def _by_precision(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.group, values, self.n_precisions).astype(float)

    def _joined(self, parts: list[Any], dtype: type) -> NDArray[Any]:
        joined: NDArray[Any] = np.zeros(self.n_weights, dtype)
        for block, part in zip(self.blocks, parts, strict=True):
            joined[block.index] = part
        return joined
