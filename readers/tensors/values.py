"""A tensor's values as numbers, and tensors whose values are computed as they are read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from readers.tensors.steps import Step
from readers.tensors.tensor import Source, TensorStorage, chunks


def values(tensor: TensorStorage, start: int = 0, count: int | None = None) -> Array:
    """Any range of a tensor, decoded, whether or not it is whole blocks."""
    count = tensor.count - start if count is None else count
    skip = start % tensor.dtype.block
    padded = skip + count + -(skip + count) % tensor.dtype.block
    return decode(tensor.dtype, tensor.read(start - skip, padded))[skip : skip + count]


@dataclass(frozen=True, slots=True)
class Computed:
    """A source whose elements come from `function(start, count)`, cast to `numpy_name`."""

    numpy_name: str
    function: Callable[[int, int], Array]
    source: Source | None = None  # what `function` reads, if no other tensor of the input stands for it
    step: Step | None = None  # the same as `function`, described

    def read_into(self, start: int, out: memoryview) -> None:
        target = np.frombuffer(out, self.numpy_name)
        with np.errstate(all="ignore"):
            for at, count in chunks(len(target)):
                target[at : at + count] = self.function(start + at, count)


def as_numpy_type(tensor: TensorStorage, dtype: DType) -> TensorStorage:
    """The same values as a type that numpy has."""
    assert dtype.numpy_name
    return replace(tensor, dtype=dtype, source=Computed(dtype.numpy_name, functools.partial(values, tensor)))


def unpacked(tensor: TensorStorage) -> TensorStorage:
    """The tensor itself where single elements can be addressed, else its values as float32."""
    return tensor if tensor.dtype.block == 1 else as_numpy_type(tensor, DType.F32)


@dataclass(frozen=True, slots=True)
class ByteSwapped:
    source: Source
    dtype: DType

    def read_into(self, start: int, out: memoryview) -> None:
        width = self.dtype.block_nbytes // (2 if self.dtype.is_complex else 1)
        with Scratch(len(out)) as stored:
            self.source.read_into(start, stored)
            np.frombuffer(out, f"<u{width}")[:] = np.frombuffer(stored, f">u{width}")
