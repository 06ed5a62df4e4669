"""Fetching ahead of the readers, on several connections and in bounded memory.

A job that knows what it will read says so, and just that is fetched, in its order. Any other read fetches a little
around itself, and more the longer the reads run on through the file.
"""

import copy
import itertools
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from readers.blobs.remote import waiting
from readers.blobs.remote.spans import REQUEST_BYTES, Fetchable, Span, requests_for
from readers.blobs.spill import closed_error

AHEAD_BYTES = 48 << 20  # fetched or on the way, and not read yet
RECENT_BYTES = 24 << 20  # read, and kept for the reads nearby
MOST_PIECES = 256  # of either kind
SPARE_BUFFERS = 4
BUFFER_BYTES = AHEAD_BYTES + RECENT_BYTES + SPARE_BUFFERS * REQUEST_BYTES
SMALLEST_GUESS_BYTES = 1 << 16
HEADER_READ_BYTES = 1 << 10
STALE_AFTER_BYTES = 4 * AHEAD_BYTES  # a piece that so much reading has passed by is not going to be read


@dataclass(eq=False)
class _Piece:
    span: Span
    run: int  # for a guess, how far the reads have run on, up to its end; 0 if it was foreseen
    asked_at: int  # how many bytes had been read by then
    data: memoryview = field(init=False)
    failure: BaseException | None = None
    has_fetcher: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class _Pieces:
    """A bounded set of pieces, the oldest first."""

    def __init__(self, most_bytes: int) -> None:
        self.pieces: dict[_Piece, None] = {}
        self._room = most_bytes

    def add(self, piece: _Piece) -> None:
        self.pieces[piece] = None
        self._room -= piece.span.nbytes

    def discard(self, piece: _Piece) -> None:
        if piece in self.pieces:
            del self.pieces[piece]
            self._room += piece.span.nbytes

    @property
    def oldest(self) -> _Piece:
        return next(iter(self.pieces))

    @property
    def is_full(self) -> bool:
        return self._room <= 0 or len(self.pieces) >= MOST_PIECES


class ReadAhead:
    """Each thread has a connection. With no threads, a piece is fetched by the first reader that needs it."""

    def __init__(self, most_threads: int, closed: threading.Event) -> None:
        self._most_threads = most_threads
        self._threads = 0
        self._closed = closed
        self._lock = threading.Lock()
        self._unread = _Pieces(AHEAD_BYTES)
        self._recent = _Pieces(RECENT_BYTES)
        self._foreseen: deque[Span] = deque()
        self._queue: deque[_Piece] = deque()
        self._spare_buffers: deque[mmap.mmap] = deque(maxlen=SPARE_BUFFERS)
        self._bytes_read = 0

    def foresee(self, reads: Iterable[Span]) -> None:
        """These come next, in this order. Fetching starts with the first read, so a job that is refused costs none."""
        foreseen = deque(requests_for(reads))
        with self._lock:
            self._foreseen = foreseen

    def clear(self) -> None:
        with self._lock:
            self._unread, self._recent = _Pieces(AHEAD_BYTES), _Pieces(RECENT_BYTES)
            self._foreseen.clear()
            self._spare_buffers.clear()

    def read_into(self, file: Fetchable, offset: int, out: memoryview) -> None:
        while out:
            with self._lock:
                piece = self._take(file, offset, len(out))
                is_mine, piece.has_fetcher = not piece.has_fetcher, True
            if is_mine:
                self._fetch(piece)
            waiting.wait_for(piece.done)
            if piece.failure:
                with self._lock:
                    self._recent.discard(piece)  # so that a later read tries again
                raise copy.copy(piece.failure)  # each reader adds its own tensor's name
            part = piece.data[offset - piece.span.start :][: len(out)]
            # numpy lets other threads run while it copies.
            np.frombuffer(out, np.uint8)[: len(part)] = np.frombuffer(part, np.uint8)
            out = out[len(part) :]
            offset += len(part)

    def _take(self, file: Fetchable, offset: int, nbytes: int) -> _Piece:
        """The piece that holds this byte, with whatever should follow it under way."""
        if self._closed.is_set():
            raise closed_error()
        self._ask_for_foreseen()
        piece = self._holding(file, offset) or self._guess(file, offset, nbytes)
        is_first_read = piece not in self._recent.pieces
        self._bytes_read += min(nbytes, piece.span.stop - offset)
        self._unread.discard(piece)
        self._recent.discard(piece)
        while self._recent.is_full:
            self._recent.discard(self._recent.oldest)
        self._recent.add(piece)
        if is_first_read and piece.run:
            self._run_on(piece, offset + nbytes)
        return piece

    def _held(self) -> Iterable[_Piece]:
        return itertools.chain(reversed(self._recent.pieces), self._unread.pieces)

    def _holding(self, file: Fetchable, offset: int) -> _Piece | None:
        for piece in self._held():
            if piece.span.file is file and piece.span.start <= offset < piece.span.stop:
                return piece
        return None

    def _ask_for_foreseen(self) -> None:
        while self._unread.pieces and self._bytes_read - self._unread.oldest.asked_at > STALE_AFTER_BYTES:
            self._unread.discard(self._unread.oldest)
        while self._foreseen and not self._unread.is_full:
            span = self._foreseen.popleft()
            held = self._holding(span.file, span.start)
            if not held or held.span.stop < span.stop:
                self._ask(span, run=0)
            elif held in self._recent.pieces:  # kept from being dropped before its turn
                self._recent.discard(held)
                self._unread.add(held)
                held.asked_at, held.run = self._bytes_read, 0

    def _guess(self, file: Fetchable, offset: int, nbytes: int) -> _Piece:
        """For a read that nothing holds. A short one is of a header, and more of that will follow."""
        is_of_a_header = nbytes < HEADER_READ_BYTES
        least = max(nbytes, SMALLEST_GUESS_BYTES * is_of_a_header)
        reach = min(least, SMALLEST_GUESS_BYTES)
        near = (each.run for each in self._held() if each.span.file is file and 0 <= offset - each.span.stop < reach)
        run = max(near, default=0)
        wanted = min(max(least, run), REQUEST_BYTES)
        # A zip is read backwards from its end.
        start = min(offset, max(0, file.size - 2 * SMALLEST_GUESS_BYTES)) if is_of_a_header else offset
        span = Span(file, start, self._free_until(file, offset, offset + wanted))
        return self._ask(span, run + span.nbytes, is_urgent=True)

    def _free_until(self, file: Fetchable, offset: int, stop: int) -> int:
        starts = (piece.span.start for piece in self._held() if piece.span.file is file)
        return min(stop, file.size, *(start for start in starts if start > offset))

    def _run_on(self, piece: _Piece, read_stop: int) -> None:
        """Ask for the rest of a long read, and for half as much as the reads have run on for."""
        file, _, offset = piece.span
        lead = min(piece.run // 2, AHEAD_BYTES) if piece.run > REQUEST_BYTES else 0
        horizon = min(file.size, max(read_stop, offset + lead))
        while offset < horizon and not self._unread.is_full:
            following = self._holding(file, offset)
            if not following:
                span = Span(file, offset, self._free_until(file, offset, offset + min(piece.run, REQUEST_BYTES)))
                following = self._ask(span, piece.run + span.stop - piece.span.stop)
            offset = following.span.stop

    def _ask(self, span: Span, run: int, is_urgent: bool = False) -> _Piece:
        piece = _Piece(span, run, self._bytes_read)
        self._unread.add(piece)
        if self._threads < self._most_threads:
            try:
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
            except RuntimeError:  # the system allows no more
                self._most_threads = self._threads
        if self._threads:
            piece.has_fetcher = True
            self._queue.insert(0 if is_urgent else len(self._queue), piece)
        return piece

    def _buffer_for(self, piece: _Piece) -> memoryview:
        """Mapped, since malloc keeps what each thread has freed, which doubles the memory; and used again if large."""
        try:
            if piece.span.nbytes < REQUEST_BYTES * 3 // 4:
                return memoryview(mmap.mmap(-1, piece.span.nbytes))
            with self._lock:
                buffer = self._spare_buffers.pop() if self._spare_buffers else mmap.mmap(-1, REQUEST_BYTES)
        except OSError:
            raise MemoryError from None
        weakref.finalize(piece, self._spare_buffers.append, buffer)  # a reader holds the piece while it copies
        return memoryview(buffer)[: piece.span.nbytes]

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                piece = self._queue.popleft()
            self._fetch(piece)

    def _fetch(self, piece: _Piece) -> None:
        try:
            with waiting.abandoned_on(self._closed):
                waiting.check_wanted()
                piece.data = self._buffer_for(piece)
                piece.span.file.fetch_into(piece.span.start, piece.data)
        except BaseException as error:
            piece.failure = closed_error() if self._closed.is_set() else error
        piece.done.set()
