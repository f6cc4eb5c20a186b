"""Standardised contrasts: all rows with a column at one value, against all at another."""

from functools import partial
from typing import Any

import numpy as np

from leapnet._additive.reporting.subgroups import Subgroups
from leapnet._additive.rows import Rows
from leapnet._data.columns import Table, resolve
from leapnet._data.outcomes import read_times
from leapnet._data.targets import read_groups, read_weights
from leapnet._results.summary import Summary
from leapnet._survival.follow_up import differ_within
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.predictor import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Booleans, Floats, Integers

QUANTITIES = {
    "rmst": "Difference in restricted mean survival time",
    "survival": "Difference in survival",
    "incidence": "Difference in cumulative incidence",
    "hazard_ratio": "Hazard ratio",
    "state": "Difference in the probability of a state",
    "time_in_state": "Difference in the time in a state",
}
AREAS, OF_STATES = ("rmst", "time_in_state"), ("state", "time_in_state")


def read_target(
    problem: SurvivalProblem, X: Any, what: str, cause: Any, start: Any
) -> tuple[int | None, Integers | None]:
    """Return the position of the cause or state in question, and of any states to start from."""
    states = problem.model.states
    if what in OF_STATES:
        places = problem.start_indexes(X, start)
        return states and states.position(cause, "cause"), places
    if start is not None:
        raise ValueError(f"start is for what='state' or 'time_in_state', not {what!r}.")
    if what != "hazard_ratio":
        problem.require_no_states()
    if cause is not None and what in ("rmst", "survival"):
        raise ValueError(f"what={what!r} is for all causes together. Use what='incidence'.")
    is_whole = cause is None and what != "incidence" and states is None
    return None if is_whole else problem.cause_index(cause), None


def subjects_events(
    problem: SurvivalProblem, X: Any, is_first: Booleans, what: str, index: int | None
) -> Floats:
    """Return at each subject's first row its events: all, those of a cause, or into a state.

    Of a state that cannot be entered, they are the departures.
    """
    outcome, states = problem.outcome(X), problem.model.states
    events = outcome.event | outcome.bracketed
    if index is not None:
        kind = outcome.cause
        if states and what in OF_STATES:
            kind = (states.targets if index in states.targets else states.sources)[kind]
        events = events & (kind == index)
    if outcome.subject is None or is_first.all():
        return events.astype(float)
    return np.bincount(outcome.subject, events)[outcome.subject].astype(float)


def population(
    problem: SurvivalProblem, X: Any, sides: list[Rows], sample_weight: Any
) -> tuple[Booleans, Floats]:
    """Mark each subject's first row, and return the rows' weights. The fit's columns tell both.

    In each of the ``sides``, a subject's rows must have the same inputs.
    """
    table, columns = Table(X), problem.arguments.columns
    named = {role: name for role, name in columns.items() if table.is_named and table.has(name)}
    weight = read_weights(named.get("sample_weight") if sample_weight is None else sample_weight, X)
    is_first = np.ones(table.n_rows, dtype=bool)
    if "subject" in named and "entry" in named:
        subject = read_groups(named["subject"], "subject", X)[0]
        order = np.lexsort((read_times(resolve(X, named["entry"], "entry"), "entry"), subject))
        is_first[order[1:]] = np.diff(subject[order]) != 0
        if any(differ_within(rows, subject) for rows in sides):
            raise ValueError(
                "Some subjects' inputs change between their rows, so their mean survival would "
                "need their future inputs. Pass one row for each subject, whose inputs are then "
                "held fixed, or use predict_path for one subject."
            )
    return is_first, weight


def standardised(
    predictor: Predictor,
    rows: Rows,
    weight: Floats,
    what: str,
    times: Floats,
    given: Floats,
    cause: int | None = None,
) -> Floats:
    """Return (times, draws) means over the rows of a quantity; of the log hazard, for a ratio."""
    if what == "survival":
        return predictor.mean_over_rows(Curves.survival, rows, weight, times, given)
    is_ratio = what == "hazard_ratio"
    quantity = partial(Curves.hazards, logs=True) if is_ratio else Curves.areas
    return predictor.mean_over_rows(
        partial(quantity, cause=cause),
        rows,
        weight,
        times,
        given * (not is_ratio),
        averaged=is_ratio,
    )


def contrast_table(
    what: str,
    comparison: str,
    times: Floats,
    change: Floats,
    prob: float,
    notes: list[str],
    groups: Subgroups,
) -> Summary:
    """Describe (subgroups, times, draws) differences; for a hazard ratio, of its log."""
    is_ratio, columns = what == "hazard_ratio", groups.describe(change, prob)
    columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper") if is_ratio}
    benefit = "p_greater" if what in ("rmst", "survival") else "1 - p_greater"
    legend = (
        f"The estimate is the posterior median, in a {100 * prob:.10g}% credible interval. "
        f"p_greater is the probability that it exceeds {int(is_ratio)}"
    )
    if what not in OF_STATES:
        legend += f"; if the event is harmful, the probability of benefit is {benefit}"
    index, name = [int(time) if time.is_integer() else time for time in times.tolist()], "time"
    if "rows" in columns:
        columns = {"time": np.tile(index, len(change))} | columns
        ends = [f", t={time:.6g}" * (len(times) > 1) for time in times]
        index, name = [label + end for label in groups.labels for end in ends], groups.name
    return Summary(
        f"{QUANTITIES[what]}, {comparison}", index, columns, [f"{legend}.", *notes], name
    )
