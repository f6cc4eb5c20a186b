"""Writing files so that they survive a kill or a power cut."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that takes the path's place once it is whole and on the disk.

    A symbolic link is followed, and the new file is open to those who could read the old one.
    """
    path = Path(os.path.realpath(path))
    old = path.stat() if os.path.lexists(path) else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        code = errno.EISDIR if path.is_dir() else errno.EINVAL
        raise OSError(code, "it is a folder or a device, and not a file")
    temporary = path.with_name(f".leapnet-{secrets.token_hex(6)}.tmp")
    mode = 0o666 if old is None else 0o600
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                _copy_access(old, temporary)
            yield file
            file.flush()
            sync_file(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def _copy_access(old: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if path.stat().st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # Another group must not inherit the old one's rights.
    with suppress(OSError):  # Some file systems have no modes.
        path.chmod(mode)


def sync_file(descriptor: int) -> None:
    """Wait until what was written to a file is on the disk."""
    if sys.platform == "darwin":
        import fcntl

        # Here fsync leaves the data in the drive's cache. Some file systems offer no more.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make a folder's new entries survive a power cut, where the file system allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
