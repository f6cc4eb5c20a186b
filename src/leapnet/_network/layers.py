"""A network's flat vector of weights as layers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leapnet._typing import Integers

Sizes = tuple[int, ...]


def count_weights(sizes: Sizes) -> int:
    """Return the number of weights and biases of a network with these layer sizes."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


def split_layers(weights: np.ndarray, sizes: Sizes) -> list[np.ndarray]:
    """Return views of weights (..., P) as one (..., fan_in + 1, fan_out) matrix per layer."""
    layers, first = [], 0
    for fan_in, fan_out in pairwise(sizes):
        last = first + (fan_in + 1) * fan_out
        layers.append(weights[..., first:last].reshape(*weights.shape[:-1], fan_in + 1, fan_out))
        first = last
    return layers


class Layout(NamedTuple):
    """The order of all a network's weights: its layers, any direct path, and any constants.

    Attributes
    ----------
    sizes : tuple of int
        The numbers of inputs, of units in each hidden layer, and of outputs.
    n_direct : int
        The first outputs, to which the inputs also lead directly.
    n_scales : int
        The last outputs, which are logs of the noise's scale.
    n_constants : int
        A family's own parameters, which it reads as further outputs that are alike in all rows.
    """

    sizes: Sizes
    n_direct: int = 0
    n_scales: int = 0
    n_constants: int = 0

    @property
    def n_weights(self) -> int:
        """The number of all the weights."""
        return count_weights(self.sizes) + self.sizes[0] * self.n_direct + self.n_constants

    @property
    def width(self) -> int:
        """The number of outputs, with the constants."""
        return self.sizes[-1] + self.n_constants

    def direct(self, weights: np.ndarray) -> np.ndarray:
        """Return a view of the (..., inputs, outputs) weights of the direct path."""
        last = self.n_weights - self.n_constants
        shape = (*weights.shape[:-1], self.sizes[0], self.n_direct)
        return weights[..., count_weights(self.sizes) : last].reshape(shape)

    def constants(self, weights: np.ndarray) -> np.ndarray:
        """Return a view of the constants."""
        return weights[self.n_weights - self.n_constants :]

    def matrices(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return views of all the weights in order, as matrices (sources, destinations)."""
        extras = (self.direct(weights), self.constants(weights)[None])
        return split_layers(weights, self.sizes) + [extra for extra in extras if extra.size]


def layer_blocks(layout: Layout) -> dict[str, Integers]:
    """Return the positions of each layer's weights and then its biases, and then of the rest."""
    sizes, positions = layout.sizes, np.arange(layout.n_weights)
    depth = len(sizes) - 2
    names = [("input_weights", "output_biases")]
    if depth:
        inner = [(f"hidden_weights_{k}", f"hidden_biases_{k}") for k in range(2, depth + 1)]
        names = [("input_weights", "hidden_biases"), *inner, ("output_weights", "output_biases")]
    layers = split_layers(positions, sizes)
    layers[-1], scales = np.split(layers[-1], [sizes[-1] - layout.n_scales], axis=1)
    blocks: dict[str, Integers] = {}
    for (weights, biases), layer in zip(names, layers, strict=True):
        blocks |= {weights: layer[:-1], biases: layer[-1]}
    extras = {
        "direct_weights": layout.direct(positions),
        "noise_weights": scales[:-1],
        "noise_biases": scales[-1],
        "constants": layout.constants(positions),
    }
    return blocks | {name: index for name, index in extras.items() if index.size}


def weight_pools(layout: Layout) -> Integers:
    """Number the weights so that those which differ only in their hidden units share a number."""
    labels = np.arange(layout.n_weights)
    layers, first = split_layers(labels, layout.sizes), 0
    for depth, layer in enumerate(layers):
        rows, columns = np.indices(layer.shape)
        source = rows if depth == 0 else rows == len(layer) - 1
        destination = columns if depth == len(layers) - 1 else 0
        layer[:] = first + source * layer.shape[1] + destination
        first += layer.size
    return np.unique(labels, return_inverse=True)[1]
