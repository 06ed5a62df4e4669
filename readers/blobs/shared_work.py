"""Work that several threads wait for, and so may as well share."""

import threading
from collections.abc import Callable

from readers.blobs.remote.waiting import check_wanted


class SharedWork:
    """Numbered parts, each done once, in order, by at most `most_threads` of those that call `finish`."""

    def __init__(self, parts: int, most_threads: int) -> None:
        self._waiting = list(reversed(range(parts)))
        self._undone = parts
        self._free_places = most_threads
        self._changed = threading.Condition()

    def finish(self, do: Callable[[int], None]) -> None:
        """Returns when every part is done. A part that fails is left for the next caller, who then fails too."""
        while (part := self._take()) is not None:
            is_done = False
            try:
                check_wanted()  # all the parts together may take minutes
                do(part)
                is_done = True
            finally:
                self._give_back(part, is_done)

    def _take(self) -> int | None:
        if not self._undone:
            return None
        with self._changed:
            self._changed.wait_for(lambda: not self._undone or (self._waiting and self._free_places))
            if not self._undone:
                return None
            self._free_places -= 1
            return self._waiting.pop()

    def _give_back(self, part: int, is_done: bool) -> None:
        with self._changed:
            self._free_places += 1
            if is_done:
                self._undone -= 1
            else:
                self._waiting.append(part)
            self._changed.notify_all()
