"""The priors of a model's precisions, and the updates that approximations make of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, gammaln

from leapnet._typing import Booleans, Floats, Integers


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """A tree of Gamma precisions. Approximations give leaves Gamma factors, and the rest points.

    Precision ``k`` has shape ``shape[k]`` and mean ``mean[k] * precisions[parent[k]]``, or
    ``mean[k]`` at a root.

    Attributes
    ----------
    shape : (precisions,) float
        Infinite for a fixed precision, which must be a root.
    mean : (precisions,) float
    parent : (precisions,) int
        An earlier index, or -1 for a root.
    tail : (precisions,) float, optional
        Where it is finite, the Gamma's rate is itself multiplied by a Gamma of this shape and mean
        one. The density of log t is then ``t**shape / (1 + rate * t / tail)**tail``, which covers a
        half-t prior on an sd and a Beta prior on a correlation. Only a childless root may have one.
    """

    shape: Floats
    mean: Floats
    parent: Integers
    tail: Floats | None = None

    @classmethod
    def independent(cls, shape: ArrayLike, mean: ArrayLike, tail: Floats | None = None) -> Self:
        """Return precisions that are all roots."""
        shape = np.asarray(shape, dtype=float)
        return cls(shape, np.asarray(mean, dtype=float), np.full(len(shape), -1), tail)

    @cached_property
    def is_learnt(self) -> Booleans:
        """Which precisions are not fixed."""
        return np.isfinite(self.shape)

    @cached_property
    def tails(self) -> Floats:
        """Each precision's tail, which is infinite for a Gamma."""
        return np.full(len(self.shape), np.inf) if self.tail is None else self.tail

    def typical(self) -> Floats:
        """Return every precision at the prior mode of its logarithm, which is a Gamma's mean."""
        precisions = self.mean / (1 - np.where(self.is_learnt, self.shape, 0) / self.tails)
        for node in self._children:
            precisions[node] *= precisions[self.parent[node]]
        return precisions

    def update(self, precisions: Floats, counts: Floats, squares: Floats, sweeps: int) -> Floats:
        """Move each learnt precision to the conditional mode of its logarithm, ``sweeps`` times.

        Each governs ``counts`` Gaussian terms with the sum of ``squares``. For a leaf the mode is
        the mean of its Gamma factor. Above, the conditional is generalised inverse Gaussian, and
        its mode is the root of a quadratic.
        """
        learnt, precisions = self.is_learnt, precisions.copy()
        power = (self.shape + counts / 2)[learnt]
        if not len(self._children):
            # The mode solves power = t (rate / (1 + bend t) + squares / 2).
            rate, half = self._rates(precisions), squares[learnt] / 2
            bend = rate / self.tails[learnt]
            middle = rate + half - power * bend
            reach = np.abs(middle) + np.hypot(middle, 2 * np.sqrt(half * bend * power))
            steep = np.maximum(2 * half * bend, 1e-100)
            precisions[learnt] = np.where(middle > 0, 2 * power / reach, reach / steep)
            return precisions
        power -= self._over_children(self.shape)[learnt]
        for _ in range(sweeps):
            rate = self._rates(precisions) + squares[learnt] / 2
            inverse_rate = self._over_children(self.shape * precisions / self.mean)[learnt]
            reach = np.abs(power) + np.sqrt(power**2 + 4 * rate * inverse_rate)
            precisions[learnt] = np.where(power > 0, reach / (2 * rate), 2 * inverse_rate / reach)
        return precisions

    def factor_shapes(self, ranks: Floats) -> Floats:
        """Return the shape of each precision's Gamma factor; infinite for a point."""
        return np.where(self._over_children(self.shape) > 0, np.inf, self.shape + ranks / 2)

    def factor_cost(self, precisions: Floats, ranks: Floats, squares: Floats) -> float:
        """Return what the ELBO loses because the leaves are Gamma factors, not fixed values."""
        learnt = self.is_learnt
        shape, rate = self.shape[learnt], self._rates(precisions)
        new_shape, new_rate = shape + ranks[learnt] / 2, rate + squares[learnt] / 2
        mean = new_shape / new_rate
        plugged_in = (ranks[learnt] * np.log(mean) - mean * squares[learnt]) / 2
        gain = _log_normaliser(new_shape, new_rate) - _log_normaliser(shape, rate)
        # Under a tail the factor is not conjugate, and the precision counts as a point.
        is_gamma = np.isinf(self.tails[learnt])
        costs = np.where(is_gamma, plugged_in - gain, -self._log_densities(precisions))
        return float(costs.sum())

    def log_density(self, precisions: Floats) -> float:
        """Return the log prior density of the learnt precisions' logarithms."""
        return float(self._log_densities(precisions).sum())

    def _log_densities(self, precisions: Floats) -> Floats:
        shape, rate = self.shape[self.is_learnt], self._rates(precisions)
        values, tail = precisions[self.is_learnt], self.tails[self.is_learnt]
        densities = shape * np.log(values) - rate * values - _log_normaliser(shape, rate)
        heavy = np.isfinite(tail)
        shape, tail, scaled = shape[heavy], tail[heavy], (rate * values / tail)[heavy]
        densities[heavy] = (
            shape * np.log(scaled) - tail * np.log1p(scaled) - betaln(shape, tail - shape)
        )
        return densities

    @cached_property
    def _children(self) -> Integers:
        return np.flatnonzero(self.parent >= 0)

    def _rates(self, precisions: Floats) -> Floats:
        mean = self.mean * np.where(self.parent < 0, 1.0, precisions[self.parent])
        return (self.shape / mean)[self.is_learnt]

    def _over_children(self, values: Floats) -> Floats:
        children = self._children
        return np.bincount(self.parent[children], values[children], len(values)).astype(float)


def _log_normaliser(shape: Floats, rate: Floats) -> Floats:
    """Return the logarithm of the integral of ``x ** (shape - 1) * exp(-rate * x)``."""
    return gammaln(shape) - shape * np.log(rate)
