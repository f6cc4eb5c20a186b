"""Sampling one unit with many precisions: split HMC on an arrow, and small groups one by one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leapnet._approx.curvature import ArrowCurvature
from leapnet._approx.laplace import Laplace
from leapnet._io.tree import Record, pick
from leapnet._mcmc.group_wise import CountGroups, GroupsHint, GroupWise
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.split_hmc import ArrowHint, SplitHMC
from leapnet._mcmc.target import Start, Target
from leapnet._model.parameters import Parameters
from leapnet._survival.arrow_hint import arrow_hint, hint_record, stored_hint
from leapnet._additive.fitting.laplace import LOOSE, find_mode
from leapnet._survival.model import FEW_WEIGHTS, NO_BLOCKS, SurvivalModel
from leapnet._additive.sampling.rotation import SurvivalPlan, plan_survival
from leapnet._additive.sampling.trials import (
    ADAPTIVE_WARMUP,
    adaptive_sweep,
    choose_arrow_split,
    has_long_tail,
    sweep_around,
)
from leapnet._additive.sampling.basis import TermBasis
from leapnet._additive.fitting.cost import Hessian, TermCost
from leapnet._typing import Floats, Integers
from leapnet.samplers import Gibbs, Interweave

_WARMUP = 60
# Each sweep factorises the corner, so it takes in no further term of more weights than this.
_MOST_IN_CORNER = 250
_FALLBACK_STEPS = 40
_VARIATIONAL_STEPS = 3
# The smoothness has a long upper tail, in which chains stick if the centre is too rough.
_SMOOTHER = 2.0
# A slope with no curvature would draw the walk towards precisions of zero. So the Gaussian may rise
# above its centre by at most half this for each weight.
_MOST_GAIN = 2.0
# With fewer interval-censored rows, the cheapest update sticks where the hazard is low and rough.
_FEW_BRACKETS = 500
# In sds of a log precision given the other weights, which are narrower than its marginal ones.
_WALK_SCALE = 3.5
# So many precisions crowd the others out of the walk. Below this shape they need it themselves.
_MANY_PRECISIONS, _LEAST_SHAPE_FOR_GIBBS = 10, 0.3


@dataclass(frozen=True)
class TermPlan:
    """The model's basis, its Gaussian approximation there, and its sweep."""

    basis: TermBasis
    hint: ArrowHint
    groups: list[CountGroups]
    mode: Floats
    precisions: Floats
    dtype: str
    steps: list[Step]
    n_warmup: int
    n_gradients: int

    def target(self) -> Target:
        """Return the posterior over the basis's coordinates."""
        prior, hint = self.basis.coordinates.parameters, self.hint
        precision = hint.diagonal + prior.weight_precisions(self.precisions)

        def start(rng: np.random.Generator) -> Start:
            return Start(
                self.mode + rng.standard_normal(len(precision)) / np.sqrt(precision),
                self.precisions,
            )

        has_guide = self.dtype == "float64" and any(isinstance(s, SplitHMC) for s in self.steps)
        return Target(
            self.basis.likelihood(self.dtype),
            prior,
            start,
            report=self.basis.report(),
            guide=self.basis.likelihood("float32") if has_guide else None,
            hints=(MassHint(hint.diagonal), hint, GroupsHint(self.groups)),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights."""
        return self.basis.locate(weights)

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        return pick(
            self, "groups", "mode", "precisions", "dtype", "steps", "n_warmup", "n_gradients"
        ) | {
            "basis": pick(self.basis, "coef", "hazard", "roughness"),
            "hint": hint_record(self.hint),
        }

    @classmethod
    def from_record(cls, model: SurvivalModel, record: Record) -> Self:
        """Return a stored plan."""
        groups = [CountGroups(*term) for term in record["groups"]]
        fields: Record = {
            "basis": TermBasis(model, **record["basis"]),
            "hint": stored_hint(record["hint"]),
            "groups": groups,
        }
        return cls(**record | fields)


def plan_terms(
    model: SurvivalModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> TermPlan | SurvivalPlan:
    """Expand the likelihood at the Laplace fit and, for ``sampler="auto"``, choose the sweep."""
    chosen = whole_sweep(sampler, sweep_around)
    cost = TermCost(model, n_threads)
    fit = find_mode(cost, np.random.default_rng(0), LOOSE)
    parameters = fit.parameters
    mode, gradient, hessian = _expansion(cost, fit, fit.precisions)
    diagonal = np.maximum(np.append(hessian.dense.diagonal(), hessian.indexed.diagonal()), 0)
    local, left_out = _partition(model, parameters, cost.local)
    arrow = hessian.arrow(local, left_out)
    if model.outcome.upper is not None:  # The only likelihood here that is not log-concave.
        arrow = arrow.without_negative_curvature()
        pull = np.outer(gradient[arrow.dense], gradient[arrow.dense])
        arrow = replace(arrow, corner=arrow.corner + pull / (_MOST_GAIN * len(pull)))
    slope = arrow @ mode - gradient
    slope[left_out] += (diagonal * mode)[left_out]

    hint = arrow_hint(arrow, diagonal, slope, parameters, fit.precisions)
    groups = _count_groups(cost, fit, mode, hint.shares)
    held = [int(parameters.group[term.first]) for term in groups if term.first not in arrow.dense]
    hint = replace(hint, held_precisions=held + _left_to_gibbs(parameters))
    steps = adaptive_sweep(_FALLBACK_STEPS) if chosen is None else chosen
    plan = TermPlan(
        cost.basis, hint, groups, mode, fit.precisions, dtype, steps, ADAPTIVE_WARMUP, cost.n_passes
    )
    if chosen is not None:
        return plan

    around: list[Step] = [Gibbs(), *[GroupWise()] * bool(groups)]
    if len(groups) < len(model.effects("group")):
        around.append(Interweave(2))
    is_long_tailed = has_long_tail(cost, fit)
    if is_long_tailed and model.is_plain:  # Under ARD a rare input's own precision lengthens it.
        return plan_survival(model, sampler, dtype, seed, n_threads)
    has_few_brackets = model.outcome.upper is not None and len(model.outcome) < _FEW_BRACKETS
    # The groups' moves cost more than the steps that the cheapest candidate saves.
    n_skipped = 2 if is_long_tailed else int(bool(groups) or has_few_brackets)
    split, n_gradients = choose_arrow_split(plan.target(), around, n_skipped, seed, n_threads)
    plan = replace(plan, n_gradients=cost.n_passes + n_gradients)
    if split is None:
        return replace(plan, steps=[*around[1:], *steps])
    return replace(plan, steps=[*around, split], n_warmup=_WARMUP)


def _expansion(cost: TermCost, fit: Laplace, precisions: Floats) -> tuple[Floats, Floats, Hessian]:
    """Return a centre, with the cost's gradient and Hessian there.

    The mode of many uncertain groups lies far from their mean, so with groups the three are
    averages over a Gaussian, after a few variational steps at these precisions.
    """
    model, centre, gaussian = cost.model, fit.mode.weights, fit.mode.curvature
    if not model.effects("group") or model.outcome.upper is not None:
        return centre, cost.evaluate(centre)[1], cost.hessian(centre)
    assert isinstance(gaussian, ArrowCurvature)
    prior = fit.parameters.weight_precisions(np.append(precisions[:-1], _SMOOTHER * precisions[-1]))
    change = prior - fit.parameters.weight_precisions(fit.precisions)
    gaussian = ArrowCurvature(gaussian.arrow.plus_diagonal(change))
    best: tuple[float, Floats, Floats, Hessian] | None = None
    for _ in range(_VARIATIONAL_STEPS):
        value, gradient, hessian = cost.averaged(centre, gaussian)
        value += float(prior @ (centre**2 + gaussian.variances) + gaussian.log_determinant) / 2
        if not value < (1e100 if best is None else best[0]):
            break
        best = value, centre, gradient, hessian
        gaussian = ArrowCurvature(hessian.arrow(cost.local).plus_diagonal(prior))
        centre = centre - gaussian.solve(gradient + prior * centre)
    return (centre, cost.evaluate(centre)[1], cost.hessian(centre)) if best is None else best[1:]


def _left_to_gibbs(parameters: Parameters) -> list[int]:
    """Return the precisions of one weight each, if they are many and Gibbs draws mix them well."""
    lone = (parameters.ranks == 1) & (parameters.hyperprior.shape >= _LEAST_SHAPE_FOR_GIBBS)
    return np.flatnonzero(lone).tolist() if lone.sum() >= _MANY_PRECISIONS else []


def _partition(
    model: SurvivalModel, parameters: Parameters, local: Integers
) -> tuple[Integers, Integers]:
    """Return the arrow's blocks, and the weights that are too many for its corner."""
    if model.n_strata > 1 and (hazard := parameters["log_hazard"].index).size >= FEW_WEIGHTS:
        local = hazard if hazard.size > _MOST_IN_CORNER else local
    terms = (parameters[effect.name].index for effect in model.effects("group"))
    large = [index for index in terms if index.size > _MOST_IN_CORNER and index[0] not in local]
    return local, np.concatenate([NO_BLOCKS.ravel(), *large])


def _count_groups(
    cost: TermCost, fit: Laplace, centre: Floats, shares: Floats
) -> list[CountGroups]:
    """Return the group terms whose likelihood is Poisson in their events: the plain frailties."""
    rows, outcome, terms = cost.model.rows, cost.model.outcome, []
    for k, effect in enumerate(cost.model.effects("group")):
        if outcome.upper is not None or (rows.slopes[:, k] != 1).any():
            continue
        index = fit.parameters[effect.name].index
        counts = np.bincount(rows.groups[:, k], outcome.weight * outcome.event, effect.size)
        step = _WALK_SCALE / np.sqrt(effect.shape + shares[index] @ shares[index] / 2)
        node, tighter = fit.parameters.group[index[0]], fit.precisions.copy()
        tighter[node] *= 2
        change = np.log1p(1 / tighter[node]) - np.log1p(1 / fit.precisions[node])
        shear = (_expansion(cost, fit, tighter)[0] - centre) / change
        shear[index] = 0
        terms.append(CountGroups(int(index[0]), counts.astype(float), float(step), shear))
    return terms
