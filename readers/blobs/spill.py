"""Disk space for data that cannot be read in place: inflated members, rearranged views."""

import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from readers.errors import InputError, OutputError
from readers.text import size_text

# A nameless file cannot be opened again for each thread. Windows has no read at an offset, so there they take turns.
READS_IN_PARALLEL = hasattr(os, "preadv")


def closed_error() -> InputError:
    return InputError("the checkpoint is closed; read its tensors inside the `with` block")


class Claim(NamedTuple):
    """Room that reading will take in the spill file, once for each owner however many tensors claim it.

    A copy that only saves time is made if enough tensors want it: if the shares of their claims reach 1.
    """

    owner: object
    nbytes: int
    share: float = 1


class Room(NamedTuple):
    """What a job has yet to write to its spill file, and where."""

    folder: Path
    nbytes: int


class Spill:
    """One nameless file that only grows, and that the system removes even after a kill."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._opened_in: Path | None = None
        self._file: io.FileIO | None = None
        self._lock = threading.Lock()
        self._position_lock = threading.Lock()
        self._end = 0
        self._users = 0
        self._closed = False

    @property
    def folder(self) -> Path:
        """Where the file is, or would be made."""
        if self._opened_in:
            return self._opened_in
        if self._folder and self._folder.is_dir():
            return self._folder
        # /tmp is often held in memory.
        if os.name == "posix" and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
            return Path("/var/tmp")
        return Path(tempfile.gettempdir())

    def reserve(self, nbytes: int) -> int:
        """The offset of `nbytes` new bytes, all zero."""
        with self._opened() as file, self._position_lock:
            if nbytes > 1 << 26 and nbytes > (free := shutil.disk_usage(self.folder).free):
                raise OSError(0, f"{size_text(nbytes)} needed, {size_text(free)} free")
            offset, self._end = self._end, self._end + nbytes
            file.truncate(self._end)
            return offset

    def write(self, offset: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        with self._opened() as file, self._position_lock:  # file systems let one thread write at a time anyway
            file.seek(offset)
            while rest:
                rest = rest[file.write(rest) :]

    def read_into(self, offset: int, out: memoryview) -> None:
        self.read_pieces(range(offset, offset + 1), out)

    def read_pieces(self, offsets: range, out: memoryview) -> None:
        """Fill `out` with pieces of one size, a piece from each offset."""
        nbytes = len(out) // len(offsets)
        with self._opened() as file:
            for index, offset in enumerate(offsets):
                rest = out[index * nbytes : (index + 1) * nbytes]
                while (done := self._read_some(file, offset, rest)) < len(rest):
                    if not done:
                        raise OSError(0, "it ends early")
                    offset, rest = offset + done, rest[done:]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._close_if_unused()

    def _read_some(self, file: io.FileIO, offset: int, out: memoryview) -> int:
        if READS_IN_PARALLEL:
            return os.preadv(file.fileno(), [out], offset)
        with self._position_lock:
            file.seek(offset)
            return file.readinto(out) or 0

    def _close_if_unused(self) -> None:
        # Under a thread that is about to use it, the descriptor could come to mean another file.
        if self._closed and self._file and not self._users:
            self._file.close()

    @contextmanager
    def _opened(self) -> Iterator[io.FileIO]:
        try:
            with self._lock:
                if self._closed:
                    raise closed_error()
                if not self._file:
                    folder = self.folder
                    self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
                    self._opened_in = folder
                self._users += 1
            try:
                yield self._file
            finally:
                with self._lock:
                    self._users -= 1
                    self._close_if_unused()
        except OSError as error:
            raise OutputError(
                f"cannot hold a temporary copy of compressed, rearranged or downloaded data ({error.strerror}); "
                "free some space there or choose another folder",
                path=str(self.folder),
            ) from None
