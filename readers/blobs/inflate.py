"""Compressed bytes. Each stream is inflated once, into the spill file."""

import bz2
import lzma
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import IO, TypeAlias

from zlib_ng import gzip_ng, zlib_ng

from readers import limits
from readers.blobs.blob import Blob
from readers.blobs.spill import Claim
from readers.errors import DOWNLOAD_AGAIN, InputError, damaged

STEP = 1 << 20
_NG_ERROR: type[Exception] = vars(zlib_ng)["error"]  # mistyped in its stubs
Pieces: TypeAlias = Iterator[bytes]

_STREAMS: dict[bytes, Callable[[IO[bytes]], IO[bytes]]] = {
    b"\x1f\x8b\x08": vars(gzip_ng)["open"],  # untyped
    b"BZh": bz2.BZ2File,
    b"\xfd7z": lzma.LZMAFile,
}


def deflate_pieces(packed: Blob) -> Pieces:
    inflater = zlib_ng.decompressobj(-15)
    for offset in range(0, packed.size, STEP // 4):
        data = packed.read(offset, STEP // 4)
        while not inflater.eof and (piece := inflater.decompress(data, STEP)):
            yield piece
            data = inflater.unconsumed_tail


def unpacked_pieces(packed: Blob, is_lzma: bool) -> Pieces:
    """A zip member in bzip2 or LZMA. zipfile would unpack these with no bound on memory."""
    unpacker: bz2.BZ2Decompressor | lzma.LZMADecompressor = bz2.BZ2Decompressor()
    start = 0
    if is_lzma:  # the stream is a .lzma file's, less the size field
        unpacker, start = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 28), 9
        unpacker.decompress(packed.read(4, 5) + b"\xff" * 8)
    for offset in range(start, packed.size, STEP // 4):
        data = packed.read(offset, STEP // 4)
        while not unpacker.eof and (piece := unpacker.decompress(data, STEP)):
            yield piece
            data = b""


def _file_pieces(packed: IO[bytes], signature: bytes) -> Pieces:
    with _STREAMS[signature](packed) as file:
        while piece := file.read(STEP):
            yield piece


def _sound(pieces: Pieces) -> Pieces:
    try:
        yield from pieces
    except EOFError:
        raise InputError(f"the compressed data is truncated; {DOWNLOAD_AGAIN}") from None
    except (OSError, ValueError, zlib.error, _NG_ERROR, lzma.LZMAError) as error:
        raise damaged(f"its compressed data cannot be unpacked ({error})") from None


class InflatedBlob(Blob):
    """A stream of known size, inflated only as far as it has been read."""

    __slots__ = ("_base", "_failure", "_lock", "_packed", "_pieces", "_ready")

    def __init__(self, like: Blob, name: str, size: int, pieces: Pieces) -> None:
        super().__init__(like.session, name, size)
        self._packed = like
        self._pieces = _sound(pieces)
        self._lock = threading.Lock()
        self._base = self._ready = 0
        self._failure: Exception | None = None

    def read_into(self, offset: int, out: memoryview) -> None:
        if offset + len(out) > self._ready:
            with self._lock:
                if self._failure:
                    raise self._failure
                try:
                    self._inflate_to(offset + len(out))
                except Exception as error:
                    self._failure = error
                    raise
        self.session.spill.read_into(self._base + offset, out)

    def remote_range(self, offset: int, nbytes: int) -> tuple[Blob, range] | None:
        return self._packed.remote_range(0, self._packed.size) if nbytes == self.size and not self._ready else None

    def claims(self) -> Iterator[Claim]:
        yield Claim(self, self.size - self._ready)  # its checksum needs all of it

    def _inflate_to(self, end: int) -> None:
        if not self._ready:
            self._base = self.session.spill.reserve(self.size)
        while self._ready < end:
            piece = next(self._pieces, b"")
            if not piece or self._ready + len(piece) > self.size:
                raise damaged(f"a compressed member does not unpack to its {self.size:,} bytes")
            self.session.spill.write(self._base + self._ready, piece)
            self._ready += len(piece)
        if self._ready == self.size:
            self._pieces = iter(())  # frees the inflater's window


class _SpilledBlob(Blob):
    __slots__ = ("_base",)

    def __init__(self, like: Blob, base: int, size: int) -> None:
        super().__init__(like.session, like.name, size)
        self._base = base

    def read_into(self, offset: int, out: memoryview) -> None:
        self.session.spill.read_into(self._base + offset, out)


def is_compressed(blob: Blob) -> bool:
    head = blob.read(0, 10)
    return head[:3] in _STREAMS and (head[:3] != b"BZh" or head[4:] == b"1AY&SY")


def inflate_whole(blob: Blob) -> Blob:
    """The content of a gzip, bzip2 or xz file, which does not state its size."""
    # Inflate any outer stream first, so that this one lies in the spill file in one piece.
    blob.read(blob.size - 1, 1)
    packed, spill = blob.stream(), blob.session.spill
    base, size = spill.reserve(0), 0
    for piece in _sound(_file_pieces(packed, blob.read(0, 3))):
        size += len(piece)
        consumed = min(packed.tell(), blob.session.nbytes)
        limits.check_growth(size, consumed, "compression", limits.STREAM_GROWTH_BYTES)
        spill.write(spill.reserve(len(piece)), piece)
    return _SpilledBlob(blob, base, size)
