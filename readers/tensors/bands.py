"""Reading a view a band at a time: one sweep of its storage then serves many chunks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from readers.blobs.buffer_pool import BufferPool
from readers.blobs.shared_work import SharedWork
from readers.tensors.boxes import boxes, boxes_of, opaque
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape

PARTS = 8  # of one band, for the threads that wait for it

Gather: TypeAlias = Callable[[Sequence[int], Array], None]  # fills an array with the box at a corner


class Bands:
    """`band` is the shape of a box that is one row-major range, and that fits a slot of the pool."""

    def __init__(self, pool: BufferPool, dtype: DType, shape: Shape, strides: Shape, band: Shape) -> None:
        self._pool = pool
        self._dtype = dtype
        self._shape = shape
        self._strides = strides
        self._count = math.prod(band)
        # Bands start afresh with each step along the axes before the one that they cut.
        cut = max((axis for axis, size in enumerate(shape) if band[axis] < size), default=0)
        self._period = math.prod(shape[cut:])
        self._latest: int | None = None

    def read_into(self, start: int, out: memoryview, gather: Gather) -> None:
        itemsize, block = self._dtype.block_nbytes, self._dtype.block
        at = start // block
        while out:
            first = at - at % self._period % self._count
            end = min(first + self._count, at - at % self._period + self._period)
            part, out = out[: (end - at) * itemsize], out[(end - at) * itemsize :]
            if first == self._latest and at > first and (self, first) not in self._pool:
                # Other tensors are read in turn with this one, and would push the band out again.
                for corner, box in boxes_of(self._shape, self._dtype, at * block, part):
                    gather(corner, box)
            else:
                self._copy_from_band(first, end, at, part, gather)
            at = end

    def _copy_from_band(self, first: int, end: int, at: int, out: memoryview, gather: Gather) -> None:
        with self._pool.lend((self, first), SharedWork(PARTS, most_threads=PARTS)) as (buffer, filling):
            self._latest = first
            filling.finish(functools.partial(self._fill_part, first, end, buffer, gather))
            skipped = (at - first) * self._dtype.block_nbytes
            np.frombuffer(out, np.uint8)[:] = np.frombuffer(buffer, np.uint8, len(out), skipped)  # frees the GIL

    def _fill_part(self, first: int, end: int, buffer: memoryview, gather: Gather, part: int) -> None:
        """Parts are cut along the storage's outermost axis, so that no two read the same bytes."""
        ((corner, shape),) = boxes(self._shape, first, end)
        band = np.ndarray(shape, opaque(self._dtype), buffer)
        axis = max(range(len(shape)), key=lambda a: (shape[a] > 1, self._strides[a]))
        step = -(-shape[axis] // PARTS)
        box = band[(slice(None),) * axis + (slice(part * step, (part + 1) * step),)]
        if box.size:
            gather((*corner[:axis], corner[axis] + part * step, *corner[axis + 1 :]), box)
