"""A feed-forward network together with its training data and prior."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from leapnet._model.groups import GroupedPrior, NoisePrior
from leapnet._network.layout import Sizes, class_columns, count_weights, log_probabilities
from leapnet._network.network_kernel import NetworkLikelihood
from leapnet._records import stored
from leapnet._typing import Booleans, Floats, Integers

# Work on many rows goes in blocks of about this many numbers, which stay in cache.
_BLOCK_ELEMENTS = 2**19


def row_blocks(n_rows: int, elements_per_row: int, at_least: int = 1) -> Iterator[slice]:
    """Split rows into consecutive blocks of bounded memory."""
    size = max(_BLOCK_ELEMENTS // max(elements_per_row, 1), at_least)
    return (slice(first, first + size) for first in range(0, n_rows, size))


@stored("network_model")
@dataclass(frozen=True)
class NetworkModel:
    """A tanh network and its data, on the scale on which the prior is stated.

    Attributes
    ----------
    inputs : (rows, inputs) float
    real : (rows, real targets) float
    labels : (rows, class targets) int
        Class numbers from zero.
    n_classes : (class targets,) int
    hidden : tuple of int
        The units in each hidden layer; empty for a linear model.
    weight : (rows,) float
        How many times each row counts.
    prior : GroupedPrior
    noise : NoisePrior
    """

    inputs: Floats
    real: Floats
    labels: Integers
    n_classes: Integers
    hidden: tuple[int, ...]
    weight: Floats
    prior: GroupedPrior
    noise: NoisePrior

    @property
    def n_real(self) -> int:
        """The number of real targets, whose outputs come first."""
        return self.real.shape[1]

    @property
    def sizes(self) -> Sizes:
        """The numbers of inputs, of units in each hidden layer, and of outputs."""
        return layer_sizes(self.inputs.shape[1], self.hidden, self.n_real, self.n_classes)

    @property
    def n_weights(self) -> int:
        """The number of weights, biases included."""
        return count_weights(self.sizes)

    @property
    def class_targets(self) -> list[tuple[slice, int]]:
        """Each class target's outputs and number of classes."""
        columns = class_columns(self.n_real, self.n_classes)
        return list(zip(columns, self.n_classes.tolist(), strict=True))

    def likelihood(self, dtype: str = "float64") -> NetworkLikelihood:
        """Return the compiled log-likelihood of the training rows."""
        return NetworkLikelihood(
            self.inputs, self.real, self.labels, self.n_classes, self.hidden, self.weight, dtype
        )

    def select(self, rows: Booleans | Integers | slice) -> "NetworkModel":
        """Return the same model on some of the rows."""
        return replace(
            self,
            inputs=self.inputs[rows],
            real=self.real[rows],
            labels=self.labels[rows],
            weight=self.weight[rows],
        )

    def class_log_likelihood(self, outputs: Floats, labels: Integers) -> Floats:
        """Return the (draws, rows) log probability of labels, for (draws, rows, outputs)."""
        total, rows = np.zeros(outputs.shape[:2]), np.arange(len(labels))
        for label, (columns, n_classes) in zip(labels.T, self.class_targets, strict=True):
            total += log_probabilities(outputs[..., columns], n_classes)[:, rows, label]
        return total

    def log_likelihood(
        self, outputs: Floats, noise: Floats, real: Floats, labels: Integers
    ) -> Floats:
        """Return the (draws, rows) log density of targets, given (draws, K, K) noise precisions."""
        residuals = real - outputs[..., : self.n_real]
        return gaussian_log_density(residuals, noise) + self.class_log_likelihood(outputs, labels)


def layer_sizes(n_inputs: int, hidden: Sizes, n_real: int, n_classes: Integers) -> Sizes:
    """Return the sizes of all layers of the network for these targets."""
    columns = class_columns(n_real, n_classes)
    return (n_inputs, *hidden, columns[-1].stop if columns else n_real)


def gaussian_log_density(residuals: Floats, precision: Floats) -> Floats:
    """Return the (a, b) log density of residuals (a, b, K) under precision matrices (a, K, K)."""
    constant = np.linalg.slogdet(precision)[1] - precision.shape[-1] * math.log(2 * math.pi)
    return (constant[:, None] - np.einsum("abk,abk->ab", residuals @ precision, residuals)) / 2
