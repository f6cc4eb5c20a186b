"""Sampling several units: split HMC under a Gaussian that a pilot run finds.

Units that have parted have a nearly Gaussian posterior under each labelling, but its mode is a poor
centre. So a few chains of the adaptive sweep run first. Their draws are given one labelling, and
the likelihood's gradient and Hessian are averaged over them. The Gaussian only steers the
trajectories, so the posterior stays exact. Units that keep trading places, or chains that find
different modes, stay with the adaptive sweep.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.model import NO_BLOCKS
from leapnet._additive.sampling.arrow_hint import arrow_hint
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._additive.sampling.choosing import MOST_WEIGHTS_TO_FACTORISE
from leapnet._additive.sampling.plan import AdditivePlan, Kernels, sweep_around
from leapnet._additive.sampling.rotation import rotated_plan
from leapnet._additive.sampling.trials import Candidate, first_that_mixes, run_briefly
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.split_hmc import ArrowHint, SplitHMC
from leapnet._model.arrow import Arrow
from leapnet._survival.fitting.units_cost import UnitsCost
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats, Integers
from leapnet.samplers import Gibbs

_PILOT_WARMUP, _PILOT_DRAWS, _WARMUP = 30, 16, 30
_DRAWS_PER_HESSIAN = 4
# The steps of each candidate, cheapest first, and what its trial must show. A larger
# autocorrelation marks a long tail, which the adaptive sweep crosses sooner.
_STEPS, _LEAST_ACCEPTANCE, _MOST_AUTOCORRELATION = (4, 8), 0.8, 0.68
# Squared distances from the centre in sds, per weight. The mean of a chain of independent draws
# lies at about 0.05. Nearer copies than this are reached in a long run, and the Gaussian is no
# guide there.
_MOST_DISAGREEMENT, _LEAST_SEPARATION = 0.12, 15.0


class UnitsPlan(AdditivePlan):
    """The plan of several units, which may come in any order."""

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights, under the starts' labelling."""
        shape = (self.basis.model.n_hidden, -1)
        centre = self.starts[:, : len(self.scatter)].mean(axis=0).reshape(shape)
        units = self.basis.locate(weights).reshape(shape)
        return units[_order(units, centre) if len(self.starts) > 1 else slice(None)].ravel()


def plan_units(
    model: SurvivalModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> AdditivePlan:
    """For ``sampler="auto"``, choose the split sampler if it does well after a pilot run."""
    chosen, single = whole_sweep(sampler, sweep_around), Cost(replace(model, n_hidden=1), n_threads)
    plan = UnitsPlan(**vars(rotated_plan(model, single, single.find_mode(LOOSE), dtype)))
    plan = replace(
        plan, steps=plan.steps if chosen is None else chosen, n_gradients=single.n_passes
    )
    if chosen is not None or model.parameters.n_weights > MOST_WEIGHTS_TO_FACTORISE:
        return plan
    cost = UnitsCost(model, n_threads, 0)
    kernels, candidates = Kernels(plan.basis, cost.make_kernel, n_threads), []
    pilot, spent = run_briefly(plan, kernels, _PILOT_WARMUP, _PILOT_DRAWS, seed, n_threads)
    units = _relabelled(
        pilot.weights.reshape(-1, _PILOT_DRAWS, model.n_hidden, len(plan.scatter) // model.n_hidden)
    )
    if units is not None:
        weights = units.reshape(-1, len(plan.scatter))
        precisions = pilot.precisions.reshape(len(weights), -1)
        typical = np.exp(np.log(precisions).mean(axis=0))
        hint = _averaged(cost, plan.basis, weights, typical)
        precision = hint.border + np.diag(plan.basis.prior.weight_precisions(typical))
        starts: dict[str, Any] = {
            "starts": np.hstack([weights, precisions]),
            "scatter": 0 * plan.scatter,
        }
        for n_steps in _STEPS if _has_one_clear_mode(units, precision) else ():
            steps: list[Step] = [Gibbs(), SplitHMC(n_steps)]
            split = replace(plan, gaussian=hint, steps=steps, n_warmup=_WARMUP, **starts)
            candidates.append(Candidate(split, _LEAST_ACCEPTANCE, _MOST_AUTOCORRELATION))
    plan = replace(plan, n_gradients=plan.n_gradients + spent + cost.n_passes)
    return first_that_mixes(candidates, plan, kernels, seed, n_threads)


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


def _averaged(cost: UnitsCost, basis: ChainBasis, weights: Floats, precisions: Floats) -> ArrowHint:
    """Return the quadratic with the mean gradient and Hessian of the likelihood and anchors."""
    model, prior, size = cost.model, basis.prior, weights.shape[1]
    anchors = prior.anchors
    assert anchors is not None
    to_cost = np.linalg.lstsq(ChainBasis.of(model).unit_map, basis.unit_map)[0]
    to_cost = block_diag(*[to_cost] * model.n_hidden)
    points, centre = weights @ to_cost.T, weights.mean(axis=0)
    gradient = np.mean([cost.evaluate(point)[1] for point in points], axis=0) @ to_cost
    hessian = np.mean([cost.curvature(point) for point in points[::_DRAWS_PER_HESSIAN]], axis=0)
    corner = to_cost.T @ hessian @ to_cost + anchors.T @ anchors
    arrow = Arrow(np.arange(size), NO_BLOCKS, corner, np.zeros((0, 1, size)), np.zeros((0, 1, 1)))
    arrow = arrow.without_negative_curvature()
    slope = arrow @ centre - gradient - anchors @ centre @ anchors
    return arrow_hint(arrow, slope, prior, precisions)
