"""Standardised contrasts: all rows with a column at one value, against all at another."""

from typing import Any

import numpy as np

from leapnet._data.labels import label_text
from leapnet._data.targets import read_groups
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._results.summary import Summary
from leapnet._typing import Floats, Integers

MOST_SUBGROUPS = 10_000


def subgroups(X: Any, by: Any, weight: Floats) -> tuple[list[str], list[Integers]]:
    """Return the label and the rows of each subgroup, or of the whole."""
    if by is None:
        return ["all"], [np.flatnonzero(weight)]
    codes, labels = read_groups(by, "by", X, weight)
    if len(labels) > MOST_SUBGROUPS:
        raise ValueError(
            f"by has {len(labels):,} different values, and the limit is {MOST_SUBGROUPS:,}. Cut "
            "it into bands first."
        )
    order = np.flatnonzero(weight)[np.argsort(codes[weight > 0], kind="stable")]
    ends = np.bincount(codes[order]).cumsum()
    return [label_text(label) for label in labels], np.split(order, ends[:-1])


def standardised(
    predictor: Predictor, new: NewRows, weight: Floats, members: list[Integers]
) -> Floats:
    """Return (subgroups, draws) mean outcomes."""
    parts = ((new._replace(rows=new.rows.take(own)), weight[own]) for own in members)
    return np.array([predictor.mean_sum(rows, own / own.sum()) for rows, own in parts])


def contrast_columns(before: Floats, after: Floats, what: str, prob: float) -> dict[str, Floats]:
    """Describe the change between (subgroups, draws) means."""
    if what == "ratio" and (np.median([before, after], axis=-1) <= 0).any():
        raise ValueError("A ratio needs positive mean outcomes. Use what='difference'.")
    change = after / before if what == "ratio" else after - before
    ends = np.quantile(change, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1)
    columns = dict(zip(("estimate", "lower", "upper"), ends, strict=True))
    columns["p_greater"] = (after > before).mean(axis=1)
    if len(change) > 1:
        # A tie, as when the model has no interaction, is no evidence either way.
        ties = np.isclose(change, change[0], rtol=1e-9, atol=0)
        exceeds = np.where(ties, 0.5, change > change[0]).mean(axis=1)
        columns["p_exceeds_first"] = np.append(np.nan, exceeds[1:])
    return columns | {"mean_a": np.median(before, axis=1), "mean_b": np.median(after, axis=1)}


def contrast_table(
    title: str, labels: list[str], columns: dict[str, Floats], what: str, prob: float, by: Any
) -> Summary:
    """Return those columns with their legend."""
    notes = [
        f"The estimate is the posterior median, in a {100 * prob:.10g}% credible interval. "
        f"p_greater is the probability that it exceeds {int(what == 'ratio')}. mean_a and mean_b "
        "are the two mean outcomes."
    ]
    if len(labels) > 1:
        notes.append(
            f"p_exceeds_first is the probability that a subgroup's {what} exceeds the first's. "
            "Near 0 or 1, the two differ. Under a logit or a log they can do so without an "
            "interaction in the formula, only because their means differ."
        )
    return Summary(title, labels, columns, notes, by if isinstance(by, str) else "rows")
