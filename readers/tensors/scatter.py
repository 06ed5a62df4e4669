"""Adding values up at any places of a dense tensor in the spill file, in bounded memory.

Entries that come roughly in order are added where they belong. Others would touch the whole tensor with every batch,
so they are first dealt into piles by place, and the piles dealt again, until each pile's part fits in memory.
Equal places always keep their order, and so their sum.
"""

import itertools
from array import array
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from readers.blobs.spill import Spill
from readers.tensors.dtypes import Array
from readers.tensors.tensor import CHUNK_VALUES

PAGE_VALUES = CHUNK_VALUES
REGION_BYTES = 1 << 23  # of the dense tensor, held while a pile is added to it
PILES = 64
PASSES_IN_PLACE = 3  # over the dense tensor, before entries count as out of order

Batch: TypeAlias = tuple[Array, Array]  # places, and the values to add there


def _runs(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key, with the positions that have it, in their order."""
    order = np.argsort(keys, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[positions[0]]), positions


def _bytes_of(values: Array) -> memoryview:
    return values.view(np.uint8).data


class _Pile:
    """Batches in the spill file, each as its places and then its values."""

    def __init__(self, spill: Spill, dtype: np.dtype[np.generic]) -> None:
        self._spill = spill
        self._dtype = dtype
        self._offsets, self._counts = array("q"), array("q")

    def add(self, places: Array, values: Array) -> None:
        data = b"".join((_bytes_of(places), _bytes_of(values)))
        self._offsets.append(self._spill.reserve(len(data)))
        self._counts.append(len(places))
        self._spill.write(self._offsets[-1], data)

    def batches(self) -> Iterator[Batch]:
        """Small ones are joined, so that dealing them again does not make them ever smaller."""
        held: list[Batch] = []
        count = 0
        for index, (offset, length) in enumerate(zip(self._offsets, self._counts, strict=True), 1):
            data = np.empty(length * (8 + self._dtype.itemsize), np.uint8)
            self._spill.read_into(offset, data.data)
            held.append((data[: 8 * length].view(np.int64), data[8 * length :].view(self._dtype)))
            count += length
            if count >= CHUNK_VALUES // 2 or index == len(self._counts):
                places, values = zip(*held, strict=True)
                yield np.concatenate(places), np.concatenate(values)
                held, count = [], 0


def sorting_bytes(entries: int, count: int, itemsize: int) -> int:
    """The most that piles take, beside a dense tensor of `count` values."""
    if entries <= PASSES_IN_PLACE * CHUNK_VALUES:
        return 0
    deals, reach = 0, REGION_BYTES // itemsize
    while reach < count:
        deals, reach = deals + 1, reach * PILES
    return deals * entries * (8 + itemsize)


class Sums:
    """`count` values in the spill file, which start as zeros at `offset`."""

    def __init__(self, spill: Spill, dtype: np.dtype[np.generic], count: int) -> None:
        self._spill = spill
        self._dtype = dtype
        self._count = count
        self.offset = spill.reserve(count * dtype.itemsize)

    def add(self, batches: Iterator[Batch]) -> None:
        allowance = PASSES_IN_PLACE * self._count
        for places, values in batches:
            if allowance <= 0:
                self._add_to_part(range(self._count), itertools.chain([(places, values)], batches))
                return
            for _, positions in _runs(places // PAGE_VALUES):
                near = places[positions]
                part = range(int(near.min()), int(near.max()) + 1)
                self._add_in_memory(part, [(near, values[positions])])
                allowance -= max(len(part), PAGE_VALUES // 16)  # a visit costs something, however little it adds

    def _add_to_part(self, part: range, batches: Iterable[Batch]) -> None:
        share = REGION_BYTES // self._dtype.itemsize
        if len(part) <= share:
            self._add_in_memory(part, batches)
            return
        while share * PILES < len(part):
            share *= PILES
        piles: dict[int, _Pile] = {}
        for places, values in batches:
            for index, positions in _runs(((places - part.start) // share).astype(np.uint8)):
                piles.setdefault(index, _Pile(self._spill, self._dtype)).add(places[positions], values[positions])
        for index, pile in sorted(piles.items()):
            self._add_to_part(part[index * share :][:share], pile.batches())

    def _add_in_memory(self, part: range, batches: Iterable[Batch]) -> None:
        offset, sums = self.offset + part.start * self._dtype.itemsize, np.empty(len(part), self._dtype)
        self._spill.read_into(offset, _bytes_of(sums))
        with np.errstate(all="ignore"):
            for places, values in batches:
                np.add.at(sums, places - part.start, values)
        self._spill.write(offset, _bytes_of(sums))
