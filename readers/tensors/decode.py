"""Bytes to numbers."""

import functools
from typing import Any, NamedTuple

import numpy as np

from readers.errors import TensorError
from readers.tensors.dtypes import Array, DType

UNDECODABLE = frozenset({DType.F6_E2M3, DType.F6_E3M2, DType.Q8_1, DType.Q8_K, DType.Q1_0, DType.Q2_0})


class _SmallFloat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    nan_codes: tuple[int, ...] = ()
    infinity_codes: tuple[int, ...] = ()


_SMALL_FLOATS = {
    DType.F8_E4M3: _SmallFloat(4, 3, 7, nan_codes=(0x7F, 0xFF)),
    DType.F8_E5M2: _SmallFloat(5, 2, 15, nan_codes=(0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), infinity_codes=(0x7C, 0xFC)),
    DType.F8_E4M3FNUZ: _SmallFloat(4, 3, 8, nan_codes=(0x80,)),
    DType.F8_E5M2FNUZ: _SmallFloat(5, 2, 16, nan_codes=(0x80,)),
    DType.F4: _SmallFloat(2, 1, 1),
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
    sign = 1 - 2 * ((codes >> (exponent_bits + mantissa_bits)) & 1)
    table: Array = (sign * fraction * 2.0 ** (np.maximum(exponent, 1) - bias)).astype(np.float32)
    table[list(nans)] = np.nan
    table[list(infinities)] *= np.inf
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

    if not hasattr(gguf.quants, dtype.name):
        raise TensorError(f"the installed gguf package is too old to decode {dtype}; upgrade it, or keep the type")
    with np.errstate(all="ignore"):
        blocks = codes.reshape(1, -1)  # as one row, since gguf loops over rows in Python
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype.name]).reshape(-1)


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The numpy type with the same bytes, for a type of single elements."""
    if dtype.numpy_name:
        return np.dtype(dtype.numpy_name)
    if dtype is DType.C32 or dtype.block > 1:
        raise TensorError(f"numpy has no type for {dtype}; use --exclude")
    import ml_dtypes

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, str(dtype.torch_name)))
    return found
