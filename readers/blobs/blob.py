"""Bytes with random access: a file, a part of one, an archive member."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Protocol

from readers import limits
from readers.blobs.buffer_pool import BufferPool
from readers.blobs.keeper import Keeper
from readers.blobs.spill import Claim, Spill
from readers.errors import truncated


class Context(Protocol):
    """What a blob may ask of the job that it is read for. A `Session` is one."""

    ignore_checksums: bool
    spill: Spill
    keeper: Keeper
    buffer_pool: BufferPool
    pending_checks: list[Callable[[], None]]
    archives: dict["Blob", Mapping[str, "Blob"] | None]

    @property
    def nbytes(self) -> int: ...

    def nested(self) -> AbstractContextManager[None]: ...

    def warn(self, text: str) -> None: ...

    def finish_checks(self) -> None: ...


class Blob(ABC):
    """`size` bytes that any thread may read. `name` is what messages call them."""

    __slots__ = ("name", "session", "size")

    def __init__(self, session: Context, name: str, size: int) -> None:
        self.session = session
        self.name = name
        self.size = size

    @abstractmethod
    def read_into(self, offset: int, out: memoryview) -> None:
        """Fill `out` from a range that the caller has checked."""

    def remote_range(self, offset: int, nbytes: int) -> "tuple[Blob, range] | None":
        """Roughly what a read of this range would fetch from a server, if anything. Finding that reads nothing."""
        return None

    def claims(self) -> Iterator[Claim]:
        """The room in the spill file that reading it has yet to take."""
        return iter(())

    def read(self, offset: int, nbytes: int) -> bytes:
        """Up to `nbytes` bytes: fewer at the end."""
        out = bytearray(max(0, min(nbytes, self.size - offset)))
        if out:
            self.read_into(offset, memoryview(out))
        return bytes(out)

    def require(self, offset: int, nbytes: int, what: str) -> None:
        if offset < 0 or nbytes < 0 or offset + nbytes > self.size:
            raise truncated(what, abs(offset) + abs(nbytes), self.size)

    def exactly(self, offset: int, nbytes: int, what: str) -> bytes:
        self.require(offset, nbytes, what)
        return self.read(offset, nbytes)

    def window(self, offset: int, nbytes: int, what: str, name: str | None = None) -> "Blob":
        self.require(offset, nbytes, what)
        return _Window(self, offset, nbytes, name or self.name)

    def stream(self, most: int = limits.HEADER_BYTES) -> BinaryIO:
        """A seekable file object with a position of its own, which refuses one read of over `most`."""
        return _Stream(self, most)  # type: ignore[return-value]

    def renamed(self, name: str) -> "Blob":
        return _Window(self, 0, self.size, name)


class _Window(Blob):
    __slots__ = ("_offset", "_parent")

    def __init__(self, parent: Blob, offset: int, size: int, name: str) -> None:
        super().__init__(parent.session, name, size)
        self._parent = parent
        self._offset = offset

    def read_into(self, offset: int, out: memoryview) -> None:
        self._parent.read_into(self._offset + offset, out)

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        return self._parent.remote_range(self._offset + offset, nbytes)

    def claims(self) -> Iterator[Claim]:
        return self._parent.claims()


class MemoryBlob(Blob):
    __slots__ = ("_data",)

    def __init__(self, like: Blob, data: bytes) -> None:
        super().__init__(like.session, like.name, len(data))
        self._data = data

    def read_into(self, offset: int, out: memoryview) -> None:
        out[:] = memoryview(self._data)[offset : offset + len(out)]


class _Stream(io.RawIOBase):
    def __init__(self, blob: Blob, most: int) -> None:
        self._blob = blob
        self._most = most
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._blob.size - self._position)
        size = left if size is None or size < 0 else min(size, left)
        limits.check(size, self._most, "bytes in a header")
        data = self._blob.read(self._position, size)
        self._position += size
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
