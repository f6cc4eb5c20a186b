"""Censored outcomes: times, events, delayed entry, weights and subjects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._data.columns import Table, check_aligned, is_table, resolve
from leapnet._data.events import as_values, read_causes, read_events
from leapnet._data.labels import as_read, label_text
from leapnet._data.messages import Trust, in_rows, listing, refuse
from leapnet._data.oddities import check_numbers
from leapnet._data.targets import read_groups, read_nonnegative, read_weights
from leapnet._data.text import text_error
from leapnet._data.ties import ROUNDING, merge_near_ties, snap
from leapnet._data.vectors import Vector, as_array, check_same_kind
from leapnet._typing import Booleans, Floats, Integers

_TARGET_FIELDS = {"time", "event", "entry", "time_upper", "cause"}


@dataclass(frozen=True, eq=False)
class SurvivalOutcome:
    """Rows at risk on ``(entry, exit]``; ``subject`` numbers the people they belong to.

    Where ``upper`` is finite, ``event`` is false and the event lies in ``(exit, upper]``; ``exit``
    may then equal the entry. ``cause`` is the number of each event's cause, and -1 without one.
    With ``cluster``, only rows in different clusters are taken as independent. With ``state``, the
    number of the state that each row is in, the causes are transitions.
    """

    entry: Floats | None
    exit: Floats
    event: Booleans
    weight: Floats
    subject: Integers | None = None
    upper: Floats | None = None
    cause: Integers | None = None
    cluster: Integers | None = None
    state: Integers | None = None

    def __len__(self) -> int:
        return len(self.exit)

    def take(self, rows: Any) -> "SurvivalOutcome":
        """Select rows by mask, positions or slice."""
        present = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None}
        return replace(self, **{name: values[rows] for name, values in present.items()})

    @property
    def bracketed(self) -> Booleans:
        """Mark the interval-censored rows."""
        return np.zeros(len(self), dtype=bool) if self.upper is None else np.isfinite(self.upper)

    def clocks(self) -> dict[str, Floats]:
        """Return those of the exits, entries and upper ends that there are, by their roles."""
        clocks = {"time": self.exit, "entry": self.entry, "time_upper": self.upper}
        return {role: clock for role, clock in clocks.items() if clock is not None}

    @property
    def is_first(self) -> Booleans:
        """Mark each subject's first row. Without entry times, its rows are all at once."""
        return self._is_end(-1)

    @property
    def is_last(self) -> Booleans:
        """Mark each subject's last row, whose exit is the same however its time is split."""
        return self._is_end(1)

    def _is_end(self, sign: int) -> Booleans:
        if self.subject is None or self.entry is None:
            return np.ones(len(self), dtype=bool)
        order = np.lexsort((sign * self.entry, self.subject))
        return np.append(np.diff(self.subject[order]) != 0, True)[np.argsort(order)]

    def times(self) -> Floats:
        """Return 0 and the distinct entries, exits and upper ends, in order."""
        times = np.concatenate([[0.0], *self.clocks().values()])
        return np.unique(times[times < np.inf])

    def at_midpoints(self) -> "SurvivalOutcome":
        """Put each interval-censored event in the middle of its interval."""
        if self.upper is None:
            return self
        middle = np.where(self.bracketed, (self.exit + self.upper) / 2, self.exit)
        return replace(self, exit=middle, event=self.event | self.bracketed, upper=None)

    def for_cause(self, index: int) -> "SurvivalOutcome":
        """Keep one cause as the event, and censor the others."""
        assert self.cause is not None
        return replace(self, event=self.cause == index, cause=None, state=None)

    def snapped_to(self, edges: Floats) -> "SurvivalOutcome":
        """Move the times that differ from an edge only by rounding onto it."""
        return self._moved(lambda *clocks: [snap(clock, edges) for clock in clocks])

    def for_fitting(self) -> "SurvivalOutcome":
        """Refuse an outcome that cannot be fitted, and move time 0 to half the first later time.

        That keeps the order of the times, so Cox's estimate, and gives every row some exposure.
        """
        if not len(self):
            raise ValueError(
                "X has 0 sample(s), so there is nothing to fit. Check how it was read."
            )
        counted = self.weight > 0
        if not (self.event | self.bracketed)[counted].any():
            raise ValueError(
                f"There are no events in the {np.count_nonzero(counted)} rows, so no hazard can "
                "be estimated. Check the event column: 1 or True is an event, 0 or False censored."
            )
        if not (at_zero := (self.exit == 0) & ~self.bracketed).any():
            return self
        later = self.take(counted).times()[1:]
        if not len(later):
            raise ValueError("Every time is 0, so no hazard can be estimated. Check the times.")
        return replace(self, exit=np.where(at_zero, later[0] / 2, self.exit))

    def _moved(self, move: Callable[..., list[Floats]]) -> "SurvivalOutcome":
        """Move all clocks by a rounding error, but close no spell that is really there."""
        clocks = self.clocks()
        moved = dict(zip(clocks, move(*clocks.values()), strict=True))
        if self.entry is not None:
            is_real = self.exit - self.entry > ROUNDING * self.exit.mean() if len(self) else False
            if (closed := is_real & (moved["entry"] >= moved["time"])).any():
                moved = {name: np.where(closed, clocks[name], moved[name]) for name in clocks}
        upper = moved.get("time_upper", np.inf)
        is_exact = upper <= moved["time"]
        upper = np.where(is_exact, np.inf, upper)
        return replace(
            self,
            entry=moved.get("entry"),
            exit=moved["time"],
            event=self.event | is_exact,
            upper=upper if np.isfinite(upper).any() else None,
        )


def survival_target(
    time: Any,
    event: Any = None,
    entry: Any = None,
    event_value: Any = None,
    *,
    time_upper: Any = None,
    causes: Any = None,
    trust: str | Sequence[str] = (),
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
    time_upper : array-like of shape (rows,), optional
        In place of ``event``: the event lies in ``(time, time_upper]``. Equal times are an exact
        event, and an infinite or missing one is censored. ``time`` may be 0 or missing.
    causes : list, optional
        The values of ``event`` that are competing risks; all others are censored.
    trust : str or list of str, optional
        ``"event"`` says that a status which looks like a code for "unknown" means censored.

    Returns
    -------
    ndarray
        A structured array with the fields ``event``, ``time`` and, if given, ``entry``,
        ``time_upper`` and ``cause`` (as text). With only the first two, scikit-survival reads it.

    Examples
    --------
    >>> survival_target([5, 8], [2, 1], event_value=2).tolist()
    [(True, 5.0), (False, 8.0)]
    """
    check_aligned(time=time, event=event, entry=entry, time_upper=time_upper)
    given = {"time": time, "event": event, "entry": entry, "time_upper": time_upper}
    outcome = _read_columns(_resolved(None, given), event_value, causes, True, as_values(trust))
    _check_spells(outcome)
    columns: dict[str, NDArray[Any]] = {
        "event": outcome.event | outcome.bracketed,
        "time": outcome.exit,
    }
    if outcome.entry is not None:
        columns["entry"] = outcome.entry
    if outcome.upper is not None:
        columns["time_upper"] = np.where(outcome.event, outcome.exit, outcome.upper)
    if outcome.cause is not None:
        columns["cause"] = np.array([*map(label_text, as_values(causes)), ""])[outcome.cause]
    target = np.empty(len(outcome), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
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
    time_upper: Any = None,
    causes: Any = None,
    fitting: bool = False,
    trust: Trust = (),
) -> SurvivalOutcome:
    """Read an outcome from ``y``, or from arrays and names of columns of ``X``.

    Every row is kept, those of weight 0 too, and times that differ only by rounding are merged.
    ``fitting`` applies ``for_fitting``. With ``trust=None``, what it could lift is only warned of.
    """
    given = {"time": time, "event": event, "entry": entry, "time_upper": time_upper}
    check_aligned(X=X, y=y, **given, subject=subject, sample_weight=sample_weight)
    if isinstance(y, str):
        raise TypeError(f"y cannot name a column. Name both, as in time={y!r}, event='status'.")
    if y is not None:
        if time is not None or event is not None:
            raise ValueError("Give the outcome either as y or as time= and event=, not both.")
        in_y = _split_target(y)
        for role in in_y:
            if given.get(role) is not None:
                raise ValueError(f"y already holds {role} times; leave out {role}=.")
        given |= in_y
        if in_y["event"].values.dtype == bool and event_value is not None:
            if fitting:
                raise ValueError("y already marks the events; leave out event_value=.")
            # An estimator passes on the value from its fit, which described another column.
            event_value = None
        if "cause" in in_y and causes is not None:
            given["event"] = _status_of(in_y["cause"])
            causes = [label_text(cause) for cause in as_values(causes)]
        elif "cause" in in_y and fitting:
            raise ValueError(
                f"y holds competing risks. Name them in fit, as in causes={causes_in(y)}, or build "
                "y with event_value= to count them as one event."
            )
    columns = _resolved(X, given)
    outcome = _read_columns(columns, event_value, causes, fitting, trust)._moved(merge_near_ties)
    if sample_weight is not None:
        outcome = replace(outcome, weight=read_weights(sample_weight, X))
    if subject is not None:
        outcome = replace(outcome, subject=read_groups(subject, "subject", X)[0])
    _check_spells(outcome)
    _check_overlaps(outcome, [subject if isinstance(subject, str) else "subject", "subject"], trust)
    for role, clock in outcome.clocks().items():
        names, counted = [columns[role].name or role, role, "y"], outcome.weight > 0
        check_numbers(columns[role].title, names, clock, counted & (clock < np.inf), trust)
    return outcome.for_fitting() if fitting else outcome


def causes_in(y: Any) -> list[str]:
    """Return the causes that occur in a target built with ``causes``, as text."""
    cause = _split_target(y).get("cause")
    levels = None if cause is None else cause.as_labels().levels
    return [] if levels is None else [label_text(level) for level in levels]


def read_times(times: Any, role: str = "times", in_days: bool = True) -> Floats:
    """Read one time or several, in the order given. Durations need a clock that counts days."""
    if not hasattr(times, "__len__") or (isinstance(times, np.ndarray) and times.ndim == 0):
        times = as_array(times, role).reshape(1)
    vector = resolve(None, [times] if isinstance(times, str) else times, role)
    if not in_days:
        check_same_kind(vector, was_duration=False)
    return read_nonnegative(vector, role)


def read_time(time: Any, role: str, in_days: bool = True) -> float:
    """Read exactly one time."""
    times = read_times(time, role, in_days)
    if len(times) != 1:
        raise ValueError(f"{role} must be one time, not {len(times)}.")
    return float(times[0])


def _split_target(y: Any) -> dict[str, Vector]:
    if is_table(y):
        table = Table(y, "y")
        columns = {
            as_read(name): replace(table.column(index), name=name)
            for index, name in enumerate(table.names)
        }
        if {"time", "event"} <= columns.keys() <= _TARGET_FIELDS:
            return columns
        # scikit-survival's fields have any names: the boolean one is the event.
        flags = [column for column in columns.values() if column.values.dtype == bool]
        others = [column for column in columns.values() if column.values.dtype != bool]
        if len(flags) == len(others) == 1:
            return {"time": others[0], "event": flags[0]}
    raise ValueError(
        "y does not say which values are times and which are events. Build it with "
        "survival_target(time, event), or pass time= and event= instead."
    )


def _status_of(cause: Vector) -> Vector:
    """Turn a target's causes, which are blank where censored, into an event column."""
    cause = cause.as_labels()
    assert cause.levels is not None
    levels = np.array(["", *map(label_text, cause.levels)], dtype=object)
    return Vector(cause.title, cause.values + 1, levels)


def _resolved(X: Any, given: dict[str, Any]) -> dict[str, Vector]:
    roles = {role for role, argument in given.items() if argument is not None}
    if not roles & {"time", "event", "time_upper"}:
        raise ValueError(
            "A survival model requires y to be passed, but the target y is None. Give time= and "
            "event=, as names of columns of X or as arrays, or y=survival_target(time, event)."
        )
    if "time" not in roles:
        role = "event" if "event" in roles else "time_upper"
        raise ValueError(f"{role}= needs time= beside it: when each row's follow-up ended.")
    if not roles & {"event", "time_upper"}:
        raise ValueError(
            "time= needs event= beside it: whether each row ended in the event (all ones if "
            "nothing is censored)."
        )
    columns = {role: resolve(X, given[role], role) for role in given if role in roles}
    for role in roles & {"entry", "time_upper"}:
        clocks = (columns["time"], columns[role])
        is_set = all(clock.values[~clock.gaps()].any() for clock in clocks)
        if is_set and clocks[0].is_duration != clocks[1].is_duration:
            raise TypeError(
                f"One of time and {role} is a duration, counted in days, and the other is not. "
                "Give both as durations, or both as numbers in one unit."
            )
    return columns


def _read_columns(
    columns: dict[str, Vector], event_value: Any, causes: Any, complete: bool, trust: Trust
) -> SurvivalOutcome:
    """Read the times as they are, with weights of 1."""
    entry = read_nonnegative(columns["entry"], "entry") if "entry" in columns else None
    weight = np.ones(len(columns["time"]))
    if causes is not None and (event_value is not None or "time_upper" in columns):
        raise ValueError(
            "causes= names the events itself, and needs their exact times: leave out "
            f"{'time_upper' if event_value is None else 'event_value'}=, or causes=."
        )
    if "time_upper" in columns:
        lower, upper = _read_ends(columns["time"], columns["time_upper"], entry)
        if "event" in columns:
            _check_agreement(read_events(columns["event"], event_value, complete, trust), upper)
        elif event_value is not None and complete:
            raise ValueError("event_value= describes event=, which is not given; leave it out.")
        is_exact = upper == lower
        upper[is_exact] = np.inf
        return SurvivalOutcome(entry, lower, is_exact, weight, upper=upper)
    time = read_nonnegative(columns["time"], "time")
    if causes is not None:
        cause = read_causes(columns["event"], causes, complete, trust)
        return SurvivalOutcome(entry, time, cause >= 0, weight, cause=cause)
    event = read_events(columns["event"], event_value, complete, trust)
    return SurvivalOutcome(entry, time, event, weight)


def _read_ends(time: Vector, time_upper: Vector, entry: Floats | None) -> tuple[Floats, Floats]:
    """Return the ends of the intervals that hold the events; the upper is inf where censored."""
    for vector in (time, time_upper):
        if vector.levels is not None and not vector.gaps().all():
            raise text_error(vector)
    lower, upper = (
        np.full(len(vector), np.nan) if vector.levels is not None else vector.values.astype(float)
        for vector in (time, time_upper)
    )
    upper[np.isnan(upper)] = np.inf
    is_left = np.isfinite(upper) & (np.isnan(lower) | np.isneginf(lower) | (lower == 0))
    lower[is_left] = 0.0 if entry is None else entry[is_left]
    lower = read_nonnegative(Vector(time.title, lower), "time")
    if (backward := upper < lower * (1 - ROUNDING)).any():
        raise ValueError(
            f"{time_upper.title} is before time, or before entry, {in_rows(backward)}: "
            f"{listing(upper[backward], 3)}. Make it missing or inf where no event was seen, and "
            "correct the rest."
        )
    return lower, np.maximum(upper, lower)


def _check_agreement(event: Booleans, upper: Floats) -> None:
    if (differs := event != np.isfinite(upper)).any():
        raise ValueError(
            f"event contradicts time_upper {in_rows(differs)}. time_upper must be missing or inf "
            "in the censored rows, and only there; event= is then not needed."
        )


def _check_spells(outcome: SurvivalOutcome) -> None:
    start = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    empty = np.where(outcome.bracketed, start > outcome.exit, start >= outcome.exit)
    if outcome.entry is not None and empty.any():
        raise ValueError(
            f"entry is not before time {in_rows(empty)}. A row is at risk on (entry, time], both "
            "on one clock: correct those rows or drop them."
        )


def _check_overlaps(outcome: SurvivalOutcome, names: list[str], trust: Trust) -> None:
    if outcome.subject is None:
        return
    start = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    order = np.lexsort((start, outcome.subject))
    order = order[outcome.weight[order] > 0]
    earlier, later = order[:-1], order[1:]
    overlaps = np.zeros(len(outcome), dtype=bool)
    same_subject = outcome.subject[later] == outcome.subject[earlier]
    overlaps[later] = same_subject & (start[later] < outcome.exit[earlier])
    # A metric takes subject= for clusters too, and only their rows can end at the same time.
    is_tied = same_subject & (outcome.exit[later] == outcome.exit[earlier])
    if overlaps.any() and not (trust is None and outcome.entry is None and is_tied.any()):
        refuse(
            f"Rows of one subject overlap in time {in_rows(overlaps)}, so that time at risk "
            "counts twice. For start/stop data, pass each row's start as entry=, and drop any "
            "repeated rows. Only the rows of a cluster, such as two eyes, may overlap.",
            names,
            trust,
        )
