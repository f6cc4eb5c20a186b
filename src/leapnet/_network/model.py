"""A feed-forward network together with its training data and prior."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leapnet import _memory
from leapnet._data.moments import center_and_scale
from leapnet._model.parameters import Parameters
from leapnet._network.layers import Layout, Sizes
from leapnet._network.likelihood.network_kernel import NetworkLikelihood, forward
from leapnet._network.likelihood.output_layer import OutputLayer
from leapnet._network.prior.hierarchy import network_parameters
from leapnet._typing import Booleans, Floats, Integers
from leapnet.priors import NetworkPrior

# A network's passes are matrix products, which gain from larger blocks.
row_blocks = partial(_memory.row_blocks, size=1 << 19)


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """A tanh network and its data, on the scale on which the prior is stated.

    Attributes
    ----------
    inputs : (rows, inputs) float
    targets : (rows, columns) float
        In the order of the families.
    weight : (rows,) float
        How many times each row counts.
    hidden : tuple of int
        The units in each hidden layer; empty for a linear model.
    outputs : OutputLayer
    parameters : Parameters
    has_direct_path : bool
        Whether the inputs also lead to the outputs past the hidden layers.
    """

    inputs: Floats
    targets: Floats
    weight: Floats
    hidden: Sizes
    outputs: OutputLayer
    parameters: Parameters
    has_direct_path: bool = False

    @property
    def n_real(self) -> int:
        """The number of real targets, which have a noise precision and whose outputs come first."""
        return self.outputs.n_real

    @property
    def real(self) -> Floats:
        """Those targets."""
        return self.targets[:, : self.n_real]

    @property
    def sizes(self) -> Sizes:
        """The numbers of inputs, of units in each hidden layer, and of outputs."""
        return (self.inputs.shape[1], *self.hidden, self.outputs.n_outputs)

    @property
    def layout(self) -> Layout:
        """The order of the weights."""
        return self.outputs.layout(self.inputs.shape[1], self.hidden, self.has_direct_path)

    @property
    def n_weights(self) -> int:
        """The number of weights, biases included."""
        return self.parameters.n_weights

    @property
    def operations(self) -> int:
        """The rough cost of a gradient."""
        return len(self.inputs) * (2 * self.n_weights + 20 * sum(self.sizes[1:]))

    def likelihood(self, dtype: str = "float64") -> NetworkLikelihood:
        """Return the compiled log-likelihood of the training rows."""
        data = (self.inputs, self.targets, self.outputs.compiled(), self.hidden, self.weight)
        return NetworkLikelihood(*data, dtype, self.parameters.noise.full, self.layout.n_direct)

    def forward(self, weights: Floats, inputs: Floats, n_threads: int = 1) -> Floats:
        """Return the (draws, rows, outputs and constants) outputs at (draws, weights)."""
        sizes, n_direct, _, n_constants = self.layout
        return forward(weights, inputs, sizes, n_threads, n_direct, n_constants)

    def input_sd(self) -> Floats:
        """Return each input's standard deviation, which is zero if it is constant."""
        _, spread, constant = center_and_scale(self.inputs, self.weight)
        return np.where(constant, 0.0, spread)

    def class_ranks(self) -> list[Integers]:
        """Rank each class target's classes, ignoring their names and the order of the rows."""
        ranks: list[Integers] = []
        families = self.outputs.classes.families
        for family, column in zip(families, self.targets.T[self.n_real :], strict=False):
            codes, sums = column.astype(np.intp), self.inputs.sum(axis=1)
            size = max(family.compiled().n_outputs, 2)
            keys = [np.bincount(codes, self.weight * key, size).round(9) for key in (sums, 1.0)]
            ranks.append(np.argsort(np.lexsort(keys)))
        return ranks

    def linear(self) -> "NetworkModel":
        """Return the model with no hidden units, under the default prior and this one's noise."""
        layout = self.outputs.layout(self.sizes[0], ())
        plain = network_parameters(NetworkPrior(), layout, self.n_real)
        plain = replace(plain, noise=self.parameters.noise)
        return replace(self, hidden=(), parameters=plain, has_direct_path=False)

    def select(self, rows: Booleans | Integers | slice) -> "NetworkModel":
        """Return the same model on some of the rows."""
        return replace(
            self, inputs=self.inputs[rows], targets=self.targets[rows], weight=self.weight[rows]
        )
