"""Checks of single options, each with a message that says what is allowed."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def is_word(value: Any, word: str) -> bool:
    """Compare an option with a word, even if it is an array."""
    return isinstance(value, str) and value == word


def is_auto(value: Any) -> bool:
    """Tell whether an option is left to be chosen."""
    return is_word(value, "auto")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuse anything but one of the given words."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but an integer of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_positive(name: str, value: Any) -> None:
    """Refuse anything but a positive, finite number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_random_state(value: Any) -> None:
    """Refuse what :func:`entropy_from` cannot use, without drawing from it."""
    if value is None or isinstance(value, np.random.Generator | np.random.RandomState):
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(
            "random_state must be None, a non-negative integer, or a NumPy Generator or "
            f"RandomState, not {value!r}."
        )


def entropy_from(random_state: Any) -> int:
    """Return the integer that seeds a fit. A Generator or RandomState is advanced."""
    check_random_state(random_state)
    if isinstance(random_state, Integral):
        return int(random_state)
    source = np.random.default_rng() if random_state is None else random_state
    return int.from_bytes(source.bytes(16), "little")
