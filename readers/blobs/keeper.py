"""Keeping bytes that were costly to get, from a server or a merge, while several outputs are made of them."""

import bisect
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from readers.blobs.spill import Spill

Fetch: TypeAlias = Callable[[int, memoryview], None]  # from an offset on


class _Piece(NamedTuple):
    """A range of its owner's bytes. `place` counts on through each turn of the ring."""

    start: int
    stop: int
    place: int


class Keeper:
    """A ring in the spill file, where the latest pieces take the place of the oldest. It has no room at first."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._lock = threading.Lock()
        self._base = self._nbytes = self._head = 0
        self._pieces: dict[Hashable, list[_Piece]] = defaultdict(list)  # each list is sorted
        self._by_age: deque[tuple[Hashable, _Piece]] = deque()

    def make_room(self, nbytes: int) -> None:
        """Once, before the threads start."""
        if nbytes:
            self._base, self._nbytes = self._spill.reserve(nbytes), nbytes

    def read_into(self, owner: Hashable, offset: int, out: memoryview, fetch: Fetch) -> None:
        """`fetch` is asked for just what is not kept."""
        if not self._nbytes:
            fetch(offset, out)
            return
        while out:
            piece, stop = self._at(owner, offset, offset + len(out))
            part = out[: stop - offset]
            if not (piece and self._read_kept(piece, offset, part)):
                fetch(offset, part)
                self._keep(owner, offset, part)
            offset, out = stop, out[len(part) :]

    def _at(self, owner: Hashable, offset: int, stop: int) -> tuple[_Piece | None, int]:
        """The piece that has this byte, or None for a gap; and where that ends, up to `stop`."""
        with self._lock:
            pieces = self._pieces[owner]
            following = bisect.bisect_left(pieces, (offset + 1,))
            if following and offset < (piece := pieces[following - 1]).stop:
                return piece, min(stop, piece.stop)
            return None, min(stop, pieces[following].start) if following < len(pieces) else stop

    def _is_whole(self, piece: _Piece) -> bool:
        return self._head - piece.place <= self._nbytes

    def _read_kept(self, piece: _Piece, offset: int, out: memoryview) -> bool:
        """False if another thread has begun to write over it meanwhile."""
        self._spill.read_into(self._base + piece.place % self._nbytes + offset - piece.start, out)
        return self._is_whole(piece)

    def _keep(self, owner: Hashable, offset: int, data: memoryview) -> None:
        if len(data) > self._nbytes:
            return
        with self._lock:
            to_the_end = -self._head % self._nbytes
            place = self._head + to_the_end if len(data) > to_the_end else self._head
            self._head = place + len(data)
            while self._by_age and not self._is_whole(self._by_age[0][1]):
                its_owner, oldest = self._by_age.popleft()
                pieces = self._pieces[its_owner]
                del pieces[bisect.bisect_left(pieces, oldest)]
            self._spill.write(self._base + place % self._nbytes, data)
            piece = _Piece(offset, offset + len(data), place)
            bisect.insort(self._pieces[owner], piece)
            self._by_age.append((owner, piece))
