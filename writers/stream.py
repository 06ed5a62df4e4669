"""Filling laid-out files: each worker reads a chunk and writes it at its known offset."""

import contextlib
import ctypes
import errno
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from readers.blobs.scratch import Scratch
from readers.errors import OutputError, TensorError, blame
from writers.encodings.encode import chunk_values
from writers.formats.layout import Layout
from writers.workers import Times, for_each_chunk

MOST_OPEN_FILES = 16  # for each thread; there may be thousands of shards

_Chunk: TypeAlias = tuple[int, int]  # the tensor's place in the order of writing, and the first value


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


class _AllFailed(Exception):
    pass


class _Failures:
    """The first of each output, whichever thread met it."""

    def __init__(self, outputs: int) -> None:
        self._outputs = outputs
        self._lock = threading.Lock()
        self.first: dict[int, tuple[_Chunk, Exception]] = {}

    def came_before(self, owner: int, chunk: _Chunk) -> bool:
        return owner in self.first and self.first[owner][0] < chunk

    @contextlib.contextmanager
    def noted(self, owner: int, chunk: _Chunk = (-1, 0)) -> Iterator[None]:
        try:
            yield
        except (TensorError, OutputError, OSError) as error:
            with self._lock:
                if not self.came_before(owner, chunk):
                    self.first[owner] = chunk, error
            if len(self.first) == self._outputs:
                raise _AllFailed from None


def fill(outputs: Sequence[Mapping[Path, Layout]], threads: int | None, times: Times) -> dict[int, Exception]:
    """Creates each file. Gives the failure of each output that has one, by its number; the others are whole."""
    files = [(owner, path, layout) for owner, each in enumerate(outputs) for path, layout in each.items()]
    placed = [(tensor, owner, path, offset) for owner, path, layout in files for tensor, offset in layout.placed]
    placed.sort(key=lambda each: times.get(each[0], (0, 0)))
    failures = _Failures(len(outputs))

    def work(index: int, start: int, count: int) -> None:
        tensor, owner, path, offset = placed[index]
        if failures.came_before(owner, (index, start)):
            return
        with failures.noted(owner, (index, start)), Scratch(tensor.dtype.nbytes(count)) as buffer:
            with blame(tensor=tensor.name):
                tensor.source.read_into(start, buffer)
            _write_at(handles.of(path), offset + tensor.dtype.nbytes(start), buffer)

    def for_each_file(step: Callable[[Path, Layout], None]) -> None:
        for owner, path, layout in files:
            if owner not in failures.first:
                with failures.noted(owner):
                    step(path, layout)

    with contextlib.suppress(_AllFailed):
        for_each_file(_begin)
        with contextlib.closing(_Handles()) as handles:
            for_each_chunk([tensor for tensor, *_ in placed], work, threads, "write", chunk_values, times)
        for_each_file(_end)
    return {owner: error for owner, (_, error) in failures.first.items()}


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
