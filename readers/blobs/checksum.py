"""CRC-32 of a zip member, taken from the reads that a conversion makes anyway."""

import threading
from collections.abc import Iterator

from zlib_ng import zlib_ng

from readers.blobs.blob import Blob
from readers.blobs.scratch import Scratch
from readers.blobs.spill import Claim
from readers.errors import DOWNLOAD_AGAIN, InputError

STEP = 1 << 20
PIECES_AHEAD = 256


class CheckedBlob(Blob):
    """Threads read pieces in nearly any order; their sums are joined once the gap before them closes."""

    __slots__ = ("_ahead", "_crc", "_done", "_expected", "_inner", "_lock", "_member", "_started")

    def __init__(self, inner: Blob, member: str, expected: int) -> None:
        super().__init__(inner.session, inner.name, inner.size)
        self._inner = inner
        self._member = member
        self._expected = expected
        self._lock = threading.Lock()
        self._done = self._crc = 0
        self._ahead: dict[int, tuple[int, int]] = {}
        self._started = False

    def read_into(self, offset: int, out: memoryview) -> None:
        self._inner.read_into(offset, out)
        if not self._started:
            self._started = True
            self.session.pending_checks.append(self.finish)
        # A piece that is passed over here is read again by `finish`.
        if offset == self._done or (
            offset > self._done
            and (len(out) >= 1 << 16 or offset + len(out) == self.size)
            and len(self._ahead) < PIECES_AHEAD
        ):
            self._add(offset, len(out), zlib_ng.crc32(out))
        if self._done == self.size and self._crc != self._expected:
            self._mismatch()

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        return self._inner.remote_range(offset, nbytes)

    def claims(self) -> Iterator[Claim]:
        return self._inner.claims()

    def finish(self) -> None:
        while self._done < self.size:
            with Scratch(min(STEP, self.size - self._done)) as buffer:
                self.read_into(self._done, buffer)

    def _add(self, offset: int, nbytes: int, crc: int) -> None:
        with self._lock:
            self._ahead[offset] = nbytes, crc
            while piece := self._ahead.pop(self._done, None):
                self._crc = zlib_ng.crc32_combine(self._crc, piece[1], piece[0])
                self._done += piece[0]

    def _mismatch(self) -> None:
        cause = f"checksum mismatch in {self._member} (CRC-32 {self._crc:08x}, not {self._expected:08x})"
        if not self.session.ignore_checksums:
            raise InputError(
                f"{cause}: the file is damaged; {DOWNLOAD_AGAIN}, or pass --ignore-checksums", path=self.name
            )
        self.session.warn(f"{self.name}: {cause}; some values are wrong")
