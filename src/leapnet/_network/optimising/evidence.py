"""MacKay's evidence framework: a Gaussian at the mode, with the precisions it favours."""

import math
from dataclasses import replace
from itertools import cycle, islice, pairwise

import numpy as np

from leapnet._approx.gaussian import Approximation
from leapnet._approx.laplace import log_evidence, relax
from leapnet._network.layout import split_layers
from leapnet._network.optimising.precisions import PrecisionTree, noise_shapes, update_noise
from leapnet._network.optimising.training import (
    LocalGaussian,
    NetworkCost,
    NetworkFit,
    Trainer,
    require_dense,
)
from leapnet._typing import Floats

_MAX_ROUNDS = 300
# The share of the optimiser's usual iterations between two updates of the precisions.
_FIRST_EFFORT, _ROUND_EFFORT = 0.03, 0.005
# Successive starts assume that the noise is this share of the variance, with weights to match.
_NOISE_SHARES = (0.01, 0.5, 0.1)
# Copies of a mode are distinct if they lie this many conditional standard deviations apart.
_APART = 4.0


def fit_evidence(trainer: Trainer, rng: np.random.Generator) -> NetworkFit:
    """Run the evidence framework from each start, and keep the mode of greatest evidence."""
    require_dense(trainer.model, "method='laplace'", "method='variational' or 'mcmc'")
    limit = _MAX_ROUNDS if isinstance(trainer.max_iterations, str) else trainer.max_iterations
    best = best_mode(trainer, rng, limit)
    evidence = best.figures["log_evidence_"] + _log_mirror_modes(trainer, best.approximation)
    return replace(best, figures=best.figures | {"log_evidence_": evidence})


def best_mode(trainer: Trainer, rng: np.random.Generator, max_rounds: int) -> NetworkFit:
    """Climb from loose and from tight precisions, and keep the greatest evidence of one mode.

    Either end can trap the updates: a network that has fitted the noise finds the noise small,
    and one that has collapsed to a constant finds no use for its weights.
    """
    shares = islice(cycle(_NOISE_SHARES), trainer.count_starts(at_least=2))
    fits = (climb_evidence(trainer, trainer.random_start(rng), max_rounds, s) for s in shares)
    return max(fits, key=lambda fit: fit.figures["log_evidence_"])


def climb_evidence(
    trainer: Trainer, weights: Floats, max_rounds: int, noise_share: float = _NOISE_SHARES[0]
) -> NetworkFit:
    """Alternate training with MacKay's updates of the precisions, from one start.

    The evidence that it reports is that of the one mode, without its mirror images.
    """
    model, tree = trainer.model, PrecisionTree(trainer.model.prior)
    # In posterior standard deviations of the log precisions. Only a linear model has one mode,
    # worth finding exactly.
    tolerance = 0.03 if model.hidden else 1e-7
    precisions, noise = loose_precisions(trainer, tree, noise_share)
    shapes = noise_shapes(model.noise, trainer.n_rows)
    change, relaxation = np.zeros_like(precisions), np.ones_like(precisions)
    minimum, settled = None, False
    for n_rounds in range(1, max_rounds + 1):
        cost = NetworkCost(trainer, model.prior.weight_precisions(precisions), noise)
        effort = _ROUND_EFFORT if minimum and model.hidden else _FIRST_EFFORT
        minimum = cost.minimise(weights, tolerance, effort, after=minimum)
        weights = minimum.point
        gaussian = cost.gaussian(weights)
        counts = tree.totals(gaussian.determined)
        target = tree.update(precisions, counts, tree.squares(weights**2), sweeps=10)
        new_noise = _next_noise(gaussian)
        previous, change = change, np.log(target / precisions)
        relaxation = relax(relaxation, previous, change)
        noise_change = np.abs(new_noise - noise).max(axis=1, initial=0) / noise.diagonal()
        moves = [
            np.abs(relaxation * change) * np.sqrt(1 + counts / 2),
            noise_change * math.sqrt(1 + trainer.n_rows / 2),
        ]
        settled = minimum.converged and np.concatenate(moves).max() < tolerance
        if settled or n_rounds == max_rounds:
            break
        precisions, noise = precisions * np.exp(relaxation * change), new_noise

    assert minimum is not None
    evidence = log_evidence(tree.log_normaliser(precisions) - minimum.cost, gaussian.curvature)
    approximation = Approximation(
        weights, gaussian.root, precisions, tree.factor_shapes(), noise, shapes, model.noise.full
    )
    figures = {
        "log_evidence_": evidence,
        "effective_parameters_": float(gaussian.determined.sum()),
        "n_iter_": n_rounds,
    }
    problem = (
        f"The precisions had not settled after {n_rounds} rounds of the evidence framework. "
        "Raise max_iter, use fewer units, or use method='mcmc'."
    )
    return NetworkFit(approximation, figures, [] if settled else [problem])


def loose_precisions(
    trainer: Trainer, tree: PrecisionTree, noise_share: float = _NOISE_SHARES[0]
) -> tuple[Floats, Floats]:
    """Return starting precisions and noise on the data's scale; by default, rather loose ones."""
    model, variances = trainer.model, trainer.target_variances()
    squares = np.full(model.n_weights, math.sqrt(_NOISE_SHARES[0] / noise_share))
    layers = split_layers(squares, model.sizes)
    input_squares = model.weight @ model.inputs**2 / trainer.n_rows
    layers[0][:-1] /= np.where(input_squares > 0, input_squares, 1.0)[:, None]
    layers[-1][:, : model.n_real] *= variances
    precisions = model.prior.typical_precisions()
    # Weighting the guess heavily lets it prevail over any hyperprior that is not fixed.
    precisions = tree.update(precisions, 1e3 * tree.sizes, 1e3 * tree.squares(squares), sweeps=10)
    is_fixed = np.isinf(model.noise.shape)
    return precisions, np.diag(np.where(is_fixed, model.noise.mean, 1 / (noise_share * variances)))


def _next_noise(gaussian: LocalGaussian) -> Floats:
    trainer, noise = gaussian.cost.trainer, gaussian.cost.noise
    prior, n_rows = trainer.model.noise, trainer.n_rows
    scatter, explained = trainer.scatter(gaussian.weights), gaussian.output_scatter()
    if prior.full:  # MacKay's faster form need not stay positive definite here
        return update_noise(prior, n_rows, scatter + explained)
    return update_noise(prior, np.maximum(n_rows - (noise * explained).diagonal(), 0), scatter)


def _log_mirror_modes(trainer: Trainer, fit: Approximation) -> float:
    """Count the copies of the mode made by flipping and permuting hidden units.

    H distinct units make 2**H H! copies. But decay leaves some units dead and others identical,
    and flipping the first or swapping the second gives the same mode again.
    """
    sizes, total = trainer.model.sizes, 0.0
    cost = NetworkCost(trainer, trainer.model.prior.weight_precisions(fit.precisions), fit.noise)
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
