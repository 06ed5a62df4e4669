"""What one job's inputs share: open files, the spill file, pending checksums and warnings."""

import io
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.checksum import CheckedBlob
from readers.blobs.spill import Spill
from readers.errors import InputError

IDLE_HANDLES = 16


class Session:
    def __init__(self, *, ignore_checksums: bool = False, spill_folder: Path | None = None) -> None:
        self.ignore_checksums = ignore_checksums
        self.files: dict[Path, FileBlob] = {}
        self.warnings: list[str] = []
        self.pending_checks: list[Callable[[], None]] = []
        self.archives: dict[Blob, Mapping[str, Blob] | None] = {}
        self._depth = 0
        self.spill = Spill(spill_folder)
        self.handles = _Handles()
        self.close = weakref.finalize(self, _close, self.handles, self.spill)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, path: Path) -> "FileBlob":
        if path not in self.files:
            self.files[path] = FileBlob(self, path)
        return self.files[path]

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Around the reading of a file that lies inside another."""
        limits.check(self._depth + 1, limits.ARCHIVE_NESTING, "files inside each other")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @property
    def nbytes(self) -> int:
        return sum(file.size for file in self.files.values())

    def check_growth(self, nbytes: int) -> None:
        """Before reading tensors of this size: views and shared references can multiply a file."""
        limits.check_growth(nbytes, self.nbytes, "shared or repeated data")

    def check_every_member(self) -> int:
        """Check each zip member, needed or not. Gives how many have a checksum."""
        members = [blob for archive in self.archives.values() for blob in (archive or {}).values()]
        checked = [blob for blob in members if isinstance(blob, CheckedBlob)]
        for blob in checked:
            blob.finish()
        self.finish_checks()
        return len(checked)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def finish_checks(self) -> None:
        """Complete the checksum of every member that was read in part or out of order."""
        while self.pending_checks:
            self.pending_checks.pop()()


def _close(handles: "_Handles", spill: Spill) -> None:
    handles.close()
    spill.close()


class _Handles:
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
    __slots__ = ("status",)

    def __init__(self, session: Session, path: Path) -> None:
        try:
            self.status = path.stat()
        except (OSError, ValueError) as error:
            raise unreadable(str(path), error) from None
        if not stat.S_ISREG(self.status.st_mode):
            raise InputError("not a regular file; save the data to a file first", path=str(path))
        super().__init__(session, str(path), self.status.st_size)

    def read_into(self, offset: int, out: memoryview) -> None:
        try:
            handle = self.session.handles.take(self.name) or self._open()
            try:
                handle.seek(offset)
                while (done := handle.readinto(out)) != len(out):
                    if not done:
                        raise self._changed()
                    out = out[done:]
            finally:
                self.session.handles.give(self.name, handle)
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
