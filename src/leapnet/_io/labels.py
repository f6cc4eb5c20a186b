"""The JSON form of values that users have as labels or options, beyond JSON's own types."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from narwhals.dependencies import get_pandas

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def take_apart(value: Any) -> tuple[str, list[Any]] | None:
    """Return a tag and the simpler parts from which ``BUILDERS[tag]`` rebuilds the value."""
    if (pandas := get_pandas()) is not None:
        # These come first, because some are subclasses of the standard library's types.
        if value is pandas.NA or value is pandas.NaT:
            return ("pandas.NA" if value is pandas.NA else "pandas.NaT"), []
        if isinstance(value, pandas.Timestamp):
            return "pandas.Timestamp", [value.to_datetime64(), _zone(value)]
        if isinstance(value, pandas.Timedelta):
            return "pandas.Timedelta", [value.to_timedelta64()]
        if isinstance(value, pandas.Period):
            return "pandas.Period", [value.ordinal, value.freqstr]
        if isinstance(value, pandas.Interval):
            return "pandas.Interval", [value.left, value.right, value.closed]
    match value:
        case bytes():
            return "bytes", [value.hex()]
        case complex():
            return "complex", [value.real, value.imag]
        case range() | slice():
            return type(value).__name__, [value.start, value.stop, value.step]
        case dt.datetime():
            return "datetime", [value.isoformat(), _zone(value)]
        case dt.date():
            return "date", [value.isoformat()]
        case dt.time():
            return "time", [value.isoformat()]
        case dt.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case Decimal():
            return "decimal", [str(value)]
        case Fraction():
            return "fraction", [value.numerator, value.denominator]
        case UUID():
            return "uuid", [str(value)]
        case PurePath():
            return "path", [str(value)]
        case np.dtype() if value.names is None:
            return "dtype", [value.str]
        case type() if value is float or issubclass(value, np.number):
            return "scalar_type", [np.dtype(value).str]
        case np.random.Generator():
            return "generator", [value.bit_generator.state]
        case np.random.RandomState():
            return "random_state", [value.get_state(legacy=False)]
        case np.random.SeedSequence():
            return "seed_sequence", [value.state]
    return None


def _zone(moment: dt.datetime) -> str | dt.timedelta | None:
    """Return the time zone's name, or else its offset, or None for a naive time."""
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name or moment.utcoffset()


def _tzinfo(zone: str | dt.timedelta) -> dt.tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _datetime(text: str, zone: str | dt.timedelta | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(_tzinfo(zone))


def _timestamp(instant: np.datetime64, zone: str | dt.timedelta | None) -> Any:
    moment = _pandas().Timestamp(instant)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(_tzinfo(zone))


def _pandas() -> Any:
    return import_module("pandas")


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    name = state["bit_generator"]
    if name not in _BIT_GENERATORS:
        raise ValueError(f"{name!r} is not one of NumPy's bit generators")
    bits = getattr(np.random, name)()
    bits.state = state
    return bits


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)  # This also restores a cached normal deviate.
    return generator


BUILDERS: dict[str, Callable[..., Any]] = {
    "bytes": bytes.fromhex,
    "complex": complex,
    "range": range,
    "slice": slice,
    "datetime": _datetime,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": dt.timedelta,
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "path": Path,
    "dtype": np.dtype,
    "scalar_type": lambda code: np.dtype(code).type,
    "generator": lambda state: np.random.Generator(_bit_generator(state)),
    "random_state": _random_state,
    "seed_sequence": lambda state: np.random.SeedSequence(**state),
    "pandas.NA": lambda: _pandas().NA,
    "pandas.NaT": lambda: _pandas().NaT,
    "pandas.Timestamp": _timestamp,
    "pandas.Timedelta": lambda length: _pandas().Timedelta(length),
    "pandas.Period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    "pandas.Interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
}
