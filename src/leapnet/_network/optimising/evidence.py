"""MacKay's evidence framework: a Gaussian at the mode, with the precisions it favours.

With A the Gauss-Newton matrix, n weights u under a Gamma(a, b) precision t have g = n - t tr(A^-1)
well-determined parameters, and get t = (2a + g) / (2b + |u|^2). These updates can lower the
evidence until the network interpolates, so the round of greatest evidence times hyperprior is kept.
For P weights, and 2^H H! mirror modes of H distinct, live units:

    log evidence = log-likelihood + log prior + (P log 2 pi - log|A|) / 2 + log(mirror modes)
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.laplace import Laplace, Mode, fit_laplace
from leapnet._approx.optimize import Minimum
from leapnet._model.hyperprior import Hyperprior
from leapnet._network.layers import count_weights, split_layers
from leapnet._network.optimising.class_spread import class_spread
from leapnet._network.optimising.starts import Guess, imitations, loose_precisions, random_starts
from leapnet._network.optimising.training import (
    MOST_DENSE_WEIGHTS,
    LocalGaussian,
    NetworkCost,
    Trainer,
    require_dense,
)
from leapnet._typing import Floats

_MAX_ROUNDS, _LINEAR_START_ROUNDS = 300, 15
# The share of the optimiser's usual iterations between two updates of the precisions.
_FIRST_EFFORT, _ROUND_EFFORT, _STRAIGHT_EFFORT = 0.03, 0.005, 0.001
# Tolerances in posterior sds. Only a linear model has one mode, worth finding exactly.
_EXACT, _ROUGH = 1e-7, 0.03
# What MacKay's counts are multiplied by, in turn. Each is given up after so many rounds in a row
# that gain less than so many nats.
_TIGHTENINGS, _PATIENCE, _LEAST_GAIN = (1, 2, 4), 4, 0.2
_HYPERPRIOR_SWEEPS = 10
# With more effective parameters than this for each target value, few residuals tell the noise.
_MOST_DETERMINED = 0.75
# A Gaussian that must be narrowed further than this says little about the posterior.
_LEAST_SPREAD = 0.15
# Copies of a mode are distinct if they lie this many conditional standard deviations apart.
_APART = 4.0


def fit_evidence(trainer: Trainer, rng: np.random.Generator) -> Estimate:
    """Run the evidence framework from each start, and keep the mode of greatest evidence."""
    require_dense(trainer.model, "method='laplace'", "method='variational' or 'mcmc'")
    limit = _MAX_ROUNDS if isinstance(trainer.max_iterations, str) else trainer.max_iterations
    fit, local = best_mode(trainer, rng, limit)
    gaussian = factored(trainer, local.weights, local.root, fit.precisions, local.cost.noise)
    spread = class_spread(trainer.model, gaussian)
    figures = {
        "log_evidence_": fit.log_evidence + _log_mirror_modes(trainer, gaussian),
        "effective_parameters_": float(local.determined.sum()),
        "n_iter_": fit.n_rounds,
    }
    problems = list(_problems(fit, local, spread))
    return Estimate(replace(gaussian, linearised=True, class_spread=spread), figures, problems)


def _problems(fit: Laplace, local: LocalGaussian, spread: float) -> Iterator[str]:
    trainer = local.cost.trainer
    if not fit.converged:
        yield (
            f"The precisions had not settled after {fit.n_rounds} rounds of the evidence "
            "framework. Raise max_iter, use fewer units, or use method='mcmc'."
        )
    determined = (local.cost.noise * local.output_scatter()).diagonal().max(initial=0)
    if determined > _MOST_DETERMINED * trainer.n_rows:
        yield (
            f"The fit all but interpolates the data: it spends {determined:,.0f} effective "
            f"parameters on {trainer.n_rows:,.0f} rows, so its noise and intervals may be far too "
            "small. Use method='mcmc', or fewer inputs or units."
        )
    if spread < _LEAST_SPREAD:
        yield (
            f"The Gaussian at the mode is {1 / spread:,.0f} times as wide as the training classes "
            "allow, as when they are separated. Probabilities come from a narrowed one, and "
            "posterior_ and log_evidence_ mean little. Use method='mcmc' or 'variational'."
        )


class EvidenceRound(NamedTuple):
    """A mode with its precisions, and the Gaussian there."""

    fit: Laplace
    local: LocalGaussian

    @property
    def score(self) -> float:
        """The log posterior density of the precisions and the noise, from this one mode."""
        parameters, noise = self.fit.parameters, self.local.cost.noise
        levels = Hyperprior.independent(parameters.noise.shape, parameters.noise.mean)
        log_prior = parameters.hyperprior.log_density(self.fit.precisions)
        return self.fit.log_evidence + log_prior + levels.log_density(noise.diagonal())


def best_mode(trainer: Trainer, rng: np.random.Generator, max_rounds: int) -> EvidenceRound:
    """Return the round of greatest evidence, over all starts."""
    if not trainer.model.hidden:
        precisions, noise = loose_precisions(trainer)
        search = TrainingSearch(trainer, trainer.random_start(rng), noise, _EXACT)
        fit = fit_laplace(trainer.model.parameters, search, precisions, _EXACT, max_rounds)
        return EvidenceRound(fit, search.gaussian)
    starts = [*linear_starts(trainer, rng), *random_starts(trainer, rng)]
    return max((_climb(trainer, start, max_rounds) for start in starts), key=lambda r: r.score)


def linear_starts(trainer: Trainer, rng: np.random.Generator) -> list[Guess]:
    """Return networks that imitate the linear model, unless that is too large to fit."""
    sizes = trainer.model.sizes
    if count_weights((sizes[0], sizes[-1])) > MOST_DENSE_WEIGHTS:
        return []
    linear = Trainer(trainer.model.linear(), n_threads=trainer.n_threads)
    starts = list(imitations(trainer, best_mode(linear, rng, _LINEAR_START_ROUNDS).local, rng))
    trainer.n_gradients += linear.n_gradients
    return starts


def _climb(trainer: Trainer, start: Guess, max_rounds: int) -> EvidenceRound:
    """Alternate training with updates of the precisions, and return the best round.

    MacKay's updates hold the curvature fixed. But in a network looser precisions wake more units,
    which ask for looser precisions still, and the evidence falls all the way to an interpolant.
    So once it stops rising, the climb goes back to its best round and tries tighter updates.
    """
    parameters, (weights, precisions, noise, is_straight) = trainer.model.parameters, start
    efforts = (_STRAIGHT_EFFORT,) * 2 if is_straight else (_FIRST_EFFORT, _ROUND_EFFORT)
    best, n_rounds = None, 0
    for tightening in _TIGHTENINGS:
        if best:
            weights, noise = best.local.weights, _next_noise(best.local)
            precisions = _next_precisions(best.fit, tightening)
        search, n_idle = TrainingSearch(trainer, weights, noise, _ROUGH, efforts), 0
        while n_idle < _PATIENCE and n_rounds < max_rounds:
            n_rounds += 1
            fit = Laplace(parameters, search.advance(precisions), precisions, n_rounds, False)
            latest = EvidenceRound(fit, search.gaussian)
            gain = latest.score - best.score if best else math.inf
            best = latest if gain > 0 else best
            n_idle = 0 if gain > _LEAST_GAIN else n_idle + 1
            precisions = _next_precisions(fit, tightening)
    assert best is not None
    return best._replace(fit=replace(best.fit, n_rounds=n_rounds, converged=n_idle == _PATIENCE))


def _next_precisions(fit: Laplace, tightening: float) -> Floats:
    parameters = fit.parameters
    counts = tightening * parameters.determined(fit.precisions, fit.mode.curvature)
    squares = parameters.squares(fit.mode.weights)
    return parameters.hyperprior.update(fit.precisions, counts, squares, _HYPERPRIOR_SWEEPS)


class TrainingSearch:
    """A stretch of training a round, after which the noise is estimated anew.

    ``efforts`` are those of the first round and of the later ones.
    """

    gaussian: LocalGaussian

    def __init__(
        self,
        trainer: Trainer,
        weights: Floats,
        noise: Floats,
        tolerance: float,
        efforts: tuple[float, float] = (_FIRST_EFFORT, _FIRST_EFFORT),
    ) -> None:
        self._trainer, self._weights, self._noise = trainer, weights, noise
        self._tolerance, self._efforts = tolerance, efforts
        self._minimum: Minimum | None = None

    def advance(self, precisions: Floats) -> Mode:
        """Train under these precisions."""
        trainer, noise = self._trainer, self._noise
        cost = NetworkCost(trainer, trainer.model.parameters.weight_precisions(precisions), noise)
        effort = self._efforts[self._minimum is not None]
        minimum = cost.minimise(self._weights, self._tolerance, effort, after=self._minimum)
        self._minimum, self._weights = minimum, minimum.point
        self.gaussian = cost.gaussian(minimum.point)
        self._noise = _next_noise(self.gaussian)
        change = np.abs(self._noise - noise).max(axis=1, initial=0) / noise.diagonal()
        is_steady = change.max(initial=0) * math.sqrt(1 + trainer.n_rows / 2) < self._tolerance
        is_settled = minimum.converged and bool(is_steady)
        return Mode(minimum.point, minimum.cost, self.gaussian.curvature, True, is_settled)


def factored(
    trainer: Trainer, mean: Floats, root: Floats, precisions: Floats, noise: Floats
) -> Gaussian:
    """Return a Gaussian, with the factors that have these precisions and noise as their means."""
    parameters = trainer.model.parameters
    return Gaussian(
        mean,
        root,
        precisions,
        parameters.hyperprior.factor_shapes(parameters.ranks),
        noise,
        parameters.noise.factor_shapes(trainer.n_rows),
        parameters.noise.full,
    )


def _next_noise(gaussian: LocalGaussian) -> Floats:
    trainer, noise = gaussian.cost.trainer, gaussian.cost.noise
    prior, n_rows = trainer.model.parameters.noise, trainer.n_rows
    scatter, explained = trainer.scatter(gaussian.weights, noise), gaussian.output_scatter()
    if prior.full:  # MacKay's faster form need not stay positive definite here
        return prior.update(n_rows, scatter + explained)
    return prior.update(np.maximum(n_rows - (noise * explained).diagonal(), 0), scatter)


def _log_mirror_modes(trainer: Trainer, fit: Gaussian) -> float:
    """Count the copies of the mode made by flipping and permuting hidden units.

    H distinct units make 2**H H! copies. But decay leaves some units dead and others identical,
    and flipping the first or swapping the second gives the same mode again.
    """
    sizes, total = trainer.model.sizes, 0.0
    cost = NetworkCost(
        trainer, trainer.model.parameters.weight_precisions(fit.precisions), fit.noise
    )
    weights, curvatures = (
        [np.hstack([into.T, out[:-1]]) for into, out in pairwise(split_layers(values, sizes))]
        for values in (fit.mean, cost.diagonal(fit.mean))
    )
    for units, stiffness in zip(weights, curvatures, strict=True):
        alive = (stiffness * (2 * units) ** 2).sum(axis=1) > _APART**2
        total += math.log(2 ** int(alive.sum()) * math.perm(len(units), int(alive.sum())))
        units, stiffness = units[alive], stiffness[alive]
        for number, unit in enumerate(units):
            gaps = [(units[:number] - sign * unit) ** 2 @ stiffness[number] for sign in (1, -1)]
            total -= math.log1p(np.count_nonzero(2 * np.minimum(*gaps) < _APART**2))
    return total
