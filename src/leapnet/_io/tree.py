"""Turning values into a JSON tree and a list of plain arrays, and back.

Decoding calls only the constructors of priors, samplers and a fixed list of label types.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._io.labels import BUILDERS, take_apart
from leapnet._options import OPTION_CLASSES

# What a part of the library hands to a file: plain values under names that never change.
Record = dict[str, Any]

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}


def pick(source: object, *names: str) -> Record:
    """Return some attributes as a record."""
    return {name: getattr(source, name) for name in names}


class Encoder:
    """Makes trees, and collects in ``arrays`` those that the trees refer to by position."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._positions: dict[int, int] = {}
        self._names = {cls: name for name, cls in OPTION_CLASSES.items()}

    def encode(self, value: Any, where: str) -> Any:
        """Return the tree of a value. ``where`` names the value in errors."""
        if type(value) in self._names:
            arguments = self.encode(value.get_params(deep=False), where)
            return {"$object": [self._names[type(value)], arguments]}
        if isinstance(value, np.ndarray):
            return self._array(value, where)
        if isinstance(value, np.generic):
            if value.dtype.kind in "biufUS" and value.dtype != np.longdouble:
                return {"$scalar": [value.dtype.str, self.encode(value.item(), where)]}
            if value.dtype.kind in "mM":
                return {"$scalar": [value.dtype.str, int(value.view(np.int64))]}
            return {"$element": self._array(np.asarray(value), where)}
        if value is None or isinstance(value, bool):
            return value
        # Subclasses, such as enumerations, come back as the plain values that they equal.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"$float": str(float(value))}
        if isinstance(value, list):
            return self._items(value, where)
        if isinstance(value, dict):
            pairs = value.items()
            if all(type(key) is str and not key.startswith("$") for key in value):
                return {key: self.encode(item, f"{where}.{key}") for key, item in pairs}
            return {"$dict": [self._items(pair, f"{where}[{pair[0]!r}]") for pair in pairs]}
        if isinstance(value, tuple):
            return {"$tuple": self._items(value, where)}
        if isinstance(value, set | frozenset):
            tag = "$set" if isinstance(value, set) else "$frozenset"
            return {tag: self._items(sorted(value, key=repr), where)}
        if (taken := take_apart(value)) is not None:
            return {f"${taken[0]}": self._items(taken[1], where)}
        if hasattr(value, "__array__") and np.ndim(value) == 1:
            return self._array(np.asarray(value), where)  # A series or an index, as an option.
        if callable(value):
            raise TypeError(
                f"Cannot store {where}: it is a Python function, and saved models and checkpoints "
                "hold no code. Use only leapnet's own updates, or do without a checkpoint and "
                "keep the estimator with pickle."
            )
        raise TypeError(
            f"Cannot store {where}: the file format has no form for a {type(value).__name__}. "
            "Use text, numbers, dates or tuples as labels and leapnet's own classes as options, "
            "or use pickle."
        )

    def _items(self, values: Any, where: str) -> list[Any]:
        return [self.encode(value, where) for value in values]

    def _array(self, array: NDArray[Any], where: str) -> Any:
        if array.dtype.hasobject:
            return {"$objects": [list(array.shape), self._items(array.ravel().tolist(), where)]}
        # The list keeps each array alive, so no id is used twice.
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"$array": self._positions[id(array)]}


def decode(tree: Any, array_at: Callable[[int], NDArray[Any]]) -> Any:
    """Rebuild the value that an :class:`Encoder` took apart."""
    if isinstance(tree, list):
        return [decode(item, array_at) for item in tree]
    if not isinstance(tree, dict):
        return tree
    value = {key: decode(item, array_at) for key, item in tree.items()}
    if not any(key.startswith("$") for key in value):
        return value
    ((key, body),) = value.items()
    tag = key[1:]
    # A range, or a type of any width, would let a few bytes ask for any amount of memory.
    items = body[1] if tag == "objects" else body if tag in _COLLECTIONS else []
    is_wide = tag == "scalar" and np.dtype(body[0]).itemsize > 16 + 4 * len(str(body[1]))
    if is_wide or not isinstance(items, list):
        raise ValueError(f"a value of the kind {tag!r} claims more than it holds")
    match tag:
        case "array":
            return array_at(body)
        case "element":
            return body[()]
        case "scalar":
            return np.array(body[1], dtype=body[0])[()]
        case "objects":
            return np.fromiter(body[1], dtype=object).reshape(body[0])
        case "float":
            return float(body)
        case "object" if body[0] in OPTION_CLASSES:
            return OPTION_CLASSES[body[0]](**body[1])
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](body)
    if tag in BUILDERS:
        return BUILDERS[tag](*body)
    kind = body[0] if tag == "object" else tag
    raise LookupError(f"it holds a kind of value, {kind!r}, that this version does not know")
