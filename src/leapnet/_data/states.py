"""Spells in several states: which state each row is in, and which transition ends it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from leapnet._data.columns import resolve
from leapnet._data.events import as_values
from leapnet._data.labels import find_labels, label_text
from leapnet._data.messages import in_rows, listing, refuse
from leapnet._data.outcomes import SurvivalOutcome, read_survival
from leapnet._data.targets import read_groups
from leapnet._data.text import spelling
from leapnet._typing import Booleans, Floats, Integers

MAX_STATES = 20
# A label that no cause names, and that has fewer rows, is more likely a slip than a state.
_FEW_ROWS = 5


class States(NamedTuple):
    """The states, the one in which most subjects ``start``, and the two ends of each transition.

    A free baseline is constant between its ``times``. Of the pairs of events since the time before,
    a share is ``tied``.
    """

    labels: list[Any]
    start: int
    sources: Integers
    targets: Integers
    times: Floats = np.zeros(0)
    tied: Floats = np.zeros(0)

    @property
    def transitions(self) -> list[str]:
        """Each transition as text."""
        names = [label_text(label) for label in self.labels]
        return [
            f"{names[a]} -> {names[b]}" for a, b in zip(self.sources, self.targets, strict=True)
        ]

    def position(self, label: Any, role: str) -> int:
        """Return the place of a state that the user names."""
        if label is None or (place := _places([label], self.labels)[0]) < 0:
            raise ValueError(f"{role} must be one of {listing(self.labels, 20)}, not {label!r}.")
        return int(place)


def read_spells(
    X: Any,
    y: Any,
    known: States | None = None,
    *,
    state: Any = None,
    causes: Any,
    trust: Collection[str],
    **given: Any,
) -> tuple[SurvivalOutcome, States]:
    """Read an outcome whose causes are transitions: the ``known`` ones, or else those that occur.

    A row that ends in its own state has no event.
    """
    if state is None or causes is None:
        raise ValueError(
            "Several states need both state=, the state that each row is in, and causes=, the "
            "values of event that are states to move to."
        )
    outcome = read_survival(X, y, **given, causes=causes, trust=[*trust, "event"])
    assert outcome.cause is not None
    codes, found = read_groups(state, "state", X)
    causes, counted = as_values(causes), outcome.weight > 0
    labels = known.labels if known else [*found[_places(found, causes) < 0].tolist(), *causes]
    if len(labels) > MAX_STATES:
        raise ValueError(f"There are {len(labels):,} states, and the limit is {MAX_STATES}.")
    if (is_new := (source := _places(found, labels)[codes]) < 0).any():
        raise ValueError(
            f"state is unknown {in_rows(is_new)}: {listing(np.unique(found[codes[is_new]]))}. The "
            f"fit has {listing(labels, 20)}."
        )
    target = np.where(outcome.event, _places(causes, labels)[outcome.cause], source)
    names = [state if isinstance(state, str) else "state", "state"]
    if known is None:
        _check_starts(labels, len(labels) - len(causes), source, names, trust)
    if given.get("event") is not None:
        _check_endings(resolve(X, given["event"], "event"), outcome, labels, source, trust)
    is_first = _check_paths(outcome, labels, source, target, names, trust)
    pair, has_moved = source * len(labels) + target, source != target
    if known is None:
        if not len(pairs := np.unique(pair[has_moved & counted])):
            raise ValueError("No row ends in another state than its own, so there are no events.")
        start = np.bincount(source, outcome.weight * is_first).argmax()
        known = States(labels, int(start), *np.divmod(pairs, len(labels)))
    number = np.full(len(labels) ** 2, -1)
    number[known.sources * len(labels) + known.targets] = np.arange(len(known.sources))
    if (is_new := has_moved & counted & (number[pair] < 0)).any():
        raise ValueError(
            f"There is a transition that the fit never saw {in_rows(is_new)}. It has hazards for "
            f"{listing(known.transitions, 12)}."
        )
    return replace(outcome, event=number[pair] >= 0, cause=number[pair], state=source), known


def _places(labels: Any, known: list[Any]) -> Integers:
    return find_labels(map(label_text, labels), map(label_text, known))


def _check_starts(
    labels: list[Any], n_starts: int, source: Integers, names: list[str], trust: Collection[str]
) -> None:
    """Refuse a state that nobody enters, if it is rare or spelt like another."""
    counts, spelt = np.bincount(source, minlength=len(labels)), [*map(spelling, labels)]
    for k in range(n_starts):
        is_twin = spelt.count(spelt[k]) > 1 and (
            spelt[k] in spelt[n_starts:] or k != counts.argmax()
        )
        if is_twin or counts[k] < min(_FEW_ROWS, counts.max() / _FEW_ROWS):
            message = f"The state {labels[k]!r} is unknown {in_rows(source == k)}: no cause leads "
            refuse(message + "to it, and it looks like a slip. Correct those rows.", names, trust)


def _check_endings(
    event: Any,
    outcome: SurvivalOutcome,
    labels: list[Any],
    source: Integers,
    trust: Collection[str],
) -> None:
    """Refuse all values but the causes, a row's own state and one that means censored."""
    codes, found = read_groups(event, "event")
    stays = _places(found, labels)[codes] == source
    if not (is_other := ~outcome.event & ~stays).any():
        return
    counts = np.bincount(codes[is_other])
    usual = counts.argmax()
    is_misspelt = any(spelling(found[usual]) == spelling(s) for s in labels) and (
        _places([found[usual]], labels)[0] < 0
    )
    if not is_misspelt and (counts[usual] >= _FEW_ROWS or not (stays & (codes != usual)).any()):
        is_other &= codes != usual
    if is_other.any():
        message = (
            f"{event.title} has an unknown state {in_rows(is_other)}: "
            f"{listing(found[np.unique(codes[is_other])])}. Correct it or add it to causes=, or it "
            "counts as censored."
        )
        refuse(message, [event.name or "event", "event"], trust)


def _check_paths(
    outcome: SurvivalOutcome,
    labels: list[Any],
    source: Integers,
    target: Integers,
    names: list[str],
    trust: Collection[str],
) -> Booleans:
    """Refuse a row whose subject was left in another state. Mark the subjects' first rows."""
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    if (subject := outcome.subject) is None:
        return ~np.isin(entry, outcome.exit[outcome.event])
    order = np.lexsort((entry, subject))
    earlier, later = order[:-1], order[1:]
    is_first, left_in = np.ones(len(outcome), dtype=bool), source.copy()
    is_first[later], left_in[later] = subject[later] != subject[earlier], target[earlier]
    if (jumps := ~is_first & (left_in != source) & (outcome.weight > 0)).any():
        row = jumps.argmax()
        message = (
            f"A subject is in a state that they did not enter {in_rows(jumps)}. The first is in "
            f"{labels[source[row]]!r}, but the subject's row before left them in "
            f"{labels[left_in[row]]!r}. Correct the rows, and list all states that can be entered "
            "in causes=."
        )
        refuse(message, names, trust)
    return is_first
