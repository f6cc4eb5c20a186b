"""For terms other than groups: split HMC under the Gaussian at the mode, which is an arrow."""

from dataclasses import replace

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.sampling.arrow_hint import arrow_hint, left_to_gibbs
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._additive.sampling.plan import AdditivePlan, Kernels, adaptive_sweep, starts_about
from leapnet._additive.sampling.trials import Candidate, in_float32
from leapnet._approx.laplace import Laplace
from leapnet._mcmc.split_hmc import ArrowHint, SplitHMC
from leapnet.samplers import Gibbs

# Cheapest first: the steps, whether the precisions move within them, and the least acceptance.
_OPTIONS = ((2, True, 0.8), (3, False, 0.75), (8, False, 0.7))
_WARMUP = 60
_FALLBACK_STEPS = 40
# A slope with no curvature would draw the walk towards precisions of zero. So the Gaussian may rise
# above its centre by at most half this for each weight.
_MOST_GAIN = 2.0
# With fewer rows of a likelihood that is not log-concave, the cheapest update sticks in its tail.
_FEW_ROWS = 500
# Past this, a Gibbs draw is not worth its factorisation where the cheapest update passes.
_MANY_WEIGHTS = 120


def arrow_plan(cost: Cost, fit: Laplace, dtype: str) -> AdditivePlan:
    """Return the adaptive sweep in the model's own coordinates, with the arrow as its Gaussian."""
    model, parameters = cost.model, fit.parameters
    centre, hessian = fit.mode.weights, cost.last_hessian
    gradient, arrow = cost.evaluate(centre)[1], hessian.arrow(cost.local)
    if not model.is_log_concave:
        arrow = arrow.without_negative_curvature()
        pull = np.outer(gradient[arrow.dense], gradient[arrow.dense])
        arrow = replace(arrow, corner=arrow.corner + pull / (_MOST_GAIN * len(pull)))
    hint = arrow_hint(arrow, arrow @ centre - gradient, parameters, fit.precisions)
    basis = ChainBasis.of(model)
    return AdditivePlan(
        basis=basis,
        gaussian=replace(hint, held_precisions=left_to_gibbs(parameters)),
        **starts_about(centre, fit.precisions, hint.diagonal, basis),
        dtype=dtype,
        steps=adaptive_sweep(_FALLBACK_STEPS),
    )


def arrow_candidates(plan: AdditivePlan, kernels: Kernels, is_long_tailed: bool) -> list[Candidate]:
    """Return the split sweeps that are worth a trial here, cheapest first."""
    model, plan = plan.basis.model, plan if is_long_tailed else in_float32(plan, kernels)
    is_fragile = not model.is_log_concave and len(model.rows) < _FEW_ROWS
    assert isinstance(plan.gaussian, ArrowHint)
    is_dear = len(plan.gaussian.dense) > _MANY_WEIGHTS and not plan.gaussian.held_precisions
    candidates = []
    for n_steps, fused, least in _OPTIONS[2 if is_long_tailed else int(is_fragile) :]:
        split = SplitHMC(n_steps, fused=fused)
        trial = replace(plan, steps=[split] if is_dear and fused else [Gibbs(), split])
        candidates.append(Candidate(replace(trial, n_warmup=_WARMUP), least))
    return candidates
