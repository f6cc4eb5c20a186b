"""A network's flat vector of weights as layers."""

from itertools import pairwise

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


def layer_blocks(sizes: Sizes) -> dict[str, Integers]:
    """Return the positions of each layer's weights and then its biases, by name."""
    depth = len(sizes) - 2
    names = [("input_weights", "output_biases")]
    if depth:
        inner = [(f"hidden_weights_{k}", f"hidden_biases_{k}") for k in range(2, depth + 1)]
        names = [("input_weights", "hidden_biases"), *inner, ("output_weights", "output_biases")]
    layers = split_layers(np.arange(count_weights(sizes)), sizes)
    blocks: dict[str, Integers] = {}
    for (weights, biases), layer in zip(names, layers, strict=True):
        blocks |= {weights: layer[:-1], biases: layer[-1]}
    return blocks


def weight_pools(sizes: Sizes) -> Integers:
    """Number the weights so that those which differ only in their hidden units share a number."""
    labels = np.zeros(count_weights(sizes), dtype=np.intp)
    layers, first = split_layers(labels, sizes), 0
    for depth, layer in enumerate(layers):
        rows, columns = np.indices(layer.shape)
        source = rows if depth == 0 else rows == len(layer) - 1
        destination = columns if depth == len(layers) - 1 else 0
        layer[:] = first + source * layer.shape[1] + destination
        first += layer.size
    return np.unique(labels, return_inverse=True)[1]
