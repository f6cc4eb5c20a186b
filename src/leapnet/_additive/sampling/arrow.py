"""For any terms: split HMC under a Gaussian that is an arrow, and small groups one by one."""

from dataclasses import replace

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.hessian import Hessian
from leapnet._additive.model import NO_BLOCKS, AdditiveModel
from leapnet._additive.sampling.arrow_hint import arrow_hint
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._additive.sampling.plan import AdditivePlan, adaptive_sweep, starts_about
from leapnet._additive.sampling.trials import Candidate
from leapnet._approx.curvature import factorised, with_prior
from leapnet._approx.laplace import Laplace
from leapnet._mcmc.group_wise import CountGroups, GroupWise
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats, Integers
from leapnet.samplers import Gibbs, Interweave

# Cheapest first: the steps, whether the precisions move within them, and the least acceptance.
_OPTIONS = ((2, True, 0.8), (3, False, 0.75), (8, False, 0.7))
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
# With fewer rows of a likelihood that is not log-concave, the cheapest update sticks in its tail.
_FEW_ROWS = 500
# In sds of a log precision given the other weights, which are narrower than its marginal ones.
_WALK_SCALE = 3.5
# So many precisions crowd the others out of the walk. Below this shape they need it themselves.
_MANY_PRECISIONS, _LEAST_SHAPE_FOR_GIBBS = 10, 0.3


def arrow_plan(cost: Cost, fit: Laplace, dtype: str) -> AdditivePlan:
    """Return the adaptive sweep in the model's own coordinates, with the arrow as its Gaussian."""
    model, parameters = cost.model, fit.parameters
    centre, gradient, hessian = _expansion(cost, fit, fit.precisions)
    diagonal = np.maximum(hessian.diagonal(), 0)
    local, left_out = _partition(model, parameters, cost.local)
    arrow = hessian.arrow(local, left_out)
    if not model.is_log_concave:
        arrow = arrow.without_negative_curvature()
        pull = np.outer(gradient[arrow.dense], gradient[arrow.dense])
        arrow = replace(arrow, corner=arrow.corner + pull / (_MOST_GAIN * len(pull)))
    slope = arrow @ centre - gradient
    slope[left_out] += (diagonal * centre)[left_out]

    hint = arrow_hint(arrow, diagonal, slope, parameters, fit.precisions)
    groups = _count_groups(cost, fit, centre, hint.shares) if model.is_poisson else []
    held = [int(parameters.group[term.first]) for term in groups if term.first not in arrow.dense]
    basis, has_other_groups = ChainBasis.of(model), len(groups) < model.rows.groups.shape[1]
    of_groups = [GroupWise()] * bool(groups) + [Interweave(2)] * has_other_groups
    return AdditivePlan(
        basis=basis,
        gaussian=replace(hint, held_precisions=held + _left_to_gibbs(parameters)),
        groups=groups,
        **starts_about(centre, fit.precisions, diagonal, basis),
        dtype=dtype,
        steps=[*of_groups, *adaptive_sweep(_FALLBACK_STEPS)],
    )


def arrow_candidates(plan: AdditivePlan, is_long_tailed: bool) -> list[Candidate]:
    """Return the split sweeps that are worth a trial here, cheapest first."""
    model, around = plan.basis.model, [Gibbs(), *plan.steps[:-1]]
    is_fragile = not model.is_log_concave and len(model.rows) < _FEW_ROWS
    # The groups' moves cost more than the steps that the cheapest candidate saves.
    n_skipped = 2 if is_long_tailed else int(bool(plan.groups) or is_fragile)
    return [
        Candidate(replace(plan, steps=[*around, SplitHMC(n, fused=fused)], n_warmup=_WARMUP), least)
        for n, fused, least in _OPTIONS[n_skipped:]
    ]


def _expansion(cost: Cost, fit: Laplace, precisions: Floats) -> tuple[Floats, Floats, Hessian]:
    """Return a centre, with the cost's gradient and Hessian there.

    The mode of many uncertain groups lies far from their mean, so with groups the three are
    averages over a Gaussian, after a few variational steps at these precisions.
    """
    model, parameters = cost.model, fit.parameters
    centre, hessian = fit.mode.weights, cost.last_hessian
    lowest, best = 1e100, (centre, cost.evaluate(centre)[1], hessian)
    if model.baseline.smoothness is not None:
        precisions = np.append(precisions[:-1], _SMOOTHER * precisions[-1])
    prior = parameters.weight_precisions(precisions)
    for step in range(_VARIATIONAL_STEPS if model.rows.groups.size and model.is_log_concave else 0):
        gaussian = factorised(with_prior(cost.matrix(hessian), parameters, precisions))
        centre = centre - gaussian.solve(best[1] + prior * centre) if step else centre
        value, gradient, hessian = cost.averaged(centre, gaussian)
        value += float(prior @ (centre**2 + gaussian.variances) + gaussian.log_determinant) / 2
        if not value < lowest:
            break
        lowest, best = value, (centre, gradient, hessian)
    return best


def _left_to_gibbs(parameters: Parameters) -> list[int]:
    """Return the precisions of one weight each, if they are many and Gibbs draws mix them well."""
    lone = (parameters.ranks == 1) & (parameters.hyperprior.shape >= _LEAST_SHAPE_FOR_GIBBS)
    return np.flatnonzero(lone).tolist() if lone.sum() >= _MANY_PRECISIONS else []


def _partition(
    model: AdditiveModel, parameters: Parameters, local: Integers
) -> tuple[Integers, Integers]:
    """Return the arrow's blocks, and the weights that are too many for its corner."""
    baselines = parameters[model.baseline.name].index
    if model.n_strata > 1 and baselines.size > _MOST_IN_CORNER:
        local = baselines
    terms = (parameters[block.name].index for block in model.terms.of_kind("groups"))
    large = [index for index in terms if index.size > _MOST_IN_CORNER and index[0] not in local]
    return local, np.concatenate([NO_BLOCKS.ravel(), *large])


def _count_groups(cost: Cost, fit: Laplace, centre: Floats, shares: Floats) -> list[CountGroups]:
    """Return the group terms without a slope, whose effects are then Poisson in their counts."""
    model, terms = cost.model, []
    for k, block in enumerate(model.terms.of_kind("groups")):
        if (model.rows.slopes[:, k] != 1).any():
            continue
        index = fit.parameters[block.name].index
        counts = np.bincount(model.rows.groups[:, k], model.information, block.size)
        step = _WALK_SCALE / np.sqrt(block.shape + shares[index] @ shares[index] / 2)
        node, tighter = fit.parameters.group[index[0]], fit.precisions.copy()
        tighter[node] *= 2
        change = np.log1p(1 / tighter[node]) - np.log1p(1 / fit.precisions[node])
        drift = (_expansion(cost, fit, tighter)[0] - centre) / change
        drift[index] = 0
        terms.append(CountGroups(int(index[0]), counts.astype(float), float(step), drift))
    return terms
