"""NVFP4: 16 values as E2M1 codes, times an E4M3 scale, times one scale for the tensor.

The levels are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. The usual scale puts a block's largest value on 6, but putting it
near 4 often serves the rest better, so the scales from a little below the usual to well above it are tried.
Sixteen blocks are searched side by side, one in each lane.
"""

from readers.tensors.dtypes import DType
from writers.kernels.casts import Kernel
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
    advance,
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
from writers.kernels.layers.buffers import LARGEST_BITS, REST, TENSOR_SCALE, TILE
from writers.kernels.layers.steps import (
    LARGEST_E4M3,
    LARGEST_E4M3_CODE,
    from_e4m3,
    pack_nibbles,
    padded,
    size_bits,
    to_e4m3,
)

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

    def kernel(source: Pointer, out: Pointer, side: Pointer, count: int) -> bool:
        overall, whole = floats(side[TENSOR_SCALE]), padded(count)
        sizes, importances, codes = float_rows(WIDTH), float_rows(WIDTH), advance(out, 2 * whole)
        for first in range(0, whole, TILE):
            transpose(advance(source, first), WIDTH, sizes)
            if weighted:
                transpose(advance(side, REST + first), WIDTH, importances)
            peak = ints(0)
            for at in range(0, TILE, WIDTH):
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
                for at in range(0, TILE, WIDTH):
                    t = load(sizes, at) * inverse
                    miss = nearest_level(t) - t
                    sums = fma(miss * load(importances, at) if weighted else miss, miss, sums)
                error = sums * (scale * scale)
                best, least = where(error < least, code, best), minimum(error, least)
            store(out, whole + first // WIDTH, best)
            inverse = 1.0 / (from_e4m3(best) * overall)
            for block in range(WIDTH):
                at = first + block * WIDTH
                store(codes, at, to_code(load(source, at) * lane(inverse, block)))
        pack_nibbles(codes, out, count, 4)
        return True

    return kernel
