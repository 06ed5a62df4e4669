"""One file on a server: its size, its ranges, and whether it is still the same file."""

import re
from dataclasses import dataclass
from pathlib import Path

import httpx2

from readers.blobs.remote import waiting
from readers.blobs.remote.network import Address, BrokenReplyError, Network
from readers.blobs.remote.refusals import MissingError, RefusedError
from readers.blobs.spill import Spill
from readers.errors import InputError

HEAD_BYTES = 1 << 17  # the first request gives the size, and most headers too
_OTHER_BYTES = "the server sends other bytes than were asked for"
_CONTENT_RANGE = re.compile(r"bytes[ =](?P<first>\d{1,19})-(?P<last>\d{1,19})/(?P<size>\d{1,18})", re.IGNORECASE)


def _changed() -> InputError:
    return InputError("the file changed on the server while it was read; wait until it is complete, and try again")


def _marks(reply: httpx2.Response) -> dict[str, str]:
    """What tells one version of the file from another, the best first."""
    names = ("etag", "last-modified")
    return {name: reply.headers[name].removeprefix("W/") for name in names if name in reply.headers}


def _stated_range(reply: httpx2.Response) -> tuple[range, int] | None:
    """The bytes that a reply says it holds, and the size of the file."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "").strip())
    if reply.status_code != 206 or not found:
        return None
    return range(int(found["first"]), int(found["last"]) + 1), int(found["size"])


@dataclass
class _Gap:
    """What a request is still to fill: `out`, with the bytes from `offset` on."""

    offset: int
    out: memoryview

    def fill(self, chunk: bytes) -> None:
        self.out[: len(chunk)] = chunk
        self.out = self.out[len(chunk) :]
        self.offset += len(chunk)


class RemoteFile:
    """`version` names the content, if the server does. One that is given says that the address never changes."""

    def __init__(self, network: Network, address: Address, spill_folder: Path | None, version: str | None) -> None:
        self._network = network
        self._address = self._shortcut = address
        self._spill_folder = spill_folder
        self._is_fixed = version is not None
        self._marks: dict[str, str] = {}
        self._ends: list[tuple[int, bytes]] = []
        self.version = version
        self.size = 0
        self.head = b""
        self.copy: Spill | None = None  # of the whole file, from a server without ranges
        self.is_open = False
        self.is_web_page = False

    def open(self, may_download: bool = True) -> None:
        """Without `may_download`, a server that has no ranges is only asked whether it has the file."""
        if self.is_open:
            return
        self._network.persist(lambda: self._first_request(may_download))
        if self.is_open and not (self.version or self.copy) and len(self.head) < self.size:
            last = max(len(self.head), self.size - HEAD_BYTES)
            self._ends = [(0, self.head), (last, self._fetched(last, self.size - last))]

    def close(self) -> None:
        if self.copy:
            self.copy.close()

    def _first_request(self, may_download: bool) -> None:
        with self._network.get(self._address, range(HEAD_BYTES)) as reply:
            self._marks = _marks(reply)
            self.is_web_page = reply.headers.get("content-type", "").startswith("text/html")
            if not self._is_fixed:
                self.version = next(iter(self._marks.values()), None)
            if reply.status_code == 416:  # an empty file has no first byte
                self.is_open = True
                return
            if reply.status_code == 200:
                self._take_whole(reply, may_download)
                return
            if stated := _stated_range(reply):
                span, self.size = stated
                head = bytearray(min(HEAD_BYTES, self.size, span.stop))
                self._receive(reply, _Gap(0, memoryview(head)))
                self._network.received += len(head)
                self.head, self.is_open = bytes(head), True
                self._remember_redirect(reply)
                return
        with self._network.get(self._address, None) as reply:  # ranges are of no use without the size
            if reply.status_code != 200:
                raise BrokenReplyError(_OTHER_BYTES)
            self._take_whole(reply, may_download)

    def _take_whole(self, reply: httpx2.Response, may_download: bool) -> None:
        length = reply.headers.get("content-length", "")
        self.size = int(length) if length.isdecimal() else 0
        if not may_download:
            return
        self.close()  # what an earlier try left
        self.copy = copy = Spill(self._spill_folder)
        copy.reserve(self.size)  # which finds a lack of space early
        written = 0
        for chunk in reply.iter_raw():
            waiting.check_wanted()
            copy.write(written, chunk)
            written += len(chunk)
        self.size, self.is_open = written, True

    def _remember_redirect(self, reply: httpx2.Response) -> None:
        """Later requests go straight to where this one ended, with no more credentials than it had there."""
        if reply.history:
            authorization = reply.request.headers.get("authorization")
            self._shortcut = self._address._replace(url=str(reply.url), authorization=authorization)

    def fetch_into(self, offset: int, out: memoryview) -> None:
        """A reply that breaks off is taken up where it ended."""
        gap = _Gap(offset, out)

        def attempt() -> None:
            while gap.out:  # a server may send less than it is asked for
                self._request(gap)

        self._network.persist(attempt)

    def _request(self, gap: _Gap) -> None:
        address = self._shortcut
        try:
            with self._network.get(address, range(gap.offset, gap.offset + len(gap.out))) as reply:
                self._require_same(reply)
                self._receive(reply, gap)
                self._remember_redirect(reply)
        except RefusedError as error:
            if address is self._address:
                raise (_changed() if isinstance(error, MissingError) else error) from None
            self._shortcut = self._address  # a signed link has expired, and the first address gives a new one
            raise BrokenReplyError("the server refuses the link that it redirects to") from None

    def _require_same(self, reply: httpx2.Response) -> None:
        stated = _stated_range(reply)
        if reply.status_code == 416 or (stated and stated[1] != self.size):
            raise _changed()
        marks = _marks(reply)
        best = next((name for name in self._marks if name in marks), None)
        if best and not self._is_fixed and marks[best] != self._marks[best]:
            raise _changed()

    def _receive(self, reply: httpx2.Response, gap: _Gap) -> None:
        span, _ = _stated_range(reply) or (range(0), 0)
        is_asked_for = span.start == gap.offset and 0 < span.stop - span.start <= len(gap.out)
        if not is_asked_for or reply.headers.get("content-length") not in (None, str(len(span))):
            raise BrokenReplyError(_OTHER_BYTES)
        for chunk in reply.iter_raw():
            waiting.check_wanted()
            if gap.offset + len(chunk) > span.stop:
                raise InputError("the server sends more bytes than it says; download the file, and convert that")
            gap.fill(chunk)
            if self.is_open:  # the first request starts again when it breaks, so its bytes are no progress
                self._network.received += len(chunk)
        if gap.offset < span.stop:
            raise BrokenReplyError("the connection breaks off")

    def _fetched(self, offset: int, nbytes: int) -> bytes:
        data = bytearray(nbytes)
        self.fetch_into(offset, memoryview(data))
        return bytes(data)

    def require_unchanged(self) -> None:
        """Each reply was checked as it came. Where replies name no version, the file's two ends are compared."""
        if not self._network.closed.is_set():
            for offset, data in self._ends:
                if self._fetched(offset, len(data)) != data:
                    raise _changed()
