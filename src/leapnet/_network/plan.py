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

from leapnet._io.tree import Record, pick
from leapnet._mcmc.collapsed import Collapsed, MarginalHint
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Sampler, Step, whole_sweep
from leapnet._mcmc.target import Start, Target
from leapnet._network.layers import weight_pools
from leapnet._network.marginal import OutputMarginal
from leapnet._network.model import NetworkModel
from leapnet._network.optimising.training import Trainer
from leapnet._typing import Floats
from leapnet.samplers import HMC, NUTS, During, Gibbs, Interweave, Repeat

# The second is for n_draws="auto".
_WARMUP, _SHORT_WARMUP = 300, 100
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


@dataclass(frozen=True)
class NetworkPlan:
    """A network with its sweep."""

    model: NetworkModel
    dtype: str
    steps: list[Step]
    n_warmup: int = _WARMUP
    n_short_warmup: int = _SHORT_WARMUP
    n_gradients: int = 0

    def target(self) -> Target:
        """Return the posterior over the network's weights."""
        model, trainer = self.model, Trainer(self.model)
        hyperprior, noise_prior = model.parameters.hyperprior, model.parameters.noise
        held = np.minimum(hyperprior.typical(), _HELD_PRECISION)
        precisions = np.where(hyperprior.is_learnt, held, hyperprior.mean)
        is_learnt = np.isfinite(noise_prior.shape)
        noise = np.diag(np.where(is_learnt, 1 / trainer.target_variances(), noise_prior.mean))
        mass = MassHint(
            _first_curvature(model),
            weight_pools(model.sizes),
            model.sizes,
            is_local=_operations(model) >= _LOCAL_MASS_OPERATIONS * model.n_weights,
        )
        return Target(
            model.likelihood(self.dtype),
            model.parameters,
            lambda rng: Start(trainer.random_start(rng), precisions, noise),
            guide=model.likelihood("float32") if self.dtype == "float64" and model.hidden else None,
            hints=(mass, _marginal(model, mass)) if _can_collapse(model) else (mass,),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the weights, in which the chains run."""
        return weights

    def record(self) -> Record:
        """Return the constructor's arguments after the model."""
        return pick(self, "dtype", "steps", "n_warmup")


def plan_network(model: NetworkModel, sampler: Any, dtype: str) -> NetworkPlan:
    """Choose the sweep. It depends on the problem's size alone, so nothing is run or drawn."""
    steps = whole_sweep(sampler, _sweep_around)
    return NetworkPlan(model, dtype, _default_sweep(model) if steps is None else steps)


def _marginal(model: NetworkModel, mass: MassHint) -> MarginalHint:
    data = (model.inputs, model.real, model.hidden, model.weight)
    marginal = OutputMarginal(*data)
    curvature = np.full(marginal.n_weights, 0.1)
    # The integrated weights follow their prior alone, and a flat one gives them no mass.
    curvature[-marginal.n_integrated :] = model.parameters.penalty[-marginal.n_integrated :] == 0
    return MarginalHint(
        marginal, OutputMarginal(*data, "float32"), (MassHint(curvature, mass.pools),)
    )


def _default_sweep(model: NetworkModel) -> list[Step]:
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


def _sweep_around(sampler: Sampler) -> list[Step]:
    return [*_gibbs(), _after_hold(Interweave()), sampler]


def _gibbs() -> list[Step]:
    return [Gibbs(precisions=False), _after_hold(Gibbs(noise=False))]


def _after_hold(sampler: Sampler) -> During:
    return During([sampler], start=_HELD_SHARE)


def _can_collapse(model: NetworkModel) -> bool:
    is_regression = model.n_real == model.sizes[-1] and not model.parameters.noise.full
    is_narrow = bool(model.hidden) and model.hidden[-1] <= _MOST_COLLAPSED_UNITS
    return is_regression and is_narrow and len(model.inputs) <= _MOST_COLLAPSED_ROWS


def _first_curvature(model: NetworkModel) -> Floats:
    """Return Neal's bound: each weight's sum of squared sources, with tanh at its steepest."""
    curvature = np.full(model.n_weights, model.weight.sum())
    squares = np.einsum("r,rk,rk->k", model.weight, model.inputs, model.inputs)
    curvature[model.parameters["input_weights"].index] = squares[:, None]
    return curvature
