"""Checks of single options, and the classes whose instances may be options."""

import math
import sys
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

_Class = TypeVar("_Class", bound=type)

OPTION_CLASSES: dict[str, type] = {}

# Counts must fit the compiled code's integers, but for those that only cap a loop.
_LARGEST_COUNT = 10**15
_CAPS = ("n_draws", "max_iter", "max_lag", "top")


def option_class(name: str) -> Callable[[_Class], _Class]:
    """Let files hold a prior or a sampler, as this name and its constructor's arguments."""

    def register(cls: _Class) -> _Class:
        OPTION_CLASSES[name] = cls
        return cls

    return register


def is_option_object(value: Any) -> bool:
    """Tell whether a value is one of leapnet's own priors or samplers."""
    return type(value) in OPTION_CLASSES.values()


def snapshot(option: Any) -> Any:
    """Copy an option, so that a later ``set_params`` cannot reach it. Functions are not copied."""
    if hasattr(option, "get_params"):
        parts = option.get_params(deep=False)
        return type(option)(**{name: snapshot(part) for name, part in parts.items()})
    if type(option) in (list, tuple):
        return type(option)(map(snapshot, option))
    if isinstance(option, dict):
        return {key: snapshot(value) for key, value in option.items()}
    return option.copy() if isinstance(option, np.ndarray) else option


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


def check_count(name: str, value: Any, least: int = 1, most: int = _LARGEST_COUNT) -> None:
    """Refuse anything but an integer from ``least`` to ``most``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    if int(value) > (most := sys.maxsize if name.startswith(_CAPS) else most):
        raise ValueError(f"{name} must be at most {most:,}, not {value!r}.")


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
