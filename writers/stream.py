"""Filling laid-out files: each worker reads a chunk and writes it at its known offset."""

import contextlib
import ctypes
import errno
import io
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from readers.blobs.scratch import Scratch
from readers.errors import blame
from writers.encodings.encode import chunk_values
from writers.formats.layout import Layout
from writers.workers import for_each_chunk

MOST_OPEN_FILES = 16  # for each thread; there may be thousands of shards


def _write_at(file: io.FileIO, offset: int, data: memoryview) -> None:
    file.seek(offset)
    while data:
        data = data[file.write(data) :]


class _Handles:
    """A handle for each thread does what `pwrite` would, on every system."""

    def __init__(self) -> None:
        self._by_thread: dict[int, dict[Path, io.FileIO]] = {}

    def of(self, path: Path) -> io.FileIO:
        own = self._by_thread.setdefault(threading.get_ident(), {})
        if path not in own:
            if len(own) == MOST_OPEN_FILES:
                own.pop(next(iter(own))).close()
            own[path] = io.FileIO(path, "r+")
        return own[path]

    def close(self) -> None:
        for own in self._by_thread.values():
            for file in own.values():
                file.close()


def _begin(path: Path, layout: Layout) -> None:
    with io.FileIO(path, "x") as file:
        _allocate(file, layout.nbytes)
        _write_at(file, 0, memoryview(layout.header))


def _end(path: Path, layout: Layout) -> None:
    if (padding := layout.nbytes - path.stat().st_size) > 0:  # after the last tensor
        with open(path, "ab") as file:
            file.write(bytes(padding))


def fill(files: Mapping[Path, Layout], threads: int | None) -> None:
    """Creates each file."""
    placed = [(tensor, path, offset) for path, layout in files.items() for tensor, offset in layout.placed]

    def work(index: int, start: int, count: int) -> None:
        tensor, path, offset = placed[index]
        with Scratch(tensor.dtype.nbytes(count)) as buffer:
            with blame(tensor=tensor.name):
                tensor.source.read_into(start, buffer)
            _write_at(handles.of(path), offset + tensor.dtype.nbytes(start), buffer)

    for path, layout in files.items():
        _begin(path, layout)
    with contextlib.closing(_Handles()) as handles:
        for_each_chunk([tensor for tensor, _, _ in placed], work, threads, "write", chunk_values)
    for path, layout in files.items():
        _end(path, layout)


def _allocate(file: io.FileIO, nbytes: int) -> None:
    """Claiming the blocks at once makes each write cheaper, and finds a full disk early."""
    if sys.platform == "linux" and nbytes > 1 << 24:
        # Not os.posix_fallocate: where the file system lacks the call, that one writes to every block.
        libc = ctypes.CDLL(None, use_errno=True)
        failed = libc.fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(nbytes))
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(code, os.strerror(code))
    if sys.platform != "win32":  # there it writes zeros over the whole length
        file.truncate(nbytes)
