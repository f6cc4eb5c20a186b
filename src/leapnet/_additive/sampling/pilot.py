"""For groups, and families with parameters of their own: a plan learnt from a pilot chain.

The mode of many uncertain groups lies far from their mean. So the likelihood is expanded with
slopes and curvatures that are averaged over draws, and the scales' ellipses are fitted to draws.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.special import ndtri

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.hessian import Hessian
from leapnet._additive.sampling.arrow_hint import along_axes, bare_hint, left_to_gibbs
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._additive.sampling.partition import partition
from leapnet._additive.sampling.plan import AdditivePlan, Kernels
from leapnet._additive.sampling.trials import in_float32, run_briefly
from leapnet._approx.laplace import Penalised
from leapnet._approx.optimize import backtrack
from leapnet._mcmc.arrow_factor import ArrowFactor, ArrowLayout
from leapnet._mcmc.prior import Prior
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.split_hmc import ArrowHint, Drift, Ellipse, SplitHMC
from leapnet._model.noise import LEAST_VARIANCE
from leapnet._results.diagnostics import diagnose
from leapnet._typing import Floats, Integers
from leapnet.samplers import Gibbs, Interweave, Repeat

_FIRST_PRECISION, _FIRST_SPREAD, _FIRST_STEPS = 2.0, 0.5, 6
_NEWTON_STEPS, _DRIFT_FACTOR = 30, 1.1
# Short stages move one scale at a time until none drifts. Longer ones then learn their shape.
_SHORT_STAGE, _MOST_SHORT_STAGES = 16, 12
_LONG_STAGES = (40, 100)
_EXPANSION_DRAWS, _N_STARTS, _WARMUP = 32, 16, 20
# One stage may miss the places that need short steps, so a late one cannot drop many.
_LEAST_STEP_FACTOR = 0.66
_ANGLE, _ACCEPTANCE, _STEP_RANGE = 1.7, 0.8, (2, 64)
# The groups' scales share an ellipse, unless they are more than the first of these. Others come in
# sets of the second.
_MOST_ON_ELLIPSE, _FEW_ON_ELLIPSE = 8, 3
# In sweeps for an effective draw. Past the first, longer stages follow while they are cheap. Past
# the second, a draw takes several sweeps, up to a limit that is higher if they are cheap.
_SLOW, _SLOWEST, _LONGEST_STAGE, _MOST_REPEATS = 4.0, 6.0, 3200, (8, 64)
# An sd that many groups pin down this closely has a Gaussian conditional, and may be reflected.
_NARROW, _SLOW_FOR_SLICES = 0.06, 2.5
# In rows read, to which each pass adds some for all else that it does.
_FREE_STAGE, _CHEAP_STAGE, _CHEAP_DRAW, _ROWS_OF_OVERHEAD = 1e6, 1e7, 2e5, 500


def piloted_plan(cost: Cost, dtype: str, seed: np.random.SeedSequence) -> AdditivePlan:
    """Return the split sweep, with its Gaussian, ellipses and steps tuned in stages."""
    pilot = _Pilot(cost, dtype, seed)
    for _ in range(_MOST_SHORT_STAGES):
        if pilot.advance(_SHORT_STAGE, is_joint=False):
            break
    for n_sweeps in _LONG_STAGES:
        pilot.advance(n_sweeps * (1 + pilot.is_exact), is_joint=True)
    row_cost = len(cost.model.rows) + _ROWS_OF_OVERHEAD
    # An sd can trade off against the noise along an arc, of which a short stage sees only a part.
    may_curve = len(pilot.own) > 0 and len(pilot.group_nodes) > 0
    while (n_sweeps := 2 * n_sweeps) <= _LONGEST_STAGE:
        work = n_sweeps * pilot.passes * row_cost
        if work > (_CHEAP_STAGE if pilot.slowness > _SLOW else _FREE_STAGE * may_curve):
            break
        pilot.advance(n_sweeps, is_joint=True)
    plan = pilot.plan(is_joint=True, may_reflect=True)
    most = np.clip(_CHEAP_DRAW // (pilot.passes * row_cost), *_MOST_REPEATS)
    if (repeats := int(min(math.ceil(pilot.slowness / _SLOWEST), most))) > 1:
        plan = replace(plan, steps=[Repeat(plan.steps, repeats)])
    return replace(plan, n_gradients=cost.n_passes + pilot.n_gradients, spare=[pilot.kernels])


class _Pilot:
    """One chain, and what it has shown so far.

    Its *scales* are ``log(sd + offset)``, for each precision and then for the likelihood's own.
    """

    def __init__(self, cost: Cost, dtype: str, seed: np.random.SeedSequence) -> None:
        model, self.cost, self.dtype, self.seed = cost.model, cost, dtype, seed
        self.basis = ChainBasis.of(model)
        self.kernels = Kernels(self.basis, cost.make_kernel, cost.n_threads)
        prior, self.is_exact = self.basis.prior, model.noise == "gaussian"
        self.own = prior[model.baseline.name].index[0, model.scale_cells]
        hyperprior = prior.hyperprior
        self.is_of_groups = np.array([block.kind == "groups" for block in model.terms.blocks], bool)
        precisions = cost.first_precisions()
        of_groups = self.group_nodes = np.flatnonzero(self.is_of_groups)
        precisions[of_groups] = np.maximum(precisions[of_groups], _FIRST_PRECISION)
        weights = cost.start() if self.is_exact else _climbed(cost, precisions, self.own)
        self.starts = np.append(weights, precisions)[None]
        gradient, matrix = self._expansion(weights[None])
        self.dense, self.parts = partition(model, matrix)
        self.dense = np.setdiff1d(self.dense, self.own)
        self.by_gibbs = left_to_gibbs(prior)
        self.moving = np.append(hyperprior.is_learnt, np.ones(len(self.own), dtype=bool))
        self.moving[self.by_gibbs] = False
        self.walking = self._walking()
        self.hint = self._hint(matrix, gradient, self.starts)
        self.has_offset = np.arange(len(self.moving)) < prior.n_precisions + bool(model.noise)
        for tie in prior.ties:
            self.has_offset[tie.odds] = False
        self.offset = self.has_offset * self._sds(self.starts)[0]
        self.mean = np.log(self._sds(self.starts)[0] + self.offset)
        self.covariance = _FIRST_SPREAD**2 * np.eye(len(self.mean))
        self.n_steps = 1 if self.is_exact else _FIRST_STEPS
        self.n_gradients, self.passes, self.slowness = 0, 1.0, 1.0

    def plan(self, is_joint: bool, may_reflect: bool = False) -> AdditivePlan:
        """Return the plan as it stands."""

        def root(own: Integers) -> Floats:
            return np.linalg.cholesky(self.covariance[np.ix_(own, own)])

        ellipses = [
            Ellipse(k, own, self.offset[own], self.mean[own], root(own))
            for k, part in enumerate(self.parts)
            for nodes in self._node_sets(part)
            for own in ([nodes] if is_joint else nodes[:, None])
        ]
        is_narrow = all(each.root[0, 0] < _NARROW for each in ellipses if len(each.nodes) == 1)
        reflects = may_reflect and is_narrow and self.slowness > _SLOW_FOR_SLICES
        steps: list[Step] = [SplitHMC(self.n_steps, _ANGLE)]
        if self.moving.any() or self.by_gibbs:
            steps.insert(0, Gibbs(precisions=self.by_gibbs if self.is_exact else True))
        if (
            self.slowness > _SLOWEST and not self.is_exact
        ):  # Where the Gaussian fails, these do not.
            steps.insert(0, Interweave(2))
        plan = AdditivePlan(
            basis=self.basis,
            gaussian=replace(self.hint, ellipses=ellipses, reflects=reflects),
            starts=self.starts,
            scatter=np.zeros(self.basis.prior.n_weights),
            dtype=self.dtype,
            steps=steps,
            n_warmup=_WARMUP,
        )
        # Only the split update's own tests are repeated in float64.
        is_rechecked = not (ellipses or self.is_exact or self.slowness > _SLOWEST)
        return in_float32(plan, self.kernels) if is_rechecked else plan

    def advance(self, n_sweeps: int, is_joint: bool) -> bool:
        """Run on and learn from the draws. Tell whether the chain has stopped drifting."""
        plan = replace(self.plan(is_joint), starts=self.starts[-1:])
        draws, spent = run_briefly(
            plan, self.kernels, 0, n_sweeps, self.seed, self.cost.n_threads, n_chains=1
        )
        self.n_gradients, self.passes = self.n_gradients + spent, max(spent / n_sweeps, 1)
        first = 0 if is_joint else n_sweeps // 2
        points = draws.values[0, first:, : self.starts.shape[1]]
        self.starts = _spread(points, _N_STARTS)
        sds, before = self._sds(points), np.exp(self.mean) - self.offset
        self.offset = self.has_offset * np.median(sds, axis=0)
        scales, before = np.log(sds + self.offset), np.log(before + self.offset)
        self.mean = scales.mean(axis=0)
        changes, worth = scales - self.mean, len(scales) / 3
        earlier = self.covariance if is_joint else np.diag(self.covariance.diagonal()) / 4
        weight = len(self.mean) ** 0.5 if is_joint else 1.0
        self.covariance = (changes.T @ changes / 3 + weight * earlier) / (worth + weight)
        variances = np.maximum(changes.var(axis=0), 1e-300)
        if is_joint and self.moving.any():
            ess = diagnose(scales[None, :, self.moving]).ess_bulk
            self.slowness = n_sweeps / np.nan_to_num(ess, nan=1.0).min()
        acceptance = draws.statistics["acceptance"][0, first:].mean()
        if not self.is_exact:
            # The energy's error is Gaussian, with an sd that goes as the square of the step.
            error = ndtri(np.clip(acceptance, 0.02, 0.99) / 2) / ndtri(_ACCEPTANCE / 2)
            factor = max(math.sqrt(error), _LEAST_STEP_FACTOR * is_joint)
            self.n_steps = int(np.clip(math.ceil(self.n_steps * factor), *_STEP_RANGE))
            some = _spread(points, _EXPANSION_DRAWS)
            weights, precisions = np.split(some, [self.basis.prior.n_weights], axis=1)
            gradient, matrix = self._expansion(weights)
            self.hint = self._hint(matrix, gradient, some)
            if is_joint and self.is_of_groups.any():
                self.hint = self._with_drift(weights, precisions, gradient)
        has_settled = (self.mean - before) ** 2 <= 4 * variances
        return bool(has_settled[self.moving].all() and acceptance > _ACCEPTANCE / 2)

    def _sds(self, points: Floats) -> Floats:
        precisions = points[:, self.basis.prior.n_weights :]
        return np.hstack([precisions**-0.5, np.exp(points[:, self.own])])

    def _node_sets(self, part: Integers) -> list[Integers]:
        """Return the sets of scales that move together while this part does."""
        prior, inside = self.basis.prior, np.append(self.dense, part)
        is_held = prior.ranks > 0
        is_held[prior.group[inside][prior.penalty[inside] > 0]] = False
        is_main = np.arange(len(self.moving)) >= prior.n_precisions
        is_main[: len(self.is_of_groups)] = self.is_of_groups
        for tie in prior.ties:
            is_held[tie.odds], is_main[tie.odds] = is_held[tie.nodes[0]], True
        is_held[self.walking] = True
        moving = self.moving & ~np.pad(is_held, (0, len(self.own)))
        sets: list[Integers] = []
        for is_chosen, most in (~is_main, _FEW_ON_ELLIPSE), (is_main, _MOST_ON_ELLIPSE):
            if len(nodes := np.flatnonzero(moving & is_chosen)):
                sets += np.array_split(nodes, math.ceil(len(nodes) / most))
        return sets

    def _expansion(self, points: Floats) -> tuple[Floats, Any]:
        gradient, hessian = self.cost.averaged_over(points)[1:]
        return gradient, _convex(self.cost, hessian)

    def _walking(self) -> Integers:
        """Return the precisions that need no ellipse: the Gaussian tells their marginals well."""
        prior = self.basis.prior
        is_free = self.moving[: prior.n_precisions] & (prior.ranks > 0) & (not self.is_exact)
        outside = np.setdiff1d(np.flatnonzero(prior.penalty), self.dense)
        is_free[np.append(self.group_nodes, prior.group[outside])] = False
        return np.flatnonzero(is_free)

    def _with_walk(self, hint: ArrowHint, points: Floats, gradient: Floats) -> ArrowHint:
        """Return the hint with those marginals, given the typical values of all else."""
        prior, curvature, slope = self.basis.prior, 0 * hint.slope, 0 * hint.slope
        weights, precisions = np.split(points, [prior.n_weights], axis=1)
        typical, noise, centre = (
            np.median(precisions, axis=0),
            self._noise(weights),
            weights.mean(0),
        )
        factor = ArrowFactor(ArrowLayout(hint, self.parts[0], prior), Prior(prior))
        pull = -gradient - prior.cost(centre, typical)[1]
        mean = centre + factor.solved(pull[None], typical, noise)[0]
        for node in self.walking:
            own = np.flatnonzero((prior.group == node) & (prior.penalty > 0))
            units = own[:, None] == np.arange(prior.n_weights)
            covariance = factor.solved(units, typical, noise)[:, own]
            if np.isfinite(covariance).all() and np.isfinite(mean).all():
                curvature[own], slope[own] = along_axes(covariance, mean[own], prior.penalty[own])
        curvature = np.maximum(curvature - prior.weight_precisions(typical), 0)
        return replace(hint, walk_curvature=curvature, walk_slope=slope)

    def _with_drift(self, weights: Floats, precisions: Floats, gradient: Floats) -> ArrowHint:
        """Return the hint with a slope that follows the groups' sds, as the average slope does.

        The same draws are spread as under a larger sd, so that little of the change is noise.
        """
        prior, centre = self.basis.prior, weights.mean(axis=0)
        typical, slopes = np.median(precisions, axis=0), []
        nodes: list[int] = []
        noise = self._noise(weights)
        for part in self.parts:
            factor = ArrowFactor(ArrowLayout(self.hint, part, prior), Prior(prior))
            own = np.intersect1d(prior.group[np.append(self.dense, part)], self.group_nodes)
            for node in np.setdiff1d(own, nodes):
                wider = typical.copy()
                wider[node] /= _DRIFT_FACTOR
                moved = centre + factor.rescaled(weights - centre, typical, wider, noise)
                change = gradient - self.cost.mean_gradient(moved)
                nodes.append(node)
                slopes.append(np.nan_to_num(change) / math.log((1 + _DRIFT_FACTOR) / 2))
        drift = Drift(np.array(nodes), typical[nodes], np.array(slopes))
        level = np.log1p(drift.typical / precisions[:, nodes]).mean(axis=0)
        return replace(self.hint, slope=self.hint.slope - level @ drift.slopes / noise, drift=drift)

    def _noise(self, weights: Floats) -> float:
        """Return the mean precision of any noise."""
        if not self.cost.model.noise:
            return 1.0
        return float(np.mean(1 / (np.exp(2 * weights[:, self.own[0]]) + LEAST_VARIANCE)))

    def _hint(self, matrix: Any, gradient: Floats, points: Floats) -> ArrowHint:
        model, weights = self.cost.model, points[:, : self.basis.prior.n_weights]
        noise = self._noise(weights)
        slope = matrix @ weights.mean(axis=0) - gradient
        hint = bare_hint(matrix / noise, slope / noise, self.dense, self.parts)
        # Cox's likelihood, whose rows meet, cannot see a shift of all the predictors.
        is_level = (model.rows.slopes == 1).all(axis=0) & (not model.is_sum_over_rows)
        hint = replace(
            hint,
            held_precisions=np.setdiff1d(
                range(self.basis.prior.n_precisions), self.walking
            ).tolist(),
            level_nodes=self.group_nodes[is_level].tolist(),
            scale_weights=self.own,
            has_noise=bool(model.noise),
            is_exact=self.is_exact,
            diagonal=hint.diagonal * noise,
        )
        return self._with_walk(hint, points, gradient) if len(self.walking) else hint


def _spread(points: Floats, count: int) -> Floats:
    """Return at most so many evenly spaced rows, which end with the last."""
    return points[np.unique(np.linspace(0, len(points) - 1, count).round().astype(np.intp))]


def _convex(cost: Cost, hessian: Hessian) -> Any:
    """Return a sparse matrix near the Hessian that has no negative curvature."""
    if cost.model.is_log_concave:
        return hessian.sparse()
    return hessian.arrow(cost.local).without_negative_curvature().sparse()


def _climbed(cost: Cost, precisions: Floats, held: Integers) -> Floats:
    """Return a point near the mode given the weights ``held``, without any factorisation."""
    parameters = cost.coordinates.parameters
    posterior, point = Penalised(cost, parameters, precisions), cost.start()
    prior = sparse.diags_array(parameters.weight_precisions(precisions))
    value, gradient = posterior.evaluate(point)
    for _ in range(_NEWTON_STEPS):
        gradient[held] = 0
        matrix = _convex(cost, cost.expand(point)[2]) + prior
        step = -cg(matrix, gradient, rtol=1e-3, M=sparse.diags_array(1 / matrix.diagonal()))[0]
        before = value
        fraction, value, gradient = backtrack(posterior, point, value, gradient, step)
        point = point + fraction * step
        if before - value < 1 + len(point) / 20:
            break
    return point
