"""Disk space for data that cannot be read in place: inflated members, rearranged views."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from readers.errors import InputError, OutputError
from readers.text import size_text


class Spill:
    """One nameless file that only grows, and that the system removes even after a kill."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self._end = 0
        self._closed = False

    def reserve(self, nbytes: int) -> int:
        """The offset of `nbytes` new bytes, all zero."""
        with self._opened() as file:
            if nbytes > 1 << 26 and nbytes > (free := shutil.disk_usage(self._place()).free):
                raise OSError(0, f"{size_text(nbytes)} needed, {size_text(free)} free")
            offset, self._end = self._end, self._end + nbytes
            file.truncate(self._end)
            return offset

    def write(self, offset: int, data: bytes | memoryview) -> None:
        with self._opened() as file:
            file.seek(offset)
            file.write(data)
            file.flush()

    def read_into(self, offset: int, out: memoryview) -> None:
        with self._opened() as file:
            file.seek(offset)
            file.readinto(out)  # type: ignore[attr-defined]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._file:
                self._file.raw.close()  # type: ignore[attr-defined]  # a failed write is not flushed again

    def _place(self) -> str:
        if self._folder and self._folder.is_dir():
            return str(self._folder)
        # /tmp is often held in memory.
        if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
            return "/var/tmp"
        return tempfile.gettempdir()

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with self._lock:
            if self._closed:
                raise InputError("the checkpoint is closed; read its tensors inside the `with` block")
            try:
                self._file = self._file or tempfile.TemporaryFile(dir=self._place())  # noqa: SIM115
                yield self._file
            except OSError as error:
                raise OutputError(
                    f"cannot hold a temporary copy of compressed, rearranged or downloaded data ({error.strerror}); "
                    "free some space there or choose another folder",
                    path=self._place(),
                ) from None
