"""Local files as blobs."""

import io
import os
import stat
import sys
import threading
from pathlib import Path

from readers.blobs.blob import Blob, Context
from readers.errors import InputError

IDLE_HANDLES = 16
SHORTEN = "Windows takes a path this long only with LongPathsEnabled; set that, or use a shorter one"
_WINDOWS_FOLDER_CHARACTERS = 248  # and 260 for a file
_WINDOWS_INVALID_NAME = 123  # as a wildcard that matched nothing is


class Handles:
    """A thread borrows a handle for one read, so no `pread` is needed and few files stay open."""

    def __init__(self) -> None:
        self._idle: list[tuple[str, io.FileIO]] = []
        self._lock = threading.Lock()
        self._room = IDLE_HANDLES

    def take(self, name: str) -> io.FileIO | None:
        with self._lock:
            for index in range(len(self._idle) - 1, -1, -1):
                if self._idle[index][0] is name:
                    return self._idle.pop(index)[1]
        return None

    def give(self, name: str, handle: io.FileIO) -> None:
        with self._lock:
            self._idle.append((name, handle))
            if len(self._idle) > self._room:
                self._idle.pop(0)[1].close()

    def close(self) -> None:
        with self._lock:
            self._room = 0
            while self._idle:
                self._idle.pop()[1].close()


def _is_untouched(before: os.stat_result, now: os.stat_result) -> bool:
    def differ(*fields: str) -> bool:
        return any(getattr(before, field) != getattr(now, field) for field in fields)

    if differ("st_dev", "st_ino", "st_size", "st_mtime_ns"):
        return False
    # A writer can put the modification time back, but not the change time, which chmod, chown and ln also move.
    return not differ("st_ctime_ns") or differ("st_mode", "st_uid", "st_gid", "st_nlink")


class FileBlob(Blob):
    """`place` leads to the file from any working folder. `status` is from when it was opened."""

    __slots__ = ("_handles", "place", "status")

    def __init__(self, session: Context, path: Path, handles: Handles) -> None:
        self._handles = handles
        try:
            self.status = path.stat()
            # A working folder may lie below one that we cannot enter.
            self.place = path.absolute() if os.path.exists(path.absolute()) else path
        except (OSError, ValueError) as error:
            raise unreadable(str(path), error) from None
        if not stat.S_ISREG(self.status.st_mode):
            raise InputError("not a regular file; save the data to a file first", path=str(path))
        super().__init__(session, str(path), self.status.st_size)

    def read_into(self, offset: int, out: memoryview) -> None:
        try:
            handle = self._handles.take(self.name) or self._open()
            try:
                handle.seek(offset)
                while (done := handle.readinto(out)) != len(out):
                    if not done:
                        raise self._changed()
                    out = out[done:]
            finally:
                self._handles.give(self.name, handle)
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _open(self) -> io.FileIO:
        handle = io.FileIO(self.place)
        try:
            self.require_unchanged()
        except InputError:
            handle.close()
            raise
        return handle

    def require_unchanged(self) -> None:
        """Refuse a file that was written to, replaced or removed since it was opened."""
        try:
            now = self.place.stat()
        except OSError as error:
            raise unreadable(self.name, error) from None
        if not _is_untouched(self.status, now):
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(
            "the file changed while it was read; wait until it is complete, and try again", path=self.name
        )


def is_too_long_for_windows(error: Exception) -> bool:
    """It reports such a path as missing."""
    if not isinstance(error, FileNotFoundError) or error.filename is None:
        return False
    return sys.platform == "win32" and len(os.path.abspath(error.filename)) >= _WINDOWS_FOLDER_CHARACTERS


def unreadable(name: str, error: Exception) -> InputError:
    if is_too_long_for_windows(error):
        return InputError(f"no such file or folder; {SHORTEN}", path=name)
    if isinstance(error, FileNotFoundError) or getattr(error, "winerror", None) == _WINDOWS_INVALID_NAME:
        cause = "a link to a file that is missing" if os.path.islink(name) else "no such file or folder"
        return InputError(f"{cause}; check the path", path=name)
    reason = getattr(error, "strerror", None) or error
    return InputError(f"cannot be read ({reason}); check the path, its permissions and the disk", path=name)
