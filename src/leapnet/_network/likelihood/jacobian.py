"""Derivatives of a network's outputs by its weights, and the Gauss-Newton matrix from them."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas

from leapnet._network.layers import Layout, split_layers
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._typing import Floats

# Thinner blocks of rows are slow, and are used only to keep their curvatures to so many numbers.
_FEWEST_ROWS, _MOST_ELEMENTS = 16, 1 << 22


class Linearisation:
    """A forward pass over a block of rows, kept so that it can be differentiated.

    Rows lie along the last axis of all that it returns, where NumPy's loops are fastest.

    Attributes
    ----------
    outputs : (rows, outputs) float
        With any constants last.
    """

    def __init__(self, weights: Floats, inputs: Floats, layout: Layout) -> None:
        self._layout, self._n_weights = layout, len(weights)
        self._layers = split_layers(weights, layout.sizes)
        self._sources: list[Floats] = []
        values = inputs.T
        for layer in self._layers:
            source = np.ones((len(layer), len(inputs)))
            source[:-1] = np.tanh(values) if self._sources else values
            self._sources.append(source)
            values = layer.T @ source
        values[: layout.n_direct] += layout.direct(weights).T @ inputs.T
        constants = np.repeat(layout.constants(weights)[:, None], len(inputs), axis=1)
        self.outputs = np.vstack([values, constants]).T

    def jacobian(self, mixing: Floats | None = None) -> Floats:
        """Return the (weights, outputs, rows) derivatives of the outputs.

        With ``mixing`` (outputs, mixtures, rows), they are those of these linear mixtures.
        """
        n_rows, n_outputs = self.outputs.shape
        if mixing is None:
            mixing = np.repeat(np.eye(n_outputs)[..., None], n_rows, axis=2)
        jacobian = np.empty((self._n_weights, *mixing.shape[1:]))
        last = self._n_weights
        for source, delta in self.backward(mixing):
            first = last - len(source) * len(delta)
            block = jacobian[first:last].reshape(len(source), *delta.shape)
            np.multiply(source[:, None, None], delta, out=block)
            last = first
        return jacobian

    def covariance(self, root: Floats) -> Floats:
        """Return the (rows, outputs, outputs) covariances, if that of the weights is R'R."""
        spread = np.tensordot(root, self.jacobian(), axes=1)
        return np.einsum("pkn,pln->nkl", spread, spread)

    def squares(self, mixing: Floats) -> Floats:
        """Return each weight's sum of squared derivatives, without forming the Jacobian."""
        blocks = [source**2 @ (delta**2).sum(axis=1).T for source, delta in self.backward(mixing)]
        return np.concatenate([block.ravel() for block in reversed(blocks)])

    def backward(self, delta: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield, from the last matrix of weights, its sources and the derivatives by their sums."""
        layout, first = self._layout, self._sources[0]
        if layout.n_constants:
            yield first[-1:], delta[layout.sizes[-1] :]
        if layout.n_direct:
            yield first[:-1], delta[: layout.n_direct]
        delta = delta[: layout.sizes[-1]]
        for number in reversed(range(len(self._layers))):
            source = self._sources[number]
            yield source, delta
            if number:
                pulled = np.tensordot(self._layers[number][:-1], delta, axes=1)
                delta = pulled * (1 - source[:-1, None] ** 2)


def gauss_newton(model: NetworkModel, weights: Floats, noise: Floats) -> Floats:
    """Return the sum over rows of J'BJ, with B the likelihood's curvature in the outputs."""
    total = np.zeros((len(weights), len(weights)), order="F")
    for block, root in curvature_blocks(model, weights, noise):
        whitened = block.jacobian(root).reshape(len(weights), -1)
        total = blas.dsyrk(1.0, whitened.T, beta=1.0, c=total, trans=True, overwrite_c=True)
    symmetric = total + total.T
    np.fill_diagonal(symmetric, total.diagonal())
    return symmetric.T


def gauss_newton_diagonal(model: NetworkModel, weights: Floats, noise: Floats) -> Floats:
    """Return the diagonal of the Gauss-Newton matrix, at about the cost of a gradient."""
    blocks = curvature_blocks(model, weights, noise)
    return sum((block.squares(root) for block, root in blocks), np.zeros(len(weights)))


def curvature_blocks(
    model: NetworkModel, weights: Floats, noise: Floats
) -> Iterator[tuple[Linearisation, Floats]]:
    """Yield blocks of rows, each with the (outputs, outputs, rows) R for which RR' = B."""
    fewest = int(np.clip(_MOST_ELEMENTS // model.sizes[-1] ** 2, 1, _FEWEST_ROWS))
    for rows in row_blocks(len(model.inputs), len(weights) * model.sizes[-1], at_least=fewest):
        block = Linearisation(weights, model.inputs[rows], model.layout)
        root = model.outputs.curvature_root(block.outputs, model.targets[rows], noise)
        yield block, root * np.sqrt(model.weight[rows])
