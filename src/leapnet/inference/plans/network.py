"""Sampling feed-forward networks: long leapfrog trajectories within Gibbs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from leapnet._records import stored
from leapnet._typing import Floats, Integers
from leapnet.inference.network.training import Trainer
from leapnet.inference.target import Start, Target
from leapnet.inference.updates import whole_sweep
from leapnet.models.network.jacobian import gauss_newton_diagonal
from leapnet.models.network.layout import split_layers
from leapnet.models.network.model import NetworkModel
from leapnet.samplers import HMC, During, Gibbs, Interweave

_WARMUP = 400


@stored("network_plan")
@dataclass(frozen=True)
class NetworkPlan:
    """A network with its sweep, and a first guess of the likelihood's curvature."""

    model: NetworkModel
    curvature: Floats
    dtype: str
    updates: list[Any]
    n_warmup: int
    n_gradients: int

    def target(self) -> Target:
        """Return the posterior over the network's weights."""
        model = self.model
        trainer = Trainer(model)
        noise = np.diag(
            np.where(
                np.isfinite(model.noise.shape), 4 / trainer.target_variances(), model.noise.mean
            )
        )

        def start(rng: np.random.Generator) -> Start:
            weights = trainer.random_start(rng)
            prior = model.prior
            precisions = np.where(
                np.isfinite(prior.shape), np.minimum(prior.typical_precisions(), 4.0), prior.mean
            )
            return Start(weights, precisions, noise)

        return Target(
            model.likelihood(self.dtype),
            model.prior,
            start,
            noise=model.noise,
            guide=model.likelihood("float32") if self.dtype == "float64" else None,
            curvature=self.curvature,
            pools=_pools(model),
            wiring=_wiring(model),
        )


def plan_network(
    model: NetworkModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> NetworkPlan:
    """Choose the sweep and the first curvature."""
    updates = whole_sweep(sampler, _sweep_around)
    if updates is None:
        updates = _sweep_around(HMC(window=20, max_steps=256))
    weights = Trainer(model).random_start(np.random.default_rng(seed))
    diagonal = gauss_newton_diagonal(model, weights, np.eye(model.n_real))
    pools = _pools(model)
    curvature = (np.bincount(pools, diagonal) / np.bincount(pools))[pools]
    return NetworkPlan(model, curvature, dtype, updates, _WARMUP, n_gradients=1)


def _sweep_around(update: Any) -> list[Any]:
    return [Gibbs(precisions=False), During([Gibbs(noise=False), Interweave()], start=0.1), update]


def _pools(model: NetworkModel) -> Integers:
    """Number the weights so that those which differ only in their hidden units share a number."""
    labels = np.zeros(model.n_weights, dtype=np.intp)
    layers, first = split_layers(labels, model.sizes), 0
    for depth, layer in enumerate(layers):
        rows, columns = np.indices(layer.shape)
        if depth > 0:
            rows = rows == len(layer) - 1
        if depth < len(layers) - 1:
            columns = 0
        layer[:] = first + rows * layer.shape[1] + columns
        first += layer.size
    return np.unique(labels, return_inverse=True)[1]


def _wiring(model: NetworkModel) -> Integers:
    wiring = np.zeros((2, model.n_weights), dtype=np.intp)
    layers, first = split_layers(wiring, model.sizes), 1
    for (_, enters), (leaves, _) in pairwise(layers):
        units = first + np.arange(enters.shape[1])
        enters[:], leaves[:-1] = units, units[:, None]
        first += len(units)
    return wiring.T
