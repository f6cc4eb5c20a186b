"""Tables of any kind, and arguments that are either arrays or names of their columns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_pandas_like_dataframe,
    is_pandas_like_series,
)
from numpy.typing import NDArray
from scipy import sparse

from leapnet._data.labels import as_read, find_labels, respelled
from leapnet._data.limits import check_n_inputs
from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.vectors import Vector, as_array, from_native, read_vector

# From this many columns of one type, copying them out of a frame together saves time.
_MANY_COLUMNS = 16


class Table:
    """A read-only view of a frame, a mapping of columns, a structured array or a 2-D array.

    Attributes
    ----------
    names : list of str
        The column names; ``x0``, ``x1``, ... where ``is_named`` is false.
    has_text_names : bool
        Whether the names were strings to begin with, as scikit-learn's feature names must be.
    numbers : ndarray or None
        The data, if it came as one 2-D array of numbers.
    """

    def __init__(self, data: Any, title: str = "X") -> None:
        self.title = title
        self._source, self._keys, self.n_rows = _open(data, title)
        self.is_named = self._keys is not None
        check_n_inputs(title, self._source.shape[1] if self._keys is None else len(self._keys))
        if self._keys is None:
            self.names = [f"x{index}" for index in range(self._source.shape[1])]
        else:
            self.names = [str(key) for key in self._keys]
            _require_distinct(self.names, title)
        is_numeric = not self.is_named and self._source.dtype.kind in "biuf"
        self.numbers: NDArray[Any] | None = self._source if is_numeric else None
        self.has_text_names = self._keys is not None and all(isinstance(k, str) for k in self._keys)

    def column(self, position: int) -> Vector:
        """Read the column at a position."""
        if self._keys is None:
            return read_vector(self._source[:, position], self.title_of(position))
        key = self._keys[position]
        is_frame = isinstance(self._source, nw.DataFrame)
        data = self._source.get_column(key) if is_frame else self._source[key]
        return read_vector(data, self.title_of(position))

    def columns(self, positions: Sequence[int]) -> list[Vector]:
        """Read several columns, which for thousands of numbers is far quicker than one by one."""
        numbers = self._plain_numbers(positions)
        return [
            Vector(self.title_of(k), numbers[k]) if k in numbers else self.column(k)
            for k in positions
        ]

    def has(self, name: str) -> bool:
        """Tell whether a column's name reads as this one."""
        return bool(find_labels([name], self.names)[0] >= 0)

    def others(self, exclude: Collection[str]) -> list[int]:
        """Return the positions of the columns not named, which a reader must tell apart."""
        excluded = set(respelled(exclude, self.names) if exclude else ())
        positions = [index for index, name in enumerate(self.names) if name not in excluded]
        if self.is_named:
            _require_distinct([as_read(self.names[index]) for index in positions], self.title)
        return positions

    def locate(self, names: Sequence[str], *, by_name: bool, had_text_names: bool) -> list[int]:
        """Return the positions of the columns that a fit used: by name, or else all in order."""
        if not names:
            return []
        if by_name and self.is_named:
            found = find_labels(names, self.names)
            if absent := [name for name, index in zip(names, found, strict=True) if index < 0]:
                raise ValueError(
                    f"X lacks {len(absent)} of the columns seen at fit: {listing(absent, 12)}. "
                    f"It has {listing(self.names, 12)}. Add or rename them."
                )
            return list(found.tolist())
        if len(self.names) != len(names):
            raise ValueError(
                f"X has {len(self.names)} features, but leapnet is expecting {len(names)} "
                f"features as input: {listing(names)}."
            )
        if self.is_named and len(names) > 1:
            for numbered in (names, [str(index) for index in range(len(names))]):
                if (found := find_labels(numbered, self.names)).min() >= 0:
                    return list(found.tolist())
            raise ValueError(
                f"X has named columns, {listing(self.names)}, but the fit had an array, so their "
                "order cannot be checked. Fit on the data frame too, or pass X.to_numpy() with "
                "the columns in the order of the fit."
            )
        if had_text_names:
            warn(
                "X does not have valid feature names, so its columns are taken to be "
                f"{listing(names)}, as at fit. Pass a data frame to match them by name."
            )
        return list(range(len(names)))

    def title_of(self, position: int) -> str:
        """Return what messages call a column."""
        if self._keys is None:
            return f"Column {position} of {self.title}"
        return f"Column {self.names[position]!r}"

    def _plain_numbers(self, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        """Return the values of those columns that can be taken in bulk, by position."""
        if self.numbers is not None:
            return dict(enumerate(self.numbers.T))
        # Narwhals takes longer to translate a wide frame's types than to read its numbers.
        frame, alike = nw.to_native(self._source, pass_through=True), defaultdict(list)
        if len(positions) < _MANY_COLUMNS or not (dtypes := list(getattr(frame, "dtypes", ()))):
            return {}
        for position in positions:
            alike[dtypes[position]].append(position)
        numbers: dict[int, NDArray[Any]] = {}
        for some in alike.values():
            if len(some) >= _MANY_COLUMNS and (first := self.column(some[0])).levels is None:
                block = self._source[:, some].to_native().to_numpy()
                if block.dtype == first.values.dtype:  # Gaps and durations change the type.
                    numbers.update(zip(some, block.T, strict=True))
        return numbers


def is_table(data: Any) -> bool:
    """Tell whether the data has named columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return _is_mapping(data) or hasattr(data, "columns")


def named_columns(*arguments: Any) -> tuple[str, ...]:
    """Pick out the arguments that are column names, to be passed on as ``exclude``."""
    return tuple(argument for argument in arguments if isinstance(argument, str))


def resolve(X: Any, argument: Any, role: str) -> Vector:
    """Read ``argument``, an array or the name of a column of ``X``; ``role`` is its keyword."""
    if isinstance(argument, Vector):
        return argument
    if not isinstance(argument, str):
        return read_vector(argument, role)
    if not is_table(X):
        raise ValueError(
            f"{role}={argument!r} names a column, but there is no data frame to take it from. "
            f"Pass X as a data frame, or {role} as an array."
        )
    table = Table(X)
    if (position := int(find_labels([argument], table.names)[0])) < 0:
        remedy = f"Correct the name, or pass {role} as an array."
        if len(table.names) == 1 and any(mark in table.names[0] for mark in ",;\t|"):
            remedy = "The file was read as one column: give read_csv its separator."
        elif argument.casefold() in [name.strip().casefold() for name in table.names]:
            remedy = "Mind the case."
        elif any(name.startswith(("Unnamed: 1", "_duplicated_")) for name in table.names):
            remedy = "If lines stand above the header, skip them: skiprows= (polars: skip_rows=)."
        raise ValueError(
            f"{role}={argument!r} is not a column of X, which has {listing(table.names, 12)}. "
            f"{remedy}"
        )
    return replace(table.column(position), title=f"{role} (column {argument!r})", name=argument)


def check_aligned(**arguments: Any) -> None:
    """Refuse per-row arguments whose lengths or pandas indexes disagree.

    None and column names are passed over.
    """
    given = {k: v for k, v in arguments.items() if v is not None and not isinstance(v, str)}
    lengths = {role: _length(data, role) for role, data in given.items()}
    if len(set(lengths.values())) > 1:
        _refuse_lists_of_names(given)
        counts = ", ".join(f"{role} has {length}" for role, length in lengths.items())
        raise ValueError(f"Found inconsistent numbers of samples: {counts}. Give one per row.")
    parts: list[tuple[str, Any]] = [
        (f"{role}[{key!r}]", column) if _is_mapping(data) else (role, data)
        for role, data in given.items()
        for key, column in (data.items() if _is_mapping(data) else [(None, None)])
    ]
    indexed = [
        (role, data.index)
        for role, data in parts
        if hasattr(data, "iloc") and (is_pandas_like_series(data) or is_pandas_like_dataframe(data))
    ]
    for role, index in indexed[1:]:
        first_role, first = indexed[0]
        if index.equals(first):
            continue
        differs = np.array([str(a) != str(b) for a, b in zip(index, first, strict=True)])
        if differs.any():
            raise ValueError(
                f"The indexes of {first_role} and {role} disagree {in_rows(differs)}. Match the "
                f"rows by label with {role}.loc[{first_role}.index], or by position with "
                f"{role}.to_numpy()."
            )


def _refuse_lists_of_names(arguments: dict[str, Any]) -> None:
    names = Table(arguments["X"]).names if is_table(arguments.get("X")) else []
    for role, data in arguments.items():
        is_list = isinstance(data, list | tuple) and len(data) > 0
        if is_list and all(isinstance(item, str) and item in names for item in data):
            raise ValueError(
                f"{role}={data!r} lists names of columns, but {role} takes one name, as in "
                f"{role}={data[0]!r}, or one value per row. To group by several columns, join "
                "them into one column first."
            )


def _is_mapping(data: Any) -> bool:
    # SciPy's dictionary-of-keys matrix is a dict too.
    return isinstance(data, Mapping) and not sparse.issparse(data)


def _length(data: Any, role: str) -> int:
    if isinstance(data, np.ndarray) and data.ndim:
        return len(data)
    if is_table(data) and not is_pandas_like_dataframe(data):
        return Table(data, role).n_rows
    if getattr(data, "shape", ()):
        return int(data.shape[0])
    if hasattr(data, "__len__") and not isinstance(data, np.ndarray):
        return len(data)
    if (array := as_array(data, role)).ndim == 0:
        hint = f" To name a column called {data}, write {role}='{data}'." * (
            array.dtype.kind == "i"
        )
        raise TypeError(f"{role} must hold one value per row, not {data!r}.{hint}")
    return len(array)


def _open(data: Any, title: str) -> tuple[Any, list[Any] | None, int]:
    """Return something to take columns from, their keys (None for an array) and the length."""
    if _is_mapping(data):
        for key, column in data.items():
            if np.isscalar(column):
                raise TypeError(
                    f"Column {key!r} of {title} must hold one value per row, not {column!r}. "
                    f"For a single row, write [{column!r}]."
                )
        check_aligned(**{str(key): column for key, column in data.items()})
        return data, list(data), max((_length(v, str(k)) for k, v in data.items()), default=0)
    if not isinstance(data, np.ndarray | list | tuple):
        if is_pandas_like_dataframe(data) and not data.columns.is_unique:
            _require_distinct([str(name) for name in data.columns], title)
        frame = from_native(data)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"{title} is a lazy frame: call .collect() or .compute() first.")
        if isinstance(frame, nw.DataFrame):
            return frame, frame.columns, len(frame)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return data, list(data.dtype.names), len(data)
    array = as_array(data, title)
    if array.ndim == 0:
        raise TypeError(f"{title} must be a data frame or a 2-D array, not {type(data).__name__}.")
    if array.ndim != 2:
        raise ValueError(
            f"{title} must be 2-D (rows, columns), but has shape {array.shape}. Reshape your data "
            "with .reshape(-1, 1) for one column or .reshape(1, -1) for one row; from a frame, "
            "select with double brackets."
        )
    return array, None, len(array)


def _require_distinct(names: list[str], title: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{title} has several columns named {listing(repeated)}; rename them.")
