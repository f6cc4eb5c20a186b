import datetime as dt
import hashlib
import io
import os
import pickle
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leapnet._io import archive
from leapnet.priors import Gamma

VALUES = [
    *[None, True, 2**130, -0.0, 0.1, float("inf"), float("nan"), "年齢\0", "\ud800", b"\0\xff", 1j],
    *[(1, ("a", None)), [1, [2.0]], {1: "a", ("b", 2): {"array": 0}}, {3, 1}, frozenset("a")],
    *[range(3), slice(1, None), Decimal("1.10"), Fraction(1, 3), UUID(int=5), Path("a/b")],
    *[dt.date(2020, 2, 29), dt.time(1, 2), dt.timedelta(1, 2, 3), dt.datetime(2020, 1, 1, 5)],
    dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
    *[np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.True_, np.str_("a")],
    *[np.datetime64("2020-01-01T00:00:00.000000001"), np.timedelta64(3, "D"), np.complex64(1j)],
    *[np.datetime64("NaT", "s"), np.dtype("float32"), np.float32],
    *[pd.NA, pd.NaT, pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta("1D")],
    *[pd.Period("2020Q1"), pd.Interval(0.0, 1.5)],
    *[np.arange(6.0).reshape(2, 3).T, np.arange(9)[::2], np.empty((2, 0, 3)), np.array(1.5)],
    *[np.array(["a", "bc"]), np.array(["2020-01-01"], dtype="M8[D]"), np.array([True])],
    np.array([(True, 1.5)], dtype=[("event", "?"), ("time", "f8")]),
    np.fromiter([("a", 1), ("b", 2)], dtype=object),
    np.array([[1, "a"], [None, dt.date(2020, 1, 1)]], dtype=object),
    Gamma(1, 0.5),
    *[{"a": 1}, {"$array": 0}, {}],
]


def write_archive(path, kind, value, **options):
    archive.write_archive(path, kind, archive.Content({"value": value}), **options)


def read_archive(path, kind):
    return archive.read_archive(path, kind).durable["value"]


def round_trip(value, folder):
    write_archive(folder / "file", "value", value)
    return read_archive(folder / "file", "value")


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_come_back_with_their_types(value, tmp_path):
    loaded = round_trip(value, tmp_path)
    assert type(loaded) is type(value) and repr(loaded) == repr(value)


def test_zoned_timestamps_still_work_as_keys(tmp_path):
    label = pd.Timestamp("2020-06-01 12:00", tz="Europe/Paris")
    loaded = round_trip({label: 1}, tmp_path)
    assert loaded[label] == 1 and str(next(iter(loaded))) == str(label)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_generators_carry_on_where_they_were(make, tmp_path):
    generator = make(0)
    generator.normal()
    assert (
        round_trip(generator, tmp_path).normal(size=3).tolist() == generator.normal(size=3).tolist()
    )


def test_an_array_held_twice_is_stored_once(tmp_path):
    array = np.zeros(10_000)
    first, second = round_trip([array, array], tmp_path)
    assert first is second and (tmp_path / "file").stat().st_size < 1.1 * array.nbytes


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    write_archive(tmp_path / "file", "value", "old")
    with pytest.raises(TypeError, match=r"value\.key.*function"):
        write_archive(tmp_path / "file", "value", {"key": lambda: 0})

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write_archive(tmp_path / "file", "value", "new")
    assert read_archive(tmp_path / "file", "value") == "old" and os.listdir(tmp_path) == ["file"]


def test_writing_over_a_file_keeps_its_mode_and_its_link(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    write_archive(file, "value", "old")
    link.symlink_to("file")
    for mode in (0o600, 0o664):
        file.chmod(mode)
        write_archive(link, "value", mode, private=False)
        assert link.is_symlink() and read_archive(file, "value") == mode
        assert file.stat().st_mode & 0o777 == mode
    write_archive(link, "value", "private")
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600


def rewrite(path, name, change, *, mend_checksums):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    members[name] = change(members[name])
    if mend_checksums:
        del members["SHA256SUMS"]
        lines = [f"{hashlib.sha256(data).hexdigest()}  {n}\n" for n, data in members.items()]
        members["SHA256SUMS"] = "".join(lines)
    with zipfile.ZipFile(path, "w") as file:
        for member, data in members.items():
            file.writestr(member, data)


def object_array(_):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    return buffer.getvalue()


def claiming(*shape):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return lambda data: buffer.getvalue() + data[-48:]


def holding(tree):
    return lambda data: data.replace(b'{"$array": 0}', tree)


@pytest.mark.parametrize(
    ("name", "change", "mend", "message"),
    [
        ("arrays/0.npy", lambda data: data[:-1] + b"\0", False, "checksum of arrays/0.npy"),
        ("manifest.json", lambda data: data.replace(b": 2", b": 1"), False, "checksum of manifest"),
        (
            "manifest.json",
            lambda data: data.replace(b'version": 3', b'version": 4'),
            True,
            "Upgrade",
        ),
        ("manifest.json", lambda data: data.replace(b'"gamma"', b'"os.getcwd"'), True, "not know"),
        ("manifest.json", lambda data: data.replace(b"shape", b"n_other"), True, "upgrade"),
        ("arrays/0.npy", object_array, True, "allow_pickle=False"),
        ("arrays/0.npy", claiming(10**12), True, "claims the shape"),
        ("arrays/0.npy", claiming(10**12, 0, 3), True, "claims the shape"),
        (
            "manifest.json",
            holding(b'{"$tuple": {"$range": [0, 1000000000000, 1]}}'),
            True,
            "claims",
        ),
        ("manifest.json", holding(b'{"$scalar": ["<U500000000", "a"]}'), True, "claims"),
    ],
)
def test_edited_files_are_refused(name, change, mend, message, tmp_path):
    write_archive(tmp_path / "file", "value", [np.ones((1, 2, 3)), Gamma(2, 1)])
    rewrite(tmp_path / "file", name, change, mend_checksums=mend)
    with pytest.raises(ValueError, match=message):
        read_archive(tmp_path / "file", "value")


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "pickle").write_bytes(pickle.dumps({"a": 1}))
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a leapnet file"):
            read_archive(path, "value")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(where=st.integers(0, 10**6), flip=st.integers(0, 255))
def test_damage_is_refused_or_harmless(where, flip, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "damaged"
    value = {"labels": ("a", 1.5), "draws": np.arange(12.0).reshape(2, 2, 3)}
    write_archive(path, "value", value)
    data = bytearray(path.read_bytes())
    where %= len(data)
    data[where] ^= flip
    path.write_bytes(data if flip % 4 else data[:where])
    try:
        loaded = read_archive(path, "value")
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}")
    else:
        assert flip % 4 and repr(loaded) == repr(value)
