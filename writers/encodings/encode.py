"""A tensor at another type, computed as it is read."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.decode import require_decodable
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage, chunks
from readers.tensors.values import as_numpy_type, values
from writers.encodings import portable
from writers.kernels import cache
from writers.kernels.float_formats import FORMATS

SEARCHED = frozenset(
    DType[name] for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
)
ENCODABLE = SEARCHED | {DType.Q8_0, DType.F64, DType.F32, *FORMATS}
KERNEL_VALUES = 1 << 22  # a job that converts fewer is done in numpy before a kernel could be compiled
TILE = 512

Importance = Callable[[], Array]  # gives [experts, row length]


def _address(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def run_kernel(
    source: DType, data: memoryview, target: DType, out: memoryview, weights: memoryview | None = None
) -> bool:
    """False if a value is not finite, or does not fit. Kernels take whole tiles, so the last is padded."""
    kernel, count = cache.kernel(source, target, weights is not None), source.count(len(data))
    whole = count - count % TILE
    if not kernel(_address(data), _address(out), _address(weights or data), whole):
        return False
    if whole == count:
        return True

    def padded(buffer: memoryview, dtype: DType) -> memoryview:
        return memoryview(bytearray(buffer[dtype.nbytes(whole) :]).ljust(dtype.nbytes(TILE), b"\0"))

    last = padded(out, target)
    fits = run_kernel(source, padded(data, source), target, last, weights and padded(weights, DType.F32))
    out[target.nbytes(whole) :] = last[: target.nbytes(count - whole)]
    return fits


@dataclass(slots=True)
class _Encoded:
    tensor: TensorStorage
    dtype: DType
    compiled: bool
    importance: Importance | None
    _columns: Array | None = None

    def read_into(self, start: int, out: memoryview) -> None:
        for at, count in chunks(self.dtype.count(len(out))):
            part = out[self.dtype.nbytes(at) : self.dtype.nbytes(at + count)]
            if self.dtype is DType.F32:
                self._read_float32(start + at, part)
                continue
            with Scratch(4 * count) as floats:
                self._read_float32(start + at, floats)
                self._encode(start + at, floats, part)

    def _read_float32(self, start: int, out: memoryview) -> None:
        stored, count = self.tensor.dtype, len(out) // 4
        if stored is DType.F32:
            self.tensor.source.read_into(start, out)
            return
        if self.compiled and stored in FORMATS:
            with Scratch(stored.nbytes(count)) as data:
                self.tensor.source.read_into(start, data)
                if run_kernel(stored, data, DType.F32, out):
                    return
        portable.to_float32(values(self.tensor, start, count), np.frombuffer(out, np.float32), self.dtype)

    def _encode(self, start: int, floats: memoryview, out: memoryview) -> None:
        if self.dtype in SEARCHED:
            weights = self._weights(start, len(floats) // 4)
            if not run_kernel(DType.F32, floats, self.dtype, out, weights):
                raise portable.unfit(np.frombuffer(floats, np.float32), self.dtype)
        elif not (self.compiled and run_kernel(DType.F32, floats, self.dtype, out)):
            out[:] = portable.encode(np.frombuffer(floats, np.float32), self.dtype).data

    def _weights(self, start: int, count: int) -> memoryview | None:
        if self.importance is None:
            return None
        columns = self._columns = self.importance() if self._columns is None else self._columns
        experts, length = columns.shape
        rows = np.arange(start // length, -(-(start + count) // length))
        weights: Array = columns[rows // (self.tensor.count // length // experts)].reshape(-1)
        if start + count == self.tensor.count:
            self._columns = None
        return weights[start % length :][:count].view(np.uint8).data


def encoded(
    tensor: TensorStorage, dtype: DType, compiled: bool = True, importance: Importance | None = None
) -> TensorStorage:
    """`compiled` allows kernels where numpy gives the same bytes more slowly."""
    if dtype is tensor.dtype:
        return tensor
    require_decodable(tensor.dtype)
    if not dtype.is_real or dtype is DType.F64:  # only ever a widening
        return as_numpy_type(tensor, dtype)
    return replace(tensor, dtype=dtype, source=_Encoded(tensor, dtype, compiled, importance))
