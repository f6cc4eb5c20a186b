"""Renewing particles by Markov chains: the waste-free scheme of Dau and Chopin (2022).

A few ancestors are resampled, each starts a long chain, and every state of those chains becomes a
particle. For the same work as a short move of every particle, the chains travel much farther, which
a network's posterior needs.
"""

import copy
import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapnet._approx.particles import Particles
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import WeightSampler
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._network.layers import split_layers, weight_pools
from leapnet._network.likelihood.jacobian import gauss_newton_diagonal
from leapnet._network.model import NetworkModel
from leapnet._options import is_auto
from leapnet._results.draws import STATISTICS, Draws
from leapnet._typing import Floats
from leapnet.samplers import HMC, Gibbs, Interweave

_CURVATURE_PARTICLES = 16
_MOST_TRIALS = 30
_ACCEPTANCE_SLACK = 0.15
# The change in the log step for each unit of acceptance above its target.
_GAIN = 1.5
# Particles whose outputs overflow refuse every step, and must not stop the others.
_SMALLEST_STEP = 1e-4


def weight_update(sampler: Any) -> WeightSampler:
    """Return the update of the weights that an estimator's ``sampler`` option asks for."""
    if is_auto(sampler):
        # One step has to serve particles of very different curvature, hence the wide jitter.
        return HMC(window=8, max_steps=64, jitter=0.7, target_accept=0.75)
    if not isinstance(sampler, WeightSampler):
        raise TypeError(
            "With method='smc', sampler must be 'auto', or HMC(), NUTS() or RandomWalk() from "
            f"leapnet.samplers, not {sampler!r}."
        )
    sampler._check()
    return sampler


@dataclass(frozen=True)
class Mover:
    """Moves particles under a model's posterior.

    The step and the mass are tuned on the whole population and then held, since a chain that
    adapted to its own path would bias the evidence.
    """

    update: WeightSampler
    thin: int
    dtype: str
    n_threads: int

    def move(
        self, particles: Particles, model: NetworkModel, size: int, deadline: float = math.inf
    ) -> tuple[Particles, Draws]:
        """Return ``size`` equally weighted particles per population, and the chains they form.

        A move that is not done by ``deadline`` raises TimeoutError.
        """
        if time.monotonic() >= deadline:
            raise TimeoutError
        seed = np.random.SeedSequence(particles.entropy, spawn_key=(particles.n_moves,))
        n_populations, n_ancestors = len(particles.log_weights), math.ceil(math.sqrt(size) / 2)
        offsets = np.random.default_rng(seed).random(n_populations)
        ancestors = particles.resample(n_ancestors, offsets)
        starts = [
            Start(ancestors.weights[at], ancestors.precisions[at], ancestors.noise[at])
            for at in np.ndindex(n_populations, n_ancestors)
        ]
        target = self._target(model, starts)
        step, n_gradients = particles.step_size, particles.n_gradients
        for trial in range(1, _MOST_TRIALS + 1):
            sweep = self._sweep(target, starts, step, seed)
            excess = self._excess_acceptance(_run(sweep, 1, 1, deadline))
            better = _adjusted(step, excess)
            if abs(excess) < _ACCEPTANCE_SLACK or better == step or trial == _MOST_TRIALS:
                break
            step, n_gradients = better, n_gradients + sweep.n_gradients
        chains = _run(sweep, math.ceil(size / n_ancestors), self.thin, deadline)
        values = chains.values.reshape(n_populations, -1, target.record_width)[:, :size]
        moved = Particles(
            replace(chains, values=values[..., : -len(STATISTICS)].copy()),
            np.repeat(particles.log_evidences()[:, None], size, axis=1),
            particles.entropy,
            _adjusted(step, self._excess_acceptance(chains)),
            particles.n_moves + 1,
            n_gradients + sweep.n_gradients,
        )
        return moved, replace(chains, values=values)

    def _excess_acceptance(self, chains: Draws) -> float:
        """Return the mean acceptance less its target, or 0 if the step is not to be tuned."""
        if not is_auto(self.update.step_size):
            return 0.0
        return float(chains.statistics["acceptance"].mean() - self.update.target_accept)

    def _target(self, model: NetworkModel, starts: list[Start]) -> Target:
        curvature = _curvature(model, starts[:: max(1, len(starts) // _CURVATURE_PARTICLES)])
        n_direct = model.sizes[0] * model.layout.n_direct
        return Target(
            model.likelihood(self.dtype),
            model.parameters,
            lambda rng: starts[0],
            guide=model.likelihood("float32") if self.dtype == "float64" else None,
            hints=(MassHint(curvature, sizes=model.sizes, n_direct=n_direct),),
        )

    def _sweep(
        self, target: Target, starts: list[Start], step: float, seed: np.random.SeedSequence
    ) -> Sweep:
        update = copy.copy(self.update)
        if is_auto(update.step_size):
            update.step_size = step
        sweep = Sweep(
            target,
            [Gibbs(), Interweave(4), update],
            n_chains=len(starts),
            random_state=seed.spawn(len(starts)),
            n_threads=self.n_threads,
        )
        sweep._move_to(starts)
        return sweep


def _run(sweep: Sweep, n_draws: int, thin: int, deadline: float) -> Draws:
    if deadline == math.inf:
        return sweep.run(n_draws, thin)
    # One sweep of so many chains can take long, so they are stopped in mid-trajectory.
    alarm = threading.Timer(
        min(deadline - time.monotonic(), threading.TIMEOUT_MAX), sweep._stop.fill, [1]
    )
    alarm.start()
    try:
        rounds = []
        for draws in sweep._rounds(n_draws * thin, thin):
            if sweep._stop[0] or time.monotonic() >= deadline:
                raise TimeoutError
            rounds.append(draws.values)
    finally:
        alarm.cancel()
    return replace(draws, values=np.concatenate(rounds, axis=1))


def _adjusted(step: float, excess_acceptance: float) -> float:
    return max(step * math.exp(_GAIN * excess_acceptance), _SMALLEST_STEP)


def _curvature(model: NetworkModel, starts: list[Start]) -> Floats:
    """Return the particles' typical Gauss-Newton diagonal, in the units of ``MassHint.curvature``.

    A mean over particles would be ruled by the few from far out in the hyperpriors' tails.
    """
    pools, unit_noise = weight_pools(model.layout), np.eye(model.n_real)
    totals = []
    for weights, precisions, _ in starts:
        diagonal = gauss_newton_diagonal(model, weights, unit_noise)
        totals.append(np.bincount(pools, diagonal / _path_variances(model, precisions)))
    return np.median(totals, axis=0)[pools] / np.bincount(pools)[pools]


def _path_variances(model: NetworkModel, precisions: Floats) -> Floats:
    """Return for each weight the prior variance of the paths from its unit to the outputs."""
    result, onward = np.ones(model.n_weights), np.ones(model.sizes[-1])
    variances = split_layers(1 / model.parameters.weight_precisions(precisions), model.sizes)
    for layer, variance in zip(
        split_layers(result, model.sizes)[::-1], variances[::-1], strict=True
    ):
        layer[:] = onward
        onward = variance[:-1] @ onward
    return result
