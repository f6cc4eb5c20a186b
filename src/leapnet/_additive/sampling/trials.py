"""Choosing among split updates by short trials.

The split sampler sticks or crawls where the Gaussian is far off, as when a column separates the
outcome. A trial at fixed settings shows that; adapting the step first would hide it.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.sampling.plan import AdditivePlan, Kernels
from leapnet._approx.laplace import Laplace, Penalised
from leapnet._mcmc.sweep import Sweep
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._threads import map_on_threads

_CHAINS = 4
# Half as many sweeps tell an acceptance rate.
_SWEEPS_FOR_AUTOCORRELATION = 50
# So many sds out, the log posterior must have fallen by this share of the Gaussian's fall.
_PROBE_SDS, _LEAST_DROP = 4.0, 0.6
_PROBED_ROWS, _LEAST_PROBED_VARIANCE = 4, 0.2
# From so many inputs in all, a pass waits for memory, and float32 is over twice as fast.
_MANY_VALUES = 100_000
# The margin for close tests is a multiple of the spread of float32's errors over some draws. Past
# the widest margin, too many would be repeated.
_MARGIN_DRAWS, _MARGIN_SPREADS, _WIDEST_MARGIN = 8, 30, 0.2


class Candidate(NamedTuple):
    """A plan, and what its trial must show. Below that acceptance, the next one is faster."""

    plan: AdditivePlan
    least_acceptance: float
    most_autocorrelation: float | None = None


def first_that_mixes(
    candidates: Iterable[Candidate],
    fallback: AdditivePlan,
    kernels: Kernels,
    seed: np.random.SeedSequence,
    n_threads: int,
) -> AdditivePlan:
    """Return the first plan that passes its trial, with the gradients of all the trials."""
    chosen, n_gradients = fallback, fallback.n_gradients
    for plan, least_acceptance, most in candidates:
        n_sweeps = _SWEEPS_FOR_AUTOCORRELATION // (1 + (most is None))
        draws, spent = run_briefly(plan, kernels, 0, n_sweeps, seed, n_threads)
        n_gradients += spent
        accepts = draws.statistics["acceptance"].mean() >= least_acceptance
        if accepts and (most is None or _largest_autocorrelation(draws) <= most):
            chosen = plan
            break
    return replace(chosen, n_gradients=n_gradients, spare=[kernels])


def run_briefly(
    plan: AdditivePlan,
    kernels: Kernels,
    n_warmup: int,
    n_draws: int,
    seed: np.random.SeedSequence,
    n_threads: int,
    n_chains: int = _CHAINS,
) -> tuple[Draws, int]:
    """Return a few chains' draws in their own coordinates, and the gradients spent."""
    sweep = Sweep(
        replace(plan.target_from(kernels), report=None),
        plan.steps,
        n_chains=n_chains,
        n_warmup=n_warmup,
        random_state=seed.spawn(n_chains),
        n_threads=n_threads,
    )
    return sweep.run(n_draws), sweep.n_gradients


def in_float32(plan: AdditivePlan, kernels: Kernels) -> AdditivePlan:
    """For a large table, return the plan with a wide bound on float32's error in a log ratio."""
    if plan.dtype != "float64" or plan.basis.model.inputs.size < _MANY_VALUES:
        return plan
    start, rng = plan.target_from(kernels).start, np.random.default_rng(0)
    errors = [
        kernels.value("float32", weights) - kernels.value("float64", weights)
        for weights in (start(rng).weights for _ in range(_MARGIN_DRAWS))
    ]
    margin = _MARGIN_SPREADS * (max(errors) - min(errors))
    is_sound = np.isfinite(errors).all() and margin < _WIDEST_MARGIN
    return replace(plan, margin=margin) if is_sound else plan


def has_long_tail(cost: Cost, fit: Laplace) -> bool:
    """Tell whether some rows' predictors can go much further than the Gaussian allows.

    So it is for a rare category without events. Long steps stick out there, and a short trial
    seldom goes that far. This probes the posterior on either side of the least certain rows.
    """
    model, posterior = cost.model, Penalised(cost, fit.parameters, fit.precisions)
    root = fit.mode.curvature.inverse_root
    inputs = model.inputs[:, : model.n_linear]
    to_scores = model.coef_basis.vectors @ root[:, fit.parameters["coef"].index[0]].T
    covariance, variances = to_scores @ to_scores.T, np.empty(len(inputs))

    def find_variances(rows: slice) -> None:
        variances[rows] = np.einsum("rk,rk->r", inputs[rows] @ covariance, inputs[rows])

    blocks = row_blocks(len(inputs), model.n_linear, at_least=256)
    map_on_threads(find_variances, blocks, cost.n_threads)
    uncertain = np.flatnonzero(variances > _LEAST_PROBED_VARIANCE)
    for row in uncertain[np.argsort(-variances[uncertain])[:_PROBED_ROWS]]:
        step = _PROBE_SDS * (inputs[row] @ to_scores @ root) / np.sqrt(variances[row])
        lowest = min(posterior.evaluate(fit.mode.weights + sign * step)[0] for sign in (-1, 1))
        if lowest - fit.mode.cost < _LEAST_DROP * _PROBE_SDS**2 / 2:
            return True
    return False


def _largest_autocorrelation(draws: Draws) -> float:
    values = np.concatenate([draws.weights, np.log(draws.precisions)], axis=-1)
    jumps, variances = np.mean(np.diff(values, axis=1) ** 2, axis=(0, 1)), values.var(axis=(0, 1))
    return float(np.max(1 - jumps[variances > 0] / 2 / variances[variances > 0], initial=0))
