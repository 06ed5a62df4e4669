"""w4a8: rotated values as round(level * E4M3 scale for 16) * scale for the row, with the sixteen levels in a table.

Each group tries the scales around the one that puts its largest value on the top level, and is judged by the
whole numbers that it would decode to. Sixteen groups are searched side by side, one in each lane.
"""

from readers.tensors.dtypes import DType
from writers.kernels.arguments import LARGEST_BITS, SMALLEST_SCALE, W4A8_LEVELS, Rows
from writers.kernels.lanes import (
    WIDTH,
    Floats,
    Ints,
    Pointer,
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
    load,
    maximum,
    minimum,
    rint,
    store,
    transpose,
    where,
)
from writers.kernels.layers.steps import LARGEST_E4M3_CODE, RUN, from_e4m3, pack_nibbles, peak_bits, rotate, to_e4m3
from writers.kernels.tiles import Kernel

STEPS = (0, -1, 1, -2, 2)  # in E4M3 codes
LEVELS, TOP_LEVEL = len(W4A8_LEVELS), W4A8_LEVELS[-1]


@inline
def _fill_levels(scale: Floats, levels: Pointer) -> None:
    """The whole numbers, and after them the bounds between neighbours."""
    for index in range(LEVELS):
        store(levels, index * WIDTH, minimum(rint(scale * W4A8_LEVELS[index]), 127.0))
    for index in range(1, LEVELS):
        between = (load(levels, (index - 1) * WIDTH) + load(levels, index * WIDTH)) * 0.5
        store(levels, (LEVELS + index) * WIDTH, between)


@inline
def _error(groups: Pointer, levels: Pointer) -> Floats:
    sums = floats(0.0)
    for at in range(0, RUN, WIDTH):
        size, nearest = abs(load(groups, at)), load(levels, 0)
        for index in range(1, LEVELS):
            nearest = where(size > load(levels, (LEVELS + index) * WIDTH), load(levels, index * WIDTH), nearest)
        sums = fma(nearest - size, nearest - size, sums)
    return sums


@inline
def _to_code(t: Floats, levels: Pointer) -> Ints:
    code = ints(LEVELS)
    for index in range(1, LEVELS):
        code = where(abs(t) > load(levels, (LEVELS + index) * WIDTH), LEVELS + index, code)
    return where(t < 0.0, 15 - code, code)


@inline
def _encode_run(run: Pointer, inverse: Floats, codes: Pointer) -> Ints:
    """Gives the codes of its groups' scales."""
    groups, levels, peak = float_rows(WIDTH), float_rows(2 * LEVELS), floats(0.0)
    transpose(run, WIDTH, groups)
    for at in range(0, RUN, WIDTH):
        t = load(groups, at) * inverse
        peak = maximum(peak, abs(t))
        store(groups, at, t)
    usual = to_e4m3(peak / TOP_LEVEL)
    best, least = usual, floats(3e38)
    for step in STEPS:
        code = minimum(maximum(usual + step, 1), LARGEST_E4M3_CODE)
        _fill_levels(from_e4m3(code), levels)
        error = _error(groups, levels)
        best, least = where(error < least, code, best), minimum(error, least)
    _fill_levels(from_e4m3(best), levels)
    for at in range(0, RUN, WIDTH):
        store(groups, at, from_bits(_to_code(load(groups, at), levels)))  # only floats can be transposed
    transpose(groups, WIDTH, levels)
    for at in range(0, RUN, WIDTH):
        store(codes, at, bits_of(load(levels, at)))
    return best


def encoder(dtype: DType, weighted: bool) -> Kernel:
    def kernel(rows: Rows) -> bool:
        source, length = as_singles(rows.values), rows.length
        for number in range(rows.total // length):
            row = advance(source, number * length)
            if peak_bits(row, length) > LARGEST_BITS:
                return False
            rotate(row, length)
            scale = maximum(from_bits(ints(peak_bits(row, length))) / 127.0, SMALLEST_SCALE)
            rows.row_scales[number] = lane(scale, 0)
            for first in range(number * length, (number + 1) * length, RUN):
                scales = _encode_run(advance(source, first), 1.0 / scale, advance(rows.room, first))
                store(rows.block_scales, first // WIDTH, scales)
        pack_nibbles(rows.room, rows.codes, rows.total, 0)
        return True

    return kernel
