"""Censored outcomes: times, events, delayed entry, weights and subjects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._data.columns import Table, check_aligned, is_table, resolve
from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.moments import weighted_quantiles
from leapnet._data.targets import read_groups, read_nonnegative, read_weights
from leapnet._data.vectors import Vector, as_array
from leapnet._typing import Booleans, Floats, Integers


@dataclass(frozen=True, eq=False)
class SurvivalOutcome:
    """Rows at risk on ``(entry, exit]``; ``subject`` numbers the people they belong to."""

    entry: Floats | None
    exit: Floats
    event: Booleans
    weight: Floats
    subject: Integers | None = None

    def __len__(self) -> int:
        return len(self.exit)

    def take(self, rows: Any) -> "SurvivalOutcome":
        """Select rows by mask, positions or slice."""
        return SurvivalOutcome(
            None if self.entry is None else self.entry[rows],
            self.exit[rows],
            self.event[rows],
            self.weight[rows],
            None if self.subject is None else self.subject[rows],
        )

    def event_quantiles(self, probabilities: list[float]) -> Floats:
        """Return the distinct times by which these shares of the events had happened."""
        event = self.event
        return np.unique(weighted_quantiles(self.exit[event], self.weight[event], probabilities))

    def for_fitting(self) -> "SurvivalOutcome":
        """Refuse an outcome that cannot be fitted, and move time 0 to half the first later time.

        That keeps the order of the times, so Cox's estimate, and gives every row some exposure.
        """
        counted = self.weight > 0
        if not self.event[counted].any():
            raise ValueError(
                f"There are no events in the {np.count_nonzero(counted)} rows, so no hazard can "
                "be estimated. Check the event column: 1 or True is an event, 0 or False censored."
            )
        if self.exit.all():
            return self
        later = self.exit[counted & (self.exit > 0)]
        if not len(later):
            raise ValueError("Every time is 0, so no hazard can be estimated. Check the times.")
        return replace(self, exit=np.where(self.exit > 0, self.exit, later.min() / 2))


def survival_target(
    time: Any, event: Any, entry: Any = None, event_value: Any = None
) -> NDArray[np.void]:
    """Bundle censored outcomes into one ``y`` that scikit-learn can split.

    Parameters
    ----------
    time : array-like of shape (rows,)
        When follow-up ended, at least 0. Durations (timedeltas) are counted in days.
    event : array-like of shape (rows,)
        True or 1 where it ended in the event, False or 0 where it was censored.
    entry : array-like of shape (rows,), optional
        When the row came under observation, before ``time``.
    event_value : scalar or list, optional
        The value or values of ``event`` that mean the event; all others are censored. Any
        coding other than 0/1 needs it.

    Returns
    -------
    ndarray
        A structured array with the fields ``event``, ``time`` and, if given, ``entry``. Without
        ``entry`` scikit-survival reads it too.

    Examples
    --------
    >>> survival_target([5, 8], [2, 1], event_value=2).tolist()
    [(True, 5.0), (False, 8.0)]
    """
    outcome = read_survival(time=time, event=event, entry=entry, event_value=event_value)
    if event_value is not None and len(outcome) and not outcome.event.any():
        raise _absent_event_error(event_value, *_distinct(resolve(None, event, "event")))
    fields: dict[str, NDArray[Any]] = {"event": outcome.event, "time": outcome.exit}
    if outcome.entry is not None:
        fields["entry"] = outcome.entry
    target = np.empty(len(outcome), [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        target[name] = values
    return target


def read_survival(
    X: Any = None,
    y: Any = None,
    *,
    time: Any = None,
    event: Any = None,
    entry: Any = None,
    event_value: Any = None,
    subject: Any = None,
    sample_weight: Any = None,
    fitting: bool = False,
) -> SurvivalOutcome:
    """Read an outcome from ``y``, or from arrays and names of columns of ``X``.

    Every row is kept, those of weight 0 too. ``fitting`` applies ``for_fitting``.
    """
    check_aligned(
        X=X, y=y, time=time, event=event, entry=entry, subject=subject, sample_weight=sample_weight
    )
    if isinstance(y, str):
        raise TypeError(f"y cannot name a column. Name both, as in time={y!r}, event='status'.")
    if y is not None:
        if time is not None or event is not None:
            raise ValueError("Give the outcome either as y or as time= and event=, not both.")
        time, event, entry_in_y = _split_target(y)
        if entry is not None and entry_in_y is not None:
            raise ValueError("y already holds entry times; leave out entry=.")
        entry = entry_in_y if entry is None else entry
        if event.values.dtype == bool and event_value is not None:
            if fitting:
                raise ValueError("y already marks the events; leave out event_value=.")
            # An estimator passes on the value from its fit, which described another column.
            event_value = None
    if time is None and event is None:
        raise ValueError(
            "A survival model requires y to be passed, but the target y is None. Give time= and "
            "event=, as names of columns of X or as arrays, or y=survival_target(time, event)."
        )
    if time is None:
        raise ValueError("event= needs time= beside it: when each row's follow-up ended.")
    if event is None:
        raise ValueError(
            "time= needs event= beside it: whether each row ended in the event (all ones if "
            "nothing is censored)."
        )
    time, event = resolve(X, time, "time"), resolve(X, event, "event")
    entry = None if entry is None else resolve(X, entry, "entry")
    if entry is not None and entry.is_duration != time.is_duration and entry.values.any():
        raise TypeError(
            "One of time and entry is a duration, counted in days, and the other is not. Give "
            "both as durations, or both as numbers in one unit."
        )
    outcome = SurvivalOutcome(
        entry=None if entry is None else read_nonnegative(entry, "entry"),
        exit=read_nonnegative(time, "time"),
        event=_read_events(event, event_value),
        weight=read_weights(sample_weight, event.values[:, None] if X is None else X),
        subject=None if subject is None else read_groups(subject, "subject", X)[0],
    )
    _check_spells(outcome)
    if fitting and event_value is not None and not outcome.event.any():
        raise _absent_event_error(event_value, *_distinct(event))
    return outcome.for_fitting() if fitting else outcome


def read_times(times: Any, role: str = "times") -> Floats:
    """Read one time or several, in the order given; durations are counted in days."""
    if not hasattr(times, "__len__") or (isinstance(times, np.ndarray) and times.ndim == 0):
        times = as_array(times, role).reshape(1)
    return read_nonnegative([times] if isinstance(times, str) else times, role)


def read_time(time: Any, role: str) -> float:
    """Read exactly one time."""
    times = read_times(time, role)
    if len(times) != 1:
        raise ValueError(f"{role} must be one time, not {len(times)}.")
    return float(times[0])


def _split_target(y: Any) -> tuple[Vector, Vector, Vector | None]:
    if is_table(y):
        table = Table(y, "y")
        fields = {name: table.column(index) for index, name in enumerate(table.names)}
        if {"time", "event"} <= fields.keys() <= {"time", "event", "entry"}:
            return fields["time"], fields["event"], fields.get("entry")
        # scikit-survival's fields have any names: the boolean one is the event.
        flags = [field for field in fields.values() if field.values.dtype == bool]
        others = [field for field in fields.values() if field.values.dtype != bool]
        if len(flags) == len(others) == 1:
            return others[0], flags[0], None
    raise ValueError(
        "y does not say which values are times and which are events. Build it with "
        "survival_target(time, event), or pass time= and event= instead."
    )


def _distinct(vector: Vector) -> tuple[str, list[Any]]:
    return vector.title, read_groups(vector, "event")[1].tolist()


def _read_events(vector: Vector, event_value: Any) -> Booleans:
    codes, labels = read_groups(vector, "event")
    values = labels.tolist()
    if event_value is None:
        if not all(value in (0, 1) for value in values):
            found = zip(values[:8], np.bincount(codes), strict=False)
            counts = ", ".join(f"{value!r} ({n} row{'s' * int(n > 1)})" for value, n in found)
            choices = " or ".join(f"event_value={value!r}" for value in values[:3])
            raise ValueError(
                f"{vector.title} must be 0/1 or boolean, but holds {counts}"
                f"{', ...' * (len(values) > 8)}. Name the value that means the event, as in "
                f"{choices}; all others count as censored."
            )
        event_value = 1
    is_several = isinstance(event_value, list | tuple | set | np.ndarray)
    wanted = list(event_value) if is_several else [event_value]
    kinds = {isinstance(value, str) for value in values}
    if values and not kinds & {isinstance(value, str) for value in wanted}:
        raise _absent_event_error(event_value, vector.title, values)
    return np.array([value in wanted for value in values], dtype=bool)[codes]


def _absent_event_error(event_value: Any, title: str, values: list[Any]) -> ValueError:
    return ValueError(
        f"There are no events: event_value={event_value!r} does not occur in {title}, which "
        f"holds {listing(values)}. Name one of those."
    )


def _check_spells(outcome: SurvivalOutcome) -> None:
    if outcome.entry is not None and (empty := outcome.entry >= outcome.exit).any():
        raise ValueError(
            f"entry is not before time {in_rows(empty)}. A row is at risk on (entry, time], both "
            "on one clock: correct those rows or drop them."
        )
    if outcome.subject is None:
        return
    start = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    order = np.lexsort((start, outcome.subject))
    order = order[outcome.weight[order] > 0]
    earlier, later = order[:-1], order[1:]
    overlaps = np.zeros(len(outcome), dtype=bool)
    same_subject = outcome.subject[later] == outcome.subject[earlier]
    overlaps[later] = same_subject & (start[later] < outcome.exit[earlier])
    if overlaps.any():
        warn(
            f"Rows of one subject overlap in time {in_rows(overlaps)}, so that time at risk "
            "counts twice. For start/stop data, pass each row's start as entry=."
        )
