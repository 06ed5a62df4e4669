"""Whole numbers with one scale for each row: int8, int8_convrot and w4a4.

A row's largest value is rare, so clipping it buys a finer step for all the others. Each row tries several reaches,
which are where that value is put, in levels. The first is plain rounding, so no row is worse than that.
"""

from readers.tensors.dtypes import DType
from writers.kernels.arguments import LARGEST_BITS, SMALLEST_SCALE, Rows
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    advance,
    as_singles,
    floats,
    fma,
    from_bits,
    inline,
    ints,
    lane,
    load,
    maximum,
    rint,
    store,
    truncate,
)
from writers.kernels.layers.steps import clamp, pack_nibbles, peak_bits, rotate, total
from writers.kernels.tiles import Kernel


def _encoder(low: float, high: float, reaches: tuple[float, ...], is_rotated: bool) -> Kernel:
    is_packed, is_searched = high < 8, len(reaches) > 1

    @inline
    def error(row: Pointer, length: int, scale: float) -> float:
        """In squared levels."""
        inverse, sums = floats(1.0) / scale, floats(0.0)
        for at in range(0, length, WIDTH):
            t = load(row, at) * inverse
            miss = clamp(rint(t), low, high) - t
            sums = fma(miss, miss, sums)
        return total(sums)

    def kernel(rows: Rows) -> bool:
        source, length = as_singles(rows.values), rows.length
        codes = rows.room if is_packed else rows.codes
        for number in range(rows.total // length):
            row = advance(source, number * length)
            bits = peak_bits(row, length)
            if bits > LARGEST_BITS:
                return False
            if is_rotated:
                rotate(row, length)
                bits = peak_bits(row, length)
            peak, best, least = from_bits(ints(bits)), floats(1.0), 1e300
            for reach in reaches:
                scale = maximum(peak / reach, SMALLEST_SCALE)
                found = error(row, length, lane(scale, 0)) / (reach * reach) if is_searched else 0.0
                if found < least:
                    best, least = scale, found
            rows.row_scales[number] = lane(best, 0)
            inverse = 1.0 / best
            for at in range(0, length, WIDTH):
                store(codes, number * length + at, truncate(clamp(rint(load(row, at) * inverse), low, high)))
        if is_packed:
            pack_nibbles(codes, rows.codes, rows.total, 0)
        return True

    return kernel


# -128 is left unused: ggml's dot products move one side's sign to the other, which it does not survive.
def int8(dtype: DType, weighted: bool) -> Kernel:
    """Plain rounding. Unrotated, a search gains under one percent, and gains it by clipping a model's outliers."""
    return _encoder(-127.0, 127.0, (127.0,), is_rotated=False)


def int8_convrot(dtype: DType, weighted: bool) -> Kernel:
    return _encoder(-127.0, 127.0, (127.0, 128.0, 129.5, 132.0), is_rotated=True)


def w4a4(dtype: DType, weighted: bool) -> Kernel:
    return _encoder(-8.0, 7.0, (7.0, 8.0, 8.8, 9.6, 10.5, 11.5, 12.7, 14.2), is_rotated=True)
