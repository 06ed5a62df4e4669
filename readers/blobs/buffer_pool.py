"""A job's few large buffers. Threads share them, so memory does not grow with the number of threads or tensors."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from readers.blobs.shared_work import SharedWork

SLOT_BYTES = 1 << 24
SLOTS = 2  # there are more only while all are in use


@dataclass(slots=True)
class _Slot:
    buffer: memoryview
    filling: SharedWork
    users: int = 0


class BufferPool:
    """Lends buffers by key, and keeps those that were used last."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, _Slot] = {}  # the oldest first
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots

    @contextmanager
    def lend(self, key: Hashable, filling: SharedWork) -> Iterator[tuple[memoryview, SharedWork]]:
        """The buffer under `key`, and the work that fills it: `filling` if the key is new."""
        with self._lock:
            slot = self._slots.pop(key, None) or _Slot(self._spare_buffer(), filling)
            self._slots[key] = slot
            slot.users += 1
        try:
            yield slot.buffer, slot.filling
        finally:
            with self._lock:
                slot.users -= 1

    @contextmanager
    def lend_blank(self) -> Iterator[memoryview]:
        """A buffer of undefined content, for one thread."""
        with self.lend(object(), SharedWork(0, most_threads=0)) as (buffer, _):
            yield buffer

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()

    def _spare_buffer(self) -> memoryview:
        idle = [key for key, slot in self._slots.items() if not slot.users]
        surplus = max(0, len(self._slots) + 1 - SLOTS)
        freed = [self._slots.pop(key).buffer for key in idle[:surplus]]
        return freed[0] if freed else np.empty(SLOT_BYTES, np.uint8).data
