"""Taking in a batch of rows, by raising the power of their likelihood from 0 to 1.

The power multiplies the rows' case weights, so every stage is an ordinary model, and the exact
draws of the noise hold for it.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leapnet._approx.particles import Particles
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.smc.moves import Mover
from leapnet._progress import Progress
from leapnet._results.diagnostics import diagnose
from leapnet._results.draws import Draws
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

# Particles are renewed when their effective number falls to this share.
_LEAST_SHARE = 0.5
_SMALLEST_RISE = 1e-250
_BISECTIONS = 16
_MOST_STAGES = 2000
# The seconds past the time limit in which a last renewal may finish, and a last reweighting.
_GRACE, _LAST_GRACE = 0.25, 1.0
# After this share of the time, stages that would not fit are made fewer and larger.
_HURRY_AFTER = 0.5

_LARGEST_R_HAT = 1.1
_LARGEST_EVIDENCE_ERROR = 2.0
_LEAST_MOVED = 0.2
_FEWEST_PARTICLES = 50
_REMEDY = "Raise thin, n_draws or any max_time and fit again, or use method='mcmc'."


def absorb(
    particles: Particles,
    model: NetworkModel,
    n_old: int,
    mover: Mover,
    progress: bool | str,
    max_time: float | None,
    started: float,
) -> tuple[Particles, list[str]]:
    """Update particles that have seen the model's first ``n_old`` rows with the others.

    Also return what the user should be warned of.
    """
    deadline = started + (math.inf if max_time is None else max_time)
    batch, size = model.select(slice(n_old, None)), particles.size
    power, first_power, chains, problems = 0.0, 0.0, None, []
    stage_seconds, hurried_at, weighed, cutoff = 0.0, None, None, deadline + _GRACE
    with one_blas_thread(), Progress(progress, 100, unit="part") as display:
        for stage in range(1, _MOST_STAGES + 1):
            began = time.monotonic()
            if particles.draws is not weighed:
                weighed = particles.draws
                log_likelihood = _log_likelihood(batch, weighed, mover.n_threads, deadline)
                cutoff = deadline + _GRACE - (time.monotonic() - began)
            rise = _largest_rise(particles, log_likelihood, 1 - power)
            if power and _HURRY_AFTER * (deadline - started) < began - started < deadline - started:
                least = _least_rise(power, (deadline - began) / stage_seconds)
                if least > rise:
                    rise, hurried_at = least, hurried_at or power
            is_last = rise == 1 - power
            if not is_last and (stage == _MOST_STAGES or time.monotonic() > min(deadline, cutoff)):
                limit = "The limit on stages" if stage == _MOST_STAGES else f"max_time={max_time}"
                problems.append(
                    f"{limit} was reached when the new rows had {power:.2g} of their weight. They "
                    "were given the rest at once, so the particles have degenerated and "
                    "log_evidence_ is too low. Allow more time, or use method='mcmc'."
                )
                rise, is_last = 1 - power, True
            particles = particles.reweighted(rise * log_likelihood)
            power = 1.0 if is_last else power + rise
            # A batch that the weights alone can take in costs no pass over the earlier rows.
            if not is_last or stage > 1 or not n_old or problems:
                tempered = _tempered(model, n_old, power)
                with suppress(TimeoutError):  # the weighted particles are still valid
                    particles, chains = mover.move(particles, tempered, size, cutoff)
            if is_last:
                break
            stage_seconds = time.monotonic() - began
            # The power grows about geometrically.
            first_power = first_power or power
            display.update(int(100 - 100 * math.log(power) / math.log(first_power)), "tempering")
        display.update(100, "tempering")
    if hurried_at and not problems:
        problems.append(
            f"max_time={max_time} hurried the tempering from when the new rows had "
            f"{hurried_at:.2g} of their weight, so the particles are a rough sample and "
            "log_evidence_ is likely too low. Allow more time, or use method='mcmc'."
        )
    return particles, problems or ([] if chains is None else degeneracy(particles, chains))


def degeneracy(particles: Particles, chains: Draws) -> list[str]:
    """Word what is wrong with the particles, given the chains of the move that made them."""
    statistics, size = chains.statistics, particles.size
    moved = (statistics["moved"] > 0).mean(axis=1).min()
    r_hat = float(diagnose(statistics["log_likelihood"]).r_hat)
    if size < _FEWEST_PARTICLES:
        finding = f"populations of {size} are too small to follow the posterior"
    elif moved < _LEAST_MOVED:
        finding = f"only {moved:.0%} of one population differ from the one before them"
    elif not r_hat < _LARGEST_R_HAT:
        finding = f"the populations disagree on the log-likelihood (R-hat {r_hat:.2f})"
    elif (error := particles.log_evidence()[1]) > _LARGEST_EVIDENCE_ERROR:
        finding = f"the populations disagree on the log evidence (standard error {error:.1f})"
    else:
        return []
    return [f"The particles have degenerated: {finding}. {_REMEDY}"]


def _tempered(model: NetworkModel, n_old: int, power: float) -> NetworkModel:
    return replace(model, weight=np.append(model.weight[:n_old], power * model.weight[n_old:]))


def _log_likelihood(batch: NetworkModel, draws: Draws, n_threads: int, deadline: float) -> Floats:
    """Return each particle's log-likelihood of the batch, or -inf where that overflows."""
    total = np.zeros(draws.values.shape[:2])
    for population, (weights, noise) in enumerate(zip(draws.weights, draws.noise, strict=True)):
        weights = np.ascontiguousarray(weights)
        for rows in row_blocks(len(batch.inputs), len(weights) * batch.sizes[-1], at_least=8):
            if time.monotonic() > deadline + _LAST_GRACE:
                raise TimeoutError(
                    "max_time ran out before the particles had even been weighed against the rows. "
                    "Raise max_time, lower n_draws, or use method='mcmc'."
                )
            outputs = batch.forward(weights, batch.inputs[rows], n_threads)
            with np.errstate(all="ignore"):
                each = batch.outputs.log_likelihood(outputs, batch.targets[rows], noise)
                total[population] += each @ batch.weight[rows]
    is_finite = np.isfinite(total)
    if not is_finite.any(axis=1).all():
        raise ValueError(
            "The rows have no likelihood under any particle. Look for extreme values in them."
        )
    return np.where(is_finite, total, -np.inf)


def _least_rise(power: float, n_stages: float) -> float:
    """Return the rise with which the power, growing geometrically, reaches 1 in so many stages."""
    return power ** (1 - 1 / max(math.floor(n_stages), 1)) - power


def _largest_rise(particles: Particles, log_likelihood: Floats, most: float) -> float:
    """Return the largest rise in the power, up to ``most``, that leaves enough particles."""

    def is_safe(rise: float) -> bool:
        return particles.reweighted(rise * log_likelihood).effective_share() >= _LEAST_SHARE

    if is_safe(most):
        return most
    # Under a vague prior the first rise can be 1e-15, so the search is over its logarithm.
    low, high = math.log(_SMALLEST_RISE), math.log(most)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_safe(math.exp(middle)) else (low, middle)
    return math.exp(low)
