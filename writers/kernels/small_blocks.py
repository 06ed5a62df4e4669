"""Blocks of 32 values with float16 parameters.

Q4_0, Q5_0   x = d * (code - 8 or 16)      d, [fifth bits], low nibbles
Q4_1, Q5_1   x = d * code + m              d, m, [fifth bits], low nibbles
IQ4_NL       x = d * LEVELS[code]          d, nibbles
"""

from readers.tensors.dtypes import DType
from writers.kernels import iq4
from writers.kernels.casts import Kernel
from writers.kernels.lanes import WIDTH, Pointer, advance, float_rows, floats, fma, inline, int_rows
from writers.kernels.packing import pack, pack_fifth_bits, put_lane16
from writers.kernels.search import Tile, as_half, fill, fit_line, fit_scale, uniform, write_codes
from writers.kernels.tuning import MARGINS, REACHES

TILE = 32 * WIDTH


def scaled(dtype: DType, weighted: bool) -> Kernel:
    size, reaches, has_fifth = dtype.block_nbytes, REACHES[dtype, weighted], dtype is DType.Q5_0
    middle = 16.0 if has_fifth else 8.0
    nearest = iq4.nearest if dtype is DType.IQ4_NL else uniform(-middle, middle - 1)
    code_of = iq4.code_of if dtype is DType.IQ4_NL else inline(lambda t: nearest(t) + middle)

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), 32, weighted), int_rows(32)
        for first in range(0, count, TILE):
            finite = fill(tile, advance(source, first), advance(importance, first))
            d, d_bits, fits = as_half(fit_scale(tile, nearest, reaches))
            if not (finite and fits):
                return False
            write_codes(codes, advance(source, first), 32, code_of, d, floats(0.0))
            for block in range(WIDTH):
                at, own = (first // 32 + block) * size, advance(codes, block * 32)
                put_lane16(out, at, d_bits, block)
                if has_fifth:
                    pack_fifth_bits(out, at + 2, own)
                pack(out, at + size - 16, own, 32, 4, 16, 0)
        return True

    return kernel


def shifted(dtype: DType, weighted: bool) -> Kernel:
    size, margins, has_fifth = dtype.block_nbytes, MARGINS[dtype, weighted], dtype is DType.Q5_1
    top = 31.0 if has_fifth else 15.0
    nearest = uniform(0.0, top)

    def kernel(source: Pointer, out: Pointer, importance: Pointer, count: int) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), 32, weighted), int_rows(32)
        for first in range(0, count, TILE):
            finite = fill(tile, advance(source, first), advance(importance, first))
            scale, base, level = fit_line(tile, nearest, top, margins, False)
            d, d_bits, d_fits = as_half(scale)
            m, m_bits, m_fits = as_half(fma(scale - d, level, base))  # the base makes up for d's rounding
            if not (finite and d_fits and m_fits):
                return False
            write_codes(codes, advance(source, first), 32, nearest, d, m)
            for block in range(WIDTH):
                at, own = (first // 32 + block) * size, advance(codes, block * 32)
                put_lane16(out, at, d_bits, block)
                put_lane16(out, at + 2, m_bits, block)
                if has_fifth:
                    pack_fifth_bits(out, at + 4, own)
                pack(out, at + size - 16, own, 32, 4, 16, 0)
        return True

    return kernel
