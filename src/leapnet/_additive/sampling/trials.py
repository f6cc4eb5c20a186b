"""Choosing among the split updates for a survival unit, by short trials.

The split sampler sticks or crawls where the Gaussian is far off, as when a column separates the
outcome. A trial at fixed settings shows that; adapting the step first would hide it.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from leapnet._approx.laplace import Laplace, Penalised
from leapnet._data.passes import column_moment
from leapnet._mcmc.sampler import Sampler, Step
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Target
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.model import SurvivalModel
from leapnet._additive.fitting.cost import TermCost
from leapnet._threads import map_on_threads
from leapnet.samplers import HMC, Gibbs, Interweave, Repeat

ADAPTIVE_WARMUP = 400
_CHAINS, _SWEEPS, _ARROW_SWEEPS = 4, 50, 25
_MOST_AUTOCORRELATION = 0.6
# A Gibbs draw frees a precision where the Gaussian is off, but dilutes the negative correlation of
# its other move. From so many events for each weight there is none.
_AMPLE_EVENTS_PER_WEIGHT = 50
# So many sds out, the log posterior must have fallen by this share of the Gaussian's fall.
_PROBE_SDS, _LEAST_DROP = 4.0, 0.6
_PROBED_ROWS, _LEAST_PROBED_VARIANCE = 4, 0.2


class Candidate(NamedTuple):
    """A split sampler, the data on which it is worth a trial, and the acceptance it must show.

    Below that acceptance the next one gives more effective samples for its gradients.
    """

    sampler: SplitHMC
    events_per_input: tuple[float, float]
    # One rare category skews one coefficient. Few steps stick in its tail, which a trial misses.
    min_events_on_rarest_input: float
    min_acceptance: float


# Cheapest first. `python -m bench.gate --only counts` holds the result on S1.
_CANDIDATES = (
    Candidate(SplitHMC(1, fused=True, coupled=True), (100, math.inf), 50, 0.85),
    Candidate(SplitHMC(2, 1.9, fused=True, coupled=True), (20, math.inf), 3, 0.87),
    Candidate(SplitHMC(2, 1.9), (10, 20), 3, 0.855),
    Candidate(SplitHMC(3), (5, math.inf), 0, 0.8),
    # Here the chain makes rare visits to weak priors, which a trial cannot see and where it sticks.
    Candidate(SplitHMC(3), (0, 5), 0, 0.94),
)
# The same under an arrow, whose Gaussian holds every coupling: a sampler and its least acceptance.
_ARROW_CANDIDATES = ((SplitHMC(2, fused=True), 0.8), (SplitHMC(3), 0.75), (SplitHMC(8), 0.7))


def sweep_around(sampler: Sampler) -> list[Step]:
    """Return the usual sweep around a sampler of the weights."""
    return [Gibbs(), Interweave(), sampler]


def adaptive_sweep(n_steps: int) -> list[Step]:
    """Return the sweep for a posterior that is far from any Gaussian."""
    trajectory = HMC(n_steps, target_accept=0.85, window=2, persistence=0.5, retries=3)
    return [Repeat([Gibbs(), Interweave(4), trajectory], 3)]


def has_long_tail(cost: SurvivalCost | TermCost, fit: Laplace) -> bool:
    """Tell whether the risk of some rows can fall much further than the Gaussian allows.

    So it is for a rare category without events. Long steps stick out there, and a short trial
    seldom goes that far. This probes the posterior below the least certain rows.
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
        drop = posterior.evaluate(fit.mode.weights - step)[0] - fit.mode.cost
        if drop < _LEAST_DROP * _PROBE_SDS**2 / 2:
            return True
    return False


def choose_arrow_split(
    target: Target,
    around: list[Step],
    n_skipped: int,
    seed: np.random.SeedSequence,
    n_threads: int,
) -> tuple[SplitHMC | None, int]:
    """Return the cheapest split update that does well after ``around``, and the gradients spent."""
    n_gradients = 0
    for split, least_acceptance in _ARROW_CANDIDATES[n_skipped:]:
        sweep = _sweep(target, [*around, split], seed, n_threads)
        statistics = sweep.run(_ARROW_SWEEPS).statistics
        n_gradients += sweep.n_gradients
        if statistics["acceptance"].mean() >= least_acceptance:
            return copy(split), n_gradients
    return None, n_gradients


def split_candidates(model: SurvivalModel) -> list[tuple[list[Step], float]]:
    """Return the sweeps worth a trial here, cheapest first, with their least acceptance."""
    n_events = model.outcome.weight @ model.outcome.event
    per_input = n_events / max(model.n_inputs, 1)
    on_rarest_input = n_events / _largest_kurtosis(model)
    is_ample = n_events >= _AMPLE_EVENTS_PER_WEIGHT * model.parameters.n_weights
    return [
        ([copy(split)] if is_ample and split.fused else [Gibbs(), copy(split)], least_acceptance)
        for split, (low, high), least_on_rarest, least_acceptance in _CANDIDATES
        if low <= per_input < high and on_rarest_input >= least_on_rarest
    ]


def try_sweep(
    target: Target,
    steps: list[Step],
    least_acceptance: float,
    seed: np.random.SeedSequence,
    n_threads: int,
) -> tuple[bool, int]:
    """Return whether a sweep does well, and the gradients spent."""
    sweep = _sweep(target, steps, seed, n_threads)
    draws = sweep.run(_SWEEPS)
    accepts = draws.statistics["acceptance"].mean() >= least_acceptance
    return accepts and not _creeps(draws), sweep.n_gradients


def _sweep(
    target: Target, steps: list[Step], seed: np.random.SeedSequence, n_threads: int
) -> Sweep:
    return Sweep(
        target, steps, n_chains=_CHAINS, random_state=seed.spawn(_CHAINS), n_threads=n_threads
    )


def _largest_kurtosis(model: SurvivalModel) -> float:
    """Return the inputs' largest fourth moment: for a rare category, about one over its share."""
    return float(column_moment(model.inputs, model.outcome.weight, 4).max(initial=1.0))


def _creeps(draws: Draws) -> bool:
    values = np.concatenate([draws.weights, np.log(draws.precisions)], axis=-1)
    jumps = np.mean(np.diff(values, axis=1) ** 2, axis=(0, 1))
    return bool(np.any(jumps < 2 * (1 - _MOST_AUTOCORRELATION) * values.var(axis=(0, 1))))
