"""Writing files so that they survive a kill or a power cut."""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_ACL = "system.posix_acl_access"


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file that takes the path's place once it is whole and on the disk.

    A symbolic link is followed. The new file is open to nobody whom the old one shut out, and if
    ``private`` to its owner alone.
    """
    path = Path(os.path.realpath(path))
    old = path.stat() if os.path.lexists(path) else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        code = errno.EISDIR if path.is_dir() else errno.EINVAL
        raise OSError(code, "it is a folder or a device, and not a file")
    temporary = path.with_name(f".leapnet-{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb", opener=for_owner if private or old else None) as file:
            if old is not None and not private:
                with suppress(OSError):  # It then stays private.
                    _copy_access(path, temporary)
            yield file
            file.flush()
            sync_file(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def for_owner(name: str | os.PathLike[str], flags: int) -> int:
    """Open a file that, if it is new, only its owner can use; an ``opener`` for ``open``."""
    return os.open(name, flags, 0o600)


def _copy_access(old: Path, new: Path) -> None:
    """Copy the group, the access control list and last the mode, which opens the file."""
    if sys.platform != "linux":
        return  # The old file may have a list that Python cannot read.
    os.chown(new, -1, old.stat().st_gid)
    if _ACL in os.listxattr(old):
        os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    elif _ACL in os.listxattr(new):  # inherited from the folder
        os.removexattr(new, _ACL)
    shutil.copymode(old, new)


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
