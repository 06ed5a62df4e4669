"""torch's quantized tensors, read as float32: (code - zero point) * scale."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from readers.blobs.blob import Blob
from readers.blobs.spill import Claim
from readers.errors import InputError, damaged
from readers.pickles.data import Call
from readers.pickles.rebuild import Rebuilder
from readers.pickles.torch_storage import Storage
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import Computed, values
from readers.tree import Record, Unreadable

_PACKED_BITS = {"quint4x2": 4, "quint2x4": 2}


class _UnpackedBlob(Blob):
    """Codes of 2 or 4 bits, lowest first, as a byte each."""

    __slots__ = ("_bits", "_packed")

    def __init__(self, packed: Blob, bits: int) -> None:
        super().__init__(packed.session, packed.name, packed.size * 8 // bits)
        self._packed = packed
        self._bits = bits

    def read_into(self, offset: int, out: memoryview) -> None:
        first, skip = divmod(offset, 8 // self._bits)
        packed = np.frombuffer(self._packed.read(first, len(out) * self._bits // 8 + 2), np.uint8)
        codes = (packed[:, None] >> np.arange(0, 8, self._bits, dtype=np.uint8)) & ((1 << self._bits) - 1)
        out[:] = codes.reshape(-1)[skip : skip + len(out)].data

    def claims(self) -> Iterator[Claim]:
        return self._packed.claims()


def _per_channel(given: Any, channels: int) -> Any:
    """A function from sorted or wrapping channel numbers to their parameter."""
    if isinstance(given, TensorStorage) and given.count == channels and not given.dtype.is_complex:
        return lambda index: values(given, (low := int(index.min())), int(index.max()) + 1 - low)[index - low]
    if type(given) is list and len(given) == channels and all(map(_is_number, given)):
        return np.array(given, np.float64).take
    raise damaged(f"a quantized tensor does not have {channels} scales and zero points")


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1 << 63)


def rebuild(builder: Rebuilder, call: Call) -> Any:
    match builder.value(call.args):
        case (TensorStorage(source=Storage() as storage), offset, sizes, strides, parameters, *_):
            if bits := _PACKED_BITS.get(storage.quantized or ""):
                storage = replace(storage, blob=_UnpackedBlob(storage.blob, bits))
            codes = storage.view(offset, sizes, strides)
        case (Unreadable() as missing, *_):
            return missing
        case _:
            return NotImplemented
    if not storage.quantized:
        return NotImplemented
    match parameters:
        case (Record("torch.per_tensor_affine"), scale, zero) if _is_number(scale) and _is_number(zero):

            def decoded(start: int, count: int) -> Array:
                return (values(codes, start, count).astype(np.float32) - np.float32(zero)) * np.float32(scale)

        case (Record(), scales, zeros, int(axis)) if 0 <= axis < len(codes.shape):
            channels, run = codes.shape[axis], math.prod(codes.shape[axis + 1 :])
            scale_of, zero_of = (_per_channel(builder.filled(given), channels) for given in (scales, zeros))

            def decoded(start: int, count: int) -> Array:
                index = np.arange(start, start + count) // run % channels
                centred = values(codes, start, count).astype(np.float32) - zero_of(index).astype(np.float32)
                product: Array = centred * scale_of(index)
                return product

        case _:
            raise InputError("it is quantized by a scheme that is not known")
    saved = replace(codes.saved, flags=("quantized",), dtype=storage.quantized)
    return TensorStorage("", DType.F32, codes.shape, Computed("float32", decoded, codes.source), saved=saved)
