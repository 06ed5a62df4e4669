"""Bytes to numbers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from readers.blobs.scratch import Scratch
from readers.errors import TensorError, blame
from readers.tensors.dtypes import DType
from readers.tensors.tensor import Array, Source, TensorStorage, chunks

UNDECODABLE = frozenset({DType.F6_E2M3, DType.F6_E3M2, DType.Q8_1, DType.Q8_K, DType.Q1_0, DType.Q2_0})

# exponent bits, mantissa bits, bias, NaN codes, infinity codes
_SMALL_FLOATS: dict[DType, tuple[int, int, int, list[int], list[int]]] = {
    DType.F8_E4M3: (4, 3, 7, [0x7F, 0xFF], []),
    DType.F8_E5M2: (5, 2, 15, [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], [0x7C, 0xFC]),
    DType.F8_E4M3FNUZ: (4, 3, 8, [0x80], []),
    DType.F8_E5M2FNUZ: (5, 2, 16, [0x80], []),
    DType.F4: (2, 1, 1, [], []),
}


@functools.cache
def _table(dtype: DType) -> Array:
    """The float32 values that each byte stands for."""
    codes = np.arange(256)
    if dtype is DType.F8_E8M0:
        return np.append(2.0 ** (codes[:-1] - 127), np.nan).astype(np.float32)
    exponent_bits, mantissa_bits, bias, nans, infinities = _SMALL_FLOATS[dtype]
    exponent = (codes >> mantissa_bits) % (1 << exponent_bits)
    fraction = codes % (1 << mantissa_bits) / (1 << mantissa_bits) + (exponent > 0)
    sign = 1 - 2 * (codes >> (exponent_bits + mantissa_bits) & 1)
    table: Array = (sign * fraction * 2.0 ** (np.maximum(exponent, 1) - bias)).astype(np.float32)
    table[nans] = np.nan
    table[infinities] *= np.inf
    return np.stack([table[codes & 15], table[codes >> 4]], axis=1) if dtype is DType.F4 else table


def require_decodable(dtype: DType) -> None:
    if dtype in UNDECODABLE:
        raise TensorError(f"{dtype} values can be copied but not decoded; keep the type or use --exclude")


def decode(dtype: DType, data: Any) -> Array:
    """Values in the nearest numpy type that holds them exactly. May share memory with `data`."""
    if dtype.numpy_name:
        return np.frombuffer(data, dtype.numpy_name)
    require_decodable(dtype)
    if dtype is DType.BF16:
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype is DType.C32:
        return np.frombuffer(data, np.float16).astype(np.float32).view(np.complex64)
    codes = np.frombuffer(data, np.uint8)
    if not dtype.is_quantized:
        return _table(dtype).take(codes, axis=0).reshape(-1)
    if not len(codes):
        return np.empty(0, np.float32)
    import gguf

    with np.errstate(all="ignore"):
        blocks = codes.reshape(1, -1)  # as one row, since gguf loops over rows in Python
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype.name]).reshape(-1)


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


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The numpy type with the same bytes, for a type of single elements."""
    if dtype.numpy_name:
        return np.dtype(dtype.numpy_name)
    if dtype is DType.C32 or dtype.block > 1:
        raise TensorError(f"numpy has no type for {dtype}; use --exclude")
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, str(dtype.torch_name)))
    return found


def to_numpy(tensor: TensorStorage) -> Array:
    tensor = as_numpy_type(tensor, DType.C64) if tensor.dtype is DType.C32 else unpacked(tensor)
    array = np.empty(tensor.count, numpy_dtype(tensor.dtype))
    with blame(tensor=tensor.name or None):
        for start, count in chunks(tensor.count):
            tensor.source.read_into(start, array[start : start + count].view(np.uint8).data)
    return array.reshape(tensor.shape)
