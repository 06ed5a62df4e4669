"""What neither Wine nor QEMU shows, with the system's part played here."""

import errno
import fcntl
import sys
from pathlib import Path

import pytest

from readers.blobs.files import unreadable
from writers import disk, staging


def test_macos_is_asked_to_flush_the_drive_too(monkeypatch):
    asked = []
    (file := Path("a.gguf")).touch()
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, request: asked.append(request))
    staging.flush_file(file)
    staging.flush_folder(file.parent)
    assert asked == [51, 51]


@pytest.mark.parametrize(
    ("name", "is_long"), [("a.gguf", False), ("folder/" * 40 + "a.gguf", True)], ids=["short", "long"]
)
def test_windows_calls_a_long_path_missing(monkeypatch, name, is_long):
    monkeypatch.setattr(sys, "platform", "win32")
    error = FileNotFoundError(errno.ENOENT, "No such file or directory", name)
    for message in (str(unreadable(name, error)), disk.why_unwritten(error, Path(), [1])):
        assert ("LongPathsEnabled" in message) == is_long
