"""Arithmetic on columns, as in ``I(x^2)`` and ``cbind(ill, size - ill)``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leapnet._typing import Floats

# A column's name, a number, or a tuple of an operation and its arguments.
Tree = Any

FUNCTIONS = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
_OPERATIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}


def compute(tree: Tree, numbers: Callable[[str], Floats]) -> Floats:
    """Return a tree's value, given each column's numbers. It is not finite where undefined."""
    if not isinstance(tree, tuple):
        return numbers(tree) if isinstance(tree, str) else np.asarray(tree)
    with np.errstate(all="ignore"):
        return _OPERATIONS[tree[0]](*(compute(part, numbers) for part in tree[1:]))


def columns_in(tree: Tree) -> tuple[str, ...]:
    """List the different columns that a tree reads."""
    if not isinstance(tree, tuple):
        return (tree,) if isinstance(tree, str) else ()
    return tuple({column: None for part in tree[1:] for column in columns_in(part)})
