"""One weight on its way into a quantized layer: codes and scales, computed a band of rows at a time.

The output's tensors are read apart, by any threads and in any order, though one search gives them all. So the
scales that come with the codes are kept for a while. What is no longer kept is computed again, to the same bytes.
"""

import functools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from readers.blobs.scratch import Scratch
from readers.errors import TensorError
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import CHUNK_VALUES, TensorStorage, chunks
from writers.encodings.encode import Importance
from writers.kernels import cache
from writers.kernels.layers import buffers

KEPT_BYTES = 1 << 25  # for the scales of all weights together
KEPT_WEIGHTS = 64


@dataclass(frozen=True)
class Packer:
    """A kernel in `writers/kernels/layers`, and what it gives."""

    kernel: str
    values_per_byte: int = 1
    block: int = 0  # values for each byte of block scales, if it has those
    has_row_scales: bool = False
    tensor_reach: float = 0.0  # if it has a scale for the tensor, that is the largest value over this
    takes_importance: bool = False


class _Scales(NamedTuple):
    """For some rows. A kind of scale that the layer lacks has no columns."""

    blocks: Array
    rows: Array


class _Kept(NamedTuple):
    scales: _Scales
    is_known: Array


_kept: "weakref.WeakKeyDictionary[Packing, _Kept]" = weakref.WeakKeyDictionary()  # the oldest first
_kept_lock = threading.Lock()


def _unfit(values: Array) -> TensorError:
    peak = float(np.abs(values).max())
    what = "NaN" if np.isnan(peak) else "infinity" if np.isinf(peak) else f"a value of {peak:.6g}"
    way_out = "give it another type with --tensor-type-rules 'NAME=bf16', or use --exclude"
    return TensorError(f"it holds {what}, which a quantized layer cannot store; {way_out}")


class Packing:
    """`floats` is the weight, a matrix of float32."""

    def __init__(self, floats: TensorStorage, packer: Packer, dtype: DType, importance: Importance | None) -> None:
        self._floats, self._packer = floats, packer
        self._importance = functools.cache(importance) if importance and packer.takes_importance else None
        self._recipe = cache.Recipe(f"layers.{packer.kernel}", DType.F32, dtype, self._importance is not None)
        self.height, self.length = floats.shape
        self.row_bytes = self.length // packer.values_per_byte
        self.row_blocks = self.length // packer.block if packer.block else 0
        self._band = max(1, CHUNK_VALUES // self.length)
        self._peak: np.float32 | None = None
        self._peaks: dict[int, np.float32] = {}
        self._peak_locks: dict[int, threading.Lock] = {}
        self._idle = threading.Condition()
        self._running = 0

    def read_into(self, start: int, out: memoryview) -> None:
        """The codes."""
        target, end = np.frombuffer(out, np.uint8), start + len(out)
        top, bottom = start // self.row_bytes, (end - 1) // self.row_bytes + 1
        with self._counted_as_running():
            for first, count in self._bands(top, bottom - top):
                with self._encoded(first, count) as (codes, scales):
                    at = first * self.row_bytes
                    low, high = max(start, at), min(end, at + len(codes))
                    target[low - start : high - start] = codes[low - at : high - at]
                    self._keep(first, scales)

    def block_scales(self, first: int, count: int) -> Array:
        return self._scales(first, count).blocks

    def row_scales(self, first: int, count: int) -> Array:
        return self._scales(first, count).rows

    def tensor_scale(self) -> np.float32:
        """The threads that wait for it share the pass that finds it."""
        if self._peak is None:
            for is_patient in (False, True):
                for start, count in chunks(self._floats.count):
                    self._find_peak(start, count, is_patient)
            self._peak = max(self._peaks.values())
        scale = self._peak / np.float32(self._packer.tensor_reach)
        return max(scale, np.float32(buffers.SMALLEST_SCALE)) if self._peak else np.float32(1)

    def _find_peak(self, start: int, count: int, is_patient: bool) -> None:
        lock = self._peak_locks.setdefault(start, threading.Lock())
        if not lock.acquire(blocking=is_patient):
            return
        try:
            if start not in self._peaks:
                with Scratch(4 * count) as data:
                    self._floats.source.read_into(start, data)
                    values = np.frombuffer(data, np.float32)
                    peak = np.maximum(values.max(), -values.min())
                    if not peak <= buffers.LARGEST:
                        raise _unfit(values)
                self._peaks[start] = peak
        finally:
            lock.release()

    def _bands(self, first: int, count: int) -> Iterator[tuple[int, int]]:
        # A chunk of codes that starts within a row touches two more than it holds.
        return ((first + at, rows) for at, rows in chunks(count, self._band + 2))

    @contextmanager
    def _encoded(self, first: int, count: int) -> Iterator[tuple[Array, _Scales]]:
        """Views of buffers that are lent for the time being."""
        packer, values = self._packer, count * self.length
        whole = buffers.padded(values)
        overall = self.tensor_scale() if packer.tensor_reach else 1
        extra = whole if self._importance else count
        with Scratch(4 * whole) as data, Scratch(3 * whole) as room, Scratch(4 * (buffers.REST + extra)) as beside:
            source, side = np.frombuffer(data, np.float32), np.frombuffer(beside, np.float32)
            out, rest = np.frombuffer(room, np.uint8), side[buffers.REST :]
            self._floats.source.read_into(first * self.length, data[: 4 * values])
            source[values:] = 0
            side[buffers.ROW_LENGTH], side[buffers.TENSOR_SCALE] = self.length, overall
            if self._importance:
                rest[:values].reshape(count, -1)[:], rest[values:] = self._importance()[0], 0
            if not cache.kernel(self._recipe)(source.ctypes.data, out.ctypes.data, side.ctypes.data, values):
                raise _unfit(source)
            blocks = out[whole:][: count * self.row_blocks].reshape(count, -1)
            yield out[: count * self.row_bytes], _Scales(blocks, rest[:count, None][:, : packer.has_row_scales])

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

    def _room_for(self, count: int) -> _Scales:
        row_scales = int(self._packer.has_row_scales)
        return _Scales(np.empty((count, self.row_blocks), np.uint8), np.empty((count, row_scales), np.float32))

    @property
    def _scale_bytes(self) -> int:
        return self.height * (self.row_blocks + 4 * self._packer.has_row_scales)

    def _keep(self, first: int, scales: _Scales) -> None:
        if not 0 < self._scale_bytes <= KEPT_BYTES:
            return
        with _kept_lock:
            if (kept := _kept.get(self)) is None:
                older = list(_kept)
                excess = sum(each._scale_bytes for each in (self, *older)) - KEPT_BYTES
                for packing in older:
                    if excess > 0 or len(_kept) >= KEPT_WEIGHTS:
                        excess -= packing._scale_bytes
                        del _kept[packing]
                kept = _kept[self] = _Kept(self._room_for(self.height), np.zeros(self.height, bool))
        rows = slice(first, first + len(scales.rows))
        kept.scales.blocks[rows], kept.scales.rows[rows] = scales
        kept.is_known[rows] = True

    def _scales(self, first: int, count: int) -> _Scales:
        with self._idle:  # the last codes are still with other threads, and waiting is cheaper than repeating them
            self._idle.wait_for(lambda: not self._running)
        with _kept_lock:
            kept = _kept.get(self)
        found = self._room_for(count)
        for top, height in self._bands(first, count):
            wanted, place = slice(top, top + height), slice(top - first, top - first + height)
            if kept and kept.is_known[wanted].all():
                found.blocks[place], found.rows[place] = kept.scales.blocks[wanted], kept.scales.rows[wanted]
            else:
                with self._encoded(top, height) as (_, scales):
                    found.blocks[place], found.rows[place] = scales
                    self._keep(top, scales)
        return found
