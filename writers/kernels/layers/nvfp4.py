"""NVFP4: 16 values as E2M1 codes, times an E4M3 scale, times one scale for the tensor.

The levels are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. The usual scale puts a block's largest value on 6, but putting it
near 4 often serves the rest better, so the scales from a little below the usual to well above it are tried.
Sixteen blocks are searched side by side, one in each lane.
"""

from readers.tensors.dtypes import DType
from writers.kernels.arguments import LARGEST_BITS, Rows
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    advance,
    as_singles,
    bits_of,
    float_rows,
    floats,
    fma,
    from_bits,
    inline,
    ints,
    lane,
    largest,
    load,
    maximum,
    minimum,
    store,
    transpose,
    truncate,
    where,
)
from writers.kernels.layers.steps import (
    LARGEST_E4M3,
    LARGEST_E4M3_CODE,
    RUN,
    from_e4m3,
    pack_nibbles,
    size_bits,
    to_e4m3,
)
from writers.kernels.tiles import Kernel

ONE, EXPONENT = 0x3F800000, 0x7F800000
STEPS = (0, -1, 1, -2, 2, 3, 4, 5, 6)  # in E4M3 codes, from the usual scale
WEIGHTED_STEPS = (*STEPS, -3, -4, -6, 7)  # with importances it pays to clip an unimportant extreme


@inline
def nearest_level(size: Floats) -> Floats:
    """Adding a power of two whose last place is the levels' step makes the FPU do the rounding."""
    clipped = minimum(size, 6.0)
    rounder = from_bits(maximum(bits_of(clipped) & EXPONENT, ONE) + (22 << 23))
    return (clipped + rounder) - rounder


@inline
def to_code(t: Floats) -> Ints:
    level = nearest_level(abs(t))
    size = where(level < 1.0, truncate(level * 2.0), (bits_of(level) >> 22) - ((ONE >> 22) - 2))
    return size | ((bits_of(t) >> 28) & 8)


def encoder(dtype: DType, weighted: bool) -> Kernel:
    steps = WEIGHTED_STEPS if weighted else STEPS

    def kernel(rows: Rows) -> bool:
        source, overall = as_singles(rows.values), floats(rows.tensor_scale)
        sizes, importances = float_rows(WIDTH), float_rows(WIDTH)
        for first in range(0, rows.total, RUN):
            transpose(advance(source, first), WIDTH, sizes)
            if weighted:
                transpose(advance(rows.importances, first), WIDTH, importances)
            peak = ints(0)
            for at in range(0, RUN, WIDTH):
                size = size_bits(load(sizes, at))
                peak = maximum(peak, size)
                store(sizes, at, from_bits(size))
            if largest(peak) > LARGEST_BITS:
                return False
            usual = to_e4m3(minimum(from_bits(peak) / (overall * 6.0), LARGEST_E4M3))
            best, least = usual, floats(3e38)
            for step in steps:
                code = minimum(maximum(usual + step, 1), LARGEST_E4M3_CODE)
                scale = from_e4m3(code)
                inverse, sums = 1.0 / (scale * overall), floats(0.0)
                for at in range(0, RUN, WIDTH):
                    t = load(sizes, at) * inverse
                    miss = nearest_level(t) - t
                    sums = fma(miss * load(importances, at) if weighted else miss, miss, sums)
                error = sums * (scale * scale)
                best, least = where(error < least, code, best), minimum(error, least)
            store(rows.block_scales, first // WIDTH, best)
            inverse = 1.0 / (from_e4m3(best) * overall)
            for block in range(WIDTH):
                at = first + block * WIDTH
                store(rows.room, at, to_code(load(source, at) * lane(inverse, block)))
        pack_nibbles(rows.room, rows.codes, rows.total, 4)
        return True

    return kernel
