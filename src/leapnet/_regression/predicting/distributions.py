"""The distribution of a target given its linear predictor, in the user's units.

Predictors have shape (draws, rows), and each draw's own parameters (draws, 1).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr, betaln, expit, gammaln, log_expit

from leapnet._families.mixture_quantiles import count_quantile, mixture_quantile
from leapnet._typing import Floats

# Mean counts are held below this, far outside any data, so that they can be summed and drawn.
_LARGEST_LOG_MEAN = 40.0
# An average over a Gaussian takes nodes up to this many sds out, and this many on either side.
_REACH, _MOST_NODES = 6.0, 50


class Distribution(ABC):
    """A family with some draws of its own parameters.

    ``spread`` is the sd of a Gaussian part of the predictor, which is averaged over.
    """

    @abstractmethod
    def mean(self, predictor: Floats, spread: Floats | None = None) -> Floats:
        """Return the expected target; for a binomial, of one trial."""

    @abstractmethod
    def variance(self, predictor: Floats) -> Floats:
        """Return the variance about that mean."""

    @abstractmethod
    def log_density(self, predictor: Floats, targets: Floats, trials: Floats) -> Floats:
        """Return the log density or probability of each row's target."""

    @abstractmethod
    def quantile(self, predictor: Floats, level: float, trials: Floats) -> Floats:
        """Return each row's quantile of the mixture over the draws."""

    @abstractmethod
    def sample(self, predictor: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        """Return a new target for each draw and row."""

    def widened(self, spread: Floats) -> "Distribution | None":
        """Return the distribution averaged over that part, if it has a closed form."""
        return None


@dataclass(frozen=True)
class Real(Distribution):
    """Gaussian noise or, given its degrees of freedom, Student's t."""

    sigma: Floats
    df: Floats | None = None

    def mean(self, predictor: Floats, spread: Floats | None = None) -> Floats:
        return predictor

    def variance(self, predictor: Floats) -> Floats:
        return self.sigma**2 * (1 if self.df is None else self.df / (self.df - 2))

    def log_density(self, predictor: Floats, targets: Floats, trials: Floats) -> Floats:
        squares = ((targets - predictor) / self.sigma) ** 2
        if (df := self.df) is None:
            return -squares / 2 - np.log(self.sigma * math.sqrt(2 * math.pi))
        constant = betaln(0.5, df / 2) + np.log(self.sigma * np.sqrt(df))
        return -(df + 1) / 2 * np.log1p(squares / df) - constant

    def quantile(self, predictor: Floats, level: float, trials: Floats) -> Floats:
        return mixture_quantile(predictor, self.sigma, level, self.df)

    def sample(self, predictor: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        if self.df is None:
            return rng.normal(predictor, self.sigma)
        return predictor + self.sigma * rng.standard_t(self.df, predictor.shape)

    def widened(self, spread: Floats) -> Distribution | None:
        return replace(self, sigma=np.hypot(self.sigma, spread)) if self.df is None else None


@dataclass(frozen=True)
class Counts(Distribution):
    """Poisson counts or, with a variance of mean + mean**2 / dispersion, negative binomial ones."""

    dispersion: Floats | None = None

    def mean(self, predictor: Floats, spread: Floats | None = None) -> Floats:
        logs = predictor if spread is None else predictor + spread**2 / 2
        return np.exp(np.minimum(logs, _LARGEST_LOG_MEAN))

    def variance(self, predictor: Floats) -> Floats:
        mean = self.mean(predictor)
        return mean if self.dispersion is None else mean + mean**2 / self.dispersion

    def log_density(self, predictor: Floats, targets: Floats, trials: Floats) -> Floats:
        if (size := self.dispersion) is None:
            return targets * predictor - self.mean(predictor) - gammaln(targets + 1)
        distinct, places = np.unique(targets, return_inverse=True)
        ways = -betaln(size, distinct + 1) - np.log(size + distinct)
        log_odds = predictor - np.log(size)
        return ways[:, places] + targets * log_odds + (targets + size) * log_expit(-log_odds)

    def quantile(self, predictor: Floats, level: float, trials: Floats) -> Floats:
        return count_quantile(self.mean(predictor), level, self.dispersion)

    def sample(self, predictor: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        if (size := self.dispersion) is not None:
            with np.errstate(divide="ignore"):
                predictor = predictor + np.log(rng.gamma(size, 1 / size, predictor.shape))
        return rng.poisson(self.mean(predictor)).astype(float)


@dataclass(frozen=True)
class Binomial(Distribution):
    """Successes in some trials, whose log odds are the predictor."""

    def mean(self, predictor: Floats, spread: Floats | None = None) -> Floats:
        return _mean_logistic(predictor, spread)

    def probabilities(self, predictor: Floats, spread: Floats | None) -> Floats:
        """Return those of a failure and a success, along a first axis."""
        success = self.mean(predictor, spread)
        return np.array([1 - success, success])

    def variance(self, predictor: Floats) -> Floats:
        return expit(predictor) * expit(-predictor)

    def log_density(self, predictor: Floats, targets: Floats, trials: Floats) -> Floats:
        ways = -betaln(targets + 1, trials - targets + 1) - np.log(trials + 1)
        return ways + targets * predictor + trials * log_expit(-predictor)

    def quantile(self, predictor: Floats, level: float, trials: Floats) -> Floats:
        chance, counts = expit(predictor), trials.astype(np.int64)
        return _least(lambda most: bdtr(most, counts, chance).mean(axis=0) >= level, trials)

    def sample(self, predictor: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        return rng.binomial(trials.astype(np.int64), expit(predictor)).astype(float)


@dataclass(frozen=True)
class Ordinal(Distribution):
    """Levels with logit P(y <= k) = threshold - predictor, which count as their ``scores``."""

    thresholds: Floats
    scores: Floats

    def mean(self, predictor: Floats, spread: Floats | None = None) -> Floats:
        return np.tensordot(self.scores, self.probabilities(predictor, spread), 1)

    def probabilities(self, predictor: Floats, spread: Floats | None) -> Floats:
        """Return those of the levels, along a first axis."""
        below = _mean_logistic(self.thresholds.T[..., None] - predictor, spread)
        return np.diff(below, axis=0, prepend=0, append=1)

    def variance(self, predictor: Floats) -> Floats:
        squares = np.tensordot(self.scores**2, self.probabilities(predictor, None), 1)
        return squares - self.mean(predictor) ** 2

    def log_density(self, predictor: Floats, targets: Floats, trials: Floats) -> Floats:
        ends = np.pad(self.thresholds, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        level = np.searchsorted(self.scores, targets)
        lower, upper = ends[:, level], ends[:, level + 1]
        # As a product, the difference of two logistics loses no digits in either tail.
        width = np.log(-np.expm1(-np.diff(ends)))[:, level]
        return log_expit(upper - predictor) + log_expit(predictor - lower) + width

    def quantile(self, predictor: Floats, level: float, trials: Floats) -> Floats:
        below = expit(self.thresholds.T[..., None] - predictor).mean(axis=1)
        return self.scores[np.sum(below < level, axis=0)]

    def sample(self, predictor: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        return self.scores[np.sum(rng.logistic(predictor) > self.thresholds.T[..., None], axis=0)]


def _mean_logistic(predictor: Floats, spread: Floats | None) -> Floats:
    """Average the logistic function over a Gaussian, by the trapezoid rule, to about 1e-4."""
    if spread is None:
        return expit(predictor)
    # The rule's error is about exp(-2 pi^2 / (step * sd)). A few draws may have far larger sds.
    n_nodes = int(np.clip(np.ceil(_REACH * np.quantile(spread, 0.99) / 2), _REACH, _MOST_NODES))
    nodes = np.linspace(-_REACH, _REACH, 2 * n_nodes + 1)
    shares = np.exp(-(nodes**2) / 2)
    odds_against, total = np.exp(-np.clip(predictor, -300, 300)), np.zeros(predictor.shape)
    for node, share in zip(nodes, shares / shares.sum(), strict=True):
        total += share / (1 + odds_against * np.exp(np.clip(node * spread, -300, 300)))
    return total


def _least(is_enough: Callable[[Floats], Floats], most: Floats) -> Floats:
    """Bisect for the least whole numbers that are enough, as ``most`` is."""
    short, enough = np.full(len(most), -1.0), most
    while (enough - short > 1).any():
        middle = (short + enough + 1) // 2
        passes = is_enough(middle)
        short, enough = np.where(passes, short, middle), np.where(passes, middle, enough)
    return enough
