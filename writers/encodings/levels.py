"""The values that a quantized block could hold with the scales that it has.

Decoding a block with all its codes at their lowest, and again at their highest, gives each value's range. So
nothing here knows how a type stores its scales.
"""

import numpy as np

from readers.tensors.decode import decode
from readers.tensors.dtypes import Array, DType
from writers.kernels.layouts import BLOCKS, INT8, Levels


def _with_every_code_byte(dtype: DType, blocks: Array, byte: int) -> Array:
    changed = blocks.copy()
    for field in filter(None, (BLOCKS[dtype].low, BLOCKS[dtype].high)):
        changed[:, field.offset : field.offset + dtype.block * field.bits // 8] = byte
    return decode(dtype, changed).reshape(len(blocks), -1)


def _nearest_share(levels: Levels, share: Array) -> Array:
    """Both are places between the first level, 0, and the last, 1."""
    steps = levels.highest - levels.lowest
    if not levels.table:
        return np.asarray(np.rint(share * steps) / steps)
    places = (np.array(levels.table, np.float32) - levels.lowest) / steps
    return np.asarray(places[np.searchsorted((places[1:] + places[:-1]) / 2, share)])


def nearest_levels(dtype: DType, blocks: Array, true: Array) -> tuple[Array, Array]:
    """For each of the `true` values, the nearest level of its block, and the size of the largest."""
    levels = BLOCKS[dtype].levels
    extremes = (0x81, 0x7F) if levels is INT8 else (0x00, 0xFF)
    first, last = (_with_every_code_byte(dtype, blocks, byte) for byte in extremes)
    span = last - first
    share = np.clip(np.divide(true - first, span, out=np.zeros_like(span), where=span != 0), 0, 1)
    return first + span * _nearest_share(levels, share), np.maximum(np.abs(first), np.abs(last))
