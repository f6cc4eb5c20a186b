"""From a NetworkPrior and layer sizes to the tree of precisions that the methods work with."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leapnet._io.tree import Record, pick
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.noise import NoisePrior
from leapnet._model.parameters import Block, Named, Parameters
from leapnet._network.layers import Layout, layer_blocks
from leapnet._typing import Integers
from leapnet.priors._network import TIED, NetworkPrior, WeightPrior, as_weight_prior

_LEVELS = ("precision", "unit_precision", "weight_precision")
# The noise's own precision sets its level, so the biases of the log scales have little to do.
_NOISE_BIASES = WeightPrior(0.3)
# Of the logs of Student's degrees of freedom past two, and of a negative binomial's size.
_FREEDOM, _SIZE = WeightPrior(1.5), WeightPrior(3.0)


class _Tree:
    """Collects precisions, parents before their children."""

    def __init__(self) -> None:
        self.shape: list[float] = []
        self.mean: list[float] = []
        self.parent: list[int] = []

    def add(self, parents: Integers, alpha: float, root_mean: float) -> Integers:
        """Add a precision under each of ``parents``, where -1 makes a root."""
        first = len(self.shape)
        self.shape += [alpha / 2] * parents.size
        self.mean += np.where(parents < 0, root_mean, 1.0).ravel().tolist()
        self.parent += parents.ravel().tolist()
        return np.arange(first, len(self.shape)).reshape(parents.shape)

    def add_levels(
        self, part: WeightPrior, shape: tuple[int, ...], sources: Integers | None = None
    ) -> dict[str, Integers]:
        """Add the levels of a block of weights (sources, targets) or biases; the last is lowest.

        Sources with the same number in ``sources`` share their precisions.
        """
        mean = 1.0 if part.width == math.inf else part._mean_precision(shape[0])
        levels, nodes = {}, np.array(-1)
        if sources is not None:
            shape = (len(np.unique(sources)), *shape[1:])
        for depth, alpha in enumerate(part._alphas()):
            if alpha < math.inf:
                nodes = self.add(_spread(nodes, shape[:depth]), alpha, mean)
                levels[_LEVELS[depth]] = nodes[sources] if depth and sources is not None else nodes
        return levels or {_LEVELS[0]: self.add(nodes, math.inf, mean)}


def network_parameters(
    prior: NetworkPrior,
    layout: Layout,
    n_real: int,
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    groups: Integers | None = None,
) -> Parameters:
    """Return the blocks and the tree of precisions, with these labels of inputs and outputs.

    Inputs with the same number in ``groups`` share their precisions.
    """
    parts = _checked_parts(prior)
    parts |= {"noise_biases": _NOISE_BIASES, "constants": _FREEDOM if n_real else _SIZE}
    tree, names = _Tree(), {}
    group = np.zeros(layout.n_weights, dtype=np.intp)
    penalty = np.ones(len(group))
    for name, index in layer_blocks(layout).items():
        part = parts[name.rstrip("_0123456789")]
        if part is None:
            group[index], penalty[index] = group[0], penalty[0]
            continue
        leaves_inputs = name in ("input_weights", "direct_weights") or (
            name == "noise_weights" and len(layout.sizes) == 2
        )
        levels = tree.add_levels(part, index.shape, groups if leaves_inputs else None)
        group[index] = _spread(list(levels.values())[-1], index.shape)
        penalty[index] = part.width < math.inf
        if min(part._alphas()) < math.inf:
            names.update({f"{name}_{level}": nodes for level, nodes in levels.items()})
    record = {
        "group": group,
        "penalty": penalty,
        "hyperprior": {name: np.array(values) for name, values in vars(tree).items()},
        "precisions": names,
        "noise": pick(_noise_prior(prior, n_real), "shape", "mean", "full"),
    }
    return parameters_from_record(record, layout, inputs, outputs)


def parameters_record(parameters: Parameters) -> Record:
    """Return the prior as plain arrays, which outlast any change to what a preset means."""
    return pick(parameters, "group", "penalty") | {
        "hyperprior": pick(parameters.hyperprior, "shape", "mean", "parent"),
        "precisions": {named.name: named.index for named in parameters.precisions},
        "noise": pick(parameters.noise, "shape", "mean", "full"),
    }


def parameters_from_record(
    record: Record, layout: Layout, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Parameters:
    """Return the blocks for a prior in the form of :func:`parameters_record`."""
    hidden = enumerate(layout.sizes[1:-1], 1)
    units = [("unit" if k == 1 else f"unit_{k}", range(n)) for k, n in hidden]
    axes = [("input", inputs), *units, ("output", outputs)]
    extras = {"direct_weights": [axes[0], axes[-1]], "noise_weights": axes[-2:]}
    blocks, precisions = [], []
    for position, (name, index) in enumerate(layer_blocks(layout).items()):
        layer, is_bias = divmod(position, 2)
        own = axes[layer + is_bias : layer + 2]
        if layer > len(units):
            own = extras.get(name, axes[-1:])
        group, penalty = record["group"][index], record["penalty"][index]
        blocks.append(Block(name, index, dict(own), precision=group, penalty=penalty))
        for level in _LEVELS:
            if (nodes := record["precisions"].get(f"{name}_{level}")) is not None:
                precisions.append(Named(f"{name}_{level}", nodes, dict(own[: nodes.ndim])))
    hyperprior = Hyperprior(**record["hyperprior"])
    noise = NoisePrior(**record["noise"], is_conjugate=not (layout.n_constants or layout.n_scales))
    return Parameters(tuple(blocks), hyperprior, tuple(precisions), noise=noise)


def _noise_prior(prior: NetworkPrior, n_targets: int) -> NoisePrior:
    """Return the prior on the noise precision of ``n_targets`` real targets."""
    given = prior.noise if isinstance(prior.noise, list | tuple) else [prior.noise] * n_targets
    if len(given) != n_targets:
        raise ValueError(f"noise lists {len(given)} priors, but y has {n_targets} real targets.")
    if prior.full_noise not in (True, False):
        raise ValueError(f"full_noise must be True or False, not {prior.full_noise!r}.")
    shape, mean = np.empty(n_targets), np.empty(n_targets)
    for target, part in enumerate(as_weight_prior(part, "noise") for part in given):
        alpha, unit_alpha, weight_alpha = part._alphas()
        one_level = max(alpha, unit_alpha) == weight_alpha == math.inf
        if part.scaled or part.width == math.inf or not one_level:
            raise ValueError(
                f"noise takes a finite width and at most one alpha, as in '0.05:0.5', not {part!r}."
            )
        shape[target], mean[target] = min(alpha, unit_alpha) / 2, part.width**-2.0
    full = bool(prior.full_noise) and n_targets > 1
    if full and not (np.isfinite(shape[0]) and (shape == shape[0]).all()):
        raise ValueError("full_noise=True needs one alpha for all targets, as in noise='0.05:0.5'.")
    return NoisePrior(shape, mean, full)


def _checked_parts(prior: NetworkPrior) -> dict[str, WeightPrior | None]:
    """Return each part as a WeightPrior, or None if it is tied to the input weights."""
    inputs = as_weight_prior(prior.input_weights, "input_weights")
    parts: dict[str, WeightPrior | None] = {"input_weights": inputs}
    for name in ("hidden_weights", "output_weights"):
        part = getattr(prior, name)
        parts[name] = None if part == TIED else as_weight_prior(part, name)
        if parts[name] is None and min(inputs._alphas()[1:]) < math.inf:
            raise ValueError(f"{name}='tied' needs input_weights with a single precision.")
    for name in ("direct_weights", "noise_weights"):
        parts[name] = as_weight_prior(getattr(prior, name), name)
    for name in ("hidden_biases", "output_biases"):
        parts[name] = part = as_weight_prior(getattr(prior, name), name)
        if part.scaled or part._alphas()[2] < math.inf:
            raise ValueError(f"{name} have no source units: drop the 'x' and the third alpha.")
    return parts


def _spread(nodes: Integers, shape: tuple[int, ...]) -> Integers:
    """Repeat the nodes along new trailing axes."""
    return np.broadcast_to(nodes.reshape(nodes.shape + (1,) * (len(shape) - nodes.ndim)), shape)
