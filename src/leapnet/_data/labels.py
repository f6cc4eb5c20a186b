"""When two labels or names are the same: a reader could not tell them apart.

Labels are kept as the user wrote them. Twins are merged when a fit learns its levels, and a later
label is looked up as written before it is looked up as it reads.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from leapnet._typing import Integers

# Colour codes, control characters, soft hyphens, zero-width spaces and marks of direction. Joiners
# shape Persian, Indic scripts and emoji, so they go only beside ASCII or at an end.
_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
    r"|(?<![^\x00-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\x00-\x7f])"
)


def printed(text: str) -> str:
    """Drop the characters that do not show, and compose the accents."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def as_read(label: Any) -> Any:
    """Return text as it reads, with single spaces and none around it; other labels as they are."""
    if not isinstance(label, str) or (label.isascii() and label.isidentifier()):
        return label
    return " ".join(printed(label).split())


def find_labels(labels: Iterable[Any], known: Iterable[Any]) -> Integers:
    """Return the position of each label among the known ones, or -1; 12 is 12.0 but not "12"."""
    labels, known = list(labels), list(known)
    exact = {label: index for index, label in enumerate(known)}
    found = [exact.get(label, -1) for label in labels]
    if known and -1 in found:
        alike = {as_read(label): index for label, index in reversed(exact.items())}
        found = [
            alike.get(as_read(label), -1) if index < 0 else index
            for label, index in zip(labels, found, strict=True)
        ]
    return np.array(found, dtype=np.intp)


def respelled(labels: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """Return the labels, with those that are known in the known spelling."""
    labels, known = list(labels), list(known)
    pairs = zip(labels, find_labels(labels, known), strict=True)
    return [label if index < 0 else known[index] for label, index in pairs]


def label_text(label: Any) -> str:
    """Spell a label so that 2 and 2.0 agree, as they must when a gap turns integers to floats."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)
