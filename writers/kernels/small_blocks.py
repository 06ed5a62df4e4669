"""Blocks of 32 values with float16 parameters.

Q4_0, Q5_0   x = d * (code - 8 or 16)      d, [fifth bits], low nibbles
Q4_1, Q5_1   x = d * code + m              d, m, [fifth bits], low nibbles
"""

from readers.tensors.dtypes import DType
from writers.kernels.lanes import (
    WIDTH,
    Pointer,
    advance,
    float_rows,
    floats,
    fma,
    inline,
    int_rows,
    mask_bits,
    minimum,
    where,
)
from writers.kernels.packing import put_lane16, putting_codes
from writers.kernels.search import (
    Extent,
    Line,
    Nearest,
    Tile,
    as_half,
    error_of,
    fill,
    fit_line,
    fit_scale,
    nearest_within,
    range_of,
    uniform,
    write_codes,
)
from writers.kernels.tiles import Kernel, by_tiles
from writers.kernels.tuning import EDGE, FROM_ZERO, MARGINS, REACHES


def scaled(dtype: DType, weighted: bool) -> Kernel:
    size, reaches, has_fifth = dtype.block_nbytes, REACHES[dtype, weighted], dtype is DType.Q5_0
    middle = 16.0 if has_fifth else 8.0
    nearest = uniform(-middle, middle - 1)
    code_of = inline(lambda t: nearest(t) + middle)
    put_codes = putting_codes(dtype)

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), 32, weighted), int_rows(32)
        finite = fill(tile, source, importance)
        d, d_bits, fits = as_half(fit_scale(tile, nearest, range_of(tile.x, 32), reaches))
        if not (finite and fits):
            return False
        write_codes(codes, source, 32, code_of, d, floats(0.0))
        for block in range(WIDTH):
            at, own = block * size, advance(codes, block * 32)
            put_lane16(out, at, d_bits, block)
            put_codes(advance(out, at), own)
        return True

    return by_tiles(dtype, encode)


@inline
def _or_from_zero(tile: Tile, nearest: Nearest, extent: Extent, top: float, line: Line) -> Line:
    """A block of positive values may be on a grid that starts at zero, with its lowest levels unused."""
    low, high = extent
    other = fit_line(tile, nearest, (floats(0.0), high), top, FROM_ZERO, False, EDGE)
    saved = error_of(tile, nearest, line[0], line[1]) - error_of(tile, nearest, other[0], other[1])
    better = minimum(low, saved) > 0.0
    return where(better, other[0], line[0]), where(better, other[1], line[1]), where(better, other[2], line[2])


def shifted(dtype: DType, weighted: bool) -> Kernel:
    size, margins, has_fifth = dtype.block_nbytes, MARGINS[dtype, weighted], dtype is DType.Q5_1
    top = 31.0 if has_fifth else 15.0
    nearest, nearest_in_range = uniform(0.0, top), nearest_within(margins, top)
    put_codes = putting_codes(dtype)

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), 32, weighted), int_rows(32)
        finite = fill(tile, source, importance)
        low, high = range_of(tile.x, 32)
        scale, base, level = fit_line(tile, nearest_in_range, (low, high), top, margins, False, 1.0)
        if mask_bits(low > 0.0):
            scale, base, level = _or_from_zero(tile, nearest, (low, high), top, (scale, base, level))
        d, d_bits, d_fits = as_half(scale)
        m, m_bits, m_fits = as_half(fma(scale - d, level, base))  # the base makes up for d's rounding
        if not (finite and d_fits and m_fits):
            return False
        write_codes(codes, source, 32, nearest, d, m)
        for block in range(WIDTH):
            at, own = block * size, advance(codes, block * 32)
            put_lane16(out, at, d_bits, block)
            put_lane16(out, at + 2, m_bits, block)
            put_codes(advance(out, at), own)
        return True

    return by_tiles(dtype, encode)
