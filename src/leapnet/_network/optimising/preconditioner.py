"""A change of variables under which a network's cost is closer to round.

Each layer's Gauss-Newton block is taken to be diagonal in the Kronecker product of two small
bases, one for its sources and one for its units (George et al.'s eigenvalue-corrected K-FAC).
L-BFGS then needs about a third of the iterations.
"""

import numpy as np

from leapnet._network.likelihood.jacobian import Linearisation
from leapnet._network.model import NetworkModel
from leapnet._typing import Floats

# The bases need only be rough, so a sample of the rows will do.
_MOST_ROWS, _MOST_ELEMENTS = 1000, 1 << 23
# Past so many outputs, a few mixtures of them with random signs stand in for all.
_MOST_MIXTURES, _FEW_MIXTURES = 30, 4
# Rotating a wider side would cost more than it saves.
_WIDEST = 200
# Directions flatter than this share of an output bias's curvature are stretched no further.
_DAMPING = 2e-3


class KroneckerBasis:
    """A linear map T for which TT' is roughly the inverse curvature at ``weights``.

    ``precisions`` holds each weight's prior precision, which is infinite if it is pruned.
    """

    def __init__(
        self, model: NetworkModel, weights: Floats, precisions: Floats, noise: Floats
    ) -> None:
        n_outputs, mixing = model.layout.width, None
        n_mixtures = n_outputs if n_outputs <= _MOST_MIXTURES else _FEW_MIXTURES
        n_rows = min(_MOST_ROWS, -(-_MOST_ELEMENTS // (n_mixtures * sum(model.sizes[1:]))))
        sample = model.select(slice(None, None, -(-len(model.inputs) // n_rows)))
        multiple = model.weight.sum() / sample.weight.sum()
        if n_mixtures < n_outputs:
            shape = (n_outputs, n_mixtures, len(sample.inputs))
            mixing = np.random.default_rng(0).choice([-1.0, 1.0], shape) / np.sqrt(n_mixtures)
        tangent = Linearisation(weights, sample.inputs, model.layout)
        root = model.outputs.curvature_root(tangent.outputs, sample.targets, noise, mixing)
        sides = list(tangent.backward(root * np.sqrt(sample.weight)))[::-1]
        floor = (
            _DAMPING * multiple * (sides[len(model.hidden)][1] ** 2).sum(axis=(1, 2)).mean() + 1e-12
        )
        is_free = np.isfinite(precisions)
        priors = model.layout.matrices(np.where(is_free, precisions, 0))
        self._layers, first = [], 0
        for (source, delta), prior in zip(sides, priors, strict=True):
            left, right = _Axes(source), _Axes(delta.reshape(len(delta), -1))
            spread = right.into(delta.reshape(len(delta), -1)).reshape(delta.shape) ** 2
            curvature = multiple * left.into(source) ** 2 @ spread.sum(axis=1).T
            curvature += right.diagonal(left.diagonal(prior).T).T + floor
            self._layers.append((slice(first, first + prior.size), left, right, curvature**-0.5))
            first += prior.size
        self.size, self._free = first, slice(None) if is_free.all() else is_free

    def expand(self, coordinates: Floats) -> Floats:
        """Return T times the coordinates: a change of the unpruned weights."""
        parts = [
            left.out_of(right.out_of((coordinates[place].reshape(scale.shape) * scale).T).T)
            for place, left, right, scale in self._layers
        ]
        return np.concatenate(parts, axis=None)[self._free]

    def contract(self, gradient: Floats) -> Floats:
        """Return T' times the gradient: the gradient in the coordinates."""
        whole = np.zeros(self.size)
        whole[self._free] = gradient
        parts = [
            left.into(right.into(whole[place].reshape(scale.shape).T).T) * scale
            for place, left, right, scale in self._layers
        ]
        return np.concatenate(parts, axis=None)


class _Axes:
    """The principal axes of the columns of a matrix, or the original axes if it has too many."""

    def __init__(self, values: Floats) -> None:
        self._vectors = np.linalg.eigh(values @ values.T)[1] if 1 < len(values) <= _WIDEST else None

    def into(self, values: Floats) -> Floats:
        return values if self._vectors is None else self._vectors.T.dot(values)

    def out_of(self, values: Floats) -> Floats:
        return values if self._vectors is None else self._vectors.dot(values)

    def diagonal(self, diagonals: Floats) -> Floats:
        """Rotate diagonal matrices, one in each column, and keep their diagonals."""
        return diagonals if self._vectors is None else self._vectors.T**2 @ diagonals
