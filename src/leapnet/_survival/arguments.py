"""How the outcome was passed to ``fit``, so that scores can read it in the same way."""

from dataclasses import dataclass
from typing import Any

from leapnet._data.columns import Table, is_table, resolve
from leapnet._data.events import as_values
from leapnet._data.outcomes import SurvivalOutcome, read_survival
from leapnet._data.states import States, read_spells
from leapnet._data.vectors import check_same_kind

_OUTCOME_ROLES = ("time", "event", "entry", "time_upper")


@dataclass(frozen=True)
class OutcomeArguments:
    """The arguments of ``fit`` that named columns, and the values that meant the event.

    ``is_duration`` tells whether the times were durations, if that is known, and
    ``has_clusters`` whether the user named any.
    """

    columns: dict[str, str]
    event_values: list[Any] | None
    causes: list[Any] | None = None
    trust: tuple[str, ...] | None = None
    is_duration: bool | None = None
    has_clusters: bool = False

    @classmethod
    def remember(
        cls,
        given: dict[str, Any],
        event_value: Any,
        causes: Any = None,
        trust: tuple[str, ...] = (),
        X: Any = None,
    ) -> "OutcomeArguments":
        """Keep the names among the arguments, but no data."""
        columns = {role: name for role, name in given.items() if isinstance(name, str)}
        event_values = None if event_value is None else as_values(event_value)
        time = given.get("time")
        is_duration = None if time is None or X is None else resolve(X, time, "time").is_duration
        causes = None if causes is None else as_values(causes)
        return cls(columns, event_values, causes, tuple(trust), is_duration)

    def read(
        self, X: Any, y: Any, given: dict[str, Any], event_value: Any, states: States | None = None
    ) -> SurvivalOutcome:
        """Read new outcomes, filling in what is not given from what was remembered."""
        table = Table(X) if is_table(X) else None
        defaults: dict[str, Any] = {
            role: name for role, name in self.columns.items() if table and table.has(name)
        }
        if y is None and given["time"] is None:
            # To miss a column of entry times in silence would change what the score means.
            defaults |= {r: n for r, n in self.columns.items() if r in _OUTCOME_ROLES}
        if y is not None or given.get("event") is not None:
            defaults.pop("time_upper", None)
        if given.get("time_upper") is not None:
            defaults.pop("event", None)
        if y is not None:
            in_y = Table(y, "y").names if is_table(y) else []
            defaults = {r: n for r, n in defaults.items() if r not in ("time", "event", *in_y)}
        arguments = defaults | {role: value for role, value in given.items() if value is not None}
        if event_value is None and not self._is_decoded(X, y, arguments.get("event")):
            event_value = self.event_values
        arguments |= {"event_value": event_value, "causes": self.causes, "trust": self.trust}
        if states is not None:
            outcome = read_spells(X, y, states, **arguments)[0]
        elif "state" in arguments:
            raise ValueError("This model has no states. Leave out state=.")
        else:
            outcome = read_survival(X, y, **arguments)
        if self.is_duration is not None and "time" in arguments:
            check_same_kind(resolve(X, arguments["time"], "time"), self.is_duration)
        return outcome

    def _is_decoded(self, X: Any, y: Any, event: Any) -> bool:
        """Tell whether the events come as booleans, to which a code such as 2 cannot apply."""
        if self.event_values is None or any(isinstance(v, bool) for v in self.event_values):
            return False
        if y is not None:
            table = Table(y, "y")
            return any(table.column(k).values.dtype == bool for k in range(len(table.names)))
        is_fitted_column = isinstance(event, str) and event == self.columns.get("event")
        if is_fitted_column and all(value in (0, 1) for value in self.event_values):
            return False
        return event is not None and resolve(X, event, "event").values.dtype == bool
