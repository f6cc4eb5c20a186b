"""The subgroups of a contrast: their rows, their counts, and how their effects differ."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._data.columns import Table
from leapnet._data.labels import find_labels, label_text
from leapnet._data.targets import read_groups
from leapnet._typing import Floats, Integers

MOST_SUBGROUPS = 10_000


class Subgroups:
    """The rows of positive weight, by their label in ``by``; without it, all as one.

    ``events`` returns each row's, or raises a ValueError if the table does not tell them.
    """

    def __init__(self, X: Any, by: Any, weight: Floats, events: Callable[[], Floats]) -> None:
        self._X, self._by = X, by
        self.name = by if isinstance(by, str) else "rows" if by is None else "subgroup"
        self.labels = ["all"]
        self.members: list[Integers] = [np.flatnonzero(weight)]
        self._counts: dict[str, Any] = {}
        if by is None:
            return
        codes, labels = read_groups(by, "by", X, weight)
        if len(labels) > MOST_SUBGROUPS:
            raise ValueError(
                f"by has {len(labels):,} different values, and the limit is {MOST_SUBGROUPS:,}. "
                "Cut it into bands first."
            )
        order = np.flatnonzero(weight)[np.argsort(codes[weight > 0], kind="stable")]
        self.labels = [label_text(label) for label in labels]
        self.members = np.split(order, np.bincount(codes[order]).cumsum()[:-1])
        count = np.ones(len(weight)) if (weight % 1).any() else weight
        self._counts["rows"] = np.bincount(codes[order], count[order]).astype(int)
        with suppress(ValueError):
            self._counts["events"] = np.bincount(codes[order], (count * events())[order]).astype(
                int
            )

    def describe(self, change: Floats, prob: float, null: float = 0.0) -> dict[str, Floats]:
        """Return the columns for (subgroups, times, draws) effects, subgroup after subgroup."""
        ends = np.quantile(change, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=-1)
        columns = dict(zip(("estimate", "lower", "upper"), ends, strict=True))
        columns["p_greater"] = (change > null).mean(axis=-1)
        if len(change) > 1:
            # A tie, as when the model has no interaction, is no evidence either way.
            ties = np.isclose(change, change[0], rtol=1e-9, atol=0)
            columns["p_exceeds_first"] = np.where(ties, 0.5, change > change[0]).mean(axis=-1)
            columns["p_exceeds_first"][0] = np.nan
        columns |= {name: np.repeat(own, change.shape[1]) for name, own in self._counts.items()}
        return {name: values.ravel() for name, values in columns.items()}

    def notes(self, design: Design, column: Any, is_free: bool = False) -> list[str]:
        """Explain any comparison of subgroups. If the model ``is_free``, all inputs interact."""
        if len(self.labels) == 1:
            return []
        note = (
            "p_exceeds_first is the probability that a subgroup's estimate exceeds the first's. "
            "Near 0 or 1, the two differ."
        )
        if not (is_free or may_differ(design, self._X, column, self._by)):
            note += (
                f" But the formula has no interaction of {column} with these subgroups, so this is "
                "no test of one: they can differ only through their other inputs."
            )
        return [note]


def may_differ(design: Design, X: Any, column: Any, by: Any) -> bool:
    """Tell whether a term joins a column to ``by``, or to a column that ``by`` was cut from."""
    name = str(column) if str(column) in design.columns else f"x{column}"
    terms: list[Any] = [*design.linear.terms, *(t for t in design.terms if t.slot != "varying")]
    partners = {v for term in terms if name in term.variables for v in term.variables} - {name}
    table, codes = Table(X), read_groups(by, "by", X)[0]
    for k in np.flatnonzero(find_labels(table.names, partners) >= 0).tolist():
        own = np.unique(table.column(k).values, return_inverse=True)[1]
        order = np.lexsort((codes, own))
        changes, is_same = np.diff(codes[order]) != 0, np.diff(own[order]) == 0
        # Where most values are distinct, any subgroups would follow from them; only ranges count.
        if not (changes & is_same).any() and (is_same.mean() > 0.5 or changes.sum() <= codes.max()):
            return True
    return False
