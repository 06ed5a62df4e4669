"""Q8_0: 32 values as d * code, with a float16 d and int8 codes.

At eight bits a search gains little, so this is plain rounding, and the bytes are those that every
other tool writes: d = peak / 127, and halves round away from zero.
"""

from readers.tensors.dtypes import DType
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    bits_of,
    float_rows,
    from_bits,
    ints,
    lane,
    load,
    maximum,
    store,
    transpose,
    truncate,
)
from writers.kernels.packing import put_lane16
from writers.kernels.search import as_half, reciprocal
from writers.kernels.tiles import Kernel, by_tiles

SIGN_BIT = -0x80000000
ALMOST_HALF = 0x3EFFFFFF  # a true half would round 0.49999997 up


def encoder(dtype: DType, weighted: bool) -> Kernel:
    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        sizes, turned = float_rows(WIDTH), float_rows(WIDTH)
        for block in range(WIDTH):
            at = block * 32
            halves = bits_of(abs(load(source, at))), bits_of(abs(load(source, at + WIDTH)))
            store(sizes, block * WIDTH, from_bits(maximum(halves[0], halves[1])))
        transpose(sizes, WIDTH, turned)
        peaks = ints(0)  # as bits, of which NaN's are the largest
        for at in range(0, WIDTH * WIDTH, WIDTH):
            peaks = maximum(peaks, bits_of(load(turned, at)))
        d = from_bits(peaks) / 127.0
        _, d_bits, fits = as_half(d)
        if not fits:
            return False
        inverse = reciprocal(d)
        for block in range(WIDTH):
            put_lane16(out, block * 34, d_bits, block)
            for at in (0, WIDTH):
                t = load(source, block * 32 + at) * lane(inverse, block)
                half = from_bits((bits_of(t) & SIGN_BIT) | ALMOST_HALF)
                store(out, block * 34 + 2 + at, truncate(t + half))
        return True

    return by_tiles(dtype, encode)
