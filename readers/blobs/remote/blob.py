"""A file on a server as a blob."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from readers.blobs.blob import Blob, Context
from readers.blobs.remote.listed import WAY_OUT, Listed
from readers.blobs.scratch import Scratch
from readers.errors import InputError, blame
from readers.text import size_text

if TYPE_CHECKING:
    from readers.blobs.remote.ahead import ReadAhead
    from readers.blobs.remote.file import RemoteFile

NOTED_COPY_BYTES = 1 << 17  # a server may send a smaller file whole because that is all that was asked for
SMALL_BYTES = 100_000_000  # a model folder takes no larger file along
STEP = 1 << 20


class RemoteBlob(Blob):
    """A small file of the hub is held to its digest, so it is fetched whole at the first read past its head.

    That is not done if it `is_read_in_parts`, as a checkpoint is.
    """

    __slots__ = ("_ahead", "_is_checked", "_lock", "_spilled_at", "file", "is_read_in_parts")

    def __init__(self, session: Context, name: str, file: "RemoteFile", ahead: "ReadAhead") -> None:
        with blame(name):
            file.open()
        super().__init__(session, name, file.size)
        self.file = file
        self.is_read_in_parts = False
        self._ahead = ahead
        self._lock = threading.Lock()
        self._is_checked = False
        self._spilled_at: int | None = None
        if file.copy and file.size > NOTED_COPY_BYTES:
            session.warn(
                f"{name}: the server sends no ranges, so all {size_text(file.size)} were downloaded to a temporary file"
            )
        if file.listed and file.is_at_hand:
            self._check(file.listed, self._pieces())

    def read_into(self, offset: int, out: memoryview) -> None:
        is_past_head = offset + len(out) > len(self.file.head)
        if self.file.listed and is_past_head and self.size <= SMALL_BYTES and not self.is_read_in_parts:
            self._check(self.file.listed, self._spilled_pieces())
        if self._is_checked and self._spilled_at is not None:
            self.session.spill.read_into(self._spilled_at + offset, out)
        else:
            self._read_as_sent(offset, out)

    def _read_as_sent(self, offset: int, out: memoryview) -> None:
        if self.file.copy:
            self.file.copy.read_into(offset, out)
            return
        known = memoryview(self.file.head)[offset : offset + len(out)]
        out[: len(known)] = known
        with blame(self.name):
            self.session.keeper.read_into(self, offset + len(known), out[len(known) :], self._fetch)

    def _fetch(self, offset: int, out: memoryview) -> None:
        self._ahead.read_into(self.file, offset, out)

    def _pieces(self) -> Iterator[memoryview]:
        for offset in range(0, self.size, STEP):
            with Scratch(min(STEP, self.size - offset)) as piece:
                self._read_as_sent(offset, piece)
                yield piece

    def _spilled_pieces(self) -> Iterator[memoryview]:
        """Kept, so that what is read later is what was checked."""
        self._spilled_at = self.session.spill.reserve(self.size)
        for index, piece in enumerate(self._pieces()):
            self.session.spill.write(self._spilled_at + index * STEP, piece)
            yield piece

    def _check(self, listed: Listed, pieces: Iterator[memoryview]) -> None:
        """Once. Where there is no digest, the pieces are not asked for."""
        with self._lock:
            if self._is_checked:
                return
            if not listed.has_digest:
                self.session.warn("the hub lists no digests, so its small files cannot be checked")
            elif not listed.is_digest_of(self.size, pieces):
                cause = "its digest is not the one that the hub lists"
                if not self.session.ignore_checksums:
                    raise InputError(f"{cause}; {WAY_OUT}, or pass --ignore-checksums", path=self.name)
                self.session.warn(f"{self.name}: {cause}")
            self._is_checked = True

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        start, stop = max(offset, len(self.file.head)), min(offset + nbytes, self.size)
        return None if self.file.copy or self._spilled_at is not None else (self, range(start, stop))

    @property
    def version(self) -> str | None:
        """What the server or the hub calls this content."""
        return self.file.version

    def require_unchanged(self) -> None:
        with blame(self.name):
            self.file.require_unchanged()
