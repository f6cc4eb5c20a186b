"""Where the evidence framework and the variational fit begin.

Any one start can trap them: a network that has fitted the noise finds the noise small, and one
that has collapsed to a line finds no use for its other weights.
"""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from leapnet._network.layers import split_layers
from leapnet._network.optimising.training import LocalGaussian, Trainer
from leapnet._typing import Floats

# Successive random starts take the noise to be this share of the variance, with weights to match.
_NOISE_SHARES = (0.01, 0.5, 0.1)
# Of bent starts: the sd of a unit's summed input, which is its reach, and the relative scatter of
# its weights about the linear model's.
_BENDS = ((0.3, 0.1), (1.0, 0.5))
# A unit strays from a line by about its squared reach. The straight start keeps that under this
# share of the noise, and its reach between these.
_STRAYING, _STRAIGHT_REACH = 0.06, (0.003, 0.1)
# Keeps nearly equal units from being given large weights that cancel.
_RIDGE = 0.05
# Exact copies of a unit would be parted by rounding, and the fit would then depend on that.
_UNLIKENESS = 1e-6


class Guess(NamedTuple):
    """Weights, with precisions and a noise precision matrix that suit them.

    The units of a straight network are copies of each other, and long training would part them.
    """

    weights: Floats
    precisions: Floats
    noise: Floats
    is_straight: bool = False


def random_starts(trainer: Trainer, rng: np.random.Generator) -> Iterator[Guess]:
    """Yield random networks, under loose and tight precisions in turn."""
    for share in islice(cycle(_NOISE_SHARES), trainer.count_starts()):
        yield Guess(trainer.random_start(rng), *loose_precisions(trainer, share))


def imitations(
    trainer: Trainer, linear: LocalGaussian, rng: np.random.Generator
) -> Iterator[Guess]:
    """Yield networks that imitate a fitted linear model, from straight to well bent."""
    model, parameters = trainer.model, trainer.model.parameters
    # Each layer pays for its weights what the linear model paid, so none grows at another's cost.
    determined = np.ones(model.n_weights)
    for layer in split_layers(determined, model.sizes):
        layer[:-1] = min(linear.determined.sum() / max(layer[:-1].size, 1), 1)
    counts = np.bincount(parameters.group, determined, parameters.n_precisions).astype(float)
    noise_shares = 1 / np.sqrt(linear.cost.noise.diagonal() * trainer.target_variances())
    straight = np.clip(math.sqrt(_STRAYING * noise_shares.min(initial=1)), *_STRAIGHT_REACH)
    for reach, scatter in ((float(straight), 0.0), *_BENDS):
        weights = _imitation(trainer, linear, reach, scatter, rng)
        precisions = parameters.hyperprior.update(
            parameters.hyperprior.typical(), counts, parameters.squares(weights), sweeps=10
        )
        yield Guess(weights, precisions, linear.cost.noise, is_straight=not scatter)


def _imitation(
    trainer: Trainer, linear: LocalGaussian, reach: float, scatter: float, rng: np.random.Generator
) -> Floats:
    """Point each unit along a mixture of the linear outputs, and regress those on the units."""
    model, sizes = trainer.model, linear.cost.trainer.model.sizes
    share, weights = model.weight / trainer.n_rows, np.zeros(model.n_weights)
    straight = linear.cost.trainer.model
    outputs = straight.forward(linear.weights[None], model.inputs)[0, :, : sizes[-1]]
    model.layout.constants(weights)[:] = straight.layout.constants(linear.weights)
    values, slopes = model.inputs, split_layers(linear.weights, sizes)[0][:-1]
    *hidden, last = split_layers(weights, model.sizes)
    places, signs = trainer.output_order
    for layer in hidden:
        slopes = (slopes * signs[: sizes[-1]])[:, np.argsort(places[: sizes[-1]])]
        n_outputs, n_units = sizes[-1], layer.shape[1]
        if scatter or n_units < n_outputs:
            mixed = slopes @ rng.standard_normal((n_outputs, n_units))
            mixed *= 1 + scatter * rng.standard_normal(mixed.shape)
        else:
            mixed = slopes[:, np.arange(n_units) % n_outputs]
        sums = values @ mixed
        centre = share @ sums
        spread = np.sqrt(share @ (sums - centre) ** 2)
        gain = reach / np.where(spread > 1e-8, spread, np.inf)
        gain *= 1 + _UNLIKENESS * np.linspace(-1, 1, len(gain))
        offsets = reach * rng.standard_normal(len(gain)) if scatter else 0.0
        layer[:-1], layer[-1] = gain * mixed, offsets - gain * centre
        values = np.tanh(gain * sums + layer[-1])
        centred = values - share @ values
        gram = centred.T * share @ centred + _RIDGE * reach**2 * np.eye(len(gain))
        slopes = np.linalg.solve(gram, centred.T * share @ outputs)
    if model.has_direct_path:  # It takes the line, and leaves the units little to do.
        direct, slopes = model.layout.direct(weights), slopes * scatter
        direct[:] = (1 - scatter) * split_layers(linear.weights, sizes)[0][:-1, : direct.shape[1]]
        outputs[:, : direct.shape[1]] -= model.inputs @ direct
    last[:-1], last[-1] = slopes, share @ (outputs - values @ slopes)
    return weights


def loose_precisions(
    trainer: Trainer, noise_share: float = _NOISE_SHARES[0]
) -> tuple[Floats, Floats]:
    """Return starting precisions and noise on the data's scale; by default, rather loose ones."""
    model, variances = trainer.model, trainer.target_variances()
    parameters, noise = model.parameters, model.parameters.noise
    squares = np.full(model.n_weights, math.sqrt(_NOISE_SHARES[0] / noise_share))
    layers = split_layers(squares, model.sizes)
    input_squares = model.weight @ model.inputs**2 / trainer.n_rows
    for from_inputs in (layers[0][:-1], model.layout.direct(squares)):
        from_inputs /= np.where(input_squares > 0, input_squares, 1.0)[:, None]
    layers[-1][:, : model.n_real] *= variances
    if model.has_direct_path:
        model.layout.direct(squares)[:, : model.n_real] *= variances
    # Weighting the guess heavily lets it prevail over any hyperprior that is not fixed.
    guess = (1e3 * parameters.ranks, 1e3 * parameters.squares(np.sqrt(squares)))
    precisions = parameters.hyperprior.update(parameters.hyperprior.typical(), *guess, sweeps=10)
    return precisions, np.diag(
        np.where(np.isinf(noise.shape), noise.mean, 1 / (noise_share * variances))
    )
