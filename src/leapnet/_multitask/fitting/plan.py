"""Sampling the shared parameters: short trajectories, whitened by the curvature at the estimate.

With many tasks that clearly differ the posterior is nearly Gaussian, and split HMC then needs one
to three gradients a draw. Otherwise a sweep is a few leapfrog trajectories with retries.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapnet._core.linear import BlockMap, MappedLikelihood
from leapnet._io.tree import Record, pick
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.split_hmc import QuadraticHint, SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._multitask.fitting.coordinates import DrawCoordinates, TaskBlocks
from leapnet._typing import Floats
from leapnet.samplers import HMC, Repeat

_WARMUP, _SPLIT_WARMUP = 300, 50
_PROBE = 1e-3  # in units of a rough posterior sd
# The posterior is near a Gaussian when each of a task's weights has this many tasks to learn from,
# and an sd of this many times the least that shows.
_TASKS_PER_WEIGHT, _CLEAR_SD = 15, 2.0
_SPLIT_STEPS, _TRIAL_SWEEPS, _LEAST_ACCEPTANCE = (1, 2, 3), 100, 0.85
# Otherwise a sweep has several trajectories: most for a few tasks, whose tails are the heaviest.
_TRAJECTORIES, _FEW_TASKS, _TRAJECTORIES_FOR_FEW = 3, 10, 9


@dataclass(frozen=True, eq=False)
class TaskPlan:
    """Chains run in u, which is roughly standard normal, and a draw is ``centre + matrix @ u``."""

    coordinates: DrawCoordinates
    tasks: TaskBlocks
    centre: Floats
    matrix: Floats
    steps: list[Step]
    n_warmup: int = _WARMUP
    n_gradients: int = 0

    def target(self) -> Target:
        """Return the posterior in the chains' coordinates."""
        linear, size = BlockMap([self.matrix], self.centre), len(self.centre)
        return Target(
            MappedLikelihood(self.coordinates.density(self.tasks), linear),
            self.coordinates.parameters,
            lambda rng: Start(rng.uniform(-2, 2, size), np.ones(1)),
            report=linear,
            hints=(QuadraticHint(np.ones(size), np.zeros(size)),),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of a draw."""
        return np.linalg.solve(self.matrix, weights - self.centre)

    def record(self) -> Record:
        """Return the constructor's arguments after the coordinates and the tasks."""
        return pick(self, "centre", "matrix", "steps", "n_warmup")


def plan_tasks(
    coordinates: DrawCoordinates, tasks: TaskBlocks, sampler: Any, seed: np.random.SeedSequence
) -> TaskPlan:
    """Whiten the posterior, and choose the sweep."""
    centre, n_tasks = coordinates.centre, tasks.multiplicity.sum()
    matrix, trajectory = _whitening(coordinates, tasks), HMC(target_accept=0.9, retries=4)
    plan = TaskPlan(coordinates, tasks, centre, matrix, [trajectory], n_gradients=2 * len(centre))
    if (steps := whole_sweep(sampler, lambda lone: [lone])) is not None:
        return replace(plan, steps=steps)
    diagonal = coordinates.parameters["triangle"].take(centre)[coordinates.entries[1] >= 0]
    if diagonal.min() < np.arcsinh(_CLEAR_SD) or n_tasks < _TASKS_PER_WEIGHT * coordinates.n_latent:
        times = _TRAJECTORIES if n_tasks > _FEW_TASKS else _TRAJECTORIES_FOR_FEW
        return replace(plan, steps=[Repeat([trajectory], times)])
    return _split_if_it_suits(plan, seed)


def provisional_target(coordinates: DrawCoordinates, tasks: TaskBlocks) -> Target:
    """Return the posterior with no whitening, and starts at the empirical Bayes estimate."""
    centre = coordinates.centre
    return Target(
        coordinates.density(tasks),
        coordinates.parameters,
        lambda rng: Start(centre, np.ones(1)),
        hints=(MassHint(np.full(len(centre), tasks.total_weight + 1.0)),),
    )


def _split_if_it_suits(plan: TaskPlan, seed: np.random.SeedSequence) -> TaskPlan:
    """Take the shortest split trajectory that a trial accepts often enough, if there is one."""
    target = plan.target()
    for n_steps in _SPLIT_STEPS:
        steps: list[Step] = [SplitHMC(n_steps)]
        trial = Sweep(target, steps, n_chains=1, random_state=[seed], n_threads=1)
        acceptance = trial.run(_TRIAL_SWEEPS).statistics["acceptance"].mean()
        plan = replace(plan, n_gradients=plan.n_gradients + trial.n_gradients)
        if acceptance >= _LEAST_ACCEPTANCE:
            return replace(plan, steps=steps, n_warmup=_SPLIT_WARMUP)
    return plan


def _whitening(coordinates: DrawCoordinates, tasks: TaskBlocks) -> Floats:
    """Return a root of the inverse curvature, which is taken from differences of gradients."""
    density, parts, centre = coordinates.density(tasks), coordinates.parameters, coordinates.centre
    loadings, noise_sd = density.unpack(centre[None])
    # Where the density is flat, or bends the wrong way, no step should be much longer than these.
    longest = np.ones(len(centre))
    longest[parts["triangle"].index[coordinates.entries[1] < 0]] = np.linalg.norm(
        loadings / coordinates.width
    )
    steps = np.full(len(centre), _PROBE / np.sqrt(tasks.total_weight + 1))
    steps[parts["mean"].index] *= noise_sd
    curvature = np.array(
        [density.evaluate(centre - s)[1] - density.evaluate(centre + s)[1] for s in np.diag(steps)]
    ) / (2 * steps[:, None])
    scale = (np.abs(np.diag(curvature)) + longest**-2) ** -0.5
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2 * scale * scale[:, None])
    values, axes = np.linalg.eigh(
        (axes * np.abs(values)) @ axes.T + np.diag((scale / longest) ** 2)
    )
    # The symmetric root keeps each coordinate near its own, which suits a diagonal mass.
    return scale[:, None] * (axes / np.sqrt(np.maximum(values, np.finfo(float).eps))) @ axes.T
