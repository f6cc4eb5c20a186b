"""Sampling feed-forward networks: leapfrog trajectories within Gibbs.

The posterior's curvature varies too much for one step size, so trajectories are short, are retried
in finer steps when they diverge, and keep most of their momentum from one to the next. A narrow
regression network has its output layer integrated out, which straightens the posterior enough to
repay a gradient several times as dear.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._mcmc.target import Start, Target
from leapnet._mcmc.updates import Collapsed, whole_sweep
from leapnet._network.layout import split_layers, weight_pools
from leapnet._network.marginal import OutputMarginal
from leapnet._network.model import NetworkModel
from leapnet._network.optimising.training import Trainer
from leapnet._records import stored
from leapnet._typing import Floats
from leapnet.samplers import HMC, NUTS, During, Gibbs, Interweave, Repeat

_WARMUP = 300
# Drawn at once, the precisions would grow and pin the small first weights at zero. So they stay
# at most this high for this share of the warm-up, while the network finds the signal.
_HELD_PRECISION, _HELD_SHARE = 4.0, 0.1

# A sweep gets about this many operations, within the limits on its steps.
_SWEEP_OPERATIONS = 3.2e8
_FEWEST_STEPS, _MOST_STEPS, _TRAJECTORY = 64, 768, 128
_COLLAPSED_STEP_COST, _COLLAPSED_TRAJECTORY = 5, 32
_MOST_COLLAPSED_UNITS, _MOST_COLLAPSED_ROWS = 25, 2000
# Below this cost of a gradient for each weight, a local mass takes more time than it saves.
_LOCAL_MASS_OPERATIONS = 1000


@stored("network_plan")
@dataclass(frozen=True)
class NetworkPlan:
    """A network with its sweep."""

    model: NetworkModel
    dtype: str
    updates: list[Any]
    n_warmup: int
    n_gradients: int = 0

    def target(self) -> Target:
        """Return the posterior over the network's weights."""
        model, trainer = self.model, Trainer(self.model)
        held = np.minimum(model.prior.typical_precisions(), _HELD_PRECISION)
        precisions = np.where(np.isfinite(model.prior.shape), held, model.prior.mean)
        is_learnt = np.isfinite(model.noise.shape)
        noise = np.diag(np.where(is_learnt, 1 / trainer.target_variances(), model.noise.mean))
        marginal = marginal_guide = None
        if _can_collapse(model):
            data = (model.inputs, model.real, model.hidden, model.weight)
            marginal, marginal_guide = OutputMarginal(*data), OutputMarginal(*data, "float32")
        return Target(
            model.likelihood(self.dtype),
            model.prior,
            lambda rng: Start(trainer.random_start(rng), precisions, noise),
            noise=model.noise,
            guide=model.likelihood("float32") if self.dtype == "float64" and model.hidden else None,
            marginal=marginal,
            marginal_guide=marginal_guide,
            curvature=_first_curvature(model),
            pools=weight_pools(model.sizes),
            sizes=model.sizes,
            local_mass=_operations(model) >= _LOCAL_MASS_OPERATIONS * model.n_weights,
        )


def plan_network(
    model: NetworkModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> NetworkPlan:
    """Choose the sweep. It depends on the problem's size alone, so nothing is run or drawn."""
    updates = whole_sweep(sampler, _sweep_around)
    return NetworkPlan(model, dtype, _default_sweep(model) if updates is None else updates, _WARMUP)


def _default_sweep(model: NetworkModel) -> list[Any]:
    if not model.hidden:
        return _sweep_around(NUTS())
    n_steps = int(np.clip(_SWEEP_OPERATIONS / _operations(model), _FEWEST_STEPS, _MOST_STEPS))
    if _can_collapse(model):
        trajectory = HMC(_COLLAPSED_TRAJECTORY, window=5, persistence=0.5, retries=2)
        times = max(1, n_steps // (_COLLAPSED_STEP_COST * _COLLAPSED_TRAJECTORY))
        return [Repeat([*_gibbs(), Collapsed([_after_hold(Interweave(6)), trajectory])], times)]
    times = math.ceil(n_steps / _TRAJECTORY)
    trajectory = HMC(
        max_steps=n_steps // times,
        target_accept=0.85,
        jitter=0.2,
        window=15,
        persistence=0.95,
        retries=2,
    )
    return [_after_hold(Interweave(n_steps // 32)), Repeat([*_gibbs(), trajectory], times)]


def _operations(model: NetworkModel) -> int:
    """Return the rough cost of a gradient."""
    return len(model.inputs) * (2 * model.n_weights + 20 * sum(model.sizes[1:]))


def _sweep_around(update: Any) -> list[Any]:
    return [*_gibbs(), _after_hold(Interweave()), update]


def _gibbs() -> list[Any]:
    return [Gibbs(precisions=False), _after_hold(Gibbs(noise=False))]


def _after_hold(update: Any) -> During:
    return During([update], start=_HELD_SHARE)


def _can_collapse(model: NetworkModel) -> bool:
    is_regression = not len(model.n_classes) and (model.n_real == 1 or not model.noise.full)
    is_narrow = bool(model.hidden) and model.hidden[-1] <= _MOST_COLLAPSED_UNITS
    return is_regression and is_narrow and len(model.inputs) <= _MOST_COLLAPSED_ROWS


def _first_curvature(model: NetworkModel) -> Floats:
    """Return Neal's bound: each weight's sum of squared sources, with tanh at its steepest."""
    curvature = np.full(model.n_weights, model.weight.sum())
    squares = np.einsum("r,rk,rk->k", model.weight, model.inputs, model.inputs)
    split_layers(curvature, model.sizes)[0][:-1] = squares[:, None]
    return curvature
