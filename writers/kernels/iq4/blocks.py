"""The two encoders.

IQ4_NL   32 values, x = d * LEVELS[code]
IQ4_XS   256 values, x = d * multiple * LEVELS[code], with a signed 6-bit multiple for each of 8 groups
"""

from readers.tensors.dtypes import DType
from writers.kernels.iq4.levels import code_of, nearest
from writers.kernels.iq4.trials import Trials, best_multiple, best_scale, run_trials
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
    mask_bits,
    store,
    truncate,
    where,
)
from writers.kernels.packing import nibbles, put16, put_lane16, putting_codes
from writers.kernels.search import Tile, as_half, fill, fit_multiple, scale_unit, write_codes
from writers.kernels.tiles import Kernel, by_tiles
from writers.kernels.tuning import IQ4_FEWEST_MULTIPLES, IQ4_STEPS

LENGTH = 32  # values in a group
GROUPS = 8  # in a block of IQ4_XS
BIAS = 32  # a multiple is stored with this added
LOWEST = -32.0  # of the multiples


def nl(dtype: DType, weighted: bool) -> Kernel:
    size, put_codes = dtype.block_nbytes, putting_codes(dtype)

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), LENGTH, weighted), int_rows(32)
        trials = Trials(float_rows(WIDTH), float_rows(WIDTH))
        finite = fill(tile, source, importance)
        run_trials(tile, trials)
        d, d_bits, fits = as_half(best_scale(trials))
        if not (finite and fits):
            return False
        write_codes(codes, source, LENGTH, code_of, d, floats(0.0))
        for block in range(WIDTH):
            at = block * size
            put_lane16(out, at, d_bits, block)
            put_codes(advance(out, at), advance(codes, block * LENGTH))
        return True

    return by_tiles(dtype, encode)


@inline
def _pack_xs(out: Pointer, d: int, multiples: Pointer) -> None:
    """
    0    2                       4                 8        136
    | d  | multiples' bits 4, 5  | their bits 0-3  | codes  |
    """
    put16(out, 0, d)
    tops = 0
    for j in range(8):
        tops |= ((multiples[j] + BIAS) >> 4) << (2 * j)
    put16(out, 2, tops)
    for j in range(4):
        out[4 + j] = nibbles(multiples[2 * j] + BIAS, multiples[2 * j + 1] + BIAS)


@inline
def _multiples(tile: Tile, trials: Trials, scale: Floats, d: Floats) -> Floats:
    """Beside a far larger group, rounding moves a scale further than the trials reach, so its error is measured."""
    multiple = best_multiple(trials, d, LOWEST)
    is_coarse = abs(scale) < abs(d) * IQ4_FEWEST_MULTIPLES
    if mask_bits(is_coarse):
        return where(is_coarse, fit_multiple(tile, nearest, multiple * d, d, LOWEST, IQ4_STEPS), multiple)
    return multiple


def xs(dtype: DType, weighted: bool) -> Kernel:
    size, put_codes = dtype.block_nbytes, putting_codes(dtype)

    def encode(source: Pointer, out: Pointer, importance: Pointer) -> bool:
        tile, codes = Tile(float_rows(32), float_rows(32), LENGTH, weighted), int_rows(32)
        trials, multiples = Trials(float_rows(WIDTH), float_rows(WIDTH)), int_rows(1)
        finite = fill(tile, source, importance)
        run_trials(tile, trials)
        scale = best_scale(trials)
        d, d_bits, fits = scale_unit(scale, GROUPS, LOWEST)
        if not (finite and fits):
            return False
        multiple = _multiples(tile, trials, scale, d)
        write_codes(codes, source, LENGTH, code_of, multiple * d, floats(0.0))
        store(multiples, 0, truncate(multiple))
        for group in range(0, WIDTH, GROUPS):
            block = advance(out, group * LENGTH // 256 * size)
            _pack_xs(block, lane(d_bits, group), advance(multiples, group))
            put_codes(block, advance(codes, group * LENGTH))
        return True

    return by_tiles(dtype, encode)
