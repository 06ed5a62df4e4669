"""Row-major reads of tensors that are not stored row-major, in bounded memory and linear time."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from readers.blobs.blob import Blob
from readers.blobs.scratch import Scratch
from readers.errors import damaged
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import CHUNK_VALUES, Shape, Source, dense_strides

WINDOW_BYTES = 1 << 19  # rearranged while it is in the CPU's cache
GAP_BYTES = 1 << 14  # reading through a gap this wide costs as much as one more read
TILE_BYTES = 1 << 23


@dataclass(frozen=True, slots=True)
class Contiguous:
    """The source of a tensor that lies row-major in a blob."""

    blob: Blob
    dtype: DType
    byte_offset: int = 0

    def read_into(self, start: int, out: memoryview) -> None:
        self.blob.read_into(self.byte_offset + self.dtype.nbytes(start), out)


def strided_source(blob: Blob, dtype: DType, offset: int, shape: Shape, strides: Shape) -> Source:
    """The source of a view. `offset` and `strides` count blocks of `dtype`, and are checked here."""
    itemsize = dtype.block_nbytes
    if len(shape) != len(strides):
        raise damaged(f"shape {list(shape)} does not go with strides {list(strides)}")
    if 0 in shape:
        return Contiguous(blob, dtype)
    if (end := (offset + _span(shape, strides)) * itemsize) > blob.size or offset < 0:
        raise damaged(f"the tensor reaches byte {end:,} of a storage of {blob.size:,} bytes")
    shape, strides = _fewest_axes(shape, strides)
    if strides in ((), (1,)):
        return Contiguous(blob, dtype, offset * itemsize)
    view = View(Contiguous(blob, dtype), dtype, offset, shape, strides)
    return _Retiled(view, blob) if _tiles_pay(view) else view


@dataclass(frozen=True, slots=True)
class View:
    """Elements of `base`, chosen by an offset and strides."""

    base: Source
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape

    def read_into(self, start: int, out: memoryview) -> None:
        for corner, box in _boxes_of(self.shape, self.dtype, start, out):
            self.gather(corner, box)

    def gather(self, corner: Sequence[int], out: Array) -> None:
        """Fill `out` with the box of that shape at `corner`."""
        first = self.offset + sum(i * stride for i, stride in zip(corner, self.strides, strict=True))
        strides = [stride if size > 1 else 0 for size, stride in zip(out.shape, self.strides, strict=True)]
        order = sorted(range(out.ndim), key=lambda axis: -strides[axis])
        self._fill(first, tuple(strides[axis] for axis in order), out.transpose(order))

    def _fill(self, first: int, strides: Shape, out: Array) -> None:
        itemsize, block = out.itemsize, self.dtype.block
        row = _span(out.shape[1:], strides[1:])
        if row * itemsize > WINDOW_BYTES:
            for index, part in enumerate(out):
                self._fill(first + index * strides[0], strides[1:], part)
            return
        apart = (strides[0] - row) * itemsize > GAP_BYTES
        pitch = row if apart else strides[0]
        step = max(1, WINDOW_BYTES // max(1, pitch * itemsize))
        byte_strides = [stride * itemsize for stride in (pitch, *strides[1:])]
        for index in range(0, len(out), step):
            part, at = out[index : index + step], first + index * strides[0]
            with Scratch(((len(part) - 1) * pitch + row) * itemsize) as window:
                if apart:
                    nbytes = row * itemsize
                    for i in range(len(part)):
                        self.base.read_into((at + i * strides[0]) * block, window[i * nbytes :][:nbytes])
                else:
                    self.base.read_into(at * block, window)
                part[...] = np.ndarray(part.shape, out.dtype, window, strides=byte_strides)


class Mosaic:
    """A tensor put together from row-major pieces that tile it, each given with its corner."""

    def __init__(self, dtype: DType, shape: Shape, pieces: Sequence[tuple[Shape, Shape, Source]]) -> None:
        self._dtype = dtype
        self._shape = shape
        self._views = [View(source, dtype, 0, size, dense_strides(size)) for _, size, source in pieces]
        self._lows = np.array([corner for corner, _, _ in pieces], np.int64)
        self._highs = self._lows + np.array([size for _, size, _ in pieces], np.int64)

    def read_into(self, start: int, out: memoryview) -> None:
        for corner, box in _boxes_of(self._shape, self._dtype, start, out):
            lows = np.maximum(self._lows, corner)
            highs = np.minimum(self._highs, np.add(corner, box.shape))
            for index in np.flatnonzero((lows < highs).all(axis=1)):
                part = tuple(map(slice, lows[index] - corner, highs[index] - corner))
                self._views[index].gather((lows[index] - self._lows[index]).tolist(), box[part])

    def overlaps(self) -> bool:
        return any(
            (np.maximum(self._lows[:i], self._lows[i]) < np.minimum(self._highs[:i], self._highs[i])).all(axis=1).any()
            for i in range(1, len(self._views))
        )


class _Retiled:
    """A large transposed view. Each chunk of it would sweep the whole storage, so square tiles are
    turned once, into the spill file, and chunks are read from those."""

    def __init__(self, view: View, blob: Blob) -> None:
        self.view = view
        self.spill = blob.session.spill
        self._lock = threading.Lock()
        self._mosaic: Mosaic | None = None

    def read_into(self, start: int, out: memoryview) -> None:
        # One thread at a time: it keeps one tile in memory, and many short reads go slower when shared.
        with self._lock:
            self._mosaic = self._mosaic or Mosaic(self.view.dtype, self.view.shape, list(self._tiles()))
            self._mosaic.read_into(start, out)

    def _tiles(self) -> Iterator[tuple[Shape, Shape, Source]]:
        shape, tile = self.view.shape, _tile_shape(self.view)
        for corner in itertools.product(*map(range, [0] * len(shape), shape, tile)):
            size = tuple(min(step, end - at) for at, step, end in zip(corner, tile, shape, strict=True))
            yield corner, size, _Tile(self, corner, size)


@dataclass(slots=True)
class _Tile:
    whole: _Retiled
    corner: Shape
    shape: Shape
    spilled_at: int | None = None

    def read_into(self, start: int, out: memoryview) -> None:
        view, spill = self.whole.view, self.whole.spill
        if self.spilled_at is None:
            tile = np.empty(self.shape, _opaque(view.dtype))
            view.gather(self.corner, tile)
            offset = spill.reserve(tile.nbytes)
            spill.write(offset, tile.reshape(-1).view(np.uint8).data)
            self.spilled_at = offset
        spill.read_into(self.spilled_at + view.dtype.nbytes(start), out)


def stored_ranges(source: Source, nbytes: int) -> Iterator[tuple[Blob, int, int]]:
    """Each blob, offset and length that a source of this size reads; none if it is of another module."""
    match source:
        case Contiguous(blob, _, byte_offset):
            yield blob, byte_offset, nbytes
        case View(Contiguous(blob, _, byte_offset), dtype, offset, shape, strides):
            yield blob, byte_offset + offset * dtype.block_nbytes, _span(shape, strides) * dtype.block_nbytes
        case _Retiled():
            yield from stored_ranges(source.view, nbytes)
        case Mosaic():
            for view in source._views:
                yield from stored_ranges(view.base, view.dtype.nbytes(math.prod(view.shape)))


def _opaque(dtype: DType) -> str:
    return f"{'u' if dtype.block_nbytes <= 8 else 'V'}{dtype.block_nbytes}"


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _fewest_axes(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            merges = axes and axes[-1][1] == size * stride
            axes.append((axes.pop()[0] * size if merges else size, stride))
    return tuple(size for size, _ in axes), tuple(stride for _, stride in axes)


def _boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a row-major range into boxes, as (corner, shape): at most two for each axis."""
    steps = dense_strides(shape)
    while start < stop:
        corner = tuple(start // step % size for step, size in zip(steps, shape, strict=True))
        axis = next(a for a, step in enumerate(steps) if start % step == 0 and step <= stop - start)
        length = min((stop - start) // steps[axis], shape[axis] - corner[axis])
        yield corner, (*[1] * axis, length, *shape[axis + 1 :])
        start += length * steps[axis]


def _boxes_of(shape: Shape, dtype: DType, start: int, out: memoryview) -> Iterator[tuple[Shape, Array]]:
    flat = np.frombuffer(out, _opaque(dtype))
    start //= dtype.block
    for corner, size in _boxes(shape, start, start + len(flat)):
        yield corner, flat[: math.prod(size)].reshape(size)
        flat = flat[math.prod(size) :]


def _tile_shape(view: View) -> Shape:
    """Grown in turn along the output's innermost axes and the file's, so that both runs are long."""
    axes = range(len(view.shape))
    orders = itertools.cycle([axes[::-1], sorted(axes, key=view.strides.__getitem__)])
    tile = [1] * len(axes)
    while math.prod(tile) * view.dtype.block_nbytes * 3 // 2 < TILE_BYTES and tuple(tile) != view.shape:
        axis = next(a for a in next(orders) if tile[a] < view.shape[a])
        tile[axis] = min(view.shape[axis], tile[axis] * 3 // 2 + 1)
    return tuple(tile)


def _read_cost(view: View, box: Shape) -> float:
    """Bytes read for each byte wanted, counting one more read as a gap."""
    itemsize, run, reads = view.dtype.block_nbytes, 1, 1
    for stride, size in sorted(zip(view.strides, box, strict=True)):
        if (stride - run) * itemsize <= GAP_BYTES:
            run += (size - 1) * stride
        else:
            reads *= size
    return reads * (run * itemsize + GAP_BYTES) / (math.prod(box) * itemsize)


def _tiles_pay(view: View) -> bool:
    if math.prod(view.shape) <= 4 * CHUNK_VALUES:
        return False
    _, chunk = next(_boxes(view.shape, 0, CHUNK_VALUES))
    return _read_cost(view, chunk) > 8 + _read_cost(view, _tile_shape(view))
