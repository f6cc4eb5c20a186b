"""Standardised contrasts: all rows with a column at one value, against all at another."""

from functools import partial
from typing import Any

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._data.columns import Table, resolve
from leapnet._data.outcomes import read_times
from leapnet._data.targets import read_groups, read_weights
from leapnet._results.summary import Summary
from leapnet._survival.follow_up import differ_within
from leapnet._survival.predicting.curves import Curves
from leapnet._survival.predicting.predictor import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Booleans, Floats

QUANTITIES = {
    "rmst": "Difference in restricted mean survival time",
    "survival": "Difference in survival",
    "incidence": "Difference in cumulative incidence",
    "hazard_ratio": "Hazard ratio",
}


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
    what: str, comparison: str, times: Floats, difference: Floats, prob: float, notes: list[str]
) -> Summary:
    """Describe (times, draws) differences, which for a hazard ratio are on the log scale."""
    is_ratio = what == "hazard_ratio"
    ends = np.quantile(difference, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1)
    columns = dict(
        zip(("estimate", "lower", "upper"), np.exp(ends) if is_ratio else ends, strict=True)
    )
    columns["p_greater"] = (difference > 0).mean(axis=1)
    benefit = "p_greater" if what in ("rmst", "survival") else "1 - p_greater"
    legend = (
        f"The estimate is the posterior median, in a {100 * prob:.10g}% credible interval. "
        f"p_greater is the probability that it exceeds {int(is_ratio)}; if the event is harmful, "
        f"the probability of benefit is {benefit}."
    )
    index = [int(time) if time.is_integer() else time for time in times.tolist()]
    return Summary(f"{QUANTITIES[what]}, {comparison}", index, columns, [legend, *notes], "time")
