"""Making an additive model's plan."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.model import AdditiveModel
from leapnet._additive.sampling.arrow import arrow_candidates, arrow_plan
from leapnet._additive.sampling.pilot import piloted_plan
from leapnet._additive.sampling.plan import ADAPTIVE_WARMUP, AdditivePlan, Kernels, sweep_around
from leapnet._additive.sampling.rotation import for_rare_inputs, rotated_candidates, rotated_plan
from leapnet._additive.sampling.trials import Candidate, first_that_mixes, has_long_tail
from leapnet._mcmc.sampler import whole_sweep

# Past this, factorising in every sweep costs a linear model more than the adaptive sweep's steps.
MOST_WEIGHTS_TO_FACTORISE = 600


def plan_sampling(
    model: AdditiveModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> AdditivePlan:
    """Expand the likelihood at the Laplace fit and, for ``sampler="auto"``, choose the sweep."""
    chosen, cost = whole_sweep(sampler, sweep_around), Cost(model, n_threads)
    if model.needs_pilot:
        plan = piloted_plan(cost, dtype, seed)
        if chosen is None:
            return plan
        return replace(plan, steps=chosen, n_warmup=ADAPTIVE_WARMUP, margin=0.0)
    fit, parameters = cost.find_mode(LOOSE), model.parameters
    is_long_tailed = chosen is None and has_long_tail(cost, fit)
    # The rotation is diagonal for one precision of the coefficients, and else only conditions them.
    is_diagonal = len(set(model.terms.owner)) <= 1
    is_rotated = is_diagonal or is_long_tailed or parameters.n_weights > MOST_WEIGHTS_TO_FACTORISE
    is_rotated &= model.is_linear and model.is_log_concave
    plan = rotated_plan(model, cost, fit, dtype) if is_rotated else arrow_plan(cost, fit, dtype)
    plan = replace(plan, steps=plan.steps if chosen is None else chosen, n_gradients=cost.n_passes)
    cost.release()
    kernels = Kernels(plan.basis, cost.make_kernel, cost.n_threads)
    candidates: list[Candidate] = []
    if chosen is None and not is_rotated:
        candidates = arrow_candidates(plan, kernels, is_long_tailed)
    elif chosen is None and is_diagonal and not is_long_tailed:
        candidates = rotated_candidates(plan, kernels)
    elif chosen is None and is_diagonal:
        plan = for_rare_inputs(plan)
    return first_that_mixes(candidates, plan, kernels, seed, n_threads)
