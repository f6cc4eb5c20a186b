"""The column that says how each row's follow-up ended."""

import re
from typing import Any

import numpy as np

from leapnet._data.labels import as_read, label_text, respelled
from leapnet._data.messages import Trust, in_rows, is_trusted, listing, refuse, warn
from leapnet._data.oddities import is_code
from leapnet._data.targets import read_groups
from leapnet._data.text import is_gap_marker, is_plain_number, spelling
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Integers

# Such as CNSR, is_censored or pfs.censor, but neither not_censored nor alive_or_dead.
_NO_EVENT = re.compile(
    r"(?<![a-z])(?:is|was|right)?(?:cnsr|censor(?:ed|ing)?|alive|survived)(?![a-z])", re.IGNORECASE
)
_AN_EVENT = re.compile(r"(?<![a-z])(?:no[nt]?|un|or|dead|died)(?![a-z])", re.IGNORECASE)


def as_values(argument: Any) -> list[Any]:
    """Return one value or several as a list of plain Python values."""
    is_several = np.iterable(argument) and not isinstance(argument, str | bytes)
    values = argument if is_several else [argument]
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def read_events(vector: Vector, event_value: Any, complete: bool, trust: Trust) -> Booleans:
    """Mark the events. ``complete`` data, unlike a test set, should hold every value named."""
    if event_value is None:
        is_binary = vector.levels is None and ((vector.values == 0) | (vector.values == 1)).all()
        status = None if is_binary else _Status(vector)
        if status is not None and not all(value in (0, 1) for value in status.values):
            raise status.coding_error()
        _check_name(vector, trust)
        return vector.values == 1 if status is None else status.positions([1]) >= 0
    status = _Status(vector)
    wanted = respelled(as_values(event_value), status.values)
    absent = [value for value in wanted if value not in status.values]
    if status.values and len(absent) == len(wanted):
        message = (
            f"There are no events: event_value={event_value!r} does not occur in {vector.title}, "
            f"which holds {listing(status.values)}."
        )
        if complete or status.differs_in_kind(wanted) or status.has_misspelt(absent, wanted):
            raise ValueError(f"{message} Name one of those.")
        if len(status.values) > 1:
            warn(f"{message} If these rows are coded in another way, give their own event_value=.")
    elif absent and (complete or status.has_misspelt(absent, wanted)):
        refuse(
            f"event_value names {listing(absent)}, which does not occur in {vector.title}. That "
            f"holds {listing(status.values, 12)}, and all that are not named count as censored. "
            "Check the spelling and the type.",
            status.names,
            trust,
            is_certain=status.has_misspelt(absent, wanted),
        )
    is_event = status.positions(wanted) >= 0
    status.check_censored(~is_event, trust)
    return is_event


def read_causes(vector: Vector, causes: Any, complete: bool, trust: Trust) -> Integers:
    """Return each row's position in ``causes``, or -1 if it is censored."""
    status = _Status(vector)
    wanted = respelled(as_values(causes), status.values)
    if not wanted or len(set(map(label_text, wanted))) < len(wanted):
        raise ValueError(f"causes must list different values of the event column, not {causes!r}.")
    if vector.values.dtype == bool and len(wanted) > 1:
        raise ValueError(
            f"{vector.title} is boolean, so it cannot tell the causes {listing(wanted)} apart. "
            "Give the status itself, or y=survival_target(time, status, causes=[...])."
        )
    absent = [value for value in wanted if value not in status.values]
    is_wrong = complete or status.differs_in_kind(wanted) or status.has_misspelt(absent, wanted)
    if status.values and absent and is_wrong:
        raise ValueError(
            f"causes names {listing(absent)}, which does not occur in {vector.title}. That holds "
            f"{listing(status.values, 12)}; name those that are events."
        )
    status.check_censored(status.positions(wanted) < 0, trust)
    others = [value for value in status.values if value not in wanted]
    if len(others) > 1 and not is_trusted(status.names, trust):
        warn(
            f"{vector.title} has several values that are not among the causes, {listing(others)}, "
            "and all count as censored. Add any that is a competing event to causes=, or the "
            "incidences will be too high."
        )
    return status.positions(wanted)


def _check_name(vector: Vector, trust: Trust) -> None:
    """Refuse a 0/1 column whose name says that 1 is no event."""
    if not _NO_EVENT.search(vector.name) or _AN_EVENT.search(vector.name):
        return
    message = (
        f"{vector.title} is named as if 1 or True meant no event ({vector.name!r}), but that would "
        "be read as the event. Say which value is the event: event_value=0, or event_value=1."
    )
    # A series keeps its name through 1 - CNSR and CNSR == 0, so there the name proves nothing.
    if repr(vector.name) in vector.title:
        refuse(message, [vector.name, "event"], trust)
    elif vector.values.dtype != bool and not is_trusted([vector.name, "event"], trust):
        warn(message)


class _Status:
    """The distinct values of an event column, and each row's position among them."""

    def __init__(self, vector: Vector) -> None:
        self.title, self.names = vector.title, [vector.name or "event", "event"]
        self.codes, labels = read_groups(vector, "event")
        self.values: list[Any] = labels.tolist()

    def positions(self, wanted: list[Any]) -> Integers:
        found = [wanted.index(value) if value in wanted else -1 for value in self.values]
        return np.array(found, dtype=np.intp)[self.codes]

    def differs_in_kind(self, wanted: list[Any]) -> bool:
        return not {isinstance(v, str) for v in self.values} & {isinstance(v, str) for v in wanted}

    def has_misspelt(self, absent: list[Any], wanted: list[Any]) -> bool:
        others = {spelling(value) for value in self.values if value not in wanted}
        return any(spelling(value) in others for value in absent)

    def odd_rows(self) -> Booleans:
        """Mark the rows that hold a code for "unknown", a total or a header."""
        numbers = np.array([float(v) if is_plain_number(v) else np.nan for v in self.values])
        counts, is_word = np.bincount(self.codes), np.isnan(numbers)
        odd = np.array([is_gap_marker(as_read(str(value))) for value in self.values], dtype=bool)
        if np.count_nonzero(~is_word) >= 2:
            codes = is_code(numbers)
            plain = numbers[~codes & ~is_word]
            # Causes may be numbered up to 9 and beyond.
            odd |= codes & ((numbers < 0) | (numbers > plain.max(initial=0) + 2))
            is_total = (2 * numbers >= np.nansum(counts * numbers)) & (numbers > len(numbers) + 2)
            is_total &= np.arange(len(numbers)) == self.codes[-1]
            is_total &= np.count_nonzero(numbers > len(numbers) + 2) == 1
            odd |= (counts == 1) & (is_word | is_total)
        return odd[self.codes]

    def check_censored(self, censored: Booleans, trust: Trust) -> None:
        """Refuse odd rows that would pass for censored, unless no others are."""
        odd = self.odd_rows() & censored
        if odd.any() and (censored & ~odd).any():
            message = f"{self.title} would count as censored where it is no status: "
            refuse(message + self.describe(odd), self.names, trust)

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
        if len(values) > 2 and (odd := self.odd_rows()).any():
            remedy = (
                f"Look at {self.describe(odd)} If they are censored, name the event with "
                f"event_value=, and pass trust={self.names[0]!r}."
            )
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
