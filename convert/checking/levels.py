"""The values that a quantized block could hold with the scales that it has.

Decoding a block with all its codes at their lowest, and again at their highest, gives each value's range. So
nothing here knows how a type stores its scales.
"""

from typing import NamedTuple

import numpy as np

from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType


class Codes(NamedTuple):
    """`largest_level` is the most that a block's float16 scale is ever multiplied by."""

    place: slice  # of the codes' bytes in a block
    levels: int
    largest_level: int
    is_always_nearest: bool = True  # ggml's weighted search refits some types' scales, and keeps the old codes
    rounds_scales_first: bool = False  # if not, codes suit the scales as they were before float16
    has_one_base: bool = False  # added to all of a block's values
    is_even: bool = True
    extremes: tuple[int, int] = (0x00, 0xFF)


CODES = {
    DType.Q4_0: Codes(slice(2, 18), 16, 8, is_always_nearest=False),
    DType.Q4_1: Codes(slice(4, 20), 16, 16, is_always_nearest=False, has_one_base=True),
    DType.Q5_0: Codes(slice(2, 22), 32, 16, is_always_nearest=False),
    DType.Q5_1: Codes(slice(4, 24), 32, 32, is_always_nearest=False, has_one_base=True),
    DType.Q8_0: Codes(slice(2, 34), 255, 127, extremes=(0x81, 0x7F)),
    DType.Q2_K: Codes(slice(16, 80), 4, 4 * 15, rounds_scales_first=True),
    DType.Q3_K: Codes(slice(0, 96), 8, 4 * 32, rounds_scales_first=True),
    DType.Q4_K: Codes(slice(16, 144), 16, 16 * 63, rounds_scales_first=True),
    DType.Q5_K: Codes(slice(16, 176), 32, 32 * 63, rounds_scales_first=True),
    DType.Q6_K: Codes(slice(0, 192), 64, 32 * 128, rounds_scales_first=True),
    DType.IQ4_NL: Codes(slice(2, 18), 16, 127, is_even=False),
    DType.IQ4_XS: Codes(slice(8, 136), 16, 127 * 32, is_even=False),
}


def _ends(dtype: DType, blocks: Array) -> tuple[Array, Array]:
    def with_codes(byte: int) -> Array:
        changed = blocks.copy()
        changed[:, CODES[dtype].place] = byte
        return decode(dtype, changed).reshape(len(blocks), -1)

    first, last = map(with_codes, CODES[dtype].extremes)
    return first, last


def _nearest_share(codes: Codes, share: Array) -> Array:
    """Both are places between the first level, 0, and the last, 1."""
    if codes.is_even:
        nearest: Array = np.rint(share * (codes.levels - 1)) / (codes.levels - 1)
        return nearest
    from gguf.quants import IQ4_NL

    levels = np.array(IQ4_NL.kvalues, np.float32)
    levels = (levels - levels[0]) / (levels[-1] - levels[0])
    midpoints = (levels[1:] + levels[:-1]) / 2
    return np.asarray(levels[np.searchsorted(midpoints, share)])


def nearest_levels(dtype: DType, blocks: Array, true: Array) -> tuple[Array, Array]:
    """For each of the `true` values, the nearest level of its block, and the size of the largest."""
    first, last = _ends(dtype, blocks)
    span = last - first
    share = np.clip(np.divide(true - first, span, out=np.zeros_like(span), where=span != 0), 0, 1)
    return first + span * _nearest_share(CODES[dtype], share), np.maximum(np.abs(first), np.abs(last))
