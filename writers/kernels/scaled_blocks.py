"""Blocks of 256 values where x = d * multiple * level, with a signed multiple for each group.

Q3_K     16 groups, levels -4 to 3, 6-bit multiples
Q6_K     16 groups, levels -32 to 31, 8-bit multiples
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
    inline,
    int_rows,
    lane,
    load,
    maximum,
    store,
    truncate,
)
from writers.kernels.packing import nibbles, put16, putting_codes
from writers.kernels.search import (
    Extent,
    Nearest,
    Tile,
    fill,
    fit_multiple,
    fit_scale,
    range_of,
    scale_unit,
    signed_peak,
    uniform,
    write_codes,
)
from writers.kernels.tiles import Kernel, by_tiles
from writers.kernels.tuning import REACHES, STEPS, UNFITTED

Parameters = tuple[Floats, Floats]  # d, multiple

BIAS = 32  # a 6-bit multiple is stored with this added


@inline
def _pack_q3_k(out: Pointer, d: int, multiples: Pointer) -> None:
    """
    0               32                  96                    104                 108  110
    | codes' bit 2  | codes' bits 0, 1  | multiples' bits 0-3 | their bits 4, 5   | d  |
    """
    for j in range(8):
        out[96 + j] = nibbles(multiples[j] + BIAS, multiples[j + 8] + BIAS)
    for j in range(4):
        tops = 0
        for layer in range(4):
            tops |= ((multiples[j + 4 * layer] + BIAS) >> 4) << (2 * layer)
        out[104 + j] = tops
    put16(out, 108, d)


@inline
def _pack_q6_k(out: Pointer, d: int, multiples: Pointer) -> None:
    """
    0                  128                 192               208  210
    | codes' bits 0-3  | codes' bits 4, 5  | multiples, i8   | d  |
    """
    store(out, 192, load(multiples, 0))
    put16(out, 208, d)


# Values in a group, minus the lowest level, the lowest multiple, the packing.
FORMATS = {
    DType.Q3_K: (16, 4.0, -32.0, _pack_q3_k),
    DType.Q6_K: (16, 32.0, -128.0, _pack_q6_k),
}


@inline
def _unfitted(tile: Tile, nearest: Nearest, extent: Extent, reaches: tuple[float, ...]) -> Floats:
    return signed_peak(extent[0], extent[1]) / reaches[0]


@inline
def _as_found(tile: Tile, importance: Pointer, gridded: Floats, found: Parameters) -> Parameters:
    return found


def encoder(dtype: DType, weighted: bool, search_again: Callable[..., Parameters] = _as_found) -> Kernel:
    """Without a second search, it gives up at the first block on a grid."""
    length, middle, lowest, pack_scales = FORMATS[dtype]
    size, groups = dtype.block_nbytes, 256 // length
    reaches, steps = REACHES[dtype, weighted], STEPS[dtype, weighted]
    nearest = uniform(-middle, middle - 1)
    code_of = inline(lambda t: nearest(t) + middle)

    first_scale = _unfitted if (dtype, weighted) in UNFITTED else fit_scale
    put_codes = putting_codes(dtype)
    gives_up = search_again is _as_found

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes, multiples = (Tile(float_rows(32), float_rows(32), length, weighted), int_rows(32), int_rows(1))
        for first in range(0, TILE, length * WIDTH):
            finite = fill(tile, advance(source, first), advance(importance, first))
            low, high = range_of(tile.x, length)
            scale = first_scale(tile, nearest, (low, high), reaches)
            d, d_bits, fits = scale_unit(scale, groups, lowest)
            if not (finite and fits):
                return False
            multiple = fit_multiple(tile, nearest, scale, d, lowest, steps)
            gridded = on_grid(tile, maximum(-low, high) * (1 / middle), groups)
            if any_lane(gridded):
                if gives_up:
                    return False
                d, multiple = search_again(tile, advance(importance, first), gridded, (d, multiple))
                d_bits = to_half(d)
            write_codes(codes, advance(source, first), length, code_of, multiple * d, floats(0.0))
            store(multiples, 0, truncate(multiple))
            for group in range(0, WIDTH, groups):
                block = advance(out, (first + group * length) // 256 * size)
                pack_scales(block, lane(d_bits, group), advance(multiples, group))
                put_codes(block, advance(codes, group * length))
        return True

    return by_tiles(dtype, encode)
