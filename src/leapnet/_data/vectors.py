"""One column from any container, as either numbers or coded labels."""

import datetime
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow, is_pandas_like_series
from numpy.typing import NDArray
from scipy import sparse

from leapnet._data.labels import as_read, label_text
from leapnet._data.messages import in_rows
from leapnet._typing import Booleans

_DAY = np.timedelta64(1, "D")
_NUMBER_TYPES = (numbers.Real, Decimal, np.bool_)
_SECONDS = re.compile(r"(-?\d+) (|milli|micro|nano)seconds")
_PER_DAY = {"": 864e2, "milli": 864e5, "micro": 864e8, "nano": 864e11}


@dataclass(slots=True)  # Freezing would slow a wide table, which makes thousands.
class Vector:
    """A column whose ``values`` may be a view of the caller's data: never write to them.

    Without ``levels`` the values are numbers, NaN where missing. With them they are positions in
    ``levels``, -1 where missing. ``declared`` tells a categorical dtype from plain text.
    Dates are labels in ISO form, and durations are numbers of days. ``name`` is a series' own.
    ``is_ordered`` says that the user has put the levels in order.
    """

    title: str
    values: NDArray[Any]
    levels: NDArray[Any] | None = None
    declared: bool = False
    is_date: bool = False
    is_duration: bool = False
    name: str = ""
    is_ordered: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def gaps(self) -> Booleans:
        """Mark the missing and infinite entries."""
        return ~np.isfinite(self.values) if self.levels is None else self.values < 0

    def require_complete(self) -> None:
        """Refuse missing and infinite entries."""
        if (gaps := self.gaps()).any():
            raise ValueError(
                f"{self.title} is missing or infinite (NaN, None, NA or inf) {in_rows(gaps)}. "
                "Drop those rows or fill them in; only inputs can be imputed."
            )

    def as_labels(self) -> "Vector":
        """Return the column as labels; distinct numbers become levels."""
        if self.levels is not None:
            return self
        present = ~self.gaps()
        codes = np.full(len(self), -1)
        levels, codes[present] = np.unique(self.values[present], return_inverse=True)
        return replace(self, values=codes, levels=levels, declared=True)

    def merged(self) -> "Vector":
        """Return the column with one level for the labels that read alike: the plainest."""
        if self.levels is None or self.levels.dtype.kind not in "OU":
            return self
        labels = self.levels.tolist()
        keys = list(map(as_read, labels))
        if len(set(keys)) == len(keys):
            return self
        chosen: dict[Any, int] = {}
        for index, (key, label) in enumerate(zip(keys, labels, strict=True)):
            if key == label or key not in chosen:
                chosen[key] = index
        kept, recode = np.unique([chosen[key] for key in keys], return_inverse=True)
        return replace(self, values=np.append(recode, -1)[self.values], levels=self.levels[kept])

    def spelled_alike(self, known: Sequence[Any] | NDArray[Any]) -> list[Any]:
        """Return a fit's labels, with dates and durations spelled as this column would."""
        if self.is_date and self.levels is not None:
            own = set(self.levels.tolist())
            return [str(label) if str(label) in own else _date_label(label) for label in known]
        if self.is_duration:
            return [_duration_label(label) for label in known]
        return known.tolist() if isinstance(known, np.ndarray) else list(known)


def check_same_kind(vector: Vector, was_duration: bool) -> None:
    """Refuse durations where the fit had plain numbers, whose unit is unknown, and the reverse."""
    is_text = vector.levels is not None and vector.levels.dtype.kind in "OU"
    if vector.is_duration != was_duration and not (is_text or vector.gaps().all()):
        now, then = ("plain numbers", "durations")[:: 1 if was_duration else -1]
        remedy = (
            "Convert it, as with pandas.to_timedelta(values, unit=...)."
            if was_duration
            else "Divide it by the unit of the fit, as in values / pandas.Timedelta(days=1)."
        )
        raise TypeError(
            f"{vector.title} holds {now}, but held {then} at fit, so the units may differ. {remedy}"
        )


def as_array(data: Any, title: str) -> NDArray[Any]:
    """Convert to an array of any shape, without turning numbers into text or losing a mask."""
    if sparse.issparse(data):
        raise TypeError(f"{title} is sparse, and sparse data is not supported: use .toarray().")
    if np.ma.is_masked(data):
        return np.where(np.ma.getmaskarray(data), np.array(None), np.ma.getdata(data))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {title} differ in length; make them equal.") from error
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass the real part of {title}.")
    return array


def from_native(data: Any) -> Any:
    """Wrap a frame or a series in narwhals, and leave anything else as it is."""
    if (arrow := get_pyarrow()) is not None:
        if isinstance(data, arrow.RecordBatch):
            data = arrow.Table.from_batches([data])
        elif isinstance(data, arrow.Array) and not arrow.types.is_nested(data.type):
            data = arrow.chunked_array([data])
    return nw.from_native(data, allow_series=True, pass_through=True)


def read_vector(data: Any, title: str) -> Vector:
    """Read a list, array or series; ``title`` names it in messages. Durations become days."""
    if isinstance(data, Vector):
        return replace(data, title=title)
    if not isinstance(data, np.ndarray | list | tuple):
        data = data if isinstance(data, nw.Series) else from_native(data)
        if isinstance(data, nw.Series):
            name = data.name if isinstance(data.name, str) else ""
            return replace(_from_series(data, title), name=name)
        if isinstance(data, nw.DataFrame) and data.shape[1] == 1:
            return _from_series(data[:, 0], title)
        if hasattr(data, "categories") and hasattr(data, "codes"):
            return _from_categorical(data, title)
    if isinstance(data, list) and data and isinstance(data[0], tuple) and len(data[0]) > 1:
        return _from_objects(data, title)
    array = as_array(data, title)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{title} must hold one value per row, but has shape {array.shape}.")
    return _from_array(array, title)


def _from_series(series: nw.Series[Any], title: str) -> Vector:
    native = series.to_native()
    if is_pandas_like_series(native):
        if isinstance(native.dtype, np.dtype):
            return _from_array(as_array(native.to_numpy(), title), title)
        if native.dtype.name == "category":
            return _from_categorical(native.array, title)
    dtype = series.dtype
    if dtype.is_numeric() and dtype not in (nw.Decimal, nw.Int128, nw.UInt128):
        return _from_array(series.to_numpy(), title)
    vector = _from_objects(series.to_list(), title)
    if isinstance(dtype, nw.Enum):
        return _in_order(vector.as_labels(), list(dtype.categories), is_ordered=True)
    if dtype == nw.Categorical:
        vector = vector.as_labels()
        if series.implementation.is_polars():  # Its categories have no order of their own.
            return replace(vector, declared=True)
        array = series.to_arrow()
        # Each row group of a Parquet file has a dictionary of its own.
        chunks = getattr(array, "chunks", [array])
        order = dict.fromkeys(label for chunk in chunks for label in chunk.dictionary.to_pylist())
        return _in_order(vector, list(order), is_ordered=array.type.ordered)
    return vector


def _from_categorical(data: Any, title: str) -> Vector:
    codes, levels = np.asarray(data.codes, np.intp), np.asarray(data.categories)
    is_time = levels.dtype.kind in "mM" or (
        len(levels) > 0 and isinstance(levels[0], datetime.date | datetime.timedelta)
    )
    vector = Vector(title, codes, levels)
    if is_time:
        times = _from_array(levels, title).as_labels()
        assert times.levels is not None
        vector = replace(times, values=codes, levels=times.levels[times.values])
    return replace(vector, declared=True, is_ordered=bool(getattr(data, "ordered", False)))


def _in_order(vector: Vector, order: list[Any], is_ordered: bool) -> Vector:
    ordered = _from_objects(order, vector.title).as_labels()
    assert vector.levels is not None and ordered.levels is not None
    levels = ordered.levels[ordered.values[ordered.values >= 0]]
    position = {level: index for index, level in enumerate(levels)}
    recode = np.array([*(position[level] for level in vector.levels), -1])
    codes = recode[vector.values]
    return replace(vector, values=codes, levels=levels, declared=True, is_ordered=is_ordered)


def _from_array(array: NDArray[Any], title: str) -> Vector:
    if array.dtype.kind in "biuf":
        return Vector(title, array)
    if array.dtype.kind == "m":
        return Vector(title, _days(array, title), is_duration=True)
    if array.dtype.kind == "M":
        return _from_dates(array, title)
    return _from_objects(array.tolist(), title)


def _from_objects(items: list[Any], title: str) -> Vector:
    types = set(map(type, items))
    absent = types & _missing_types()
    types -= absent
    if absent:
        items = [np.nan if type(item) in absent else item for item in items]
    if any(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return _from_dates(np.array([_date(item, title) for item in items]), title)
    if any(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in types):
        return Vector(title, np.array([_days(item, title) for item in items]), is_duration=True)
    pandas = get_pandas()
    # Labels of these types are kept as text.
    if spelled := types & {tuple, UUID, *((pandas.Period, pandas.Interval) if pandas else ())}:
        vector = _from_objects([_spell(x) if type(x) in spelled else x for x in items], title)
        return replace(vector, is_date=pandas is not None and pandas.Period in spelled)
    for kind in types:
        if not issubclass(kind, (*_NUMBER_TYPES, str, bytes)):
            raise TypeError(
                f"{title} holds a {kind.__name__}, but each value of this argument must be a "
                "string or a real number. Convert or drop it."
            )
    if all(issubclass(kind, _NUMBER_TYPES) for kind in types):
        return Vector(title, _number_array(items, title))
    # NaN is the one value that differs from itself; a blank cell is as missing as an empty one.
    labels = {item: _decoded(item) for item in set(items) if item == item and not _is_blank(item)}
    levels = sorted(set(labels.values()), key=lambda label: (isinstance(label, str), label))
    position = {label: index for index, label in enumerate(levels)}
    code = {item: position[label] for item, label in labels.items()}
    codes = np.fromiter(map(code.get, items, repeat(-1)), np.intp, len(items))
    return Vector(title, codes, _label_array(levels))


def _missing_types() -> set[type]:
    pandas = get_pandas()
    return set(map(type, (None, np.ma.masked, *((pandas.NA, pandas.NaT) if pandas else ()))))


def _number_array(items: list[Any], title: str) -> NDArray[Any]:
    array = np.array(items)
    try:
        return array.astype(np.float64) if array.dtype == object else array
    except OverflowError as error:
        raise ValueError(f"{title} has numbers too large for a float; rescale it.") from error


def _spell(item: Any) -> Any:
    if not isinstance(item, tuple):
        return str(item)
    parts = tuple(part.item() if isinstance(part, np.generic) else part for part in item)
    if any(type(part) in _missing_types() or part != part for part in parts):
        return None
    return str(tuple(int(x) if isinstance(x, float) and x.is_integer() else x for x in parts))


def _decoded(item: Any) -> Any:
    return item.decode(errors="backslashreplace") if isinstance(item, bytes) else item


def _is_blank(item: Any) -> bool:
    return isinstance(item, str | bytes) and not as_read(_decoded(item))


def _label_array(labels: list[Any]) -> NDArray[Any]:
    has_text = any(isinstance(label, str) for label in labels)
    return np.array(labels, dtype=object if has_text else None)


def _from_dates(dates: NDArray[Any], title: str) -> Vector:
    present = ~np.isnat(dates)
    codes = np.full(len(dates), -1)
    distinct, codes[present] = np.unique(dates[present].astype("M8[us]"), return_inverse=True)
    return Vector(title, codes, np.datetime_as_string(distinct, unit="auto"), is_date=True)


def _date_label(label: Any) -> Any:
    if not re.match(r"\d{4}-\d\d-\d\d", text := str(label)):
        return label
    try:
        date = _date(datetime.datetime.fromisoformat(text), "")
    except ValueError:
        return label
    return str(np.datetime_as_string(date, unit="auto"))


def _duration_label(label: Any) -> Any:
    if isinstance(label, np.timedelta64):
        return float(label / _DAY)
    if match := _SECONDS.fullmatch(str(label)):
        return label_text(int(match[1]) / _PER_DAY[match[2]])
    return label


def _date(item: Any, title: str) -> np.datetime64:
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date | np.datetime64):
        return np.datetime64(item).astype("M8[us]")
    if item != item:
        return np.datetime64("NaT", "us")
    raise TypeError(f"{title} mixes dates with values such as {item!r}; use one kind.")


def _days(item: Any, title: str) -> Any:
    if isinstance(item, datetime.timedelta):
        return item / datetime.timedelta(days=1)
    if isinstance(item, np.timedelta64 | np.ndarray):
        if np.datetime_data(item.dtype)[0] in ("M", "Y"):
            raise TypeError(f"{title} counts months or years, whose length varies; pass numbers.")
        return item / _DAY
    if item != item:
        return np.nan
    raise TypeError(f"{title} mixes durations with values such as {item!r}; use one kind.")
