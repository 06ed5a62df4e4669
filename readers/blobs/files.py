"""Local files as blobs."""

import io
import os
import stat
import threading
from pathlib import Path

from readers.blobs.blob import Blob, Context
from readers.errors import InputError

IDLE_HANDLES = 16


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


class FileBlob(Blob):
    __slots__ = ("_handles", "status")

    def __init__(self, session: Context, path: Path, handles: Handles) -> None:
        self._handles = handles
        try:
            self.status = path.stat()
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
        handle = io.FileIO(self.name)
        now = os.fstat(handle.fileno())
        if (now.st_size, now.st_mtime_ns) != (self.size, self.status.st_mtime_ns):
            handle.close()
            raise self._changed()
        return handle

    def _changed(self) -> InputError:
        return InputError("the file changed while it was read; wait until it is complete", path=self.name)


def unreadable(name: str, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        cause = "a link to a file that is missing" if os.path.islink(name) else "no such file or folder"
        return InputError(f"{cause}; check the path", path=name)
    reason = getattr(error, "strerror", None) or error
    return InputError(f"cannot be read ({reason}); check the path, its permissions and the disk", path=name)
