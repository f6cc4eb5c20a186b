"""The column that says how each row's follow-up ended."""

import re
from typing import Any

import numpy as np

from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.targets import read_groups
from leapnet._data.text import is_gap_marker, is_plain_number, label_text
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Integers

_NAMES_THE_OPPOSITE = re.compile(
    r"column '(?:is|was|right)?[-_. ]?(?:cnsr|censor(?:ed|ing)?|alive|survived)(?![a-z])", re.I
)
# Statuses are numbered from 0 or 1; 9 and above are the usual codes for "unknown".
_LARGEST_STATUS = 8
_LARGEST_ODD_SHARE = 0.25


def as_values(argument: Any) -> list[Any]:
    """Return one value or several as a list of plain Python values."""
    is_several = np.iterable(argument) and not isinstance(argument, str | bytes)
    values = argument if is_several else [argument]
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def read_events(vector: Vector, event_value: Any, complete: bool) -> Booleans:
    """Mark the events. ``complete`` data, unlike a test set, should hold every value named."""
    if event_value is None:
        status = None if vector.values.dtype == bool else _Status(vector)
        if status is not None and not all(value in (0, 1) for value in status.values):
            raise status.coding_error()
        if _NAMES_THE_OPPOSITE.search(vector.title):
            warn(
                f"{vector.title} is named as if 1 or True meant no event, but that is read as the "
                "event. Give it as event= with event_value=0 if so, or event_value=1 if not."
            )
        return vector.values.copy() if status is None else status.positions([1]) >= 0
    status, wanted = _Status(vector), as_values(event_value)
    absent = [value for value in wanted if value not in status.values]
    if status.values and len(absent) == len(wanted):
        message = (
            f"There are no events: event_value={event_value!r} does not occur in {vector.title}, "
            f"which holds {listing(status.values)}."
        )
        if complete or status.differs_in_kind(wanted):
            raise ValueError(f"{message} Name one of those.")
        if len(status.values) > 1:
            warn(f"{message} If these rows are coded in another way, give their own event_value=.")
    elif complete and absent:
        warn(
            f"event_value names {listing(absent)}, which does not occur in {vector.title}. That "
            f"holds {listing(status.values, 12)}, and all that are not named count as censored. "
            "Check the spelling and the type."
        )
    is_event = status.positions(wanted) >= 0
    if (odd := status.odd_rows() & ~is_event).any():
        warn(f"{vector.title} is taken as censored where it is no status: {status.describe(odd)}")
    return is_event


def read_causes(vector: Vector, causes: Any, complete: bool) -> Integers:
    """Return each row's position in ``causes``, or -1 if it is censored."""
    status, wanted = _Status(vector), as_values(causes)
    if not wanted or len(set(map(label_text, wanted))) < len(wanted):
        raise ValueError(f"causes must list different values of the event column, not {causes!r}.")
    if vector.values.dtype == bool and len(wanted) > 1:
        raise ValueError(
            f"{vector.title} is boolean, so it cannot tell the causes {listing(wanted)} apart. "
            "Give the status itself, or y=survival_target(time, status, causes=[...])."
        )
    absent = [value for value in wanted if value not in status.values]
    if status.values and absent and (complete or status.differs_in_kind(wanted)):
        raise ValueError(
            f"causes names {listing(absent)}, which does not occur in {vector.title}. That holds "
            f"{listing(status.values, 12)}; name those that are events."
        )
    if len(others := [value for value in status.values if value not in wanted]) > 1:
        warn(
            f"{vector.title} has several values that are not among the causes, {listing(others)}, "
            "and all count as censored. Add any that is a competing event to causes=, or the "
            "incidences will be too high."
        )
    return status.positions(wanted)


class _Status:
    """The distinct values of an event column, and each row's position among them."""

    def __init__(self, vector: Vector) -> None:
        self.title = vector.title
        self.codes, labels = read_groups(vector, "event")
        self.values: list[Any] = labels.tolist()

    def positions(self, wanted: list[Any]) -> Integers:
        found = [wanted.index(value) if value in wanted else -1 for value in self.values]
        return np.array(found, dtype=np.intp)[self.codes]

    def differs_in_kind(self, wanted: list[Any]) -> bool:
        return not {isinstance(v, str) for v in self.values} & {isinstance(v, str) for v in wanted}

    def odd_rows(self) -> Booleans:
        """Mark the few rows that hold a total or a code for "unknown", beside real statuses."""
        is_status = [
            is_plain_number(value) and float(value) in range(_LARGEST_STATUS + 1)
            for value in self.values
        ]
        if sum(is_status) < 2:
            is_status = [not is_gap_marker(str(value)) for value in self.values]
        odd = ~np.array(is_status, dtype=bool)[self.codes]
        return odd & (odd.sum() <= _LARGEST_ODD_SHARE * len(odd))

    def describe(self, odd: Booleans) -> str:
        return (
            f"{listing(self.values[k] for k in np.unique(self.codes[odd]))} {in_rows(odd)}. Drop "
            "a row of totals, a repeated header and rows whose status is unknown."
        )

    def coding_error(self) -> ValueError:
        values = self.values
        found = zip(values[:8], np.bincount(self.codes), strict=False)
        counts = ", ".join(f"{value!r} ({n} row{'s' * int(n > 1)})" for value, n in found)
        is_numbered = all(map(is_plain_number, values))
        if (odd := self.odd_rows()).any():
            remedy = f"Look at {self.describe(odd)}"
        elif len(values) > 2:
            events = repr(values[1:]) if is_numbered and len(values) <= 8 else "[...]"
            remedy = (
                f"If these are competing risks, list the events, as in causes={events}; to count "
                f"any of them as one event, use event_value={events}. The rest are censored. "
                "Naming one cause alone as event_value overstates its risk."
            )
        else:
            choices = " or ".join(f"event_value={value!r}" for value in values[::-1])
            if is_numbered and list(map(float, values)) in ([0, 1], [1, 2]):
                choices = f"event_value={values[1]!r} for the usual coding"
            remedy = f"Name the value that means the event, as in {choices}; the rest are censored."
        more = ", ..." * (len(values) > 8)
        return ValueError(
            f"{self.title} must be 0/1 or boolean, but holds {counts}{more}. {remedy}"
        )
