"""A tensor at another type, computed as it is read."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from readers.blobs.scratch import Scratch
from readers.tensors.decode import decode, require_decodable
from readers.tensors.dtypes import Array, DType
from readers.tensors.strided import Contiguous
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage, chunks
from readers.tensors.values import as_numpy_type, values
from readers.text import listed
from writers.encodings import portable
from writers.encodings.rule_text import rule_option
from writers.encodings.vanishing import Tally
from writers.kernels import cache
from writers.kernels.float_formats import FORMATS
from writers.kernels.tiles import SOURCES, TILE

KERNEL_VALUES = 1 << 22  # a job that converts fewer is done in numpy before a kernel could be compiled
LONG_CHUNK_BYTES = 1 << 21

Importance = Callable[[], Array]  # gives [experts, row length]

_WIDENING = "casts.decoder"


@dataclass(frozen=True)
class Encoder:
    """From float32 to a type's bytes."""

    kernel: str  # `[folder.]module.function` in `writers/kernels`, by name so that numba loads only to compile it
    twin: Callable[[Array, DType], Array] | None = None  # in numpy, with the same bytes
    takes_importance: bool = False
    for_grids: str | None = None  # takes over where `kernel` gives up, and gives ordinary blocks the same bytes

    def run(self, source: DType, data: memoryview, target: DType, out: memoryview, weights: memoryview | None) -> bool:
        if run_kernel(self.kernel, source, data, target, out, weights):
            return True
        return self.for_grids is not None and run_kernel(self.for_grids, source, data, target, out, weights)


def _address(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def run_kernel(
    maker: str, source: DType, data: memoryview, target: DType, out: memoryview, weights: memoryview | None = None
) -> bool:
    """False if a value is not finite, or does not fit. Kernels take whole tiles, so the last is padded."""
    if target is DType.F32:
        form, recipe = 0, cache.Recipe(maker, source, target, weighted=False)
    else:
        form, recipe = SOURCES.index(source), cache.Recipe(maker, DType.F32, target, weights is not None, widens=True)
    count = source.count(len(data))
    whole = count - count % TILE
    if not cache.kernel(recipe)(_address(data), _address(out), _address(weights) if weights else 0, whole, form):
        return False
    if whole == count:
        return True

    def padded(buffer: memoryview, dtype: DType) -> memoryview:
        return memoryview(bytearray(buffer[dtype.nbytes(whole) :]).ljust(dtype.nbytes(TILE), b"\0"))

    last = padded(out, target)
    fits = run_kernel(maker, source, padded(data, source), target, last, weights and padded(weights, DType.F32))
    out[target.nbytes(whole) :] = last[: target.nbytes(count - whole)]
    return fits


@dataclass(slots=True)
class _Encoded:
    tensor: TensorStorage
    dtype: DType
    encoder: Encoder | None
    compiled: bool
    importance: Importance | None
    tally: Tally | None = None
    _columns: Array | None = None

    @property
    def form(self) -> DType:
        """What the encoder is given."""
        return self.tensor.dtype if self.tensor.dtype in SOURCES else DType.F32

    @property
    def chunk_values(self) -> int:
        return chunk_values(self.tensor) if self.compiled and self.encoder else CHUNK_VALUES

    def read_into(self, start: int, out: memoryview) -> None:
        form = self.form
        for at, count in chunks(self.dtype.count(len(out)), self.chunk_values):
            part = out[self.dtype.nbytes(at) : self.dtype.nbytes(at + count)]
            if self.encoder is None:
                self._count(start + at, self._read(start + at, DType.F32, part), part)
                continue
            with Scratch(form.nbytes(count)) as data:
                true_values = self._read(start + at, form, data)
                self._encode(self.encoder, start + at, form, data, part)
                self._count(start + at, true_values, part)

    def _count(self, start: int, true_values: memoryview, part: memoryview) -> None:
        if self.tally:
            self.tally.add(start, true_values, part)

    def _read(self, start: int, form: DType, out: memoryview) -> memoryview:
        """As stored, or as F32. Gives the values before any rounding: `out`, but for F64."""
        stored = self.tensor.dtype
        if stored is form:
            self.tensor.source.read_into(start, out)
            return out
        floats = np.frombuffer(out, np.float32)
        if self.compiled and stored in FORMATS:
            with Scratch(stored.nbytes(len(floats))) as data, contextlib.suppress(cache.NoKernelError):
                self.tensor.source.read_into(start, data)
                if run_kernel(_WIDENING, stored, data, DType.F32, out):
                    return out
        true_values = values(self.tensor, start, len(floats))
        portable.to_float32(true_values, floats, self.dtype)
        return true_values.view(np.uint8).data if stored is DType.F64 else out

    def _encode(self, encoder: Encoder, start: int, form: DType, data: memoryview, out: memoryview) -> None:
        if self.compiled or encoder.twin is None:
            weights = self._weights(start, form.count(len(data)))
            try:
                if encoder.run(form, data, self.dtype, out, weights):
                    return
            except cache.NoKernelError:
                if encoder.twin is None:
                    raise
        # A kernel takes finite values only. A twin keeps NaN and infinity where the type has them.
        with np.errstate(invalid="ignore"):
            numbers = decode(form, data).astype(np.float32, copy=False)
        if encoder.twin is None:
            raise portable.unfit(numbers, self.dtype)
        out[:] = encoder.twin(numbers, self.dtype).view(np.uint8).data

    def _weights(self, start: int, count: int) -> memoryview | None:
        if self.importance is None:
            return None
        columns = self._columns = self.importance() if self._columns is None else self._columns
        experts, length = columns.shape
        rows_per_expert = self.tensor.count // length // experts
        rows = np.arange(start // length, (start + count - 1) // length + 1)
        weights: Array = columns[rows // rows_per_expert].reshape(-1)
        if start + count == self.tensor.count:
            self._columns = None
        return weights[start % length :][:count].view(np.uint8).data


def chunk_values(tensor: TensorStorage) -> int:
    """How many to read at once. Where no numpy array is made of them, more values spread Python's cost thinner."""
    if isinstance(tensor.source, _Encoded):
        return tensor.source.chunk_values
    if isinstance(tensor.source, Contiguous) and tensor.dtype in SOURCES:
        return tensor.dtype.count(LONG_CHUNK_BYTES)
    return CHUNK_VALUES


def encoded(
    tensor: TensorStorage, dtype: DType, encoder: Encoder | None, compiled: bool, importance: Importance | None
) -> TensorStorage:
    if dtype is tensor.dtype:
        return tensor
    require_decodable(tensor.dtype)
    if encoder is None and dtype is not DType.F32:  # only ever a widening
        return as_numpy_type(tensor, dtype)
    return replace(tensor, dtype=dtype, source=_Encoded(tensor, dtype, encoder, compiled, importance))


@contextlib.contextmanager
def watching_for_zeros(tensors: Sequence[TensorStorage]) -> Iterator[list[str]]:
    """Around one pass over these tensors. Afterwards the list has a warning for each type that zeroed most of some."""
    sources = [(tensor.name, tensor.source) for tensor in tensors if isinstance(tensor.source, _Encoded)]
    for _, source in sources:
        if source.encoder or source.tensor.dtype is DType.F64:  # any other is only widened
            true_type = DType.F64 if source.tensor.dtype is DType.F64 else source.form
            source.tally = Tally(true_type, source.dtype, source.tensor.shape)
    warnings: list[str] = []
    names: dict[DType, list[str]] = {}
    try:
        yield warnings
        for name, source in sources:
            if source.tally and source.tally.lost_share() > 0.5:
                names.setdefault(source.dtype, []).append(name)
    finally:
        for _, source in sources:
            source.tally = None
    for dtype, zeroed in names.items():
        wider = "f64" if dtype is DType.F32 else "f32" if dtype is DType.BF16 else "bf16"
        warnings.append(
            f"{dtype} turned most non-zero values into zeros in {listed(zeroed)}; "
            f"keep them with {rule_option(zeroed, wider)}"
        )
