"""Reading and checking the times at which, and from which, a prediction is asked for."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leapnet._data.columns import check_aligned, resolve
from leapnet._data.messages import warn
from leapnet._data.outcomes import read_times
from leapnet._data.ties import snap
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Floats, Integers

# A time this far past the follow-up is no more than the chance of who was sampled.
_FOLLOW_UP_MARGIN = 1.05


def read_horizons(problem: SurvivalProblem, times: ArrayLike, role: str) -> Floats:
    """Return the times to predict at, with a warning of any past the follow-up."""
    model = problem.model
    values, last = read_times(times, role, problem.in_days), model.follow_up.last_time
    if (latest := values.max(initial=0)) > _FOLLOW_UP_MARGIN * last:
        warn(
            f"{role} reaches {latest:.6g}, past the last follow-up, {last:.6g}. There the "
            "data say nothing of the hazard, and the prediction is a guess. Check the unit of time."
        )
    return snap(values, model.edges)


def warn_if_before_entry(times: Floats, origins: Floats) -> None:
    """Warn of a hazard that is asked for at a time when nobody was at risk yet."""
    if times.size and origins.size and times.min() < origins.max():
        warn(
            f"Nobody was at risk before {origins.max():.6g}, so the hazard at "
            f"{times.min():.6g} rests on later ones alone."
        )


def read_given(given: Any, X: Any, n_rows: int, in_days: bool) -> Floats:
    """Return the time to which the user says that each row has survived."""
    if given is None:
        return np.zeros(n_rows)
    if isinstance(given, str):
        return read_times(resolve(X, given, "given"), "given", in_days)
    if np.ndim(given):
        check_aligned(X=X, given=given)
    return np.broadcast_to(read_times(given, "given", in_days), n_rows)


def read_path(
    X: Any, entry: Any, time: Any, origins: Floats, in_days: bool
) -> tuple[Integers, Floats, Floats]:
    """Return the order of a path's rows, and their windows in it. The last one has no end."""
    start, stop = (
        _read_path_end(X, "entry", entry, in_days),
        _read_path_end(X, "time", time, in_days),
    )
    order = _path_order(start, stop)
    start = np.maximum(start[order], origins[order[0]])
    return order, start, np.maximum(start, np.append(stop[order[:-1]], np.inf))


def _read_path_end(X: Any, role: str, ends: Any, in_days: bool) -> Floats:
    if ends is None:
        raise ValueError(f"A path needs {role}=: the start and the stop of each of its rows.")
    check_aligned(X=X, **{role: ends})
    return read_times(resolve(X, ends, role), role, in_days)


def _path_order(start: Floats, stop: Floats) -> Integers:
    order = np.argsort(start, kind="stable")
    joins_up = np.allclose(start[order[1:]], stop[order[:-1]], rtol=1e-8, atol=0)
    if not (len(order) and joins_up and (start < stop).all()):
        raise ValueError(
            "A path is one subject's rows, each of which starts when the one before it stops. "
            "These have gaps, overlaps or several subjects."
        )
    return order
