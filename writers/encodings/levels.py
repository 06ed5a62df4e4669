"""The values that a quantized block could hold with the scales that it has.

Decoding a block with all its codes at their lowest, and again at their highest, gives each value's range. So
nothing here knows how a type stores its scales.
"""

from typing import NamedTuple

import numpy as np

from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType


class Levels(NamedTuple):
    """Those of a GGUF block type."""

    place: slice  # of the codes' bytes in a block
    number: int
    largest: int  # the most that a block's float16 scale is ever multiplied by
    is_always_nearest: bool = True  # ggml's weighted search refits some types' scales, and keeps the old codes
    rounds_scales_first: bool = False  # if not, codes suit the scales as they were before float16
    has_one_base: bool = False  # added to all of a block's values
    is_even: bool = True
    extremes: tuple[int, int] = (0x00, 0xFF)

    def _at_code(self, dtype: DType, blocks: Array, byte: int) -> Array:
        changed = blocks.copy()
        changed[:, self.place] = byte
        return decode(dtype, changed).reshape(len(blocks), -1)

    def _nearest_share(self, share: Array) -> Array:
        """Both are places between the first level, 0, and the last, 1."""
        if self.is_even:
            nearest: Array = np.rint(share * (self.number - 1)) / (self.number - 1)
            return nearest
        from gguf.quants import IQ4_NL

        levels = np.array(IQ4_NL.kvalues, np.float32)
        levels = (levels - levels[0]) / (levels[-1] - levels[0])
        midpoints = (levels[1:] + levels[:-1]) / 2
        return np.asarray(levels[np.searchsorted(midpoints, share)])

    def nearest(self, dtype: DType, blocks: Array, true: Array) -> tuple[Array, Array]:
        """For each of the `true` values, the nearest level of its block, and the size of the largest."""
        first, last = (self._at_code(dtype, blocks, byte) for byte in self.extremes)
        span = last - first
        share = np.clip(np.divide(true - first, span, out=np.zeros_like(span), where=span != 0), 0, 1)
        return first + span * self._nearest_share(share), np.maximum(np.abs(first), np.abs(last))
