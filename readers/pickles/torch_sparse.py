"""torch's sparse tensors, read as dense ones. Entries are added into the spill file a chunk at a time."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from readers import limits
from readers.blobs.spill import Claim, Spill
from readers.errors import damaged
from readers.pickles.data import Call
from readers.pickles.rebuild import Rebuilder
from readers.tensors.decode import numpy_dtype
from readers.tensors.dtypes import Array, DType
from readers.tensors.scatter import Sums, sorting_bytes
from readers.tensors.strided import claims_of
from readers.tensors.tensor import Saved, Shape, TensorStorage, checked_sizes, chunks
from readers.tensors.values import values

# Gives the places in the dense tensor of each chunk of the stored values.
Places = Callable[[], Iterator[Array]]


@dataclass(eq=False)
class _Dense:
    """The source of a sparse tensor's dense values, which are made on the first read."""

    spill: Spill
    stored: TensorStorage
    indices: list[TensorStorage]
    count: int
    places: Places
    is_in_order: bool  # what the file says of its entries, which only serves to foresee the room that they take
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _base: int | None = None

    def read_into(self, start: int, out: memoryview) -> None:
        with self._lock:
            if self._base is None:
                self._base = self._scatter()
        self.spill.read_into(self._base + self.stored.dtype.nbytes(start), out)

    def claims(self) -> Iterator[Claim]:
        if self._base is not None:
            return
        itemsize = self.stored.dtype.block_nbytes
        piles = 0 if self.is_in_order else sorting_bytes(self.stored.count, self.count, itemsize)
        yield Claim(self, self.count * itemsize + piles)
        for part in (self.stored, *self.indices):
            yield from claims_of(part.source)

    def _scatter(self) -> int:
        dtype = np.dtype(numpy_dtype(self.stored.dtype))
        sums = Sums(self.spill, dtype, self.count)
        entries = (np.frombuffer(self.stored.read(*chunk), dtype) for chunk in chunks(self.stored.count))
        if self.stored.count:
            sums.add(zip(self.places(), entries, strict=True))
        return sums.offset


def _picked(indices: TensorStorage, entries: Array, size: int, base: int = 0) -> Array:
    first = int(entries[0])
    found = values(indices, base + first, int(entries[-1]) + 1 - first).astype(np.int64)
    if found.min() < 0 or found.max() >= size:
        raise damaged(f"a sparse tensor has an index outside 0 to {size - 1}")
    picked: Array = found[entries - first]
    return picked


def _coo(indices: TensorStorage, stored: TensorStorage, shape: Shape) -> Places:
    axes, total = indices.shape if len(indices.shape) == 2 else (-1, -1)
    if not 0 <= axes <= len(shape) or stored.shape != (total, *shape[axes:]):
        raise damaged("a sparse tensor's indices, values and size disagree")

    def places() -> Iterator[Array]:
        for first, count in chunks(stored.count):
            entries, within = np.divmod(np.arange(first, first + count), math.prod(shape[axes:]))
            for axis in range(axes):
                within += _picked(indices, entries, shape[axis], axis * total) * math.prod(shape[axis + 1 :])
            yield within

    return places


def _compressed(layout: str, ends: TensorStorage, plain: TensorStorage, stored: TensorStorage, shape: Shape) -> Places:
    batch, by_row = ends.shape[:-1], layout.endswith("r")
    rank = len(batch)
    block = stored.shape[rank + 1 : rank + 3] if layout.startswith("b") else (1, 1)
    if len(shape) < rank + 2 or len(block) != 2 or 0 in block or not plain.shape:
        raise damaged("a sparse tensor's indices, values and size disagree")
    (rows, columns), dense, total = shape[rank : rank + 2], shape[rank + 2 :], plain.shape[-1]
    majors, minors = (rows // block[0], columns // block[1])[:: 1 if by_row else -1]
    if (ends.shape, plain.shape) != ((*shape[:rank], majors + 1), (*batch, total)) or (
        stored.count != plain.count * math.prod(block + dense)
    ):
        raise damaged("a sparse tensor's indices, values and size disagree")
    limits.check(ends.count, limits.HEADER_BYTES // 8, "rows in a compressed sparse tensor")

    def places() -> Iterator[Array]:
        bounds = values(ends).astype(np.int64).reshape(-1, majors + 1)
        if bounds[:, 0].any() or (bounds[:, -1] != total).any() or (np.diff(bounds) < 0).any():
            raise damaged("a sparse tensor's compressed indices are out of order")
        bounds += np.arange(len(bounds))[:, None] * total
        stops = bounds[:, 1:].reshape(-1)
        for first, count in chunks(stored.count):
            yield places_of(np.arange(first, first + count), stops)

    def places_of(index: Array, stops: Array) -> Array:
        entries, row, column, within = np.unravel_index(index, (plain.count, *block, math.prod(dense)))
        sample, major = np.divmod(np.searchsorted(stops, entries, "right"), majors)
        down, across = (major, _picked(plain, entries, minors))[:: 1 if by_row else -1]
        cell = (sample * rows + down * block[0] + row) * columns + across * block[1] + column
        result: Array = cell * math.prod(dense) + within
        return result

    return places


def _is_index(tensor: TensorStorage) -> bool:
    return tensor.dtype in (DType.I32, DType.I64)


def rebuild(builder: Rebuilder, call: Call) -> Any:
    match builder.value(call.args):
        case ("torch.sparse_coo" as layout, (TensorStorage() as index, TensorStorage() as stored, size, *rest)) if (
            _is_index(index)
        ):
            shape = checked_sizes(size)
            places = _coo(index, stored, shape)
            indices, is_in_order = [index], any(is_coalesced is True for is_coalesced in rest)
        case (
            "torch.sparse_csr" | "torch.sparse_csc" | "torch.sparse_bsr" | "torch.sparse_bsc" as layout,
            (TensorStorage() as ends, TensorStorage() as index, TensorStorage() as stored, size),
        ) if _is_index(ends) and _is_index(index):
            shape = checked_sizes(size)
            places = _compressed(layout[-3:], ends, index, stored, shape)
            indices, is_in_order = [ends, index], layout.endswith("r")
        case _:
            return NotImplemented
    if stored.dtype.block > 1:
        return NotImplemented
    source = _Dense(builder.blob.session.spill, stored, indices, math.prod(shape), places, is_in_order)
    saved = Saved(device=stored.saved.device, layout=layout.removeprefix("torch."), flags=("sparse",))
    return TensorStorage("", stored.dtype, shape, source, saved=saved)
