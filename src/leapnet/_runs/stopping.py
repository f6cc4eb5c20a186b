"""When a run has enough draws. Checks come at fixed numbers of them, whatever the clock says."""

import math
from collections.abc import Iterator

import numpy as np

from leapnet._contracts import Settings
from leapnet._results.convergence import LIMITS, mixing, smallest_ess
from leapnet._results.monitoring import Monitored
from leapnet._typing import Floats

_FIRST_CHECK, _CHECK_GROWTH = 100, 1.25
# Past so many numbers in all, draws are not kept for their own sake.
_CHEAP_VALUES = 1 << 23
# Predictions gain little past the usual length, however slowly their error falls.
_MOST_FOR_PREDICTIONS = 900
# In predictive sds. This error costs about 0.001 in the log score.
_PRECISE = 0.05
# Twice the draws of mixed chains leave 0.71 of the error; those of unmixed ones leave nearly all.
_STALLED = 0.9
# No stall is believed before this many draws, for predictions and for summaries.
_FIRST_STALL, _FIRST_ESS_STALL = 200, 1000
# In the log-likelihood's own sds. A deep network climbs for ever, with little gain on new rows, so
# a climb prolongs a run only up to so many draws.
_LARGEST_CLIMB, _LONGEST_CLIMB = 1.0, 300


def is_open_ended(settings: Settings) -> bool:
    """Say whether the draws themselves decide when the run ends."""
    return settings.auto_draws or settings.target_ess is not None


def most_draws(settings: Settings) -> int:
    """Return the draws per chain at which a run ends in any case."""
    if not settings.auto_draws:
        return settings.n_draws
    needed = math.ceil(10 * (settings.target_ess or 0) / settings.n_chains)
    return max(settings.most_auto_draws, needed)


def affordable(n_draws: int, settings: Settings, width: int) -> int:
    """Return so many draws for each chain, or fewer if each has very many numbers."""
    return max(_FIRST_CHECK, min(n_draws, _CHEAP_VALUES // (settings.n_chains * width)))


def stops(settings: Settings, most: int, width: int) -> Iterator[int]:
    """Yield the numbers of draws at which to check, the last of which is ``most``.

    A draw has ``width`` numbers.
    """
    n_draws = affordable(settings.least_auto_draws * (settings.target_ess is None), settings, width)
    while is_open_ended(settings) and n_draws < most:
        yield n_draws
        n_draws = math.ceil(n_draws * _CHECK_GROWTH)
    yield most


def draws_needed(monitored: Monitored, n_draws: int, settings: Settings) -> int:
    """Return ``n_draws`` if they are enough, and otherwise a guess at how many will be."""
    if settings.target_ess is not None:
        share = smallest_ess(monitored.quantities) / settings.target_ess
    elif monitored.is_for_prediction:
        share = _share_for_predictions(monitored, n_draws)
    else:
        share = _share_for_summaries(monitored, n_draws)
    if share >= 1:
        return n_draws
    return math.ceil(n_draws * max(1 / share if share > 0 else 0, _CHECK_GROWTH))


def _share_for_predictions(monitored: Monitored, n_draws: int) -> float:
    # A stall can come at any check, so no guess goes beyond the next one.
    if n_draws >= _MOST_FOR_PREDICTIONS:
        return 1.0
    if n_draws < _LONGEST_CLIMB and _is_climbing(monitored.quantities["log_likelihood"]):
        return 0.0
    predictions = monitored.predictions()
    error = predictions.errors()[0]
    has_stalled = (
        n_draws >= _FIRST_STALL and error > _STALLED * predictions.first_half().errors()[0]
    )
    return float(not error > _PRECISE or has_stalled)


def _share_for_summaries(monitored: Monitored, n_draws: int) -> float:
    """Aim at the customary ESS of 400, which leaves a mean an error of 5% of its posterior sd."""
    quantities = monitored.quantities
    ess, mixes_well = mixing(quantities, monitored.reported)
    if n_draws >= _FIRST_ESS_STALL and not monitored.reported:
        half = {name: values[:, : values.shape[1] // 2] for name, values in quantities.items()}
        if not smallest_ess(half) < _STALLED**2 * ess:
            return 1.0
    share = ess / (2 * LIMITS.ess)
    return share if share < 1 else float(mixes_well)


def _is_climbing(log_likelihood: Floats) -> bool:
    """Say whether the chains are still finding better fits, so that more draws will help."""
    first, second = np.array_split(log_likelihood, 2, axis=1)
    return bool(second.mean() - first.mean() > _LARGEST_CLIMB * second.std(axis=1).mean())
