"""Sampling several units: split HMC under a Gaussian that a pilot run finds.

Units that have parted have a nearly Gaussian posterior under each labelling, but its mode is a poor
centre. So a few chains of the adaptive sweep run first. Their draws are given one labelling, and
the likelihood's gradient and Hessian are averaged over them. The Gaussian only steers the
trajectories, so the posterior stays exact. Units that keep trading places, or chains that find
different modes, stay with the adaptive sweep.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment

from leapnet._io.tree import Record, pick
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.split_hmc import ArrowHint, SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._model.arrow import Arrow
from leapnet._model.parameters import Parameters
from leapnet._options import is_auto
from leapnet._results.draws import Draws
from leapnet._survival.arrow_hint import arrow_hint, hint_record, stored_hint
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.model import NO_BLOCKS, SurvivalModel
from leapnet._additive.sampling.rotation import SurvivalPlan, plan_survival
from leapnet._typing import Floats, Integers
from leapnet.samplers import Gibbs

_CHAINS, _PILOT_WARMUP, _PILOT_DRAWS = 4, 30, 16
_TRIAL_SWEEPS, _WARMUP = 50, 30
_DRAWS_PER_HESSIAN = 4
# The steps of each candidate, cheapest first, and the acceptance that each chain must show.
_STEPS, _LEAST_ACCEPTANCE = (4, 8), 0.8
# Squared distances from the centre in sds, per weight. The mean of a chain of independent draws
# lies at about 0.05. Nearer copies than this are reached in a long run, and the Gaussian is no
# guide there.
_MOST_DISAGREEMENT, _LEAST_SEPARATION = 0.12, 15.0
# Of any weight. More marks a long tail, which the adaptive sweep crosses sooner.
_MOST_AUTOCORRELATION = 0.68


@dataclass(frozen=True)
class UnitsPlan:
    """The units' coordinates and sweep, a Gaussian in them, and (draw, column) starts."""

    units: SurvivalPlan
    hint: ArrowHint
    starts: Floats

    @property
    def steps(self) -> list[Step]:
        return self.units.steps

    @property
    def n_warmup(self) -> int:
        return self.units.n_warmup

    @property
    def n_gradients(self) -> int:
        return self.units.n_gradients

    def target(self) -> Target:
        def start(rng: np.random.Generator) -> Start:
            weights, precisions = np.split(rng.choice(self.starts), [len(self.hint.slope)])
            return Start(weights, precisions)

        return replace(self.units.target(), start=start, hints=(self.hint,))

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights, under the Gaussian's labelling."""
        shape = (self.units.model.n_hidden, -1)
        centre = self.starts[:, : len(self.hint.slope)].mean(axis=0).reshape(shape)
        units = self.units.locate(weights).reshape(shape)
        return units[_order(units, centre)].ravel()

    def record(self) -> Record:
        return {"units": self.units.record(), "hint": hint_record(self.hint)} | pick(self, "starts")

    @classmethod
    def from_record(cls, model: SurvivalModel, record: Record) -> Self:
        """Return a stored plan."""
        units = SurvivalPlan.from_record(model, record["units"])
        return cls(units, stored_hint(record["hint"]), record["starts"])


def plan_units(
    model: SurvivalModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> UnitsPlan | SurvivalPlan:
    """For ``sampler="auto"``, choose the split sampler if it does well after a pilot run."""
    adaptive = plan_survival(model, sampler, dtype, seed, n_threads)
    if not is_auto(sampler):
        return adaptive
    target, cost, spent = adaptive.target(), SurvivalCost(model, n_threads), [adaptive.n_gradients]

    def run(target: Target, steps: list[Step], n_warmup: int, n_draws: int) -> Draws:
        sweep = Sweep(
            replace(target, report=None),
            steps,
            n_chains=_CHAINS,
            n_warmup=n_warmup,
            random_state=seed.spawn(_CHAINS),
            n_threads=n_threads,
        )
        draws = sweep.run(n_draws)
        spent.append(sweep.n_gradients)
        return draws

    pilot = run(target, adaptive.steps, _PILOT_WARMUP, _PILOT_DRAWS)
    units = _relabelled(pilot.weights.reshape(_CHAINS, _PILOT_DRAWS, model.n_hidden, -1))
    if units is None:
        return replace(adaptive, n_gradients=sum(spent))
    weights = units.reshape(_CHAINS * _PILOT_DRAWS, -1)
    precisions = pilot.precisions.reshape(len(weights), -1)
    typical = np.exp(np.log(precisions).mean(axis=0))
    hint = _averaged(cost, adaptive, target.prior, weights, typical)
    spent.append(cost.n_passes)
    precision = hint.arrow.corner + np.diag(target.prior.weight_precisions(typical))
    for n_steps in _STEPS if _has_one_clear_mode(units, precision) else ():
        split = replace(adaptive, steps=[Gibbs(), SplitHMC(n_steps)], n_warmup=_WARMUP)
        plan = UnitsPlan(split, hint, np.hstack([weights, precisions]))
        trial = run(plan.target(), plan.steps, 0, _TRIAL_SWEEPS)
        if trial.statistics["acceptance"].mean(axis=1).min() >= _LEAST_ACCEPTANCE:
            jumps = np.mean(np.diff(trial.weights, axis=1) ** 2, axis=(0, 1))
            if np.any(1 - jumps / (2 * trial.weights.var(axis=(0, 1))) > _MOST_AUTOCORRELATION):
                break
            return replace(plan, units=replace(split, n_gradients=sum(spent)))
    return replace(adaptive, n_gradients=sum(spent))


def _order(units: Floats, centre: Floats) -> Integers:
    """Return the order of the units that brings them nearest to the centre's."""
    return linear_sum_assignment(centre @ units.T, maximize=True)[1]


def _relabelled(units: Floats) -> Floats | None:
    """Give (chain, draw, unit, weight) draws one labelling, unless it changes within a chain."""
    centre = units[0].mean(axis=0)
    orders = np.array([[_order(draw, centre) for draw in chain] for chain in units])
    if np.diff(orders, axis=1).any():
        return None
    return np.take_along_axis(units, orders[..., None], axis=2)


def _has_one_clear_mode(units: Floats, precision: Floats) -> bool:
    """Tell whether the chains agree, at a centre far from its copies with two units swapped."""
    centre = units.mean(axis=(0, 1))

    def distance(other: Floats) -> float:
        step = (other - centre).ravel()
        return float(step @ precision @ step) / len(step)

    swapped = []
    for pair in combinations(range(len(centre)), 2):
        swapped.append(centre.copy())
        swapped[-1][list(pair)] = centre[list(pair[::-1])]
    agree = max(map(distance, units.mean(axis=1))) <= _MOST_DISAGREEMENT
    return agree and min(map(distance, swapped)) >= _LEAST_SEPARATION


def _averaged(
    cost: SurvivalCost, plan: SurvivalPlan, prior: Parameters, weights: Floats, precisions: Floats
) -> ArrowHint:
    """Return the quadratic with the mean gradient and Hessian of the likelihood and anchors."""
    model, anchors, size = cost.model, prior.anchors, weights.shape[1]
    assert anchors is not None
    whitening = block_diag(np.linalg.pinv(model.coef_basis.vectors), np.eye(model.n_intervals))
    to_cost = block_diag(*[whitening @ plan.rotation.to_model()] * model.n_hidden)
    points, centre = weights @ to_cost.T + cost.coordinates.parameters.mean, weights.mean(axis=0)
    gradient = np.mean([cost.evaluate(point)[1] for point in points], axis=0) @ to_cost
    hessian = np.mean([cost.curvature(point) for point in points[::_DRAWS_PER_HESSIAN]], axis=0)
    corner = to_cost.T @ hessian @ to_cost + anchors.T @ anchors
    arrow = Arrow(np.arange(size), NO_BLOCKS, corner, np.zeros((0, 1, size)), np.zeros((0, 1, 1)))
    arrow = arrow.without_negative_curvature()
    slope = arrow @ centre - gradient - anchors @ centre @ anchors
    return arrow_hint(arrow, np.zeros(size), slope, prior, precisions)
