"""The one tensor type that readers produce and writers consume."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from readers import limits
from readers.errors import blame, damaged
from readers.tensors.decode import decode, numpy_dtype
from readers.tensors.dtypes import Array, DType

Shape: TypeAlias = tuple[int, ...]

CHUNK_VALUES = 1 << 18  # a megabyte of f32, and a multiple of every block length


class Source(Protocol):
    """Where a tensor's values come from."""

    def read_into(self, start: int, out: memoryview) -> None:
        """Fill the bytes of `out` with the elements from number `start` on, row-major and little-endian.

        Called from several threads at once, for whole blocks inside the tensor.
        """


@dataclass(frozen=True, slots=True)
class Saved:
    """How torch or numpy held a tensor. For people: reading does not depend on it."""

    storage: Hashable = None
    offset: int = 0
    strides: Shape | None = None
    device: str = "cpu"
    layout: str = "strided"
    flags: tuple[str, ...] = ()
    dtype: str | None = None  # where it is not the type that is read


@dataclass(frozen=True, slots=True, eq=False)
class TensorStorage:
    """A name, a type, a shape in PyTorch order, and a source that is read on demand."""

    name: str
    dtype: DType
    shape: Shape
    source: Source = field(repr=False)
    saved: Saved = field(default=Saved(), repr=False, kw_only=True)

    @property
    def count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.count)

    def read(self, start: int = 0, count: int | None = None) -> bytearray:
        """The bytes of `count` elements from `start` on; by default, all of them."""
        count = self.count - start if count is None else count
        if not 0 <= start <= start + count <= self.count or (start | count) % self.dtype.block:
            raise ValueError(f"elements {start} to {start + count} are not whole blocks of {self}")
        out = bytearray(self.dtype.nbytes(count))
        if out:
            self.source.read_into(start, memoryview(out))
        return out

    def numpy(self) -> Array:
        """The whole tensor. bf16 and fp8 use ml_dtypes; packed and quantized types become float32."""
        held_as = DType.C64 if self.dtype is DType.C32 else DType.F32 if self.dtype.block > 1 else self.dtype
        array = np.empty(self.count, numpy_dtype(held_as))
        with blame(tensor=self.name or None):
            for start, count in chunks(self.count):
                part = array[start : start + count]
                if held_as is self.dtype:
                    self.source.read_into(start, part.view(np.uint8).data)
                else:
                    part[:] = decode(self.dtype, self.read(start, count))
        return array.reshape(self.shape)


def chunks(count: int, size: int = CHUNK_VALUES) -> Iterator[tuple[int, int]]:
    """Cut `count` values into (start, count) pieces."""
    for start in range(0, count, size):
        yield start, min(size, count - start)


def checked_sizes(sizes: object, what: str = "shape") -> Shape:
    """A shape or strides from a file, as a tuple of counts that numpy can hold."""
    if not isinstance(sizes, tuple | list) or len(sizes) > limits.RANK:
        raise damaged(f"a {what} is not a list of at most {limits.RANK} sizes")
    for size in sizes:
        if type(size) is not int or not 0 <= size < 1 << 63:
            raise damaged(f"a {what} holds something other than a size")
    if what == "shape" and math.prod(filter(None, sizes)) >= 1 << 59:
        raise damaged(f"no file can hold the shape {list(sizes)}")
    return tuple(sizes)


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))
