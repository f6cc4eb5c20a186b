"""Standardised contrasts: all rows with a column at one value, against all at another."""

import numpy as np

from leapnet._additive.reporting.subgroups import Subgroups
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._results.summary import Summary
from leapnet._typing import Floats, Integers


def standardised(
    predictor: Predictor, new: NewRows, weight: Floats, members: list[Integers]
) -> Floats:
    """Return (subgroups, draws) mean outcomes."""
    parts = ((new._replace(rows=new.rows.take(own)), weight[own]) for own in members)
    return np.array([predictor.mean_sum(rows, own / own.sum()) for rows, own in parts])


def contrast_table(
    title: str, groups: Subgroups, means: list[Floats], what: str, prob: float, notes: list[str]
) -> Summary:
    """Describe the change between two (subgroups, draws) means."""
    (before, after), is_ratio = means, what == "ratio"
    medians = np.median(means, axis=-1)
    if is_ratio and (medians <= 0).any():
        raise ValueError("A ratio needs positive mean outcomes. Use what='difference'.")
    change = after / before if is_ratio else after - before
    columns = groups.describe(change[:, None], prob, is_ratio)
    columns |= {"first": medians[0], "second": medians[1]}
    legend = (
        f"The estimate is the posterior median, in a {100 * prob:.10g}% credible interval. "
        f"p_greater is the probability that it exceeds {int(is_ratio)}. first and second "
        "are the two mean outcomes."
    )
    return Summary(title, groups.labels, columns, [legend, *notes], groups.name)
