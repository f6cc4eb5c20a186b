"""The form in which every model hands its prior to the fitting methods."""

from dataclasses import dataclass

import numpy as np

from leapnet._records import stored
from leapnet._typing import Floats, Integers


@stored("grouped_prior")
@dataclass(frozen=True)
class GroupedPrior:
    """Independent zero-mean Gaussian weights under a tree of Gamma precisions.

    Weight ``i`` has precision ``structure[i] * precisions[group[i]]``. Precision ``k`` is Gamma
    with shape ``shape[k]`` and mean ``mean[k] * precisions[parent[k]]``, or ``mean[k]`` at a root.
    A model with a dense structure matrix works in a basis that makes the matrix diagonal.

    Attributes
    ----------
    group : (weights,) int
    structure : (weights,) float
        Zero gives that weight a flat prior.
    shape : (precisions,) float
        Infinite for a fixed precision, which must be a root.
    mean : (precisions,) float
    parent : (precisions,) int
        An earlier index, or -1 for a root.
    """

    group: Integers
    structure: Floats
    shape: Floats
    mean: Floats
    parent: Integers

    def weight_precisions(self, precisions: Floats) -> Floats:
        """Return each weight's precision, for precisions of shape (..., precisions)."""
        return self.structure * precisions[..., self.group]

    def typical_precisions(self) -> Floats:
        """Return every precision at its prior mean."""
        precisions = np.array(self.mean, dtype=float)
        for node in np.flatnonzero(self.parent >= 0):
            precisions[node] *= precisions[self.parent[node]]
        return precisions


@stored("noise_prior")
@dataclass(frozen=True)
class NoisePrior:
    """The prior on the noise precision matrix of a model's real targets.

    Attributes
    ----------
    shape, mean : (targets,) float
        Each diagonal element is Gamma with this shape and mean. An infinite shape fixes it.
    full : bool
        If true the matrix is Wishart, with ``2 * shape[0] + targets - 1`` degrees of freedom and
        inverse scale ``diag(2 * shape / mean)``, which for one target is the same Gamma.
        Otherwise it is diagonal.
    """

    shape: Floats
    mean: Floats
    full: bool = False
