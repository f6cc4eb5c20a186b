"""Choosing among the split updates for a survival unit, by short trials.

The split sampler sticks or crawls where the Gaussian is far off, as when a column separates the
outcome. A trial at fixed settings shows that; adapting the step first would hide it.
"""

from collections.abc import Iterator

import numpy as np

from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Target
from leapnet._mcmc.updates import SplitHMC
from leapnet._results.draws import Draws
from leapnet._survival.blocks import row_blocks
from leapnet._survival.model import SurvivalModel
from leapnet.samplers import Gibbs

_CHAINS, _SWEEPS = 4, 50
_MOST_AUTOCORRELATION = 0.6


def choose_split(
    model: SurvivalModel, target: Target, seed: np.random.SeedSequence, n_threads: int
) -> tuple[SplitHMC | None, int]:
    """Return the cheapest split update that does well, if any does, and the gradients spent."""
    n_gradients = 0
    for split, least_acceptance in _candidates(model):
        sweep = Sweep(
            target,
            [Gibbs(), split],
            n_chains=_CHAINS,
            random_state=seed.spawn(_CHAINS),
            n_threads=n_threads,
        )
        draws = sweep.run(_SWEEPS)
        n_gradients += sweep.n_gradients
        if draws.statistics["acceptance"].mean() >= least_acceptance and not _creeps(draws):
            return split, n_gradients
    return None, n_gradients


def _candidates(model: SurvivalModel) -> Iterator[tuple[SplitHMC, float]]:
    """Yield the updates worth a trial, cheapest first, with the acceptance that each must show.

    Below that acceptance the next one gives more effective samples for its gradients.
    """
    n_events = model.outcome.weight @ model.outcome.event
    per_input = n_events / max(model.n_inputs, 1)
    # One rare category skews one coefficient. Few steps stick in its tail, which a trial misses.
    on_rarest_input = n_events / _largest_kurtosis(model)
    if per_input >= 100 and on_rarest_input >= 50:
        yield SplitHMC(1, fused=True, coupled=True), 0.85
    if per_input >= 20 and on_rarest_input >= 3:
        yield SplitHMC(2, fused=True), 0.87
    elif per_input >= 10 and on_rarest_input >= 3:
        yield SplitHMC(2), 0.87
    # With few events per input the chain makes rare visits to weak priors, which a trial cannot
    # see and where it sticks, so there the trial must go very well.
    yield SplitHMC(3), 0.8 if per_input >= 5 else 0.94


def _largest_kurtosis(model: SurvivalModel) -> float:
    """Return the inputs' largest fourth moment: for a rare category, about one over its share."""
    weight, moments = model.outcome.weight, np.zeros(model.n_inputs)
    for rows in row_blocks(len(weight), model.n_inputs):
        moments += weight[rows] @ np.square(np.square(model.inputs[rows]))
    return float(np.max(moments / weight.sum(), initial=1.0))


def _creeps(draws: Draws) -> bool:
    values = np.concatenate([draws.weights, np.log(draws.precisions)], axis=-1)
    jumps = np.mean(np.diff(values, axis=1) ** 2, axis=(0, 1))
    return bool(np.any(jumps < 2 * (1 - _MOST_AUTOCORRELATION) * values.var(axis=(0, 1))))
