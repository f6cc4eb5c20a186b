"""One file: a ZIP archive of JSON and ``.npy`` members, with checksums."""

import hashlib
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leapnet import _version
from leapnet._io import format1, format2
from leapnet._io.disk import replacing
from leapnet._io.tree import Encoder, Record, decode
from leapnet._memory import memory_limit

FORMAT_VERSION = 3

_MANIFEST = "manifest.json"
_CHECKSUMS = "SHA256SUMS"
# The other axes of an empty array cost a file nothing, but size what is built from it.
_MOST_ITEMS_OF_EMPTY = 10**9


class Content(NamedTuple):
    """What a file holds.

    Attributes
    ----------
    durable : dict
        What every later version must read.
    resume : dict or None
        What carries chains on exactly. A file of another sampler revision has none to give.
    """

    durable: Record
    resume: Record | None = None


class UnreadableFileError(ValueError):
    """A file is damaged, is not leapnet's, or comes from a later version."""


def write_archive(path: Path, kind: str, content: Content, *, private: bool = True) -> None:
    """Write a file, so that the path holds either its old content or all of the new."""
    encoder = Encoder()
    manifest = {
        "format": "leapnet",
        "version": FORMAT_VERSION,
        "library": _version.__version__,
        "kind": kind,
        "durable": encoder.encode(content.durable, kind),
        "revision": _version.SAMPLER_REVISION,
        "resume": encoder.encode(content.resume, kind),
    }
    checksums = []
    with replacing(path, private=private) as file, zipfile.ZipFile(file, "w") as archive:

        @contextmanager
        def member(name: str) -> Iterator[Any]:
            # A bare ZipInfo has a fixed date, so equal values give equal files.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as stream:
                writer = _HashingWriter(stream)
                yield writer
            checksums.append(f"{writer.digest.hexdigest()}  {name}\n")

        with member(_MANIFEST) as writer:
            writer.write(json.dumps(manifest, allow_nan=False).encode())
        for position, array in enumerate(encoder.arrays):
            with member(_array_name(position)) as writer:
                np.lib.format.write_array(writer, array, allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_CHECKSUMS), "".join(checksums))


def read_archive(path: Path, kind: str, only: str | None = None) -> Content:
    """Check a file and return its content. Nothing is parsed before its checksum has matched.

    ``only`` names the one entry of the durable part that is wanted, which may spare reading more.
    """
    with open(path, "rb") as file, refusing_damage(path), zipfile.ZipFile(file) as archive:
        return _read(archive, kind, only)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Report any failure to make sense of a file as an :class:`UnreadableFileError`."""
    try:
        yield
    except (ImportError, UnreadableFileError, _TooLargeError):
        raise
    except MemoryError as error:
        raise _TooLargeError(
            f"Cannot load {path}: it asks for more memory than there is ({error}). Unless it was "
            "altered, load it on a larger machine."
        ) from error
    except _Refusal as error:
        raise UnreadableFileError(f"Cannot load {path}: {error}") from None
    except Exception as error:
        # Damage surfaces as almost any exception, depending on where it strikes.
        raise UnreadableFileError(
            f"Cannot load {path}: it is truncated, altered or not a leapnet file ({error}). "
            "Use another copy, or fit again."
        ) from error


class _TooLargeError(ValueError, MemoryError):
    """A file may be whole, so a checkpoint must not fall back to an older one."""


class _Refusal(Exception):
    """The file is whole, but not one that can be used here."""


def _read(archive: zipfile.ZipFile, kind: str, only: str | None) -> Content:
    if not {_MANIFEST, _CHECKSUMS} <= set(archive.namelist()):
        raise ValueError("it has no manifest with checksums")
    if (size := sum(member.file_size for member in archive.infolist())) > memory_limit():
        raise MemoryError(f"{size / 1e9:,.1f} GB")
    lines = archive.read(_CHECKSUMS).decode().splitlines()
    checksums = {name: digest for digest, name in map(str.split, lines)}

    def verified(name: str) -> IO[bytes]:
        with archive.open(name) as stream:
            digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
        if digest.hexdigest() != checksums.get(name):
            raise ValueError(f"the checksum of {name} does not match")
        return archive.open(name)

    with verified(_MANIFEST) as stream:
        manifest = json.load(stream)
    if manifest["format"] != "leapnet":
        raise ValueError("its manifest names another format")
    if manifest["version"] > FORMAT_VERSION:
        raise _Refusal(
            f"it has format version {manifest['version']}, and this leapnet reads versions up to "
            f"{FORMAT_VERSION}. Upgrade leapnet."
        )
    if manifest["kind"] != kind:
        raise _Refusal(
            f"its kind is {manifest['kind']!r}, not {kind!r}. For a checkpoint, pass its folder."
        )

    @cache
    def array_at(position: int) -> NDArray[Any]:
        with verified(name := _array_name(position)) as stream:
            _check_header(stream, archive.getinfo(name).file_size)
            return np.lib.format.read_array(stream, allow_pickle=False)

    def value_of(tree: Any) -> Any:
        try:
            return decode(tree, array_at)
        except (LookupError, TypeError) as error:
            raise _Refusal(f"{error}. If a later leapnet wrote it, upgrade.") from error

    if manifest["version"] == 1:
        durable = format1.migrate(kind, value_of(format1.retagged(manifest["value"])))
    else:
        tree = manifest["durable"]
        durable = value_of(tree if only is None else {only: tree[only]})
    if manifest["version"] <= 2:
        durable = format2.migrate(durable)
    is_current = only is None and manifest.get("revision") == _version.SAMPLER_REVISION
    return Content(durable, value_of(manifest["resume"]) if is_current else None)


def _check_header(stream: IO[bytes], size: int) -> None:
    """Refuse an array that claims more than its member holds, before it is allocated."""
    formats = np.lib.format
    is_first = formats.read_magic(stream) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    n_bytes = math.prod(shape) * dtype.itemsize
    if n_bytes > size or (not n_bytes and math.prod(filter(None, shape)) > _MOST_ITEMS_OF_EMPTY):
        raise ValueError(f"an array of {size:,} bytes claims the shape {shape}")
    stream.seek(0)


def _array_name(position: int) -> str:
    return f"arrays/{position}.npy"


class _HashingWriter:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._stream.write(data)
