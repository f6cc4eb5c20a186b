"""Sampling feed-forward networks: leapfrog trajectories within Gibbs.

The posterior's curvature varies too much for one step size, so trajectories are short, are retried
in finer steps when they diverge, and keep most of their momentum from one to the next. A narrow
regression network has its output layer integrated out, which straightens the posterior enough to
repay a gradient several times as dear. Any other network with enough rows spends most of its
warm-up on mini-batches.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leapnet._families.numeric import Counts
from leapnet._io.tree import Record, pick
from leapnet._mcmc.batched import BatchedWarmUp
from leapnet._mcmc.collapsed import Collapsed, MarginalHint
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Sampler, Step, whole_sweep
from leapnet._mcmc.target import Start, Target
from leapnet._network.automatic import chain_budget
from leapnet._network.layers import weight_pools
from leapnet._network.likelihood.marginal import OutputMarginal
from leapnet._network.mcmc.halving import HalvingHMC
from leapnet._network.model import NetworkModel
from leapnet._network.optimising.training import Trainer
from leapnet._typing import Booleans, Floats
from leapnet.samplers import HMC, NUTS, During, Gibbs, Interweave, Repeat

# The second is for n_draws="auto".
_WARMUP, _SHORT_WARMUP = 300, 100
# Drawn at once, the precisions would grow and pin the small first weights at zero. So they stay
# at most this high for this share of the warm-up, while the network finds the signal.
_HELD_PRECISION, _HELD_SHARE = 4.0, 0.1
# Noise that may vary would explain away the rows that are hard to fit. So its weights keep this
# precision for this share of the warm-up.
_QUIET_PRECISION, _QUIET_SHARE = 1e4, 0.5

# A sweep gets about this many operations, within the limits on its steps.
_SWEEP_OPERATIONS = 3.2e8
_FEWEST_STEPS, _MOST_STEPS, _TRAJECTORY = 64, 768, 128
# A network with a direct path is large, and gets more and shorter sweeps.
_DEEP_OPERATIONS, _DEEP_FEWEST_STEPS, _DEEP_MOST_STEPS = 4e7, 32, 64
# On a large table they are shorter still, so that a budget of a minute holds many.
_DEEP_MOST_OPERATIONS, _LARGE_TABLE_STEPS = 1e9, 12
_DEEP_WARMUP = 600
# Under n_draws="auto" it spends this share of its budget on warm-up, in at most so many sweeps for
# each hidden layer. However large the table, it gets so many sweeps in all.
_WARMUP_SHARE, _SHORT_WARMUP_PER_LAYER, _FEWEST_SWEEPS = 0.6, 250, 100
# With one layer there are few rows, and then the precisions are what mixes most slowly.
_SHALLOW_MOVES = 6
# With fewer batches than the first of these, exact trajectories warm up faster and better.
_FEWEST_BATCHES, _MOST_BATCHES = 8, 256
_BATCH_ROWS, _MOST_BATCH_STEPS, _BATCHED_SHARE = 128, 512, 0.6
# Once classes are separated, only the prior holds the weights back, and inexact steps would drive
# them and their learnt scale up without end. So those steps keep at least this precision.
_BATCHED_CLASS_PRECISION = 0.1
_COLLAPSED_STEP_COST, _COLLAPSED_TRAJECTORY = 5, 32
_MOST_COLLAPSED_UNITS, _MOST_COLLAPSED_ROWS = 25, 2000
# Below this cost of a gradient for each weight, a local mass takes more time than it saves.
_LOCAL_MASS_OPERATIONS = 1000
_OPERATIONS_PER_WEIGHT = 200  # of a leapfrog step, beside its gradient
_TYPICAL_SIZE = 10.0  # of a negative binomial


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
        precisions[_scale_precisions(model)] *= _QUIET_PRECISION / _HELD_PRECISION
        is_learnt = np.isfinite(noise_prior.shape)
        noise = np.diag(np.where(is_learnt, 1 / trainer.target_variances(), noise_prior.mean))
        mass = MassHint(
            _first_curvature(model),
            weight_pools(model.layout),
            model.sizes,
            is_local=model.operations >= _LOCAL_MASS_OPERATIONS * model.n_weights,
            n_direct=model.sizes[0] * model.layout.n_direct,
            holds_noise=model.layout.n_scales > 0,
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
    steps = whole_sweep(sampler, partial(_sweep_around, model))
    n_warmup = _DEEP_WARMUP if model.has_direct_path else _WARMUP
    n_short = short_run(model)[0] if model.has_direct_path else _SHORT_WARMUP
    steps = _default_sweep(model) if steps is None else steps
    return NetworkPlan(model, dtype, steps, n_warmup, n_short)


def short_run(model: NetworkModel) -> tuple[int, int]:
    """Return the warm-up and the most draws that a network with a direct path can afford."""
    step = model.operations + _OPERATIONS_PER_WEIGHT * model.n_weights
    n_sweeps = max(int(chain_budget(len(model.inputs)) / step / _n_steps(model)), _FEWEST_SWEEPS)
    most = min(_SHORT_WARMUP_PER_LAYER * len(model.hidden), _DEEP_WARMUP)
    n_warmup = min(int(_WARMUP_SHARE * n_sweeps), most)
    return n_warmup, n_sweeps - n_warmup


def _n_steps(model: NetworkModel) -> int:
    """Return the leapfrog steps of a sweep."""
    operations = model.operations
    if not model.has_direct_path:
        return int(np.clip(_SWEEP_OPERATIONS / operations, _FEWEST_STEPS, _MOST_STEPS))
    n_steps = np.clip(_DEEP_OPERATIONS / operations, _DEEP_FEWEST_STEPS, _DEEP_MOST_STEPS)
    return int(np.clip(_DEEP_MOST_OPERATIONS / operations, _LARGE_TABLE_STEPS, n_steps))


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
        return _sweep_around(model, NUTS())
    n_steps = _n_steps(model)
    if _can_collapse(model):
        trajectory = HMC(_COLLAPSED_TRAJECTORY, window=5, persistence=0.5, retries=2)
        times = max(1, n_steps // (_COLLAPSED_STEP_COST * _COLLAPSED_TRAJECTORY))
        return [
            Repeat([*_gibbs(model), Collapsed([_after_hold(Interweave(6)), trajectory])], times)
        ]
    times = math.ceil(n_steps / _TRAJECTORY)
    trajectory = (HalvingHMC if model.has_direct_path else HMC)(
        max_steps=n_steps // times,
        target_accept=0.85,
        jitter=0.2,
        window=min(15, n_steps // 8),
        persistence=0.95,
        retries=3 if model.has_direct_path else 2,
    )
    update: Sampler = trajectory
    if (n_batches := min(len(model.inputs) // _BATCH_ROWS, _MOST_BATCHES)) >= _FEWEST_BATCHES:
        n_batch_steps = min(n_batches * n_steps // times, _MOST_BATCH_STEPS)
        least = _BATCHED_CLASS_PRECISION if model.outputs.classes.families else 0.0
        update = BatchedWarmUp(trajectory, n_batches, n_batch_steps, _BATCHED_SHARE, least)
    is_shallow_direct = model.has_direct_path and len(model.hidden) == 1
    n_moves = _SHALLOW_MOVES if is_shallow_direct else max(n_steps // 32, 1)
    return [_interweave(model, n_moves), Repeat([*_gibbs(model), update], times)]


def _sweep_around(model: NetworkModel, sampler: Sampler) -> list[Step]:
    return [*_gibbs(model), _interweave(model, Interweave().n_moves), sampler]


def _gibbs(model: NetworkModel) -> list[Step]:
    if not (is_late := _scale_precisions(model)).any():
        return [Gibbs(precisions=False), _after_hold(Gibbs(noise=False))]
    early, late = (np.flatnonzero(chosen).tolist() for chosen in (~is_late, is_late))
    return [
        Gibbs(precisions=False),
        _after_hold(Gibbs(precisions=early, noise=False)),
        During([Gibbs(precisions=late, noise=False)], start=_QUIET_SHARE),
    ]


def _interweave(model: NetworkModel, n_moves: int) -> During:
    start = _QUIET_SHARE if model.layout.n_scales else _HELD_SHARE
    return During([Interweave(n_moves)], start=start)


def _scale_precisions(model: NetworkModel) -> Booleans:
    """Mark the learnt precisions of the weights that give the noise's scale."""
    is_marked = np.zeros(model.parameters.n_precisions, dtype=bool)
    for named in model.parameters.precisions:
        is_marked[named.index] = named.name.startswith("noise_weights")
    return is_marked


def _after_hold(sampler: Sampler) -> During:
    return During([sampler], start=_HELD_SHARE)


def _can_collapse(model: NetworkModel) -> bool:
    is_regression = model.outputs.is_gaussian and not model.parameters.noise.full
    is_plain = bool(model.hidden) and not model.has_direct_path
    is_narrow = is_plain and model.hidden[-1] <= _MOST_COLLAPSED_UNITS
    return is_regression and is_narrow and len(model.inputs) <= _MOST_COLLAPSED_ROWS


def _first_curvature(model: NetworkModel) -> Floats:
    """Return Neal's bound: each weight's sum of squared sources, with tanh at its steepest."""
    curvature = np.full(model.n_weights, model.weight.sum())
    squares = np.einsum("r,rk,rk->k", model.weight, model.inputs, model.inputs)
    curvature[model.parameters["input_weights"].index] = squares[:, None]
    model.layout.direct(curvature)[:] = squares[:, None]
    if isinstance(family := model.outputs.numeric, Counts):
        # A count informs by its size, but for what dispersion takes back.
        counts = np.minimum(model.targets[:, :-1], _TYPICAL_SIZE if family.is_dispersed else np.inf)
        curvature *= max(np.average(counts.mean(axis=1), weights=model.weight), 1)
    return curvature
