"""Noticing a tensor whose values mostly became zeros.

It looks at evenly spaced blocks, or at all of a small tensor. They are picked by their place in the tensor and
judged one by one, so the result depends on neither threads nor chunks.
"""

import math
import threading

import numpy as np

from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from readers.tensors.tensor import Shape

SAMPLED_VALUES = 4096
SAMPLED_BLOCKS = 128
WIDEST_STRIDE = 1000  # so that a sparse tensor still shows some of its values
SAMPLES_AT_ONCE = 64  # of as many chunks: numpy's cost for each call is most of the cost of one
FEWEST_SAMPLED = 8  # lost values, before a sample may speak for its tensor

# A quantizer rounds a block's small values to zero by design, and in a heavy-tailed block that can be most of them.
# So its zeros count only in blocks that lose nearly everything: to an outlier, or to a scale too small for float16.
WIPED_SHARE = 0.9
SMALL_BESIDE_PEAK = 1 / 8
SMALL_FOR_A_SCALE = 2.0**-16


class Tally:
    """Of one pass over a tensor that is being encoded from `source` to `dtype`."""

    __slots__ = ("_dtype", "_lost", "_nonzero", "_rows_seen", "_source", "_stride", "_unseen", "_waiting")
    _lock = threading.Lock()

    def __init__(self, source: DType, dtype: DType, shape: Shape) -> None:
        self._source, self._dtype, self._nonzero, self._lost = source, dtype, 0, 0
        self._unseen = math.prod(shape)
        self._rows_seen: set[int] = set()
        self._waiting: list[tuple[Array, Array]] = []
        blocks = self._unseen // dtype.block
        stride = blocks // (SAMPLED_BLOCKS if dtype.is_quantized else SAMPLED_VALUES)
        self._stride = min(max(stride, 1), WIDEST_STRIDE)
        while blocks and math.gcd(self._stride, blocks) > 1:  # or it would meet some columns only
            self._stride += 1

    def add(self, start: int, values: memoryview, encoded: memoryview) -> None:
        block, block_nbytes = self._dtype.block, self._dtype.block_nbytes
        sample = slice(-(start // block) % self._stride, None, self._stride)
        whole = 0 if self._dtype.is_quantized else _count_if_none_is_zero(encoded, block_nbytes, sample)
        if not whole:
            before = np.frombuffer(values, np.uint8).reshape(-1, self._source.nbytes(block))[sample].copy()
            after = np.frombuffer(encoded, np.uint8).reshape(-1, block_nbytes)[sample].copy()
        with self._lock:
            if self._unseen <= 0:  # a second pass, as --verify makes
                return
            self._unseen -= self._source.count(len(values))
            self._nonzero += whole
            if not whole:
                self._waiting.append((before, after))
            if self._waiting and (len(self._waiting) == SAMPLES_AT_ONCE or self._unseen <= 0):
                self._judge_waiting()

    def add_rows(self, first: int, true: Array, found: Array) -> None:
        """For a layer, whose scales lie apart. Each row counts as a block."""
        nonzero, lost = int(np.count_nonzero(true)), _wiped(true != 0, found)
        with self._lock:
            if first not in self._rows_seen:
                self._rows_seen.add(first)
                self._nonzero += nonzero
                self._lost += lost

    def _judge_waiting(self) -> None:
        before, after = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting.clear()
        before = decode(self._source, before).reshape(-1, self._dtype.block)
        if self._dtype.is_quantized:
            nonzero, lost = _lost_in_blocks(before, after, self._dtype)
        else:
            codes = after.view(f"u{self._dtype.block_nbytes}")
            nonzero = int(np.count_nonzero(before))
            lost = nonzero - int(np.count_nonzero(codes << 1))  # without the sign
        self._nonzero += nonzero
        self._lost += lost

    def lost_share(self) -> float:
        """Of the values that were not zero."""
        is_telling = self._lost >= (1 if self._stride == 1 else FEWEST_SAMPLED)
        return self._lost / self._nonzero if is_telling else 0.0


def _count_if_none_is_zero(encoded: memoryview, width: int, sample: slice) -> int:
    """The usual case for a cast, which needs no look at the source."""
    sizes = np.frombuffer(encoded, f"u{width}")[sample] << 1  # without the sign
    return len(sizes) if np.count_nonzero(sizes) == len(sizes) else 0


def _lost_in_blocks(before: Array, after: Array, dtype: DType) -> tuple[int, int]:
    """How many values were not zero, and how many of them are lost. Only a block that may be wiped is decoded."""
    sizes = np.abs(before, dtype=np.promote_types(before.dtype, np.float32))
    is_nonzero = sizes > 0
    small = np.maximum(sizes.max(axis=1, keepdims=True) * SMALL_BESIDE_PEAK, SMALL_FOR_A_SCALE)
    counts = is_nonzero.sum(axis=1)
    may_be_wiped = (sizes > small).sum(axis=1) < (1 - WIPED_SHARE) * counts
    if not may_be_wiped.any():
        return int(counts.sum()), 0
    decoded = decode(dtype, after[may_be_wiped]).reshape(-1, dtype.block)
    return int(counts.sum()), _wiped(is_nonzero[may_be_wiped], decoded)


def _wiped(was_nonzero: Array, decoded: Array) -> int:
    zeroed = ((decoded == 0) & was_nonzero).sum(axis=1)
    return int(zeroed[zeroed >= WIPED_SHARE * was_nonzero.sum(axis=1)].sum())
