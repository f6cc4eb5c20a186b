"""The families of targets that are numbers, with their predictive distributions.

``noise`` holds each draw's noise precision matrix, or only its diagonal. ``variances`` holds each
draw's noise variances, with shape (draws, 1, targets).
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln

from leapnet._data.moments import weighted_quantiles
from leapnet._families.count_tiles import LOG_SIZE, CountTiles
from leapnet._families.families import Family
from leapnet._families.family_tiles import GaussianTiles, TileFamily
from leapnet._families.mixture_quantiles import count_quantile, mixture_quantile
from leapnet._families.student_tiles import (
    LOG_EXCESS_FREEDOM,
    LOG_SCALE_FALL,
    LOG_SCALE_RISE,
    SCATTER_FREEDOM,
    ScaledTiles,
)
from leapnet._typing import Floats

_PROBE = 1e-4
# Mean counts are held below this, far outside the data, so that sums of them stay finite.
_LARGEST_LOG_MEAN = 40.0
# The bulk of some values reaches past their quartiles by this many times the gap between those.
_BULK_REACH, _BULK_MARKS = 4.0, (0.1, 0.25, 0.75, 0.9)


@dataclass(frozen=True)
class Numeric(Family):
    """Targets whose means follow from the family's first outputs."""

    n_targets: int

    def mean(self, outputs: Floats) -> Floats:
        return outputs[..., : self.n_targets]

    @abstractmethod
    def variance(self, outputs: Floats, variances: Floats) -> Floats:
        """Return the variance of new targets about their means, in a shape that broadcasts."""

    @abstractmethod
    def quantile(self, outputs: Floats, variances: Floats, level: float) -> Floats:
        """Return the (rows, targets) quantile of the mixture over the draws."""

    def _log_densities(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return each target's own log density, where the targets are independent."""
        raise NotImplementedError

    def _constant_scores(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        """Return each row's slopes by the constants. Their squares estimate the information."""
        step = np.zeros(outputs.shape[1])
        step[-self.n_targets :] = _PROBE
        both = np.array([outputs + step, outputs - step])
        above, below = self._log_densities(both, targets, noise[None])
        return (above - below) / (2 * _PROBE)


@dataclass(frozen=True)
class GaussianNoise(Numeric):
    """Real targets with Gaussian noise, whose precision matrix is a parameter of the model."""

    def compiled(self) -> TileFamily:
        return GaussianTiles(self.n_targets)

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        return gaussian_log_density(targets - outputs, noise)

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        return np.tensordot(np.linalg.cholesky(noise), mixing, axes=1)

    def variance(self, outputs: Floats, variances: Floats) -> Floats:
        return variances

    def quantile(self, outputs: Floats, variances: Floats, level: float) -> Floats:
        return mixture_quantile(self.mean(outputs), np.sqrt(variances), level)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        scores = rng.standard_normal(self.mean(outputs).shape)
        if noise.ndim == 2:
            return self.mean(outputs) + scores / np.sqrt(noise[:, None])
        return self.mean(outputs) + scores @ np.linalg.inv(np.linalg.cholesky(noise))


@dataclass(frozen=True)
class StudentNoise(Numeric):
    """Real targets with independent t noise, whose freedom is learnt or whose scale varies."""

    is_student: bool = False
    varies: bool = False
    rise: float = LOG_SCALE_RISE

    def compiled(self, gap: int = 0) -> TileFamily:
        """``gap`` outputs of other families lie between the means and the log scales."""
        return ScaledTiles(self.n_targets, self.is_student, self.varies, self.rise, gap)

    def scales(self, outputs: Floats) -> Floats:
        """Return what the noise is multiplied by, from outputs that end in any constants."""
        if not self.varies:
            return np.ones(1)
        raw = outputs[..., -self.n_targets * (1 + self.is_student) :][..., : self.n_targets]
        reach = np.where(raw < 0, LOG_SCALE_FALL, self.rise)
        return np.exp(reach * np.tanh(raw / reach))

    def freedom(self, outputs: Floats) -> Floats:
        """Return Student's degrees of freedom, from outputs that end in any constants."""
        if not self.is_student:
            return np.full_like(outputs[..., : self.n_targets], SCATTER_FREEDOM)
        centre, limit = LOG_EXCESS_FREEDOM
        return 2 + np.exp(np.clip(outputs[..., -self.n_targets :] + centre, -limit, limit))

    def residuals(self, outputs: Floats, targets: Floats, precisions: Floats) -> Floats:
        """Return the residuals over their scales, with outliers discounted as EM does."""
        scaled = (targets - self.mean(outputs)) / self.scales(outputs)
        freedom = self.freedom(outputs)
        return scaled * np.sqrt((freedom + 1) / (freedom + precisions * scaled**2))

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        return self._log_densities(outputs, targets, noise).sum(axis=-1)

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        scales = np.broadcast_to(self.scales(outputs), targets.shape)
        freedom = self.freedom(outputs)
        roots: list[Floats] = [np.sqrt(noise.diagonal() * (1 - 2 / (freedom + 3))) / scales]
        if self.varies:
            squashing = 1 - (np.log(scales) / np.where(scales < 1, LOG_SCALE_FALL, self.rise)) ** 2
            roots.append(np.sqrt(2 - 6 / (freedom + 3)) * squashing)
        if self.is_student:
            roots.append(self._constant_scores(outputs, targets, noise))
        return np.hstack(roots).T[:, None] * mixing

    def variance(self, outputs: Floats, variances: Floats) -> Floats:
        inflation = 1 + 2 / (self.freedom(outputs[:, :1]) - 2)
        return variances * inflation * self.scales(outputs) ** 2

    def quantile(self, outputs: Floats, variances: Floats, level: float) -> Floats:
        sds = np.sqrt(variances) * self.scales(outputs)
        freedom = self.freedom(outputs[:, :1]) if self.is_student else SCATTER_FREEDOM
        return mixture_quantile(self.mean(outputs), sds, level, freedom)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        scores = rng.standard_t(self.freedom(outputs))
        return self.mean(outputs) + scores * self.scales(outputs) / np.sqrt(_diagonals(noise))

    def _log_densities(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        precisions = _diagonals(noise) / self.scales(outputs) ** 2
        squares = precisions * (targets - self.mean(outputs)) ** 2
        freedom = self.freedom(outputs[:, :1])
        constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2)
        tail = (freedom + 1) * np.log1p(squares / freedom)
        return constant + (np.log(precisions / (math.pi * freedom)) - tail) / 2


@dataclass(frozen=True)
class Counts(Numeric):
    """Poisson or negative binomial counts, whose log means are the outputs plus an offset.

    The offset is the last column of the targets. Methods that take no targets need it added.
    """

    is_dispersed: bool = False

    def compiled(self) -> TileFamily:
        return CountTiles(self.n_targets, self.is_dispersed)

    def mean(self, outputs: Floats) -> Floats:
        return np.exp(np.minimum(outputs[..., : self.n_targets], _LARGEST_LOG_MEAN))

    def size(self, outputs: Floats) -> Floats:
        """Return the negative binomial's size, from outputs that end in the constants."""
        centre, limit = LOG_SIZE
        return np.exp(np.clip(outputs[..., -self.n_targets :] + centre, -limit, limit))

    def log_likelihood(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        return self._log_densities(outputs, targets, noise).sum(axis=-1)

    def curvature_root(
        self, outputs: Floats, targets: Floats, noise: Floats, mixing: Floats
    ) -> Floats:
        log_means = outputs[:, : self.n_targets] + targets[:, -1:]
        if not self.is_dispersed:
            return np.sqrt(self.mean(log_means)).T[:, None] * mixing
        size = self.size(outputs)
        roots = np.sqrt(size * expit(log_means - np.log(size)))
        scores = self._constant_scores(outputs, targets, noise)
        return np.hstack([roots, scores]).T[:, None] * mixing

    def variance(self, outputs: Floats, variances: Floats) -> Floats:
        means = self.mean(outputs)
        return means + means**2 / self.size(outputs[:, :1]) if self.is_dispersed else means

    def quantile(self, outputs: Floats, variances: Floats, level: float) -> Floats:
        size = self.size(outputs[:, :1]) if self.is_dispersed else None
        return count_quantile(self.mean(outputs), level, size)

    def sample(self, outputs: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        means = self.mean(outputs)
        if self.is_dispersed:
            size = self.size(outputs)
            means = np.minimum(rng.gamma(size, means / size), math.exp(_LARGEST_LOG_MEAN))
        return rng.poisson(means).astype(float)

    def _log_densities(self, outputs: Floats, targets: Floats, noise: Floats) -> Floats:
        counts, log_means = targets[:, :-1], outputs[..., : self.n_targets] + targets[:, -1:]
        if not self.is_dispersed:
            return counts * log_means - self.mean(log_means) - gammaln(counts + 1)
        size = self.size(outputs[:, :1])
        log_odds = log_means - np.log(size)
        constant = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
        return constant + counts * log_odds - (counts + size) * np.logaddexp(0, log_odds)


def clipped_to_bulk(values: Floats, weight: Floats) -> Floats:
    """Return (rows, targets) values with gross outliers drawn in, so that they set no scale."""
    marks = np.transpose([weighted_quantiles(each, weight, _BULK_MARKS) for each in values.T])
    # Where half of the values are tied, the deciles stand in for the quartiles.
    low, high = np.where(marks[2] > marks[1], marks[1:3], marks[::3])
    reach = np.where(high > low, _BULK_REACH * (high - low), np.inf)
    return np.clip(values, low - reach, high + reach)


def gaussian_log_density(residuals: Floats, precision: Floats) -> Floats:
    """Return the (a, b) log density of residuals (a, b, K) under precision matrices (a, K, K).

    Precisions of shape (a, K) are the diagonals of such matrices.
    """
    if precision.ndim == 2:
        constant = np.log(precision / (2 * math.pi)).sum(axis=1)
        return (
            constant[:, None] - np.einsum("abk,abk,ak->ab", residuals, residuals, precision)
        ) / 2
    constant = np.linalg.slogdet(precision)[1] - precision.shape[-1] * math.log(2 * math.pi)
    return (constant[:, None] - np.einsum("abk,abk->ab", residuals @ precision, residuals)) / 2


def _diagonals(noise: Floats) -> Floats:
    return (noise if noise.ndim == 2 else noise.diagonal(axis1=1, axis2=2))[:, None]
