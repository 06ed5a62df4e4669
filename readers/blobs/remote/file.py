"""One file on a server: its size, its ranges, and whether it is still the same file."""

import re
from dataclasses import dataclass
from pathlib import Path

import httpx2

from readers.blobs.remote.listed import Listed
from readers.blobs.remote.network import (
    WHOLE_FILE_LENIENCY,
    Address,
    BrokenReplyError,
    Network,
    WrongReplyError,
    body_of,
    is_encoded,
)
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
    return {name: reply.headers[name].removeprefix("W/") for name in names if reply.headers.get(name)}


def _stated_range(reply: httpx2.Response) -> tuple[range, int] | None:
    """The bytes that a reply says it holds, and the size of the file. ModelScope says so with the status 200."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", "").strip())
    if not found or reply.status_code == 416 or is_encoded(reply):  # its numbers may be of either form of the bytes
        return None
    return range(int(found["first"]), int(found["last"]) + 1), int(found["size"])


def _holds_start_of(reply: httpx2.Response, wanted: range) -> bool:
    span, size = _stated_range(reply) or (range(0), 0)
    is_within = span.start == wanted.start < span.stop <= min(wanted.stop, size)
    return is_within and reply.headers.get("content-length") in (None, str(len(span)))


def _claims_to_be_whole(reply: httpx2.Response) -> bool:
    span, size = _stated_range(reply) or (None, 0)
    return reply.status_code == 200 and ("content-range" not in reply.headers or span == range(size))


@dataclass
class _Gap:
    """`out` is to hold the bytes from `start` on, and has `filled` of them."""

    start: int
    out: memoryview
    filled: int = 0

    @property
    def rest(self) -> range:
        return range(self.start + self.filled, self.start + len(self.out))


class RemoteFile:
    """`version` names the content, if the server does. A file that is `listed` never changes."""

    def __init__(self, network: Network, address: Address, spill_folder: Path | None, listed: Listed | None) -> None:
        self._network = network
        self._address = address
        self._link: Address | None = None  # where it was last redirected to
        self._spill_folder = spill_folder
        self._mark: tuple[str, str] | None = None  # a header that every reply must have, and its value
        self._ends: list[tuple[int, bytes]] = []
        self.listed = listed
        self.version: str | None = None
        self.size = 0
        self.head = b""
        self.copy: Spill | None = None  # of the whole file, from a server without ranges
        self.is_open = False
        self.is_web_page = False

    @property
    def is_at_hand(self) -> bool:
        return self.copy is not None or len(self.head) == self.size

    def open(self, may_download: bool = True) -> None:
        """Without `may_download`, a server that has no ranges is only asked whether it has the file."""
        if self.is_open or not self._network.persist(self._address, lambda: self._first_request(may_download)):
            return
        if self.listed:
            self.listed.require_size(self.size)
        self._network.proven_hosts.add(self._address.host)
        self.version = self.listed.version if self.listed else self._mark and self._mark[1]
        if not (self.version or self.is_at_hand):
            last = max(len(self.head), self.size - HEAD_BYTES)
            self._ends = [(0, self.head), (last, self._fetched(last, self.size - last))]
        self.is_open = True

    def close(self) -> None:
        if self.copy:
            self.copy.close()

    def _first_request(self, may_download: bool) -> bool:
        """Gives whether the file can now be read."""
        is_tiny = self.listed and self.listed.size is not None and self.listed.size <= HEAD_BYTES
        if not is_tiny:
            with self._network.get(self._address, range(HEAD_BYTES)) as reply:
                self._meet(reply)
                stated = _stated_range(reply)
                if stated and (reply.status_code == 206 or _holds_start_of(reply, range(HEAD_BYTES))):
                    head = _Gap(0, memoryview(bytearray(HEAD_BYTES)))
                    self._receive(reply, head, is_progress=False)  # it starts again when it breaks
                    self._network.received += head.filled
                    self.size, self.head = stated[1], bytes(head.out[: head.filled])
                    self._remember_link(reply)
                    return True
                if reply.status_code == 416 and reply.headers.get("content-range") == "bytes */0":
                    return True
                if _claims_to_be_whole(reply):
                    is_taken = self._take_whole(reply, may_download)
                    if self.size != HEAD_BYTES:  # or else it may be the range, unstated
                        return is_taken
        with self._network.get(self._address, None) as reply:
            self._meet(reply)
            if not _claims_to_be_whole(reply):
                raise WrongReplyError(_OTHER_BYTES)
            return self._take_whole(reply, may_download)

    def _meet(self, reply: httpx2.Response) -> None:
        """Forgets what an earlier try left."""
        self.close()
        self.size, self.head, self.copy = 0, b"", None
        self._mark = next(iter(_marks(reply).items()), None)
        self.is_web_page = reply.headers.get("content-type", "").startswith("text/html")

    def _take_whole(self, reply: httpx2.Response, may_download: bool) -> bool:
        length = reply.headers.get("content-length", "")
        stated_size = int(length) if length.isdecimal() else 0
        if not may_download:
            self.size = stated_size
            return False
        for chunk in body_of(reply, WHOLE_FILE_LENIENCY):
            if not self.copy and self.size + len(chunk) > HEAD_BYTES:
                self.copy = Spill(self._spill_folder)
                self.copy.reserve(stated_size)  # which finds a lack of space early
                self.copy.write(0, self.head)
                self._network.proven_hosts.add(self._address.host)
            if self.copy:
                self.copy.write(self.size, chunk)
            else:
                self.head += chunk
            self.size += len(chunk)
        return True

    def _remember_link(self, reply: httpx2.Response) -> None:
        """Later requests go straight to where this one ended, with no more credentials than it had there."""
        self._address = self._address._replace(redirects=len(reply.history))
        if reply.history:
            authorization = reply.request.headers.get("authorization")
            self._link = self._address._replace(url=str(reply.url), authorization=authorization, redirects=0)

    def fetch_into(self, offset: int, out: memoryview) -> None:
        """A reply that breaks off is taken up where it ended."""
        gap = _Gap(offset, out)

        def attempt() -> None:
            while gap.rest:  # a server may send less than it is asked for
                if link := self._link:
                    self._ask_link(link, gap)
                else:
                    self._ask_first_address(gap)

        self._network.persist(self._address, attempt)

    def _ask_link(self, link: Address, gap: _Gap) -> None:
        """A link may expire, or its host fail, in any way. Only the first address has the last word."""
        try:
            with self._network.get(link, gap.rest) as reply:
                self._require_same(reply)
                self._receive(reply, gap)
        except (BrokenReplyError, InputError, httpx2.HTTPError) as error:
            if self._link is link:  # and not one that another thread has renewed
                self._link = None
            if isinstance(error, BrokenReplyError):
                raise
            raise BrokenReplyError("the link that the server redirects to fails") from None

    def _ask_first_address(self, gap: _Gap) -> None:
        try:
            with self._network.get(self._address, gap.rest) as reply:
                self._require_same(reply)
                self._remember_link(reply)
                self._receive(reply, gap)
        except RefusedError as error:
            if error.is_of_link:
                raise BrokenReplyError("the server refuses the link that it redirects to") from None
            raise (_changed() if isinstance(error, MissingError) else error) from None

    def _require_same(self, reply: httpx2.Response) -> None:
        stated = _stated_range(reply)
        if reply.status_code == 416 or (stated and stated[1] != self.size):
            raise _changed()
        if self.listed:
            return
        marks = _marks(reply)
        self._mark = self._mark or (next(iter(marks.items()), None) if stated else None)
        if self._mark:
            name, value = self._mark
            if stated and name not in marks:
                raise WrongReplyError(f"the file may have changed, as the server no longer sends its {name}")
            if marks.get(name, value) != value:
                raise _changed()

    def _receive(self, reply: httpx2.Response, gap: _Gap, is_progress: bool = True) -> None:
        stated = _stated_range(reply)
        if not (stated and _holds_start_of(reply, gap.rest)):
            raise WrongReplyError(_OTHER_BYTES)
        first, end = gap.filled, gap.filled + len(stated[0])
        for chunk in body_of(reply):
            if gap.filled + len(chunk) > end:
                gap.filled = first  # none of it can be trusted
                raise InputError("the server sends more bytes than it says; download the file, and convert that")
            gap.out[gap.filled : gap.filled + len(chunk)] = chunk
            gap.filled += len(chunk)
            if is_progress:
                self._network.received += len(chunk)
        if gap.filled < end:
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
