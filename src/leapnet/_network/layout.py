"""Where each layer's weights and each target's outputs lie in their flat vectors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from leapnet._typing import Floats, Integers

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


def layer_names(sizes: Sizes) -> list[tuple[str, str]]:
    """Return the names of each layer's weights and biases."""
    depth = len(sizes) - 2
    if depth == 0:
        return [("input_weights", "output_biases")]
    inner = [(f"hidden_weights_{layer}", f"hidden_biases_{layer}") for layer in range(2, depth + 1)]
    return [("input_weights", "hidden_biases"), *inner, ("output_weights", "output_biases")]


def bias_mask(sizes: Sizes) -> np.ndarray:
    """Return which of the weights are biases."""
    mask = np.zeros(count_weights(sizes), dtype=bool)
    for layer in split_layers(mask, sizes):
        layer[-1] = True
    return mask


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


def class_columns(n_real: int, n_classes: Sequence[int] | Integers) -> list[slice]:
    """Return the outputs of each class target: one for two classes, else one for each class."""
    edges = np.cumsum([n_real, *(1 if count == 2 else count for count in n_classes)])
    return [slice(int(first), int(last)) for first, last in pairwise(edges)]


def log_probabilities(outputs: Floats, n_classes: int) -> Floats:
    """Return (..., classes) log probabilities from one class target's outputs."""
    if n_classes == 2:
        outputs = np.concatenate([-outputs, outputs], axis=-1)
    shifted = outputs - outputs.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
