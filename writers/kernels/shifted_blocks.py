"""Blocks of 256 values where x = d * a * code - m * b, with small whole a and b for each group.

Q2_K   16 groups, 2-bit codes, 4-bit a and b
Q4_K   8 groups, 4-bit codes, 6-bit a and b
Q5_K   the same with 5-bit codes
"""

from collections.abc import Callable

from readers.tensors.dtypes import DType
from writers.kernels.arguments import TILE
from writers.kernels.floats import to_half
from writers.kernels.grids.detect import any_lane, on_grid
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Pointer,
    advance,
    float_rows,
    floats,
    fma,
    group_maximum,
    inline,
    int_rows,
    lane,
    load,
    maximum,
    minimum,
    rint,
    store,
    truncate,
    where,
)
from writers.kernels.packing import nibbles, put16, putting_codes
from writers.kernels.search import (
    Line,
    Margins,
    Nearest,
    Tile,
    as_unit,
    error_of,
    fill,
    fit_line,
    nearest_within,
    range_of,
    reciprocal,
    uniform,
    write_codes,
)
from writers.kernels.tiles import Kernel, by_tiles
from writers.kernels.tuning import MARGINS, PAIR_STEPS

Parameters = tuple[Floats, Floats, Floats, Floats]  # d, m, a, b


@inline
def _pack_q2_k(out: Pointer, d: int, m: int, a: Pointer, b: Pointer) -> None:
    """
    0                        16       80   82   84
    | a and b, a byte each   | codes  | d  | m  |
    """
    store(out, 0, load(a, 0) | (load(b, 0) << 4))
    put16(out, 80, d)
    put16(out, 82, m)


@inline
def _pack_head(out: Pointer, d: int, m: int, a: Pointer, b: Pointer) -> None:
    """The first four pairs take six bits of a byte each; the last four are split over what is left.

    bytes 0-3     d, m
    bytes 4-7     AAaaaaaa    a[j], under bits 4 and 5 of a[j + 4]
    bytes 8-11    BBbbbbbb    the same for b
    bytes 12-15   BBBBAAAA    bits 0 to 3 of a[j + 4] and b[j + 4]

    Q5_K's fifth bits follow in 32 bytes, and then both types' low nibbles in 128.
    """
    put16(out, 0, d)
    put16(out, 2, m)
    for j in range(4):
        out[4 + j] = a[j] | ((a[j + 4] >> 4) << 6)
        out[8 + j] = b[j] | ((b[j + 4] >> 4) << 6)
        out[12 + j] = nibbles(a[j + 4], b[j + 4])


@inline
def pair_near(line: Line, d: Floats, m: Floats, most: float, step: tuple[float, float]) -> tuple[Floats, Floats]:
    scale, base, level = line
    a = rint(minimum(maximum(fma(scale, reciprocal(d), step[0]), 0.0), most))
    drop = fma(a * d - scale, level, -base)  # keeps the group's mean where it was
    return a, rint(minimum(maximum(fma(drop, reciprocal(m), step[1]), 0.0), most))


@inline
def fit_pair(
    tile: Tile, nearest: Nearest, line: Line, d: Floats, m: Floats, most: float, steps: Margins
) -> tuple[Floats, Floats]:
    """The best whole (a, b) near the ideal line."""
    best_a, best_b, least = floats(0.0), floats(0.0), floats(3e38)
    for step in steps:
        a, b = pair_near(line, d, m, most, step)
        error = error_of(tile, nearest, a * d, -(b * m))
        better = error < least
        best_a, best_b, least = where(better, a, best_a), where(better, b, best_b), minimum(error, least)
    return best_a, best_b


# Values in a group, the highest code, the highest a and b, the packing.
FORMATS = {
    DType.Q2_K: (16, 3.0, 15.0, _pack_q2_k),
    DType.Q4_K: (32, 15.0, 63.0, _pack_head),
    DType.Q5_K: (32, 31.0, 63.0, _pack_head),
}


@inline
def _as_found(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
    return found


def encoder(dtype: DType, weighted: bool, search_again: Callable[..., Parameters] = _as_found) -> Kernel:
    """Without a second search, it gives up at the first block on a grid."""
    length, top, most, pack_scales = FORMATS[dtype]
    size, groups, margins = dtype.block_nbytes, 256 // length, MARGINS[dtype, weighted]
    steps = PAIR_STEPS[dtype, weighted]
    nearest, nearest_in_range = uniform(0.0, top), nearest_within(margins, top)

    put_codes = putting_codes(dtype)
    gives_up = search_again is _as_found

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes, pairs = Tile(float_rows(32), float_rows(32), length, weighted), int_rows(32), int_rows(2)
        for first in range(0, TILE, length * WIDTH):
            finite = fill(tile, advance(source, first), advance(importance, first))
            low, high = range_of(tile.x, length)
            line = fit_line(tile, nearest_in_range, (minimum(low, 0.0), high), top, margins, True, 1.0)
            d, d_bits, d_fits = as_unit(group_maximum(line[0], groups) / most)
            m, m_bits, m_fits = as_unit(group_maximum(-line[1], groups) / most)
            if not (finite and d_fits and m_fits):
                return False
            a, b = fit_pair(tile, nearest, line, d, m, most, steps)
            gridded = on_grid(tile, (high - low) * (1 / top), groups)
            if any_lane(gridded):
                if gives_up:
                    return False
                d, m, a, b = search_again(tile, advance(importance, first), gridded, (d, m, a, b))
                d_bits, m_bits = to_half(d), to_half(m)
            write_codes(codes, advance(source, first), length, nearest, a * d, -(b * m))
            store(pairs, 0, truncate(a))
            store(pairs, WIDTH, truncate(b))
            for group in range(0, WIDTH, groups):
                block = advance(out, (first + group * length) // 256 * size)
                own_pairs = advance(pairs, group), advance(pairs, WIDTH + group)
                pack_scales(block, lane(d_bits, group), lane(m_bits, group), own_pairs[0], own_pairs[1])
                put_codes(block, advance(codes, group * length))
        return True

    return by_tiles(dtype, encode)
