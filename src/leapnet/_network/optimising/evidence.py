"""MacKay's evidence framework: a Gaussian at the mode, with the precisions it favours."""

import math
from dataclasses import replace
from itertools import cycle, islice, pairwise

import numpy as np

from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.laplace import Mode, fit_laplace
from leapnet._approx.optimize import Minimum
from leapnet._network.layers import split_layers
from leapnet._network.optimising.training import LocalGaussian, NetworkCost, Trainer, require_dense
from leapnet._typing import Floats

_MAX_ROUNDS = 300
# The share of the optimiser's usual iterations between two updates of the precisions.
_FIRST_EFFORT, _ROUND_EFFORT = 0.03, 0.005
# Successive starts assume that the noise is this share of the variance, with weights to match.
_NOISE_SHARES = (0.01, 0.5, 0.1)
# Copies of a mode are distinct if they lie this many conditional standard deviations apart.
_APART = 4.0


def fit_evidence(trainer: Trainer, rng: np.random.Generator) -> Estimate:
    """Run the evidence framework from each start, and keep the mode of greatest evidence."""
    require_dense(trainer.model, "method='laplace'", "method='variational' or 'mcmc'")
    limit = _MAX_ROUNDS if isinstance(trainer.max_iterations, str) else trainer.max_iterations
    best = best_mode(trainer, rng, limit)
    evidence = best.figures["log_evidence_"] + _log_mirror_modes(trainer, best.gaussian)
    return replace(best, figures=best.figures | {"log_evidence_": evidence})


def best_mode(trainer: Trainer, rng: np.random.Generator, max_rounds: int) -> Estimate:
    """Climb from loose and from tight precisions, and keep the greatest evidence of one mode.

    Either end can trap the updates: a network that has fitted the noise finds the noise small,
    and one that has collapsed to a constant finds no use for its weights.
    """
    shares = islice(cycle(_NOISE_SHARES), trainer.count_starts(at_least=2))
    fits = (climb_evidence(trainer, trainer.random_start(rng), max_rounds, s) for s in shares)
    return max(fits, key=lambda fit: fit.figures["log_evidence_"])


class TrainingSearch:
    """A stretch of training a round, after which the noise is estimated anew."""

    gaussian: LocalGaussian

    def __init__(self, trainer: Trainer, weights: Floats, noise: Floats, tolerance: float) -> None:
        self._trainer, self._weights, self._noise = trainer, weights, noise
        self._tolerance = tolerance
        self._minimum: Minimum | None = None

    def advance(self, precisions: Floats) -> Mode:
        """Train under these precisions."""
        trainer, noise = self._trainer, self._noise
        cost = NetworkCost(trainer, trainer.model.parameters.weight_precisions(precisions), noise)
        effort = _ROUND_EFFORT if self._minimum and trainer.model.hidden else _FIRST_EFFORT
        minimum = cost.minimise(self._weights, self._tolerance, effort, after=self._minimum)
        self._minimum, self._weights = minimum, minimum.point
        self.gaussian = cost.gaussian(minimum.point)
        self._noise = _next_noise(self.gaussian)
        change = np.abs(self._noise - noise).max(axis=1, initial=0) / noise.diagonal()
        is_steady = change.max(initial=0) * math.sqrt(1 + trainer.n_rows / 2) < self._tolerance
        is_settled = minimum.converged and bool(is_steady)
        return Mode(minimum.point, minimum.cost, self.gaussian.curvature, True, is_settled)


def climb_evidence(
    trainer: Trainer, weights: Floats, max_rounds: int, noise_share: float
) -> Estimate:
    """Alternate training with MacKay's updates of the precisions, from one start.

    The evidence that it reports is that of the one mode, without its mirror images.
    """
    parameters = trainer.model.parameters
    # In posterior sds. Only a linear model has one mode, worth finding exactly.
    tolerance = 0.03 if trainer.model.hidden else 1e-7
    precisions, noise = loose_precisions(trainer, noise_share)
    search = TrainingSearch(trainer, weights, noise, tolerance)
    fit = fit_laplace(parameters, search, precisions, tolerance, max_rounds)
    local = search.gaussian
    gaussian = factored(trainer, local.weights, local.root, fit.precisions, local.cost.noise)
    figures = {
        "log_evidence_": fit.log_evidence,
        "effective_parameters_": float(local.determined.sum()),
        "n_iter_": fit.n_rounds,
    }
    problem = (
        f"The precisions had not settled after {fit.n_rounds} rounds of the evidence framework. "
        "Raise max_iter, use fewer units, or use method='mcmc'."
    )
    return Estimate(replace(gaussian, linearised=True), figures, [] if fit.converged else [problem])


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


def loose_precisions(
    trainer: Trainer, noise_share: float = _NOISE_SHARES[0]
) -> tuple[Floats, Floats]:
    """Return starting precisions and noise on the data's scale; by default, rather loose ones."""
    model, variances = trainer.model, trainer.target_variances()
    parameters, noise = model.parameters, model.parameters.noise
    squares = np.full(model.n_weights, math.sqrt(_NOISE_SHARES[0] / noise_share))
    layers = split_layers(squares, model.sizes)
    input_squares = model.weight @ model.inputs**2 / trainer.n_rows
    layers[0][:-1] /= np.where(input_squares > 0, input_squares, 1.0)[:, None]
    layers[-1][:, : model.n_real] *= variances
    # Weighting the guess heavily lets it prevail over any hyperprior that is not fixed.
    guess = (1e3 * parameters.ranks, 1e3 * parameters.squares(np.sqrt(squares)))
    precisions = parameters.hyperprior.update(parameters.hyperprior.typical(), *guess, sweeps=10)
    return precisions, np.diag(
        np.where(np.isinf(noise.shape), noise.mean, 1 / (noise_share * variances))
    )


def _next_noise(gaussian: LocalGaussian) -> Floats:
    trainer, noise = gaussian.cost.trainer, gaussian.cost.noise
    prior, n_rows = trainer.model.parameters.noise, trainer.n_rows
    scatter, explained = trainer.scatter(gaussian.weights), gaussian.output_scatter()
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
