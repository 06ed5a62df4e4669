"""One weight on its way into a quantized layer, whose codes and scales are tensors of their own.

Those are read apart, by any threads and in any order, though one search gives them all. So the scales that come with
the codes are kept for a while. What is no longer kept is computed again, to the same bytes.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from readers.blobs.scratch import Scratch
from readers.errors import TensorError
from readers.schemes.arrays import nibbles
from readers.schemes.arrays.grids import as_int8, scaled
from readers.schemes.arrays.lazy import constant
from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import TensorStorage, chunks
from writers.encodings.decoding import bytes_of, held, read_floats
from writers.encodings.encode import Encoded, Encoder, Row
from writers.encodings.guide import Guide
from writers.encodings.steering import Grid
from writers.kernels.arguments import LARGEST, SIDE, SMALLEST_SCALE, Rows, padded

KEPT_BANDS = 512  # of all weights together. A band's scales take 64 kB at most, unless its rows are very short


@dataclass(frozen=True)
class Packer:
    """What a layer's kernel gives."""

    name: str
    block: int = 0  # values for each byte of block scales, if it has those
    block_type: DType = DType.F8_E4M3  # of those
    is_high_first: bool = False  # of two values in a byte
    has_row_scales: bool = False
    nibbles: tuple[float, ...] = ()  # what their sixteen codes stand for
    tensor_reach: float = 0.0  # if it has a scale for the tensor, that is the largest value over this

    @property
    def values_per_byte(self) -> int:
        return 2 if self.nibbles else 1


class Scales(NamedTuple):
    """For some rows. A kind of scale that the layer lacks has no columns."""

    blocks: Array
    rows: Array


_kept: dict[tuple[object, int, int], Scales] = {}  # by weight, first row and number of rows; the oldest first
_kept_lock = threading.Lock()


def _unfit(values: Array) -> TensorError:
    peak = float(np.abs(values).max())
    what = "NaN" if np.isnan(peak) else "infinity" if np.isinf(peak) else f"a value of {peak:.6g}"
    way_out = "give it another type with --tensor-type-rules 'NAME=bf16', or use --exclude"
    return TensorError(f"it holds {what}, which a quantized layer cannot store; {way_out}")


class Packing(Encoded):
    """The source of a layer's codes, which also gives its scales."""

    is_layer = True

    def __init__(
        self, weight: TensorStorage, encoding: Row, guide: Guide | None, compiled: bool, packer: Packer
    ) -> None:
        super().__init__(weight, encoding, guide, compiled)
        self.packer, self.height = packer, weight.shape[0]
        self.row_blocks = self.length // packer.block if packer.block else 0
        self._key = object()  # not itself, which what is kept would keep alive
        self._peak: np.float32 | None = None
        self._peaks: dict[int, np.float32] = {}
        self._peak_locks: dict[int, threading.Lock] = {}
        self._idle = threading.Condition()
        self._running = 0

    @property
    def title(self) -> str:
        return self.packer.name

    @property
    def form(self) -> DType:
        return DType.F32

    @property
    def length(self) -> int:
        return self.weight.shape[1]

    @property
    def row_nbytes(self) -> int:
        return self.length // self.packer.values_per_byte

    def read_into(self, start: int, out: memoryview) -> None:
        with self._counted_as_running():
            super().read_into(start, out)

    def run(self, encoder: Encoder, first: int, rows: Rows) -> Rows:
        count, whole = rows.total // self.length, padded(rows.total)
        with Scratch(whole) as room:
            rows = rows._replace(
                block_scales=np.empty(whole // self.packer.block if self.packer.block else 0, np.uint8),
                row_scales=np.empty((count, int(self.packer.has_row_scales)), np.float32),
                tensor_scale=float(self.tensor_scale()) if self.packer.tensor_reach else 1.0,
                room=room,
            )
            if not encoder.run(self.title, self.dtype, rows):
                raise _unfit(np.frombuffer(rows.values, np.float32))
        with _kept_lock:
            _kept[self._key, first, count] = self._scales_in(rows)
            if len(_kept) > KEPT_BANDS:
                del _kept[next(iter(_kept))]
        return rows

    def grid(self, rows: Rows) -> Grid:
        blocks, of_rows = self._scales_in(rows)
        scales = of_rows if self.packer.has_row_scales else np.array(rows.tensor_scale, np.float32)
        if self.packer.block:
            of_blocks = decode(self.packer.block_type, blocks).reshape(blocks.shape)
            scales = scales * of_blocks.repeat(self.packer.block // SIDE, axis=1)
        return Grid(scales)

    def decoded(self, rows: Rows) -> TensorStorage:
        packer, (blocks, of_rows) = self.packer, self._scales_in(rows)
        levels = held(rows.codes, self.dtype, (len(of_rows), self.row_nbytes))
        if packer.nibbles:
            levels = nibbles.unpacked(levels, lambda: np.array(packer.nibbles), packer.is_high_first)
        outer = constant(of_rows if packer.has_row_scales else np.array(rows.tensor_scale, np.float32))
        if not packer.block:
            return scaled(levels, outer)
        inner, block = held(blocks.reshape(-1).data, packer.block_type, blocks.shape), (1, packer.block)
        if packer.has_row_scales:
            return scaled(as_int8(scaled(levels, inner, block=block)), outer)
        return scaled(levels, scaled(inner, outer), block=block)

    def put_codes(self, rows: Rows, codes: Array) -> None:
        if self.packer.values_per_byte == 2:
            pairs = codes.view("<u2") & 0x0F0F
            codes = ((pairs << 4 | pairs >> 8) if self.packer.is_high_first else (pairs | pairs >> 4)).astype(np.uint8)
        super().put_codes(rows, codes)

    def _scales_in(self, rows: Rows) -> Scales:
        count = len(rows.row_scales)
        return Scales(rows.block_scales[: count * self.row_blocks].reshape(count, -1), rows.row_scales)

    def _scales_of_band(self, first: int) -> Scales:
        count = min(self.band, self.height - first)
        if kept := _kept.get((self._key, first, count)):
            return kept
        with Scratch(padded(count * self.length)) as codes:
            return self._scales_in(self.encode_rows(first, count, codes))

    def scales(self, first: int, count: int) -> Scales:
        with self._idle:  # the last codes are still with other threads, and waiting is cheaper than repeating them
            self._idle.wait_for(lambda: not self._running)
        skipped = first % self.band
        bands = map(self._scales_of_band, range(first - skipped, first + count, self.band))
        return Scales(*(np.concatenate(each)[skipped : skipped + count] for each in zip(*bands, strict=True)))

    def tensor_scale(self) -> np.float32:
        """The threads that wait for it share the pass that finds it."""
        if self._peak is None:
            for is_patient in (False, True):
                for start, count in chunks(self.weight.count, self.band * self.length):
                    self._find_peak(start, count, is_patient)
            self._peak = max(self._peaks.values())
        scale = self._peak / np.float32(self.packer.tensor_reach)
        return max(scale, np.float32(SMALLEST_SCALE)) if self._peak else np.float32(1)

    def _extremes(self, start: int, count: int) -> Array:
        """Two values, of which one has the largest size or is NaN."""
        if self.weight.dtype in (DType.BF16, DType.F16):  # within a sign, their codes are in the order of their sizes
            with bytes_of(self.weight, start, count) as data:
                codes = np.frombuffer(data, np.uint16)
                largest = np.array([codes.view(np.int16).max().view(np.uint16), codes.max()])
            return decode(self.weight.dtype, largest.view(np.uint8)).astype(np.float32)
        with Scratch(DType.F32.nbytes(count)) as data:
            read_floats(self.weight, start, data, self.compiled, DType.F32)
            values = np.frombuffer(data, np.float32)
            return np.array([values.max(), values.min()])

    def _find_peak(self, start: int, count: int, is_patient: bool) -> None:
        lock = self._peak_locks.setdefault(start, threading.Lock())
        if not lock.acquire(blocking=is_patient):
            return
        try:
            if start not in self._peaks:
                extremes = self._extremes(start, count)
                if not (peak := np.abs(extremes).max()) <= LARGEST:
                    raise _unfit(extremes)
                self._peaks[start] = peak
        finally:
            lock.release()

    @contextmanager
    def _counted_as_running(self) -> Iterator[None]:
        with self._idle:
            self._running += 1
        try:
            yield
        finally:
            with self._idle:
                self._running -= 1
                self._idle.notify_all()
