"""Weighted particles in independent populations: their first draw, reweighting and resampling."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from leapnet._model.noise import NoisePrior
from leapnet._model.parameters import Parameters
from leapnet._results.draws import Draws
from leapnet._typing import Floats

# The range that the Gibbs draws keep to. Tiny shapes would give precisions of exactly zero.
_SMALLEST, _LARGEST = 1e-100, 1e100


@dataclass(frozen=True, eq=False)
class Particles:
    """Populations that never exchange particles, so that their disagreement measures the error.

    Attributes
    ----------
    draws : Draws
        With one "chain" for each population.
    log_weights : (populations, particles) float
        The mean weight of a population is its estimate of the evidence.
    entropy, n_moves : int
        Together they seed the next move.
    step_size : float
        The leapfrog step that the next move tries first.
    n_gradients : int
    """

    draws: Draws
    log_weights: Floats
    entropy: int
    step_size: float
    n_moves: int = 0
    n_gradients: int = 0

    @property
    def size(self) -> int:
        """The number of particles in each population."""
        return self.log_weights.shape[1]

    def log_evidences(self) -> Floats:
        """Return each population's estimate of the log evidence."""
        return _log_mean_exp(self.log_weights)

    def log_evidence(self) -> tuple[float, float]:
        """Return the pooled estimate, and its standard error (NaN for one population)."""
        each = self.log_evidences()
        error = each.std(ddof=1) / math.sqrt(len(each)) if len(each) > 1 else math.nan
        return float(_log_mean_exp(each)), float(error)

    def reweighted(self, log_factors: Floats) -> "Particles":
        """Return the particles with their weights multiplied by these factors."""
        return replace(self, log_weights=self.log_weights + log_factors)

    def effective_share(self) -> float:
        """Return the effective sample size over the size, in the population where it is least."""
        weights = softmax(self.log_weights, axis=1)
        return float(1 / np.square(weights).sum(axis=1).max() / self.size)

    def resample(self, count: int, offsets: Floats | float = 0.5) -> Draws:
        """Pick ``count`` particles from each population, at even steps of cumulative weight."""
        totals = softmax(self.log_weights, axis=1).cumsum(axis=1)
        places = (np.arange(count) + np.reshape(offsets, (-1, 1))) / count * totals[:, -1:]
        picked = [
            values[np.searchsorted(total[:-1], place, side="right")]
            for values, total, place in zip(self.draws.values, totals, places, strict=True)
        ]
        return replace(self.draws, values=np.array(picked))


def draw_from_prior(parameters: Parameters, shape: tuple[int, int], entropy: int) -> Particles:
    """Return (populations, particles) exact draws from a prior with diagonal penalties."""
    if not parameters.penalty.all():
        raise ValueError(
            "method='smc' starts from draws of the prior, so no part of it may be flat. Give "
            "every part a finite width."
        )
    rng, hyperprior = np.random.default_rng(entropy), parameters.hyperprior
    precisions = np.empty((*shape, parameters.n_precisions))
    for node, parent in enumerate(hyperprior.parent):
        mean = hyperprior.mean[node] * (precisions[..., parent] if parent >= 0 else 1)
        precisions[..., node] = _gamma(rng, hyperprior.shape[node], mean, shape)
    n_weights = parameters.n_weights
    weights = rng.standard_normal((*shape, n_weights))
    weights /= np.sqrt(parameters.weight_precisions(precisions))
    matrices = _draw_noise(parameters.noise, shape, rng).reshape(*shape, -1)
    values = np.concatenate([weights, precisions, matrices], axis=-1)
    draws = Draws(values, n_weights, parameters.n_precisions, len(parameters.noise.shape))
    return Particles(draws, np.zeros(shape), entropy, step_size=n_weights**-0.25)


def _draw_noise(noise: NoisePrior, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Return precision matrices, the full ones by Bartlett's decomposition."""
    size = len(noise.shape)
    root = np.zeros((*shape, size, size))
    for target, (half_freedom, mean) in enumerate(zip(noise.shape, noise.mean, strict=True)):
        if noise.full:
            rate = half_freedom / mean
            half_freedom += (size - 1 - target) / 2
            mean = half_freedom / rate
            root[..., target, :target] = rng.normal(0, (2 * rate) ** -0.5, (*shape, target))
        root[..., target, target] = np.sqrt(_gamma(rng, half_freedom, mean, shape))
    return root @ root.swapaxes(-1, -2)


def _gamma(
    rng: np.random.Generator, shape: float, mean: Floats | float, size: tuple[int, int]
) -> Floats:
    if shape == math.inf:
        return np.full(size, mean)
    return np.clip(mean * rng.gamma(shape, 1 / shape, size), _SMALLEST, _LARGEST)


def _log_mean_exp(values: Floats) -> Floats:
    return logsumexp(values, axis=-1) - math.log(values.shape[-1])
