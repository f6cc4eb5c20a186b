"""Turning values into a JSON tree and a list of plain arrays, and back.

Decoding calls only the constructors of registered classes and of a fixed list of label types.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._io.labels import BUILDERS, take_apart
from leapnet._records import STORED_CLASSES

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any, where: str = "the value") -> tuple[Any, list[NDArray[Any]]]:
    """Return the tree and the arrays that it refers to by position."""
    encoder = _Encoder()
    return encoder.encode(value, where), encoder.arrays


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._positions: dict[int, int] = {}
        self._names = {cls: name for name, cls in STORED_CLASSES.items()}

    def encode(self, value: Any, where: str) -> Any:
        if type(value) in self._names:
            return self._record(value, where)
        if isinstance(value, np.ndarray):
            return self._array(value, where)
        if isinstance(value, np.generic):
            if value.dtype.kind in "biufUS" and value.dtype != np.longdouble:
                return {"scalar": [value.dtype.str, self.encode(value.item(), where)]}
            if value.dtype.kind in "mM":
                return {"scalar": [value.dtype.str, int(value.view(np.int64))]}
            return {"element": self._array(np.asarray(value), where)}
        if value is None or isinstance(value, bool):
            return value
        # Subclasses, such as enumerations, come back as the plain values that they equal.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"float": str(float(value))}
        if isinstance(value, list):
            return self._items(value, where)
        if isinstance(value, dict):
            pairs = value.items()
            return {"dict": [self._items(pair, f"{where}[{pair[0]!r}]") for pair in pairs]}
        # A named tuple of our own would lose its names, so it has to be registered.
        if isinstance(value, tuple) and not type(value).__module__.startswith("leapnet"):
            return {"tuple": self._items(value, where)}
        if isinstance(value, set | frozenset):
            tag = "set" if isinstance(value, set) else "frozenset"
            return {tag: self._items(sorted(value, key=repr), where)}
        if (taken := take_apart(value)) is not None:
            return {taken[0]: self._items(taken[1], where)}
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
            return {"objects": [list(array.shape), self._items(array.ravel().tolist(), where)]}
        # The list keeps each array alive, so no id is used twice.
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._positions[id(array)]}

    def _record(self, record: Any, where: str) -> Any:
        def named(values: dict[str, Any]) -> dict[str, Any]:
            return {name: self.encode(value, f"{where}.{name}") for name, value in values.items()}

        body = {"class": self._names[type(record)], "fields": named(_fields(record))}
        if hasattr(record, "_fitted_state"):
            body["state"] = named(record._fitted_state())
        return {"record": body}


def _fields(record: Any) -> dict[str, Any]:
    """Return the constructor's arguments."""
    if dataclasses.is_dataclass(record):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    if hasattr(record, "_stored_fields"):
        return record._stored_fields()
    return record.get_params(deep=False)


def decode(tree: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    """Rebuild the value that :func:`encode` took apart."""

    def value_of(node: Any) -> Any:
        if isinstance(node, list):
            return [value_of(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        if tag == "record":
            return _build_record(body, value_of)
        body = value_of(body)
        match tag:
            case "array":
                return arrays[body]
            case "element":
                return body[()]
            case "scalar":
                return np.array(body[1], dtype=body[0])[()]
            case "objects":
                return np.fromiter(body[1], dtype=object).reshape(body[0])
            case "float":
                return float(body)
            case "dict":
                return dict(body)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](body)
        if tag in BUILDERS:
            return BUILDERS[tag](*body)
        raise ValueError(f"it holds a kind of value, {tag!r}, that this version does not know")

    return value_of(tree)


def _build_record(body: dict[str, Any], value_of: Callable[[Any], Any]) -> Any:
    if body["class"] not in STORED_CLASSES:
        raise ValueError(f"it holds a class, {body['class']!r}, that this version does not know")
    fields = {name: value_of(node) for name, node in body["fields"].items()}
    record = STORED_CLASSES[body["class"]](**fields)
    for name, node in body.get("state", {}).items():
        record.__dict__[name] = value_of(node)
    return record
