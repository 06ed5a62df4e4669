"""Boxes of elements that lie at strides in a source: cutting them out, fetching them, and what that costs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape, Source, chunks, dense_strides

WINDOW_BYTES = 1 << 19  # rearranged while it is in the CPU's cache
GAP_BYTES = 1 << 14  # reading through a gap this wide costs as much as one more read
_CACHE_LINE_BYTES = 64
_CLASHING_BYTES = 256  # rows a multiple of this apart compete for a few of the cache's sets


def opaque(dtype: DType) -> str:
    """A numpy type that moves blocks of `dtype` unchanged."""
    return f"{'u' if dtype.block_nbytes <= 8 else 'V'}{dtype.block_nbytes}"


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """From the first element to the last, both included."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def place(corner: Sequence[int], strides: Sequence[int]) -> int:
    return sum(index * stride for index, stride in zip(corner, strides, strict=True))


def even_step(total: int, most: int) -> int:
    """The step that covers `total` in as few parts as `most` does, and leaves no sliver."""
    return -(-total // -(-total // most))


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[Shape, Shape]]:
    """Cut a row-major range into boxes, as (corner, shape): at most two for each axis."""
    steps = dense_strides(shape)
    while start < stop:
        corner = tuple(start // step % size for step, size in zip(steps, shape, strict=True))
        axis = next(a for a, step in enumerate(steps) if start % step == 0 and step <= stop - start)
        length = min((stop - start) // steps[axis], shape[axis] - corner[axis])
        yield corner, (*[1] * axis, length, *shape[axis + 1 :])
        start += length * steps[axis]


def first_box(shape: Shape, count: int) -> Shape:
    """The shape of the largest box in the first `count` elements."""
    return next(boxes(shape, 0, min(count, math.prod(shape))))[1]


def boxes_of(shape: Shape, dtype: DType, start: int, out: memoryview) -> Iterator[tuple[Shape, Array]]:
    """The corner of each box in a range that is read, and its part of `out`."""
    flat = np.frombuffer(out, opaque(dtype))
    start //= dtype.block
    for corner, size in boxes(shape, start, start + len(flat)):
        yield corner, flat[: math.prod(size)].reshape(size)
        flat = flat[math.prod(size) :]


def read_cost(box: Shape, strides: Shape, itemsize: int) -> float:
    """Bytes read for each byte wanted, counting one more read as a gap."""
    run, reads = 1, 1
    for stride, size in sorted(zip(strides, box, strict=True)):
        if (stride - run) * itemsize <= GAP_BYTES:
            run += (size - 1) * stride
        else:
            reads *= size
    return reads * (run * itemsize + GAP_BYTES) / (math.prod(box) * itemsize)


def gather(base: Source, dtype: DType, first: int, strides: Shape, out: Array) -> None:
    """Fill `out` with the blocks of `base` that lie at these strides from number `first`."""
    steps = [stride if size > 1 else 0 for size, stride in zip(out.shape, strides, strict=True)]
    order = sorted(range(out.ndim), key=lambda axis: -steps[axis])
    _fill(base, dtype.block, first, tuple(steps[axis] for axis in order), out.transpose(order))


def _fill(base: Source, block: int, first: int, strides: Shape, out: Array) -> None:
    itemsize = out.itemsize
    if _lies_alike(out, strides):
        flat = out.reshape(-1)
        for start, count in chunks(out.size, even_step(out.size, WINDOW_BYTES // itemsize)):
            base.read_into((first + start) * block, flat[start : start + count].view(np.uint8).data)
        return
    row = span(out.shape[1:], strides[1:])
    if row * itemsize > WINDOW_BYTES:
        for index, part in enumerate(out):
            _fill(base, block, first + index * strides[0], strides[1:], part)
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
                    base.read_into((at + i * strides[0]) * block, window[i * nbytes : (i + 1) * nbytes])
            else:
                base.read_into(at * block, window)
            copy_box(np.ndarray(part.shape, out.dtype, window, strides=byte_strides), part)


def _lies_alike(out: Array, strides: Shape) -> bool:
    """Whether the elements are one run, in the source as in `out`."""
    axes = zip(out.shape, strides, out.strides, strict=True)
    return out.flags.c_contiguous and all(size == 1 or stride * out.itemsize == step for size, stride, step in axes)


def copy_box(box: Array, out: Array) -> None:
    """`out[...] = box`. Rows that clash in the cache turn several times slower, so they are spaced out first."""
    if not _clashes(box, out):
        out[...] = box
        return
    strides, nbytes = [0] * box.ndim, box.itemsize
    for axis in sorted(range(box.ndim), key=box.strides.__getitem__):
        strides[axis] = nbytes
        nbytes *= box.shape[axis]
        if nbytes % _CLASHING_BYTES == 0:
            nbytes += _CACHE_LINE_BYTES
    with Scratch(nbytes) as room:
        spaced = np.ndarray(box.shape, box.dtype, room, strides=strides)
        spaced[...] = box
        out[...] = spaced


def _clashes(box: Array, out: Array) -> bool:
    if box.size < 1 << 12:
        return False
    axes = [axis for axis, size in enumerate(box.shape) if size > 1]
    read_along = min(axes, key=box.strides.__getitem__)
    written_along = min(axes, key=out.strides.__getitem__)
    return (
        read_along != written_along
        and box.strides[read_along] == box.itemsize
        and min(box.shape[read_along], box.shape[written_along]) >= 16
        and box.strides[written_along] % _CLASHING_BYTES == 0
    )
