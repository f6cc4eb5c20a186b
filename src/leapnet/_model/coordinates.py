"""Other coordinates for some blocks of weights, in which their penalties are diagonal."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from leapnet._model.parameters import Block, Parameters
from leapnet._typing import Floats, Integers

# From here on, a nearly diagonal basis is applied faster as a sparse matrix.
_MANY_WEIGHTS = 150


class Basis(NamedTuple):
    """Each row of a block is its mean plus ``vectors @ coordinates``.

    The other fields are the block's in the new coordinates. What the vectors do not span stays at
    the mean.
    """

    vectors: Floats
    precision: Integers | int
    penalty: Floats | float = 1.0
    fixed: Floats | float = 0.0


class Coordinates:
    """A model's parameters with the named blocks in other bases.

    Attributes
    ----------
    parameters : Parameters
        The same prior, on the new coordinates.
    vectors : dict
        Each basis, as a sparse matrix where that is faster.
    """

    def __init__(self, original: Parameters, **bases: Basis) -> None:
        self._original = original
        self.vectors = {name: _operator(basis.vectors) for name, basis in bases.items()}
        self._shift = np.zeros(original.n_weights)
        # A block's coordinates take its first places, and the places left over are closed up.
        places = [
            block.index[..., : bases[block.name].vectors.shape[1]]
            if block.name in bases
            else block.index
            for block in original.blocks
        ]
        used = np.sort(np.concatenate(places, axis=None))
        blocks = []
        for block, place in zip(original.blocks, places, strict=True):
            index = np.searchsorted(used, place)
            if block.name in bases:
                self._shift[block.index] = block.mean
                _, precision, penalty, fixed = bases[block.name]
                blocks.append(
                    Block(block.name, index, precision=precision, penalty=penalty, fixed=fixed)
                )
            else:
                blocks.append(replace(block, index=index))
        self.parameters = replace(original, blocks=tuple(blocks))

    def weights(self, points: Floats) -> Floats:
        """Return the model's weights at points that lie along the last axis."""
        return self._shift + self.push_forward(points)

    def locate(self, weights: Floats) -> Floats:
        """Return the point that comes nearest to the model's weights."""
        inverses = {name: np.linalg.pinv(as_dense(v)).T for name, v in self.vectors.items()}
        return _mapped(weights - self._shift, self._original, self.parameters, inverses)

    def push_forward(self, changes: Floats) -> Floats:
        """Return changes of a point as changes of the model's weights."""
        transposed = {name: vectors.T for name, vectors in self.vectors.items()}
        return _mapped(changes, self.parameters, self._original, transposed)

    def pull_back(self, gradients: Floats) -> Floats:
        """Return gradients with respect to the model's weights as gradients at points."""
        return _mapped(gradients, self._original, self.parameters, self.vectors)


def _operator(vectors: Floats) -> Any:
    is_sparse = len(vectors) >= _MANY_WEIGHTS and np.count_nonzero(vectors) <= 3 * len(vectors)
    return sparse.csr_array(vectors) if is_sparse else vectors


def as_dense(matrix: Any) -> Floats:
    """Return a matrix that may be sparse as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _mapped(values: Floats, source: Parameters, goal: Parameters, maps: dict[str, Any]) -> Floats:
    table = np.atleast_2d(values)
    result = np.zeros((len(table), goal.n_weights))
    for old, new in zip(source.blocks, goal.blocks, strict=True):
        if old.index.size and new.index.size:
            part = table[:, old.where]
            if old.name in maps:
                part = part.reshape(-1, old.index.shape[-1]) @ maps[old.name]
            result[:, new.where] = part.reshape(len(table), new.index.size)
    return result.reshape(*values.shape[:-1], goal.n_weights)
