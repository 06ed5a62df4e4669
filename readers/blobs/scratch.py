"""Per-thread buffers. A fresh megabyte costs more in page faults than the work done on it."""

import threading

import numpy as np


class _Spare(threading.local):
    def __init__(self) -> None:
        self.buffers: list[memoryview] = []


_spare = _Spare()


class Scratch:
    """`with Scratch(n) as buffer` lends `n` bytes of undefined content."""

    __slots__ = ("_buffer", "_nbytes")

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes

    def __enter__(self) -> memoryview:
        buffer = _spare.buffers.pop() if _spare.buffers else None
        if buffer is None or len(buffer) < self._nbytes:
            block = np.empty(self._nbytes + 64, np.uint8)
            buffer = block[-block.ctypes.data % 64 :].data  # on a cache line, for vector loads
        self._buffer = buffer
        return buffer[: self._nbytes]

    def __exit__(self, *_: object) -> None:
        _spare.buffers.append(self._buffer)
