"""Filling a laid-out file: each worker reads a chunk and writes it at its known offset."""

import ctypes
import errno
import io
import os
import sys
import threading
from pathlib import Path

from readers.blobs.scratch import Scratch
from readers.errors import blame
from writers.encodings.encode import chunk_values
from writers.formats.layout import Layout
from writers.workers import Progress, for_each_chunk


def _write_at(file: io.FileIO, offset: int, data: memoryview) -> None:
    file.seek(offset)
    while data:
        data = data[file.write(data) :]


def fill(path: Path, layout: Layout, threads: int | None, progress: Progress | None) -> None:
    # A handle for each thread does what `pwrite` would, on every system.
    handles: dict[int, io.FileIO] = {}

    def handle() -> io.FileIO:
        if (thread := threading.get_ident()) not in handles:
            handles[thread] = io.FileIO(path, "r+")
        return handles[thread]

    def work(index: int, start: int, count: int) -> None:
        tensor, offset = layout.placed[index]
        with Scratch(tensor.dtype.nbytes(count)) as buffer:
            with blame(tensor=tensor.name):
                tensor.source.read_into(start, buffer)
            _write_at(handle(), offset + tensor.dtype.nbytes(start), buffer)

    try:
        _allocate(handle(), layout.nbytes)
        _write_at(handle(), 0, memoryview(layout.header))
        for_each_chunk([tensor for tensor, _ in layout.placed], work, threads, progress, chunk_values)
        if handle().seek(0, os.SEEK_END) < layout.nbytes:  # the padding after the last tensor
            _write_at(handle(), layout.nbytes - 1, memoryview(bytes(1)))
    finally:
        for file in handles.values():
            file.close()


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
