"""Checking one tensor of GGUF blocks against its source, a chunk at a time.

A chunk that has our encoder's bytes needs no more, if a sample of the tensor's blocks has passed every test of
`blocks.py` as the gguf package decodes them. Every other chunk goes through those tests whole.
"""

import functools
import zlib
from dataclasses import dataclass

import numpy as np

from convert.checking.blocks import Blocks, Findings, as_encoded, judge
from convert.planning.layout import Entry
from readers.tensors.dtypes import Array
from readers.tensors.tensor import TensorStorage
from readers.tensors.values import values
from writers.encodings.decoding import bytes_of, floats_of, held
from writers.encodings.distance import Distance, distance
from writers.encodings.encode import Encoded, chunk_values
from writers.encodings.meter import Meter
from writers.kernels.arguments import TILE

JUDGED_WHOLE = 1 << 15  # values
PIECES, PIECE = 4, 2 * TILE  # of a sample. They lie in the first chunk, which is being read anyway


@dataclass
class QuantizedCheck:
    """`meter` hears of the entry's encoding. With `was_written`, it heard of the very pass that gave `found`."""

    entry: Entry
    found: TensorStorage
    meter: Meter | None
    has_unknown_matrix: bool
    was_written: bool

    def _by_block(self, data: bytes | bytearray | memoryview) -> Array:
        return np.frombuffer(data, np.uint8).reshape(-1, self.found.dtype.block_nbytes)

    def _true(self, start: int, count: int) -> Array:
        true = values(self.entry.planned.weight.values, start, count).astype(np.float32, copy=False)
        return true.reshape(-1, self.found.dtype.block)

    def _importances(self, start: int, count: int) -> Array | None:
        guide = self.entry.planned.guide
        importances = guide.importances(self.entry.tensor, start, count) if guide else None
        return None if importances is None else importances.reshape(-1, self.found.dtype.block)

    @functools.cached_property
    def _is_sample_sound(self) -> bool:
        """This rests on neither our encoder nor our decoder, and so a mistake that they share cannot hide."""
        found, reach = self.found, min(self.found.count, chunk_values(self.entry.tensor))
        if found.count <= JUDGED_WHOLE or reach < PIECES * PIECE or not (self.meter and self.meter.source.compiled):
            return False
        starts = [reach // PIECE * number // PIECES * PIECE for number in range(PIECES)]
        data = bytearray().join(found.read(start, PIECE) for start in starts)
        true, stored = np.concatenate([self._true(start, PIECE) for start in starts]), self._by_block(data)
        importances = [each for start in starts if (each := self._importances(start, PIECE)) is not None]
        sample = Blocks(found.dtype, true, stored, stored, np.concatenate(importances) if importances else None)
        by_kernel = floats_of(held(memoryview(data), found.dtype, (true.size,)), 0, true.size, compiled=True)
        return np.array_equal(by_kernel, sample.found.reshape(-1)) and not judge(sample).problem(found.dtype)

    def _as_written(self, start: int, count: int, stored: memoryview) -> Distance | None:
        """Without encoding again: the bytes are those that were written, and as far from the source as they were."""
        assert self.meter
        if zlib.crc32(stored) != self.meter.checksums.get(start):
            return None
        again = distance(self.entry.planned.weight.values, self.found, start, count, compiled=True)
        return again if again == self.meter.by_band.get(start) else None

    def _steered(self, start: int, true: Array, stored: Array, ours: Array | None) -> Array | None:
        source = self.entry.tensor.source
        if not (self.entry.planned.is_guided and isinstance(source, Encoded)):
            return None
        if not self.has_unknown_matrix:
            return ours
        curve = self.entry.planned.curve
        if curve and curve.takes_importance:  # then its directions are unknown too
            return stored
        return source.steered_again(start, true, stored)

    def check(self, start: int, count: int) -> tuple[Findings, Array | None]:
        """And whether each block differs from ours, if any does."""
        dtype, encoding = self.found.dtype, self.entry.planned.encoding
        with bytes_of(self.found, start, count) as data:
            if self.was_written and self._is_sample_sound and (known := self._as_written(start, count, data)):
                return as_encoded(dtype, count, known), None
            stored = self._by_block(data)
            ours = self._by_block(self.entry.tensor.read(start, count)) if encoding and encoding.encoder else None
            known = self.meter.by_band.get(start) if self.meter else None
            is_ours = ours is not None and np.array_equal(stored, ours)
            if is_ours and known and not known.not_finite and self._is_sample_sound:
                return as_encoded(dtype, count, known), None
            true, importances = self._true(start, count), self._importances(start, count)
            steered = self._steered(start, true, stored, ours)
            blocks = Blocks(dtype, true, stored, ours, importances, self.has_unknown_matrix, steered)
            return judge(blocks), ~blocks.is_same
