"""From the ranges that a job will read, in its order, to the requests that fetch them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

REQUEST_BYTES = 1 << 22
GAP_BYTES = 1 << 15  # fetched and thrown away, to save a request
BATCH_BYTES = 1 << 24  # only ranges that are read this close in time are merged, so that none is held for long


class Fetchable(Protocol):
    size: int

    def fetch_into(self, offset: int, out: memoryview) -> None: ...


class Span(NamedTuple):
    file: Fetchable
    start: int
    stop: int

    @property
    def nbytes(self) -> int:
        return self.stop - self.start


def _batches(reads: Iterable[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    room = BATCH_BYTES
    for file, start, stop in reads:
        while start < stop:
            part = Span(file, start, min(stop, start + room))
            batch.append(part)
            start = part.stop
            room -= part.nbytes
            if not room:
                yield batch
                batch, room = [], BATCH_BYTES
    yield batch


def _merged(batch: list[Span]) -> list[Span]:
    """Neighbours as one request each, in the order of their first use."""
    requests: list[Span] = []
    first_uses: list[int] = []
    for use, (file, start, stop) in sorted(enumerate(batch), key=lambda item: (id(item[1].file), item[1].start)):
        if requests and (last := requests[-1]).file is file and start <= last.stop + GAP_BYTES:
            if start < (limit := last.start + REQUEST_BYTES):
                requests[-1] = last._replace(stop=max(last.stop, min(stop, limit)))
                first_uses[-1] = min(first_uses[-1], use)
            start = max(start, requests[-1].stop)
        for at in range(start, stop, REQUEST_BYTES):
            requests.append(Span(file, at, min(stop, at + REQUEST_BYTES)))
            first_uses.append(use)
    return [request for _, request in sorted(zip(first_uses, requests, strict=True), key=lambda item: item[0])]


def requests_for(reads: Iterable[Span]) -> Iterator[Span]:
    for batch in _batches(reads):
        yield from _merged(batch)
