"""A feed-forward network together with its training data and prior."""

from dataclasses import dataclass, replace
from functools import partial

from leapnet import _memory
from leapnet._model.parameters import Parameters
from leapnet._network.families import OutputLayer
from leapnet._network.hierarchy import network_parameters
from leapnet._network.layers import Sizes
from leapnet._network.network_kernel import NetworkLikelihood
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
    """

    inputs: Floats
    targets: Floats
    weight: Floats
    hidden: Sizes
    outputs: OutputLayer
    parameters: Parameters

    @property
    def n_real(self) -> int:
        """The number of real targets with Gaussian noise, whose outputs come first."""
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
    def n_weights(self) -> int:
        """The number of weights, biases included."""
        return self.parameters.n_weights

    def likelihood(self, dtype: str = "float64") -> NetworkLikelihood:
        """Return the compiled log-likelihood of the training rows."""
        families = [family.compiled() for family in self.outputs.families]
        data = (self.inputs, self.targets, families, self.hidden, self.weight)
        return NetworkLikelihood(*data, dtype, correlated=self.parameters.noise.full)

    def linear(self) -> "NetworkModel":
        """Return the model with no hidden units, under the default prior and this one's noise."""
        plain = network_parameters(NetworkPrior(), (self.sizes[0], self.sizes[-1]), self.n_real)
        return replace(self, hidden=(), parameters=replace(plain, noise=self.parameters.noise))

    def select(self, rows: Booleans | Integers | slice) -> "NetworkModel":
        """Return the same model on some of the rows."""
        return replace(
            self, inputs=self.inputs[rows], targets=self.targets[rows], weight=self.weight[rows]
        )
