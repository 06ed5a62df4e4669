"""Row-major reads of tensors that are not stored row-major, in bounded memory and linear time."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from readers.blobs.blob import Blob
from readers.blobs.buffer_pool import SLOT_BYTES
from readers.blobs.spill import Claim
from readers.errors import damaged
from readers.tensors.bands import Bands
from readers.tensors.boxes import WINDOW_BYTES, boxes_of, first_box, gather, place, read_cost, span
from readers.tensors.columns import Columns, columns_of
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import CHUNK_VALUES, Shape, Source, dense_strides
from readers.tensors.turned import Matrix
from readers.tensors.values import ByteSwapped, Computed

GLANCE_VALUES = CHUNK_VALUES // 2  # whoever reads this much of a view is taken to want all of it


@dataclass(frozen=True, slots=True)
class Contiguous:
    """The source of a tensor that lies row-major in a blob."""

    blob: Blob
    dtype: DType
    byte_offset: int = 0

    def read_into(self, start: int, out: memoryview) -> None:
        self.blob.read_into(self.byte_offset + self.dtype.nbytes(start), out)

    def claims(self) -> Iterator[Claim]:
        return self.blob.claims()


def strided_source(blob: Blob, dtype: DType, offset: int, shape: Shape, strides: Shape) -> Source:
    """The source of a view. `offset` and `strides` count blocks of `dtype`, and are checked here."""
    itemsize = dtype.block_nbytes
    if len(shape) != len(strides):
        raise damaged(f"shape {list(shape)} does not go with strides {list(strides)}")
    if 0 in shape:
        return Contiguous(blob, dtype)
    if (end := (offset + span(shape, strides)) * itemsize) > blob.size or offset < 0:
        raise damaged(f"the tensor reaches byte {end:,} of a storage of {blob.size:,} bytes")
    shape, strides = _fewest_axes(shape, strides)
    if strides in ((), (1,)):
        return Contiguous(blob, dtype, offset * itemsize)
    view = View(Contiguous(blob, dtype), dtype, offset, shape, strides)
    return view if span(shape, strides) * itemsize <= WINDOW_BYTES else _cheapest(view, blob)


@dataclass(frozen=True, slots=True)
class View:
    """Elements of `base`, chosen by an offset and strides."""

    base: Source
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape

    def read_into(self, start: int, out: memoryview) -> None:
        for corner, box in boxes_of(self.shape, self.dtype, start, out):
            self.gather(corner, box)

    def gather(self, corner: Sequence[int], out: Array) -> None:
        """Fill `out` with the box of that shape at `corner`."""
        gather(self.base, self.dtype, self.offset + place(corner, self.strides), self.strides, out)

    def claims(self) -> Iterator[Claim]:
        return claims_of(self.base)


class Mosaic:
    """A tensor put together from row-major pieces that tile it, each given with its corner."""

    def __init__(self, dtype: DType, shape: Shape, pieces: Sequence[tuple[Shape, Shape, Source]]) -> None:
        self._dtype = dtype
        self._shape = shape
        self._views = [View(source, dtype, 0, size, dense_strides(size)) for _, size, source in pieces]
        self._lows = np.array([corner for corner, _, _ in pieces], np.int64)
        self._highs = self._lows + np.array([size for _, size, _ in pieces], np.int64)

    def read_into(self, start: int, out: memoryview) -> None:
        for corner, box in boxes_of(self._shape, self._dtype, start, out):
            lows = np.maximum(self._lows, corner)
            highs = np.minimum(self._highs, np.add(corner, box.shape))
            for index in np.flatnonzero((lows < highs).all(axis=1)):
                part = tuple(map(slice, lows[index] - corner, highs[index] - corner))
                self._views[index].gather((lows[index] - self._lows[index]).tolist(), box[part])

    def claims(self) -> Iterator[Claim]:
        for view in self._views:
            yield from view.claims()

    def overlaps(self) -> bool:
        return any(
            (np.maximum(self._lows[:i], self._lows[i]) < np.minimum(self._highs[:i], self._highs[i])).all(axis=1).any()
            for i in range(1, len(self._views))
        )


def _cheapest(view: View, blob: Blob) -> Source:
    shape, strides, itemsize = view.shape, view.strides, view.dtype.block_nbytes
    chunk, band = first_box(shape, CHUNK_VALUES), first_box(shape, SLOT_BYTES // itemsize)
    # A band is written and read once more in memory.
    bands_pay = read_cost(chunk, strides, itemsize) > 2 + read_cost(band, strides, itemsize)
    bands = Bands(blob.session.buffer_pool, view.dtype, shape, strides, band) if bands_pay else None
    columns = columns_of(blob, view.dtype, view.offset, shape, strides, band if bands_pay else chunk)
    return _Scattered(view, bands, columns) if bands or columns else view


class _Scattered:
    """A view of which each chunk would sweep much of the storage, as a transposed matrix or a column of one."""

    def __init__(self, view: View, bands: Bands | None, columns: Columns | None) -> None:
        self.view = view
        self._bands = bands
        self.columns = columns
        self._lock = threading.Lock()
        self._glance_bytes_left = min(GLANCE_VALUES, math.prod(view.shape)) * view.dtype.block_nbytes

    def read_into(self, start: int, out: memoryview) -> None:
        is_wanted_whole = self._note_read(len(out))
        gather = self.columns.gather if self.columns and self.columns.matrix.turn_if_due() else self.view.gather
        if self._bands and is_wanted_whole:
            self._bands.read_into(start, out, gather)
            return
        for corner, box in boxes_of(self.view.shape, self.view.dtype, start, out):
            gather(corner, box)

    def claims(self) -> Iterator[Claim]:
        yield from self.view.claims()
        if self.columns:
            yield from self.columns.matrix.claims(self.columns.saving)

    def _note_read(self, nbytes: int) -> bool:
        """Whether more than a glance has been taken."""
        with self._lock:
            if self.columns and 0 < self._glance_bytes_left <= nbytes:
                self.columns.matrix.expect(self.columns.saving)
            self._glance_bytes_left -= nbytes
            return self._glance_bytes_left <= 0


def claims_of(source: Source) -> Iterator[Claim]:
    """A source that spills, or that reads one which may, has a method `claims`."""
    if isinstance(source, ByteSwapped | Computed) and source.source:
        yield from claims_of(source.source)
    elif claims := getattr(source, "claims", None):
        yield from claims()


def stored_ranges(source: Source, nbytes: int, met: set[Matrix]) -> Iterator[tuple[Blob, int, int]]:
    """Each blob, offset and length that a source of this size reads; none if it is of another module.

    A matrix that is turned is read for its first view alone, and is then added to `met`.
    """
    match source:
        case Contiguous(blob, _, byte_offset):
            yield blob, byte_offset, nbytes
        case View(Contiguous(blob, _, byte_offset), dtype, offset, shape, strides):
            yield blob, byte_offset + offset * dtype.block_nbytes, span(shape, strides) * dtype.block_nbytes
        case _Scattered(columns=Columns(matrix)) if matrix.is_worth_turning:
            if matrix not in met:
                met.add(matrix)
                yield from matrix.unread_ranges()
        case _Scattered():
            yield from stored_ranges(source.view, nbytes, met)
        case Mosaic():
            for view in source._views:
                yield from stored_ranges(view.base, view.dtype.nbytes(math.prod(view.shape)), met)


def _fewest_axes(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            merges = axes and axes[-1][1] == size * stride
            axes.append((axes.pop()[0] * size if merges else size, stride))
    return tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
