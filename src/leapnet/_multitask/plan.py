"""Sampling the shared parameters: short trajectories, whitened by the curvature at the estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._core.linear import MappedLikelihood, UnitMap
from leapnet._io.tree import Record, pick
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.target import Start, Target
from leapnet._multitask.coordinates import Coordinates, TaskBlocks
from leapnet._typing import Floats
from leapnet.samplers import HMC, Repeat

_WARMUP = 300
# In units of a rough posterior sd.
_PROBE = 1e-3
# The posterior is near enough to a Gaussian for one short trajectory a sweep when each of a task's
# weights has this many tasks to learn from, and an sd of this many times the least that shows.
_TASKS_PER_WEIGHT, _CLEAR_SD = 15, 2.0
# Otherwise a sweep has several, and more for a few tasks, whose gradient is cheap and tails heavy.
_TRAJECTORIES, _FEW_TASKS, _TRAJECTORIES_FOR_FEW = 3, 10, 9


@dataclass(frozen=True, eq=False)
class TaskPlan:
    """Chains run in u, and a draw is ``coordinates.centre + matrix @ u``."""

    coordinates: Coordinates
    tasks: TaskBlocks
    matrix: Floats
    steps: list[Step]
    n_warmup: int = _WARMUP
    n_gradients: int = 0

    def target(self) -> Target:
        """Return the posterior in the chains' coordinates."""
        linear = UnitMap(self.matrix, self.coordinates.centre, 1)
        return Target(
            MappedLikelihood(self.coordinates.density(self.tasks), linear),
            self.coordinates.parameters,
            lambda rng: Start(rng.uniform(-2, 2, len(self.matrix)), np.ones(1)),
            report=linear,
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of a draw."""
        return np.linalg.solve(self.matrix, weights - self.coordinates.centre)

    def record(self) -> Record:
        """Return the constructor's arguments after the coordinates and the tasks."""
        return pick(self, "matrix", "steps", "n_warmup")


def plan_tasks(coordinates: Coordinates, tasks: TaskBlocks, sampler: Any) -> TaskPlan:
    """Whiten the posterior, and choose the sweep. Nothing is drawn."""
    steps = whole_sweep(sampler, lambda lone: [lone]) or _default_sweep(coordinates, tasks)
    matrix = _whitening(coordinates, tasks)
    return TaskPlan(coordinates, tasks, matrix, steps, n_gradients=2 * len(matrix))


def _default_sweep(coordinates: Coordinates, tasks: TaskBlocks) -> list[Step]:
    entries = coordinates.parameters["triangle"].take(coordinates.centre)
    is_clear = entries[coordinates.entries[1] >= 0].min() > np.arcsinh(_CLEAR_SD)
    n_tasks, trajectory = tasks.multiplicity.sum(), HMC(target_accept=0.9, retries=4)
    if is_clear and n_tasks >= _TASKS_PER_WEIGHT * coordinates.n_latent:
        return [trajectory]
    return [Repeat([trajectory], _TRAJECTORIES if n_tasks > _FEW_TASKS else _TRAJECTORIES_FOR_FEW)]


def _whitening(coordinates: Coordinates, tasks: TaskBlocks) -> Floats:
    """Return a root of the inverse curvature, which is taken from differences of gradients."""
    density, centre, parts = coordinates.density(tasks), coordinates.centre, coordinates.parameters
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
