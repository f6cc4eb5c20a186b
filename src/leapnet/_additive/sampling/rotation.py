"""For a linear model: a rotation in which its Gaussian is diagonal at every pair of precisions.

A sweep then factorises nothing.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.model import AdditiveModel
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._additive.sampling.plan import AdditivePlan, Kernels, adaptive_sweep, starts_about
from leapnet._additive.sampling.trials import Candidate, in_float32
from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import Laplace
from leapnet._data.passes import column_moment
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.split_hmc import QuadraticHint, SplitHMC
from leapnet._model.coordinates import Basis
from leapnet._typing import Floats
from leapnet.samplers import HMC, Gibbs, Interweave

# Nothing adapts, chains start in the approximation, and the trial has shown that they forget fast.
_WARMUP = 20
_ADAPTING_WARMUP = 100
_MOST_AUTOCORRELATION = 0.6
# Leapfrog steps for a quarter period of a direction with unit precision, and the limits on them.
_STEPS_PER_SD, _FEWEST_STEPS, _MOST_STEPS = 3, 12, 200
# A Gibbs draw frees a precision where the Gaussian is off, but dilutes the negative correlation of
# its other move. From so much information for each weight there is none.
_AMPLE_INFORMATION = 50
# With fewer events than both of these, a split update sticks under weak priors after its trial.
_FEW_EVENTS, _FEW_PER_INPUT = 30, 2


class _Option(NamedTuple):
    """A split update, the information on which it is worth a trial, and its least acceptance."""

    n_steps: int
    angle: float
    fused: bool
    per_input: tuple[float, float]
    # One rare category skews one coefficient. Few steps stick in its tail, which a trial misses.
    least_on_rarest_input: float
    least_acceptance: float


# Cheapest first. `python -m bench.gate --only gradients` holds the result on S1.
_OPTIONS = (
    _Option(1, 1.8, True, (100, math.inf), 25, 0.85),
    _Option(2, 1.9, True, (20, math.inf), 3, 0.87),
    _Option(2, 1.9, False, (10, 20), 3, 0.855),
    _Option(3, 1.8, False, (5, math.inf), 0, 0.8),
    # Here the chain makes rare visits to weak priors, which a trial cannot see and where it sticks.
    _Option(3, 1.8, False, (0, 5), 0, 0.94),
)


def rotated_plan(model: AdditiveModel, cost: Cost, fit: Laplace, dtype: str) -> AdditivePlan:
    """Return the adaptive sweep in the rotation. ``cost`` and ``fit`` are those of one unit."""
    parameters, own = fit.parameters, cost.model.baseline_basis
    coef, baseline = (parameters[name].index[0] for name in ("coef", model.baseline.name))
    precisions, level, mode = fit.precisions[parameters.group], baseline[0], fit.mode.weights

    # The expansion of the likelihood and the level's prior, with the inputs centred.
    curvature = cost.last_hessian.whole()  # The search made it next to the mode.
    centre = curvature[level, coef] / (curvature[level, level] or 1)
    gradient = -cost.evaluate(mode)[1] - parameters.fixed * mode
    curvature += np.diag(parameters.fixed)
    axes = np.eye(len(mode))
    axes[level, coef] = -centre
    of_coef = axes[:, coef].T @ curvature @ axes[:, coef]
    if len(np.unique(parameters.group[coef])) > 1:
        # Each input has its own precision, so the coefficients can be scaled but not rotated.
        coef_penalty = 1 / (of_coef.diagonal() + precisions[coef])
        coef_axes = np.diag(np.sqrt(coef_penalty))
    else:
        coef_penalty, coef_axes = _diagonalise(np.ones(len(coef)), of_coef, precisions[coef])
    of_baseline = curvature[np.ix_(baseline, baseline)]
    roughness, baseline_axes = _diagonalise(
        parameters.penalty[baseline], of_baseline, precisions[baseline]
    )
    roughness[0] = 0.0  # A constant baseline has none.

    axes = axes @ block_diag(coef_axes, baseline_axes)
    rotated, mode = axes.T @ curvature @ axes, np.linalg.solve(axes, mode)
    diagonal = np.maximum(rotated.diagonal(), 0.0)
    np.fill_diagonal(rotated, 1.0)  # The prior's precision makes up the rest.
    widest_sd = max(np.linalg.eigvalsh(rotated)[0], np.finfo(float).eps) ** -0.5
    basis = ChainBasis(
        model,
        Basis(model.coef_basis.vectors @ coef_axes, model.coef_basis.precision, coef_penalty),
        Basis(own.vectors @ baseline_axes, own.precision, roughness),
        centre @ coef_axes * own.vectors[0, 0],
    )
    if not model.is_sum_over_rows:  # Nothing meets its baseline, which keeps its own prior.
        basis, diagonal[baseline] = ChainBasis(model, basis.coef, own), 0
    # Several units share out the one unit's outcome, and each has the same coordinates.
    diagonal, slope = (
        np.tile(part, model.n_hidden) / model.n_hidden
        for part in (diagonal, gradient @ axes + diagonal * mode)
    )
    mean = slope / (diagonal + basis.prior.weight_precisions(fit.precisions))
    return AdditivePlan(
        basis=basis,
        gaussian=QuadraticHint(diagonal, slope, rotated[np.ix_(coef, baseline)], mode),
        **starts_about(mean, fit.precisions, diagonal, basis),
        dtype=dtype,
        steps=adaptive_sweep(int(np.clip(_STEPS_PER_SD * widest_sd, _FEWEST_STEPS, _MOST_STEPS))),
    )


def rotated_candidates(plan: AdditivePlan, kernels: Kernels) -> list[Candidate]:
    """Return the split sweeps that are worth a trial here, cheapest first."""
    model = plan.basis.model
    if (total := model.information.sum()) < min(_FEW_EVENTS, _FEW_PER_INPUT * model.n_inputs):
        return []
    # An input's fourth moment is, for a rare category, about one over its share.
    on_rarest = total / column_moment(model.inputs, model.weight, 4).max(initial=1.0)
    is_ample = total >= _AMPLE_INFORMATION * model.parameters.n_weights
    plan = replace(in_float32(plan, kernels), n_warmup=_WARMUP)
    candidates, is_coupled = [], bool(model.n_inputs) and model.baseline_shape[1] > 1
    # With no baseline in the chain, the Gaussian is as close on half the information.
    per_input = total / max(model.n_inputs, 1) * (1 if model.is_sum_over_rows else 2)
    for n_steps, angle, fused, (low, high), least_on_rarest, least_acceptance in _OPTIONS:
        if low <= per_input < high and on_rarest >= least_on_rarest:
            split = SplitHMC(n_steps, angle, fused, coupled=fused and is_coupled)
            trial = replace(plan, steps=[split] if is_ample and fused else [Gibbs(), split])
            candidates.append(Candidate(trial, least_acceptance, _MOST_AUTOCORRELATION))
    return candidates


def for_rare_inputs(plan: AdditivePlan) -> AdditivePlan:
    """Return a cheaper sweep than the adaptive one, if only some rare input has a long tail.

    The split steps move all the other weights, and a few plain ones bring a chain out of that tail.
    """
    model = plan.basis.model
    if model.information.sum() < _AMPLE_INFORMATION * model.n_inputs:
        return plan
    steps: list[Step] = [Gibbs(), Interweave(1), SplitHMC(6), HMC(6, target_accept=0.85, retries=3)]
    return replace(plan, steps=steps, n_warmup=_ADAPTING_WARMUP)


def _diagonalise(penalty: Floats, curvature: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Return s and T with T'PT = diag(s) and T'(curvature + precision P)T = I, for the penalty P.

    Either matrix alone can be singular, so the problem is posed against their sum.
    """
    if not len(penalty):
        return np.zeros(0), np.zeros((0, 0))
    root = Curvature(curvature + np.diag(precision * penalty)).inverse_root
    shares, axes = np.linalg.eigh(root * penalty @ root.T)
    return np.maximum(shares, np.finfo(float).tiny), root.T @ axes
