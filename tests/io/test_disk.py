import errno
import fcntl
import os
import sys

import pytest

from leapnet._io.disk import sync_file

FULL_SYNC = 51


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [(None, [FULL_SYNC]), (errno.ENOTSUP, [FULL_SYNC, "fsync"]), (errno.EIO, [FULL_SYNC, "error"])],
)
def test_macos_empties_the_cache_of_the_drive_where_it_can(monkeypatch, refusal, expected):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", FULL_SYNC, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
        try:
            sync_file(0)
        except OSError:
            calls.append("error")
    assert calls == expected
